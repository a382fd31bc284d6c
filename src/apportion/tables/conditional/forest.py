"""A density forest: trees that split until the columns are independent within each leaf.

Given some columns, a leaf's weight is its share of the background times, for each of them, the
lift of the row's bin: how much commoner it is in the leaf than overall. A draw picks a leaf, then
one of its rows, so the absent columns come together from a real row.
"""

import numpy as np

from apportion.estimators.variance import ratio
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import kernel
from apportion.parallel.threads import in_threads
from apportion.tables.conditional.base import ColumnSampler, Training, first_reaching, quantiles
from apportion.tables.conditional.bins import (
    Bins,
    dependent_columns,
    joint_shares,
    significant_share,
)
from apportion.tables.conditional.growing import grow

TREES, MOST_LEAVES, LEAST_LEAF_ROWS = 8, 512, 8
# Leaves are summed in blocks, so that a draw need not run through them all.
_BLOCK = 64


class ForestSampler(ColumnSampler):
    width, points, smooth = 1, 8, False
    keeps_background = True

    def __init__(self, training: Training) -> None:
        training = training.by_outcome()
        self._matrix, self._bins = training.table.matrix, Bins(training.table)
        weights, bins = training.weights, self._bins.of(self._matrix)
        self._offsets = self._bins.sizes.cumsum() - self._bins.sizes
        least = max(LEAST_LEAF_ROWS, len(bins) // MOST_LEAVES)
        # Independent columns neither make nor score splits: leaves would fit their noise, and
        # they would get credit for it.
        splittable = dependent_columns(bins, training)
        scored = bins * np.isin(np.arange(bins.shape[1]), splittable)

        def tree(seed: int) -> tuple[Ints, Floats]:
            leaf = grow(scored, weights, self._bins.is_category, splittable, least, seed)
            columns = zip(bins.T, self._bins.sizes, strict=True)
            return leaf, np.vstack([_lifts(leaf, *column, training) for column in columns])

        leaves, lifts = zip(*in_threads(tree, range(TREES)), strict=True)
        firsts = np.cumsum([0] + [lift.shape[1] for lift in lifts[:-1]])
        leaf, row = (np.array(leaves) + firsts[:, None]).ravel(), np.tile(range(len(bins)), TREES)
        shares = np.bincount(leaf, weights[row]).astype(np.float64)
        # Leaves stand in the order of their outcomes too.
        order = (np.bincount(leaf, (weights * training.outcomes[:, 0])[row]) / shares).argsort()
        self._shares, self._lifts = shares[order], np.ascontiguousarray(np.hstack(lifts)[:, order])
        self._members = row[order.argsort()[leaf].argsort(kind="stable")]
        self._totals = weights[self._members].cumsum()
        self._starts = np.append(0, np.bincount(leaf)[order].cumsum())

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        levels = quantiles(rows, noise)
        # Rows are usually the same for all coalitions, as a view that repeats them.
        distinct = rows[:1] if rows.strides[0] == 0 else rows
        lines = self._bins.of(distinct) + self._offsets
        leaves = self._shares, self._lifts, self._starts, self._totals
        return self._matrix[self._members[_picks(lines, known, levels, *leaves)]]


def _lifts(leaf: Ints, bins: Ints, size: int, training: Training) -> Floats:
    """One column's lifts (bins, leaves), shrunk to 1 by the share of them that chance explains."""
    joint = joint_shares(bins, leaf, training.weights, size)
    expected = np.outer(joint.sum(1), joint.sum(0))
    return 1 + ratio(joint - expected, expected) * significant_share(joint, training.size)


@kernel
def _picks(
    lines: Ints,
    known: Flags,
    levels: Floats,
    shares: Floats,
    lifts: Floats,
    starts: Ints,
    totals: Floats,
) -> Ints:
    """For each level in (0, 1), the place among the leaves' members at that quantile."""
    picks, weights = np.empty(levels.shape, dtype=np.intp), np.empty(len(shares))
    blocks = np.empty(-(-len(shares) // _BLOCK))  # running totals
    for k in range(len(known)):
        for r in range(levels.shape[1]):
            _weigh(lines[k % len(lines), r], known[k], shares, lifts, weights)
            total = 0.0
            for block in range(len(blocks)):
                part = 0.0
                for weight in weights[block * _BLOCK : (block + 1) * _BLOCK]:
                    part += weight
                total += part
                blocks[block] = total
            for point in range(levels.shape[2]):
                rest = levels[k, r, point] * total
                block = first_reaching(blocks, rest, 0, len(blocks) - 1)
                leaf, rest = block * _BLOCK, rest - (blocks[block - 1] if block else 0.0)
                while rest > weights[leaf] and leaf < len(weights) - 1:
                    leaf, rest = leaf + 1, rest - weights[leaf]
                first, last = starts[leaf], starts[leaf + 1] - 1
                level = totals[last] - shares[leaf] * (1 - rest / weights[leaf])
                picks[k, r, point] = first_reaching(totals, level, first, last)
    return picks


@kernel
def _weigh(lines: Ints, known: Flags, shares: Floats, lifts: Floats, weights: Floats) -> None:
    """Set `weights` to the leaves' chances given the known columns, up to a factor."""
    for leaf in range(len(weights)):
        weights[leaf] = shares[leaf]
    for column in range(len(known)):
        if known[column]:
            lift = lifts[lines[column]]
            for leaf in range(len(weights)):
                weights[leaf] *= lift[leaf]
        if column % 32 == 31:  # long products would leave the range of floats
            total = 0.0
            for weight in weights:
                total += weight
            for leaf in range(len(weights)):
                weights[leaf] /= total
