"""Whether a column that the model does not use gets credit as a proxy, and through which columns.

The conditional game is played once more, with shuffled copies of the unused columns as further
players. A copy has its column's distribution and tells nothing, so its credit is noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from apportion.auditing.answer import Answer, caution_if, in_words, quoted
from apportion.auditing.association import Associations, bands_of
from apportion.auditing.gaps import describe_gaps, split_gaps
from apportion.auditing.populations import sample_of
from apportion.auditing.study import Study
from apportion.data.background import Background
from apportion.data.table import Table
from apportion.game import Flags, Floats, Ints
from apportion.tables.conditional.rules import Conditional, MethodOption
from apportion.tables.explainer import explain
from apportion.tables.result import TableExplanation

QUESTION = "Does a column that the model does not use get credit as a proxy?"
PROBED_ROWS, FEWEST_ROWS = 2000, 30
FEWEST_CONTROLS, MOST_CONTROLS = 2, 5
# A proxy gets this many times any control's credit, and its ties are beyond chance at this level.
MARGIN, LEVEL = 2.0, 0.01
CHANNEL_BANDS, LEAST_CHANNEL = 6, 0.05


def used_columns(study: Study) -> Flags:
    """Whether each column reaches the model, and its replacement ever moves the output."""
    rng, rows = np.random.default_rng([study.seed, 3]), study.rows
    sources = (rows.matrix, study.population.table.matrix)
    probes = np.vstack([matrix[rng.permutation(len(matrix))[:PROBED_ROWS]] for matrix in sources])
    donors, scores = rng.permutation(probes), study.scores(rows.holding(probes))
    used = study.layout.read.copy()
    same = (donors == probes) | (np.isnan(donors) & np.isnan(probes))
    # A column that hardly varies here cannot be put to the test, and so counts as used.
    for column in np.flatnonzero(used & ((~same).sum(0) >= FEWEST_ROWS)):
        mixed = probes.copy()
        mixed[:, column] = donors[:, column]
        moves = np.abs(study.scores(rows.holding(mixed)) - scores)
        used[column] = moves.max() > 1e-12 * np.ptp(scores)
    return used


def answer(
    study: Study, links: Associations, used: Flags, protected: Sequence[int], chosen: MethodOption
) -> Answer:
    """`chosen` is the method of the conditional game that the audit has played."""
    names, unused = study.layout.columns, np.flatnonzero(~used)
    count = np.count_nonzero(study.population.weights)
    sentences, notes, tables = [], [], {}
    testable = len(unused) and used.any() and count >= FEWEST_ROWS
    if testable:
        # The surrogate's own error swamps small credits, and a user's sampler knows no controls.
        method = chosen if chosen in ("gaussian", "copula", "mixture") else "forest"
        tables["credit"] = credit = _credit(study, links, used, Conditional(method))
        proxies = unused[credit.proxy]
        if len(proxies):
            tables["channels"], sampled = _channels(study, links, proxies)
            notes.append(f"What carries a proxy is measured on {sampled:,} background rows.")
        sentences += _describe(credit, tables.get("channels"))
        notes.append(
            f"Credit is from the conditional game, by the {method} method. It shows that the "
            "output depends on a column statistically, not that the dependence is unjustified."
        )
    elif not len(unused):
        sentences.append(
            "The model uses every column that was passed, so none can be tested. Add the columns "
            "that it must not stand in for to the rows and the background."
        )
    elif used.any():
        sentences.append(f"A proxy takes {FEWEST_ROWS} background rows to find, not {count}.")
    else:
        sentences.append("No column moves the model's output, so there is no credit to give.")
    if idle := [names[column] for column in unused if study.layout.read[column]]:
        notes.append(
            f"The model receives {in_words(idle)}, but no replacement of these moved its output "
            f"on up to {2 * PROBED_ROWS:,} rows, so they count as unused."
        )
    if direct := [names[column] for column in protected if used[column]]:
        sentences.insert(0, f"The model itself uses {in_words(direct)}, which you named protected.")
    gaps, parts = split_gaps(study, protected)
    sentences += describe_gaps(study, protected, gaps, parts)
    if len(gaps):
        tables |= {"gaps": gaps, "gap_parts": parts}
        notes.append("A gap in mean score is not by itself unfair: outcomes may differ too.")
    alarming = direct or "channels" in tables or (len(gaps) and gaps.beyond_noise.any())
    verdict = caution_if(alarming) if alarming or testable else "unanswered"
    return Answer(QUESTION, verdict, " ".join(sentences), tuple(notes), tables)


def _credit(study: Study, links: Associations, used: Flags, method: Conditional) -> pd.DataFrame:
    unused, width = np.flatnonzero(~used), len(used)
    copied = np.resize(unused, np.clip(len(unused), FEWEST_CONTROLS, MOST_CONTROLS))
    rng, population = np.random.default_rng([study.seed, 4]), study.population
    known, rows = population.table.matrix, study.rows.matrix[study.few]
    shuffled = rng.permuted(known[:, copied], axis=0)
    drawn = shuffled[rng.choice(len(known), len(rows), p=population.weights)]
    result = _with_controls(
        study, copied, np.hstack([rows, drawn]), np.hstack([known, shuffled]), method
    )
    sizes = np.abs(result.values).mean(0)
    control = sizes[width:].max()
    chance = (links.chance[unused][:, used].min(1) * used.sum() * len(unused)).clip(0, 1)
    rounding = 1e-9 * sizes.sum()
    clear = sizes[unused] > MARGIN * control + rounding
    return pd.DataFrame(
        {
            "column": [study.layout.columns[column] for column in unused],
            "credit": sizes[unused] * (sizes[unused] > rounding),
            "stderr": result.stderr.mean(0)[unused],
            "share": sizes[unused] / (sizes[:width].sum() or 1),
            "control": control,
            "p_value": chance,
            "proxy": clear & (chance < LEVEL),
        }
    )


def _with_controls(
    study: Study, copied: Ints, rows: Floats, known: Floats, method: Conditional
) -> TableExplanation:
    """The conditional game on rows and a background that end in copies of some columns."""
    own, weights = study.rows, study.population.weights
    controls = [replace(own.columns[c], name=f"(control {k})") for k, c in enumerate(copied)]
    table = Table(own.container, (*own.columns, *controls), known)
    if own.container.named and study.adapted.features is not None:
        # The model picks its columns by name, and so keeps its fast route.
        game = replace(study.score_game, absence=method, groups=None)
        return study.play(game, table.holding(rows).native(), Background(table, weights))

    def score(frame: pd.DataFrame) -> Floats:
        return study.scores(own.holding(frame.iloc[:, : len(own.columns)].to_numpy(np.float64)))

    return explain(
        score,
        _as_codes(table.holding(rows)),
        background=Background(_as_codes(table), weights),
        absence=method,
        budget=study.budget(method, len(table.columns), study.population),
        tolerance=study.tolerance,
        **study.running,
    )


def _as_codes(table: Table) -> pd.DataFrame:
    """A frame that the conditional methods read like `table`, and whose numbers are its matrix."""
    parts = (
        column.stored(values)
        if column.levels is None
        else pd.Categorical(values, np.arange(len(column.levels), dtype=np.float64))
        for column, values in zip(table.columns, table.matrix.T, strict=True)
    )
    return pd.DataFrame(dict(enumerate(parts)))


def _channels(study: Study, links: Associations, proxies: Ints) -> tuple[pd.DataFrame, int]:
    """Each player's share of how the mean output varies with a proxy, and the number of rows used.

    Interventional values add up to the output, so their means within the proxy's bands add up to
    the band's mean output, and their covariances with it to its variance.
    """
    game, layout = study.score_game, study.layout
    most = study.limits.max_rows if study.is_closed(game) else 2 * study.sampled_rows
    # Another seed than the background's own samples have, or these rows would be that sample.
    sample = sample_of(
        Background(study.population.table, study.population.weights), most, 1 + study.seed
    )
    table, weights = sample.table, sample.weights
    result = study.play(game, table.native(), study.affordable(game, study.background))
    values, lines = result.values - weights @ result.values, []
    for proxy in proxies:
        codes = bands_of(table.columns[proxy], table.matrix[:, proxy], CHANNEL_BANDS).codes
        members = np.eye(codes.max() + 1)[codes] * weights[:, None]
        totals = members.T @ values
        covariances = (totals.sum(1) / members.sum(0).clip(1e-300)) @ totals
        shares = covariances / (covariances.sum() or 1)
        lines += [
            {
                "column": layout.columns[proxy],
                "through": layout.players[player],
                "share": shares[player],
                "association": links.strength[proxy, layout.owner == player].max(),
            }
            for rank, player in enumerate(np.argsort(-np.abs(shares), kind="stable"))
            if rank == 0 or abs(shares[player]) >= LEAST_CHANNEL
        ]
    return pd.DataFrame(lines), len(table)


def _describe(credit: pd.DataFrame, channels: pd.DataFrame | None) -> list[str]:
    sentences = []
    found = credit[credit.proxy].sort_values("credit", ascending=False)
    for _, line in found[:3].iterrows():
        assert channels is not None
        through = channels.through[(channels.column == line.column) & (channels.share > 0)]
        sentences.append(
            f"The model does not use {quoted(line.column)}, yet it gets {line.share:.1%} of the "
            f"conditional game's credit, mainly through {in_words(through[:3])}."
        )
    if len(found) > 3:
        sentences.append(f"There is credit beyond noise for {in_words(found.column[3:])} too.")
    tied = credit.p_value < LEVEL
    if weak := credit.column[tied & ~credit.proxy].tolist():
        sentences.append(
            f"Columns that the model uses depend on {in_words(weak)}, but too little reaches the "
            "output to tell its credit from noise."
        )
    if cleared := credit.column[~tied].tolist():
        sentences.append(f"No proxy was found for {in_words(cleared)}.")
    return sentences
