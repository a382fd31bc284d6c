"""The gap in mean score between a protected column's groups, split by player.

Interventional Shapley values add up to each row's score less one base value, so the differences
between two groups' mean values add up to the gap between them.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from apportion.auditing.answer import in_words, quoted
from apportion.auditing.association import bands_of
from apportion.auditing.study import Study
from apportion.game import Floats, Ints
from apportion.tables.result import TableExplanation

MOST_GROUPS, NUMBER_BANDS, FEWEST_ROWS = 8, 4, 5
LEVEL = 0.01


def split_gaps(study: Study, protected: Sequence[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A line for each group but a column's largest, and a line for each player's part in it."""
    gaps, parts, question = [], [], ""
    scores = study.scores(study.rows) if protected else np.empty(0)
    for column in protected:
        groups = _groups(study, column)
        if len(groups) < 2:
            continue
        results = {
            label: _explained(study, rows, scores, len(groups)) for label, rows in groups.items()
        }
        (base, base_rows), *others = groups.items()
        values = {label: result.values for label, result in results.items()}
        question = results[base].statement()
        for label, rows in others:
            names = {"column": study.layout.columns[column], "group": label, "against": base}
            gap, stderr = _difference(scores[rows], scores[base_rows])
            split, errors = _difference(values[label], values[base])
            reach = stats.t.isf(LEVEL / 2 / len(others) / len(protected), len(rows) - 1)
            gaps.append(
                names
                | {"rows": len(rows), "explained": len(values[label])}
                | {"gap": gap, "stderr": stderr, "unsplit": np.round(gap - split.sum(), 12)}
                | {"beyond_noise": bool(abs(gap) > reach * stderr)}
            )
            parts += [
                names | {"player": study.layout.players[k], "part": split[k], "stderr": errors[k]}
                for k in np.argsort(-np.abs(split), kind="stable")
            ]
    table = pd.DataFrame(gaps)
    table.attrs["question"] = question
    return table, pd.DataFrame(parts)


def describe_gaps(
    study: Study, protected: Sequence[int], gaps: pd.DataFrame, parts: pd.DataFrame
) -> list[str]:
    """A sentence for each protected column, on its widest gap."""
    sentences = []
    for name in (study.layout.columns[column] for column in protected):
        if gaps.empty or (own := gaps[gaps.column == name]).empty:
            sentences.append(
                f"No gap can be measured for {quoted(name)}: that takes two groups of "
                f"{FEWEST_ROWS} rows."
            )
        elif (own := own[own.beyond_noise]).empty:
            sentences.append(f"No gap beyond chance was found for {quoted(name)}.")
        else:
            line = own.loc[own.gap.abs().idxmax()]
            split = parts[(parts.column == name) & (parts.group == line.group)]
            main = split[split.part / line.gap > 0.1][:3]
            sources = [
                f"{quoted(p)} ({x:+.3g})" for p, x in zip(main.player, main.part, strict=True)
            ]
            sentences.append(
                f"The mean {study.score_name} where {quoted(name)} is {quoted(line.group)} "
                f"is {abs(line.gap):.3g} {'higher' if line.gap > 0 else 'lower'} than "
                f"where it is {quoted(line.against)}"
                + (f", led by {in_words(sources, spell=str)}." if sources else ".")
            )
    return sentences


def _groups(study: Study, position: int) -> dict[str, Ints]:
    """The rows of each group that has enough, largest first."""
    column, values = study.rows.columns[position], study.rows.matrix[:, position]
    has_levels = column.is_category or len(np.unique(values)) <= MOST_GROUPS
    codes, labels = bands_of(column, values, MOST_GROUPS if has_levels else NUMBER_BANDS)
    counts = np.bincount(codes)
    order = np.argsort(-counts, kind="stable")
    return {labels[k]: np.flatnonzero(codes == k) for k in order if counts[k] >= FEWEST_ROWS}


def _explained(study: Study, rows: Ints, scores: Floats, groups: int) -> TableExplanation:
    """A group's own sample, so that a small group is measured as well as a large."""
    game = study.score_game
    most = study.limits.max_rows if study.is_closed(game) else 2 * study.sampled_rows // groups
    count = min(max(most, FEWEST_ROWS), len(rows))
    # Evenly spaced by score, so that the sample's gap is close to the whole group's.
    ranks = (np.arange(count) + np.random.default_rng([study.seed, 5]).random()) * len(rows) / count
    return study.explain(game, np.sort(rows[scores[rows].argsort()][ranks.astype(np.intp)]))


def _difference(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The difference of two samples' means, and its standard error."""
    variance = sum(part.var(0, ddof=1) / len(part) for part in (first, second))
    return first.mean(0) - second.mean(0), np.sqrt(variance)
