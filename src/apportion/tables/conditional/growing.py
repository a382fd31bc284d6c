"""Growing one tree of a density forest.

A split on a column is scored by what it tells of the other columns. So a column that is
independent of the rest is left alone, and a node stops once no split beats chance.
"""

import numpy as np

from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import kernel

# Each node tries this many random splits, on at most this many of its rows.
CANDIDATES, SCORED_ROWS = 32, 512
# A split must beat chance by this many standard deviations of its statistic.
LEAST_EVIDENCE = 2.5


def grow(
    bins: Ints, weights: Floats, categories: Flags, splittable: Ints, least: int, seed: int
) -> Ints:
    """The leaf of each row. No leaf is meant to have fewer than `least` rows."""
    rng = np.random.default_rng(seed)
    counts = np.empty((3, bins.shape[1], bins.max() + 1))
    leaf, leaves = np.empty(len(bins), dtype=np.intp), 0
    # A node's rows stay in random order, so its first ones are a fair sample.
    nodes = [rng.permutation(len(bins))]
    while nodes:
        rows = nodes.pop()
        if len(rows) >= 2 * least and len(splittable):
            scored, columns = rows[:SCORED_ROWS], rng.choice(splittable, CANDIDATES)
            cuts = bins[scored[rng.integers(len(scored), size=CANDIDATES)], columns]
            # A split takes the bins from `lows` to `cuts`: one level, or all lower numbers.
            lows, fewest = cuts * categories[columns], least * len(scored) / len(rows)
            best = _best_split(bins, weights, scored, columns, lows, cuts, fewest, *counts)
            if best >= 0:
                own = bins[rows, columns[best]]
                side = (lows[best] <= own) & (own <= cuts[best])
                nodes += [rows[side], rows[~side]]
                continue
        leaf[rows], leaves = leaves, leaves + 1
    return leaf


@kernel
def _best_split(
    bins: Ints,
    weights: Floats,
    rows: Ints,
    columns: Ints,
    lows: Ints,
    cuts: Ints,
    fewest: float,
    whole: Floats,
    squares: Floats,
    left: Floats,
) -> int:
    """The candidate that gains most, or -1. The last three are scratch space (columns, bins)."""
    whole.fill(0)
    squares.fill(0)
    total = 0.0
    for row in rows:
        total += weights[row]
        for column in range(bins.shape[1]):
            whole[column, bins[row, column]] += weights[row]
            squares[column, bins[row, column]] += weights[row] * weights[row]
    best, most = -1, 0.0
    for candidate in range(len(columns)):
        left.fill(0)
        split, taken, weight = columns[candidate], 0, 0.0
        for row in rows:
            if lows[candidate] <= bins[row, split] <= cuts[candidate]:
                taken, weight = taken + 1, weight + weights[row]
                for column in range(bins.shape[1]):
                    left[column, bins[row, column]] += weights[row]
        if fewest <= taken <= len(rows) - fewest:
            gain = _gain(whole, squares, left, weight / total, split)
            if gain > most:
                best, most = candidate, gain
    return best


@kernel
def _gain(whole: Floats, squares: Floats, left: Floats, share: float, split: int) -> float:
    """Pearson's statistic of each other column against the split, where it beats chance."""
    gain = 0.0
    for column in range(len(whole)):
        if column == split:
            continue
        statistic, freedom = 0.0, -1
        for cell in range(whole.shape[1]):
            if squares[column, cell] > 0:
                excess = left[column, cell] - share * whole[column, cell]
                statistic += excess * excess / squares[column, cell]
                freedom += 1
        if freedom > 0:
            chance = freedom + LEAST_EVIDENCE * np.sqrt(2 * freedom)
            gain += max(statistic / (share * (1 - share)) - chance, 0.0)
    return gain
