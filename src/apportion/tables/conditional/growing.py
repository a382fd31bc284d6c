"""Growing one tree of a density forest.

A split on a column is scored by what it tells of the other columns. So a column that is
independent of the rest is left alone, and a node stops once no split beats chance.
"""

import numpy as np

from apportion.compiled import kernel
from apportion.game import Flags, Ints

# Each node tries this many random splits, on at most this many of its rows.
CANDIDATES, SCORED_ROWS = 32, 512
# A split must beat chance by this many standard deviations of its statistic.
LEAST_EVIDENCE = 2.5


@kernel
def grow(bins: Ints, sizes: Ints, categories: Flags, least: int, rng: np.random.Generator) -> Ints:
    """The leaf of each row. No leaf is meant to have fewer than `least` rows."""
    count, width = bins.shape
    order, leaf = np.argsort(rng.random(count)), np.empty(count, dtype=np.intp)
    whole = np.empty((width, sizes.max()), dtype=np.intp)
    left = np.empty_like(whole)
    nodes, leaves = [(0, count)], 0
    while nodes:
        start, stop = nodes.pop()
        rows = order[start:stop].copy()
        scored = bins[rows[:SCORED_ROWS]]
        _count(scored, np.ones(len(scored), dtype=np.bool_), whole)
        best, best_column, best_cut = 0.0, -1, 0
        for _ in range(CANDIDATES if len(rows) >= 2 * least else 0):
            column = int(rng.random() * width)
            cut = scored[int(rng.random() * len(scored)), column]
            side = _side(scored[:, column], cut, categories[column])
            share = side.sum() / len(side)
            if min(share, 1 - share) * len(rows) >= least:
                _count(scored, side, left)
                gain = _gain(whole, left, share, column)
                if gain > best:
                    best, best_column, best_cut = gain, column, cut
        if best_column < 0:
            for row in rows:
                leaf[row] = leaves
            leaves += 1
            continue
        side = _side(bins[:, best_column][rows], best_cut, categories[best_column])
        # Both halves keep their random order, so their first rows stay a fair sample.
        for place, row in enumerate(np.concatenate((rows[side], rows[~side]))):
            order[start + place] = row
        nodes.append((start, start + side.sum()))
        nodes.append((start + side.sum(), stop))
    return leaf


@kernel
def _side(bins: Ints, cut: int, category: bool) -> Flags:
    return bins == cut if category else bins <= cut


@kernel
def _count(bins: Ints, chosen: Flags, counts: Ints) -> None:
    counts[:] = 0
    for row in range(len(bins)):
        if chosen[row]:
            for column in range(bins.shape[1]):
                counts[column, bins[row, column]] += 1


@kernel
def _gain(whole: Ints, left: Ints, share: float, split: int) -> float:
    """Pearson's statistic of each other column against the split, where it beats chance."""
    gain = 0.0
    for column in range(len(whole)):
        if column == split:
            continue
        statistic, freedom = 0.0, -1
        for cell in range(whole.shape[1]):
            total = whole[column, cell]
            if total > 0:
                statistic += (left[column, cell] - share * total) ** 2 / total
                freedom += 1
        if freedom > 0:
            chance = freedom + LEAST_EVIDENCE * np.sqrt(2 * freedom)
            gain += max(statistic / (share * (1 - share)) - chance, 0.0)
    return gain
