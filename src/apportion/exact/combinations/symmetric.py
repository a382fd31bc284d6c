"""Symmetric trees over encoded columns and statistics, and the leaves that rows reach."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from apportion.exact.checks import check_statistics, check_symmetric_trees, require_trees
from apportion.exact.combinations.statistics import Index, Statistics, index_of, with_statistics
from apportion.exact.trees.forest import Nodes
from apportion.exact.trees.simd import at
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import kernel
from apportion.parallel.threads import in_threads

# The features of this many rows stay in cache while every tree reads them.
_TILE = 512


class Splits(NamedTuple):
    """A row goes right where its feature is above the border."""

    feature: Ints  # an encoded column, or their count plus a statistic
    border: Floats
    missing_right: Flags

    def nodes(self, sizes: Ints, left: Ints, right: Ints, split: Ints, weights: Floats) -> Nodes:
        """Trees whose nodes make these splits. Children count from the first tree's root."""
        roots = sizes.cumsum() - sizes
        children = np.where(left < 0, -1, [left, right] - roots.repeat(sizes))
        require_trees(sizes, children)
        cover, levels = weights.copy(), [roots[left[roots] >= 0]]
        while len(levels[-1]):
            below = np.append(left[levels[-1]], right[levels[-1]])
            levels.append(below[left[below] >= 0])
        for level in reversed(levels):
            cover[level] = cover[left[level]] + cover[right[level]]
        split = np.where(left < 0, -1, split)
        feature, border = np.append(self.feature, 0), np.append(self.border, 0)
        missing_left = np.append(~self.missing_right, False)
        tests = feature[split], border[split], missing_left[split]
        return Nodes(sizes, children[0], children[1], *tests, cover)


class Trees(NamedTuple):
    """A tree's split i sets bit i of a leaf's index."""

    split_starts: Ints  # per tree, with one more for the end
    leaf_starts: Ints
    values: Floats  # (outputs, leaves)
    weights: Floats  # of each leaf, in training


def as_nodes(trees: Trees, splits: Splits) -> tuple[Nodes, Floats]:
    """Each tree as a heap whose root is its last split, with values (outputs, nodes)."""
    sizes = 2 * np.diff(trees.leaf_starts) - 1
    root = (sizes.cumsum() - sizes).repeat(sizes)
    position = np.arange(len(root)) - root
    is_leaf = position >= sizes.repeat(sizes) // 2
    split = trees.split_starts[1:].repeat(sizes) - np.frexp(position + 1)[1]
    values, weights = np.zeros((len(trees.values), len(root))), np.zeros(len(root))
    values[:, is_leaf], weights[is_leaf] = trees.values, trees.weights
    left = np.where(is_leaf, -1, root + 2 * position + 1)
    return splits.nodes(sizes, left, left + 1, split, weights), values


class SymmetricModel:
    def __init__(self, trees: Trees, splits: Splits, statistics: Statistics, width: int) -> None:
        """`width` counts the encoded columns."""
        trees = trees._replace(values=np.ascontiguousarray(trees.values))
        self.trees, self.splits, self.statistics, self.width = trees, splits, statistics, width
        check_statistics(statistics, width)
        check_symmetric_trees(trees, splits, width + len(statistics.table))

    @cached_property
    def index(self) -> Index:
        return index_of(self.statistics)

    @cached_property
    def means(self) -> Floats:
        """Of each output, by training cover."""
        trees = self.trees
        starts, sizes = trees.leaf_starts[:-1], np.diff(trees.leaf_starts)
        totals = np.add.reduceat(trees.weights, starts).repeat(sizes)
        even = 1 / sizes.repeat(sizes)
        return trees.values @ np.divide(trees.weights, totals, out=even, where=totals > 0)

    @cached_property
    def largest(self) -> Floats:
        """Each tree's largest leaf (outputs, trees), in absolute value."""
        return np.maximum.reduceat(np.abs(self.trees.values), self.trees.leaf_starts[:-1], axis=1)

    def columns_of(self, feature: int) -> Ints:
        """The encoded columns that a feature reads."""
        if feature < self.width:
            return np.array([feature])
        return self.statistics.column[self.statistics.parts_of(feature - self.width)]

    def features(self, rows: Floats) -> Floats:
        return with_statistics(self.statistics, self.index, rows)

    def leaves(self, rows: Floats) -> np.ndarray:
        """The index (trees, rows) of each row's leaf."""
        leaves = np.empty((len(self.trees.split_starts) - 1, len(rows)), np.uint16)

        def fill(tile: slice) -> None:
            leaves[:, tile] = self._leaves(rows[tile])

        self._by_tiles(fill, len(rows))
        return leaves

    def predict(self, features: Floats) -> Floats:
        totals = np.empty((len(features), len(self.trees.values)))

        def fill(tile: slice) -> None:
            totals[tile] = _sum_leaves(self.trees, self._leaves(features[tile])).T

        self._by_tiles(fill, len(features))
        return totals

    def _by_tiles(self, task: Callable[[slice], None], rows: int) -> None:
        _ = self.index  # built before threads would each build their own
        in_threads(task, (slice(start, start + _TILE) for start in range(0, rows, _TILE)))

    def _leaves(self, rows: Floats) -> np.ndarray:
        return _find_leaves(self.trees.split_starts, self.splits, self.features(rows))


@kernel
def _find_leaves(split_starts: Ints, splits: Splits, features: Floats) -> np.ndarray:
    leaves = np.zeros((len(split_starts) - 1, features.shape[1]), np.uint16)
    for tree in range(len(leaves)):
        target = leaves[tree]
        for split in range(split_starts[tree], split_starts[tree + 1]):
            numbers, border = features[splits.feature[split]], splits.border[split]
            bit, missing_right = 1 << split - split_starts[tree], splits.missing_right[split]
            for row in range(len(target)):
                x = numbers[row]
                target[row] |= bit * ((x > border) | (missing_right & (x != x)))
    return leaves


@kernel
def _sum_leaves(trees: Trees, leaves: np.ndarray) -> Floats:
    totals = np.zeros((len(trees.values), leaves.shape[1]))
    for output in range(len(totals)):
        values, total = trees.values[output], totals[output]
        for tree in range(len(leaves)):
            first, reached = trees.leaf_starts[tree], leaves[tree]
            for row in range(len(total)):
                total[row] += at(values, first + reached[row])
    return totals
