"""One form for every library's trees: flat arrays in preorder, and how a row moves through them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from apportion.exact.checks import require, require_finite, require_form, require_trees
from apportion.exact.trees.leaves import LeafVectors
from apportion.exact.trees.simd import (
    aligned,
    at,
    at_most,
    filled,
    load,
    not_above,
    put,
    store,
    where,
)
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, inner, kernel

# Rows move through a split this many at a time, as the bits of an integer.
BLOCK = 32
EVERY_ROW = (1 << BLOCK) - 1
# This many rows go through all the trees before the next do, so that they stay in cache.
_TILE = 16 * BLOCK
_TRANSPOSED_CELLS = 1 << 15
# With fewer, a forest for each output solves hardly more leaves than one for all of them.
_LEAST_JOINT_OUTPUTS, _LEAST_OUTPUTS_PER_LEAF = 3, 1.3


class Forest(NamedTuple):
    """The trees of one output. A split's left child is the next node."""

    roots: Ints  # (trees + 1,) ending with the number of nodes
    right: Ints  # 0 at a leaf
    feature: Ints
    threshold: Floats  # a value up to this goes left
    missing_left: Flags
    set_start: Ints  # in `words`, the length of a set of categories that go left; 0 for none
    words: np.ndarray  # each set's length, then its bits, 32 to a word
    value: Floats  # of a leaf
    share: Floats  # of its parent's training cover


NO_TREES = Forest(
    roots=np.zeros(1, np.intp),
    right=np.zeros(0, np.intp),
    feature=np.zeros(0, np.intp),
    threshold=np.zeros(0),
    missing_left=np.zeros(0, bool),
    set_start=np.zeros(0, np.intp),
    words=np.zeros(1, np.int64),
    value=np.zeros(0),
    share=np.zeros(0),
)


class Nodes:
    """Trees as a library numbers them: one after another, each with its root first.

    Parameters
    ----------
    sizes : ndarray of int, shape (trees,)
        The number of nodes in each tree.
    left, right : ndarray of int, shape (nodes,)
        Each node's children, counted from their tree's root. `left` is negative at a leaf.
    column : ndarray of int, shape (nodes,)
        The column that each split reads.
    threshold : ndarray of shape (nodes,)
        An entry up to this goes left.
    missing_left : ndarray of bool, shape (nodes,)
        Whether NaN goes left.
    cover : ndarray of shape (nodes,)
        The number or weight of the training rows that reached each node, for the path game.
    sets : dict of int to ndarray of uint32, optional
        By node, the categories that go left at a categorical split. Category c is bit `c % 32` of
        word `c // 32`.

    Attributes
    ----------
    used : ndarray of int
        The columns that some split reads, in rising order. A forest's features are these alone.

    Examples
    --------
    >>> import numpy as np
    >>> from apportion.models import Nodes
    >>> stump = Nodes(
    ...     sizes=np.array([3]),
    ...     left=np.array([1, -1, -1]),
    ...     right=np.array([2, -1, -1]),
    ...     column=np.array([4, 0, 0]),
    ...     threshold=np.array([0.5, 0, 0]),
    ...     missing_left=np.array([True, False, False]),
    ...     cover=np.array([10, 4, 6]),
    ... )
    >>> stump.used.tolist()
    [4]
    """

    def __init__(
        self,
        sizes: Ints,
        left: Ints,
        right: Ints,
        column: Ints,
        threshold: np.ndarray,
        missing_left: Flags,
        cover: np.ndarray,
        sets: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        fields = left, right, column, threshold, missing_left, cover
        require(all(f.shape == (len(left),) for f in fields), "its nodes differ in their fields")
        self._roots = np.asarray(sizes.cumsum() - sizes, dtype=np.intp)
        self._children = np.array([left, right], dtype=np.intp)
        require_trees(sizes, self._children)
        self._cover = np.array(cover, dtype=np.float64)
        require_finite("cover", self._cover, None)
        splits = np.flatnonzero(left >= 0)
        columns = column[splits].astype(np.intp)
        require(columns.min(initial=0) >= 0, "a split has no column")
        # The columns that some split reads. A forest's features are positions in this.
        self.used = np.unique(columns)
        feature, set_start = np.zeros((2, len(left)), dtype=np.intp)
        feature[splits] = self.used.searchsorted(columns)
        sets = sets or {}
        lengths = np.array([len(bits) for bits in sets.values()], dtype=np.intp)
        starts = 1 + lengths.cumsum() - lengths
        words = np.concatenate([np.zeros(1, np.uint32), *sets.values()]).astype(np.int64)
        self._words = np.insert(words, starts, lengths)
        set_start[list(sets)] = starts + np.arange(len(sets))
        thresholds = np.array(threshold, np.float64)
        self._splits: list[np.ndarray] = [feature, thresholds, missing_left, set_start]

    def forest(self, values: Floats, trees: Flags | None = None) -> Forest:
        """The trees of one output, for a `TreeModel`.

        Parameters
        ----------
        values : ndarray of shape (nodes,)
            What each leaf adds to the output. The entries of splits are not read.
        trees : ndarray of bool, shape (trees,), optional
            Which trees belong to this output. By default all do.

        Returns
        -------
        Forest
        """
        roots = self._roots if trees is None else self._roots[trees]
        values = np.require(values, np.float64, ["C", "W"])
        require_form("values", values, np.float64, len(self._cover))
        starts, size = np.zeros(len(roots) + 1, np.intp), len(values)
        (source, right, pending), (value, share) = np.empty((3, size), np.intp), np.empty((2, size))
        fields = source, right, value, share
        _in_preorder(roots, self._children, values, self._cover, starts, *fields, pending)
        kept = slice(starts[-1])
        source, right = source[kept], right[kept].copy()
        value, share = value[kept].copy(), share[kept].copy()
        feature, threshold, missing_left, set_start = (array[source] for array in self._splits)
        return Forest(
            starts, right, feature, threshold, missing_left, set_start, self._words, value, share
        )

    def joint(self, values: Floats) -> tuple[Forest, LeafVectors] | None:
        """The trees of all outputs at once, if that spares work, for a `TreeModel`.

        Parameters
        ----------
        values : ndarray of shape (outputs, nodes)
            What each leaf adds to each output.

        Returns
        -------
        tuple or None
            A forest whose leaves are 1 unless they add nothing, and each of its nodes' values.
        """
        if len(values) < _LEAST_JOINT_OUTPUTS:
            return None
        counts = np.count_nonzero(values, axis=0) * (self._children[0] < 0)
        if counts.sum() <= _LEAST_OUTPUTS_PER_LEAF * np.count_nonzero(counts):
            return None
        # Each leaf's value is its number, which finds it again in preorder.
        forest = self.forest(np.arange(1.0, len(counts) + 1) * (counts > 0))
        is_leaf = forest.value > 0
        own = values.T[forest.value[is_leaf].astype(np.intp) - 1]
        leaf, output = np.divmod(np.flatnonzero(own), len(values))
        starts = leaf.searchsorted(np.append(0, is_leaf.cumsum()))
        vectors = LeafVectors(starts, output, own[leaf, output].astype(np.float64), len(values))
        return forest._replace(value=is_leaf.astype(np.float64)), vectors


def joined_forests(forests: Sequence[Forest], first_features: Ints | int = 0) -> Forest:
    """The trees of them all. The features of each are numbered from its `first_features` on."""
    if len(forests) == 1 and not np.any(first_features):
        return forests[0]
    sizes, words = np.array([(len(each.right), len(each.words)) for each in forests]).T
    joined = Forest._make(map(np.concatenate, zip(*forests, strict=True)))
    first_node, is_split = (sizes.cumsum() - sizes).repeat(sizes), joined.right > 0
    first_word = (words.cumsum() - words).repeat(sizes)
    return joined._replace(
        roots=np.concatenate([[0], *(np.diff(each.roots) for each in forests)]).cumsum(),
        right=joined.right + is_split * first_node,
        feature=joined.feature + is_split * np.full(len(sizes), first_features).repeat(sizes),
        set_start=joined.set_start + (joined.set_start > 0) * first_word,
    )


def zeros(shape: tuple[int, ...]) -> Floats:
    return aligned(prod(shape)).reshape(shape)


def by_feature(matrix: Floats, features: Ints | None = None) -> Floats:
    """Some or all columns of encoded rows as the kernels take them: (features, padded rows)."""
    features = np.arange(matrix.shape[1]) if features is None else features
    columns = zeros((len(features), -(-len(matrix) // BLOCK) * BLOCK))
    for span, own in _transposed_spans(matrix, features):
        columns[:, span] = matrix[span, own].T
    return columns


def write_by_row(by_term: Floats, terms: Ints, out: Floats) -> None:
    """Write a kernel's values (terms, padded rows) to those `terms` of `out` (rows, all terms)."""
    for span, own in _transposed_spans(out, terms):
        out[span, own] = by_term[:, span].T


def _transposed_spans(matrix: Floats, places: Ints) -> list[tuple[slice, Ints | slice]]:
    """Indices of some columns of a matrix, in spans of rows that stay in cache."""
    rows, step = len(matrix), max(BLOCK, _TRANSPOSED_CELLS // max(1, len(places)))
    own = slice(None) if np.array_equal(places, np.arange(matrix.shape[1])) else places
    return [(slice(start, min(start + step, rows)), own) for start in range(0, rows, step)]


@kernel
@allocates_nothing
def _in_preorder(
    roots: Ints,
    children: Ints,
    values: Floats,
    cover: Floats,
    starts: Ints,
    source: Ints,
    right: Ints,
    value: Floats,
    share: Floats,
    pending: Ints,
) -> None:
    """Fill the arrays from `starts` on. `source` is each node's place in the library's order.

    Two leaves of zero merge into one, which leaves little of a classifier's other classes.
    """
    count = 0
    for tree, root in enumerate(roots):
        node, fraction, top = root, 1.0, 0
        while True:
            source[count], right[count], share[count] = node, 0, fraction
            side, is_split = 0, children[0, node] >= 0
            value[count] = 0.0 if is_split else values[node]
            if is_split:
                pending[top] = count
                top += 1
            count += 1
            if not is_split:
                while top and right[pending[top - 1]]:
                    top -= 1
                    done = pending[top]
                    if count == done + 3 and value[done + 1] == 0 and value[done + 2] == 0:
                        count, right[done] = done + 1, 0
                if top == 0:
                    break
                side, node, right[pending[top - 1]] = 1, source[pending[top - 1]], count
            both = cover[root + children[0, node]] + cover[root + children[1, node]]
            node = root + children[side, node]
            fraction = cover[node] / both if both > 0 else 0.5
        starts[tree + 1] = count


@inner
def goes_left(forest: Forest, node: int, x: float) -> bool:
    if x != x:
        return at(forest.missing_left, node)
    start = at(forest.set_start, node)
    if start == 0:
        return x <= at(forest.threshold, node)
    return (
        -1 < x <= 32.0 * at(forest.words, start) - 0.5
        and _in_set(forest.words, start, np.int64(x)) == 1
    )


@inner
def block_goes_left(forest: Forest, node: int, columns: Floats, row: int) -> int:
    """A bit for each row of the block that starts at `row`."""
    offset = at(forest.feature, node) * columns.shape[1] + row
    values, start = load(columns, offset, BLOCK), at(forest.set_start, node)
    if start == 0:
        threshold = at(forest.threshold, node)
        if at(forest.missing_left, node):
            return not_above(values, threshold)
        return at_most(values, threshold)
    bits, end = 0, 32.0 * at(forest.words, start) - 0.5
    for i in range(BLOCK):  # clamped, so that the loop has no branch to mispredict
        x = at(columns, offset + i)
        x = x if x > 0 else 0.0
        bits |= _in_set(forest.words, start, np.int64(x if x < end else end)) << i
    missing = EVERY_ROW ^ at_most(values, np.inf)
    return bits & at_most(values, end) & ~at_most(values, -1.0) | missing * at(
        forest.missing_left, node
    )


@inner
def _in_set(words: Ints, start: int, category: np.int64) -> int:
    return at(words, start + 1 + (category >> 5)) >> (category & 31) & 1


def stacked_tables(out: Floats) -> tuple[Floats, int]:
    """A kernel adds all trees to one table (terms, padded rows), or each to its own of a stack.

    Either way it is given one table, and how many terms lie between one tree's and the next's.
    """
    return out.reshape(-1, out.shape[-1]), out.shape[1] if out.ndim == 3 else 0


def predict(forest: Forest, trees: Ints, columns: Floats, totals: Floats) -> None:
    """Add the `trees`' predictions to `totals` (padded rows,), or to `stacked_tables`."""
    pending = np.empty(2 * largest_tree(forest, trees), np.intp)
    _predict(forest, trees, columns, *stacked_tables(totals), pending)


@cancellable
@allocates_nothing
def _predict(
    cancel: Flags,
    forest: Forest,
    trees: Ints,
    columns: Floats,
    totals: Floats,
    stride: int,
    pending: Ints,
) -> None:
    for step in range(tile_steps(trees, columns)):
        if is_set(cancel):
            return
        tree, start, stop = tile_step(trees, columns, step)
        own = step % len(trees) * stride * columns.shape[1]
        for row in range(start, stop, BLOCK):
            total = load(totals, own + row, BLOCK)
            node, here, top = at(forest.roots, tree), EVERY_ROW, 0
            while True:
                right = at(forest.right, node)
                if right == 0:
                    value = filled(at(forest.value, node), BLOCK)
                else:
                    left = block_goes_left(forest, node, columns, row)
                    if right != node + 2 or at(forest.right, right):
                        left &= here
                        put(pending, 2 * top, right)
                        put(pending, 2 * top + 1, here ^ left)
                        top += (left != 0) & (left != here)
                        node, here = (node + 1, left) if left else (right, here)
                        continue
                    other = filled(at(forest.value, right), BLOCK)  # two leaves: no branching
                    value = where(left, at(forest.value, node + 1), other)
                total = where(here, total + value, total)
                if top == 0:
                    break
                top -= 1
                node, here = at(pending, 2 * top), at(pending, 2 * top + 1)
            store(totals, own + row, total)


@inner
def tile_steps(trees: Ints, columns: Floats) -> int:
    return len(trees) * ((columns.shape[1] + _TILE - 1) // _TILE)


@inner
def tile_step(trees: Ints, columns: Floats, step: int) -> tuple[int, int, int]:
    """A tree, and the rows that it takes next."""
    start = step // len(trees) * _TILE
    stop = start + _TILE if start + _TILE < columns.shape[1] else columns.shape[1]
    return at(trees, step % len(trees)), start, stop


def largest_tree(forest: Forest, trees: Ints) -> int:
    return int((forest.roots[trees + 1] - forest.roots[trees]).max(initial=1))
