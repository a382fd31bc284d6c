"""Whether the score varies with a column that the model does not use, and through which columns.

A column's credit is how far the mean score moves between its bands. Shuffling the rows keeps every
distribution and breaks any tie, so shuffles give the credit that chance alone earns. Each shuffle
counts by its most extreme column (Westfall and Young), which holds the level for all at once.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from apportion.auditing.answer import LEVEL
from apportion.auditing.association import MOST_BANDS, Associations, bands_of
from apportion.auditing.study import MODELLED_ROWS, Study
from apportion.data.table import Table
from apportion.game import Flags, Floats, Ints
from apportion.tables.result import TableExplanation

PROBED_ROWS, FEWEST_ROWS = 2000, 30
SHUFFLES, BATCH_CELLS, NUMBER_BANDS = 999, 1_000_000, 6
# A channel is listed from this share, and at most so many are tested.
LEAST_SHARE, MOST_CHANNELS = 0.05, 20


class Credits(NamedTuple):
    """Each array is (columns, outputs)."""

    credit: Floats  # the root mean square distance of the bands' means from the mean
    control: Floats  # a credit is beyond chance if it is larger than this
    share: Floats  # of the output's variance, less what chance gives
    p_value: Floats  # allowing for all the columns and outputs


def used_columns(study: Study) -> Flags:
    """Whether each column reaches the model, and its replacement ever moves the output."""
    rng, rows = np.random.default_rng([study.seed, 3]), study.rows
    sources = (rows.matrix, study.population.table.matrix)
    probes = np.vstack([matrix[rng.permutation(len(matrix))[:PROBED_ROWS]] for matrix in sources])
    shuffled, scores = rng.permutation(probes), study.scores(rows.holding(probes))
    used = study.layout.read.copy()
    same = (shuffled == probes) | (np.isnan(shuffled) & np.isnan(probes))
    # A column that hardly varies here cannot be put to the test, and so counts as used.
    for column in np.flatnonzero(used & ((~same).sum(0) >= FEWEST_ROWS)):
        mixed = probes.copy()
        mixed[:, column] = shuffled[:, column]
        moves = np.abs(study.scores(rows.holding(mixed)) - scores)
        used[column] = moves.max() > 1e-12 * np.ptp(scores)
    return used


def tested_rows(study: Study) -> Table:
    """Rows of equal weight in random order, from the background or the rows, whichever has more.

    They are not pooled, as a row that stood twice would pass for a tie between its columns.
    """
    rng, weights = np.random.default_rng([study.seed, 4]), study.population.weights
    kept = study.population.table.matrix[rng.random(len(weights)) * weights.max() < weights]
    matrix = max(kept, study.rows.matrix, key=len)
    return study.rows.holding(matrix[rng.permutation(len(matrix))[:MODELLED_ROWS]])


def credit_table(study: Study, table: Table, columns: Ints) -> pd.DataFrame:
    """A line for each of `columns`, on the score itself."""
    found = shuffle_test(_bands(table, columns), study.scores(table)[:, None], study.seed)
    frame = pd.DataFrame({name: part[:, 0] for name, part in found._asdict().items()})
    frame.insert(0, "column", pd.Series([study.layout.columns[c] for c in columns], dtype=object))
    return frame.assign(proxy=frame.p_value <= LEVEL)


def channel_table(
    study: Study, links: Associations, table: Table, columns: Ints
) -> tuple[pd.DataFrame, TableExplanation]:
    """Each player's share of how the mean score varies with each column, and the result behind it.

    Interventional values add up to the score, so their means within a column's bands add up to the
    band's mean score, and their covariances with it to its variance.
    """
    game, layout = study.score_game, study.layout
    most = study.most_rows if study.is_closed(game) else 2 * study.sampled_rows
    table = table.holding(table.matrix[:most])
    result = study.play(game, table.native(), study.affordable(game, study.background))
    values, codes = result.values - result.values.mean(0), _bands(table, columns)
    tested = np.argsort(-values.std(0), kind="stable")[:MOST_CHANNELS]
    p_values = shuffle_test(codes, values[:, tested], study.seed).p_value
    lines = []
    for column, bands, p_value in zip(columns, codes, p_values, strict=True):
        totals = _members(bands[None]) @ values
        covariances = (totals.sum(1) / np.bincount(bands)) @ totals
        shares = covariances[tested] / (covariances.sum() or 1)
        lines += [
            {
                "column": layout.columns[column],
                "through": layout.players[tested[k]],
                "share": shares[k],
                "association": links.strength[column, layout.owner == tested[k]].max(),
                "p_value": p_value[k],
            }
            for rank, k in enumerate(np.argsort(-shares, kind="stable"))
            if rank == 0 or abs(shares[k]) >= LEAST_SHARE
        ]
    return pd.DataFrame(lines), result


def shuffle_test(codes: Ints, outputs: Floats, seed: int) -> Credits:
    """Test how the means of `outputs` (rows, outputs) vary with bands `codes` (columns, rows)."""
    rng, (rows, width) = np.random.default_rng([seed, 6]), outputs.shape
    members, outputs = _members(codes), outputs - outputs.mean(0)
    sizes, firsts = members.sum(1)[:, None], np.append(0, (codes.max(1) + 1).cumsum()[:-1])

    def credits(orders: Ints) -> Floats:
        totals = members @ outputs[orders.T].reshape(rows, -1)
        variances = np.add.reduceat(totals**2 / sizes, firsts) / rows
        return np.sqrt(variances).reshape(len(codes), -1, width).swapaxes(0, 1)

    batches = np.array_split(
        np.arange(SHUFFLES), min(SHUFFLES, 1 + SHUFFLES * outputs.size // BATCH_CELLS)
    )
    shuffled = [credits(np.array([rng.permutation(rows) for _ in batch])) for batch in batches]
    every = np.concatenate([credits(np.arange(rows)[None]), *shuffled])  # the real order is first
    centre, spread = every.mean(0), every.std(0) + 1e-9 * outputs.std() + 1e-300
    standard = (every - centre) / spread
    extremes = np.sort(standard[1:].max((1, 2))) + 1e-6  # a tie is not beyond chance
    beaten_by = SHUFFLES - np.searchsorted(extremes, standard[0])
    excess = (every[0] ** 2 - (every[1:] ** 2).mean(0)).clip(0)
    return Credits(
        every[0],
        centre + spread * extremes[-round(LEVEL * (SHUFFLES + 1))],
        excess / outputs.var(0).clip(1e-300),
        (1 + beaten_by) / (1 + SHUFFLES),
    )


def _bands(table: Table, columns: Ints) -> Ints:
    pairs = ((table.columns[c], table.matrix[:, c]) for c in columns)
    return np.array(
        [
            bands_of(c, values, MOST_BANDS if c.is_category else NUMBER_BANDS).codes
            for c, values in pairs
        ]
    )


def _members(codes: Ints) -> csr_array:
    """(the bands of every column, rows): 1 where the row is in the band."""
    counts = codes.max(1) + 1
    bands = codes + (counts.cumsum() - counts)[:, None]
    rows = np.broadcast_to(np.arange(codes.shape[1]), codes.shape)
    return csr_array((np.ones(codes.size), (bands.ravel(), rows.ravel())))
