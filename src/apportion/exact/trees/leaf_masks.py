"""Scores of mixtures of two rows, without making the mixtures or walking the trees.

Each leaf is a bit. A value of a feature has a mask of the leaves that it does not rule out, and a
row ends at the one leaf of each tree that is in all its masks. Successive coalitions of a pair
differ in few players. So they are halved again and again, and a feature's mask is applied once for
each stretch in which its player does not change.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from apportion.estimators.replicates.bits import pack
from apportion.exact.trees.forest import Forest, goes_left
from apportion.exact.trees.simd import aligned, at, load, lowest_bit, put, store
from apportion.game import Batch, Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, inner, kernel
from apportion.parallel.threads import in_threads, thread_count

# Masks are combined this many words at a time.
MASK_VECTOR = 16
# A table has about this many words of leaves, which keeps a pair's masks in cache.
_TABLE_WORDS = 256
# Past so many words for an average tree, walking it is quicker. All tables hold at most so many.
_MOST_TREE_WORDS, _MOST_WORDS = 12, 1 << 25
# A word's leaves, and then a zero for a word that has none left.
STRIDE = 65
# Reading fewer words than this does not repay starting a thread.
_THREAD_WORDS = 1 << 19


class MaskTable(NamedTuple):
    """The masks of some trees of one output."""

    features: Ints  # those that the trees read
    owners: Ints  # the player of each
    starts: Ints  # (features + 1,) where each one's cuts begin
    cuts: Floats  # values above one cut and up to the next have one mask. NaN comes last
    masks: np.ndarray  # (cuts + 1, words), ending with the mask of all leaves
    values: Floats  # (words, STRIDE)
    leaves: np.ndarray  # (words,) those whose value is not zero


def mask_tables(forests: Sequence[Forest], owners: Ints) -> list[list[MaskTable]] | None:
    """The tables of each forest, or None where the trees are too large to gain from them."""
    tables: list[list[MaskTable]] = []
    room = _MOST_WORDS
    for forest in forests:
        words = (np.diff(forest.roots) // 2 + 64) // 64
        if words.sum() > _MOST_TREE_WORDS * len(words):
            return None
        parts = -(-words.sum() // _TABLE_WORDS)
        part = (words.cumsum() - 1) * parts // max(words.sum(), 1)
        tables.append([])
        for first, last in pairwise(np.flatnonzero(np.diff(part, prepend=-1, append=-1)).tolist()):
            if (table := _table(forest, first, words[first:last], owners, room)) is None:
                return None
            tables[-1].append(table)
            room -= table.masks.size
    return tables


def mixture_scores(
    tables: list[list[MaskTable]], ours: Floats, theirs: Floats, batch: Batch
) -> Floats:
    """Each forest's score (lines, forests) of the mixtures of these rows and references."""
    count, rows = len(batch.row), (np.ascontiguousarray(ours), np.ascontiguousarray(theirs))
    scores = np.zeros((len(tables), count))

    def fill(lines: slice) -> None:
        for out, own in zip(scores, tables, strict=True):
            for table in own:
                _score(table, *rows, batch.take(lines), out[lines])

    work = count * sum(table.masks.shape[1] for own in tables for table in own)
    parts = max(1, min(thread_count(), work // _THREAD_WORDS))
    in_threads(fill, (slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)))
    return scores.T


def _score(table: MaskTable, ours: Floats, theirs: Floats, batch: Batch, out: Floats) -> None:
    levels = len(batch.row).bit_length() + 2
    work = aligned(levels * table.masks.shape[1], np.uint64)
    stack, varying = np.empty((levels, 4), np.intp), np.empty(batch.words.shape[1], np.uint64)
    pending = np.empty((3, len(table.features) + 1), np.intp)
    lines = np.ascontiguousarray(batch.row), np.ascontiguousarray(batch.draw)
    words = np.ascontiguousarray(batch.words)
    _add_scores(table, ours, theirs, *lines, words, work, stack, pending, varying, out)


def _table(forest: Forest, first: int, words: Ints, owners: Ints, room: int) -> MaskTable | None:
    """Of the trees from `first` on, which take so many `words` each."""
    roots = forest.roots[first : first + len(words) + 1]
    nodes = np.arange(roots[0], roots[-1])
    is_leaf = forest.right[nodes] == 0
    # The bit of a node's first leaf.
    bit = is_leaf.cumsum() - is_leaf
    bit += (64 * (words.cumsum() - words) - bit[roots[:-1] - roots[0]]).repeat(np.diff(roots))
    splits = nodes[~is_leaf]
    features, own = np.unique(forest.feature[splits], return_inverse=True)
    groups = np.split(splits[own.argsort(kind="stable")], np.bincount(own).cumsum())[:-1]
    cuts = [_cuts(forest, group) for group in groups]
    starts = np.cumsum([0, *map(len, cuts)])
    shape = starts[-1] + 1, -(-words.sum() // MASK_VECTOR) * MASK_VECTOR
    if shape[0] * shape[1] > room:
        return None
    masks = aligned(shape[0] * shape[1], np.uint64).reshape(shape)
    values = np.zeros((shape[1], STRIDE))
    values[np.divmod(bit[is_leaf], 64)] = forest.value[nodes[is_leaf]]
    leaves = pack(values[:, :64] != 0).ravel()
    table = MaskTable(
        features, owners[features], starts, np.hstack([[], *cuts]), masks, values, leaves
    )
    _rule_out(forest, roots[0], bit, features.searchsorted(forest.feature[nodes]), table, bit + 1)
    np.invert(masks, out=masks)
    return table


def _cuts(forest: Forest, splits: Ints) -> Floats:
    """All the places at which one of a feature's splits may change sides."""
    cuts: list[ArrayLike] = [forest.threshold[splits], [np.inf, np.nan]]
    if len(sets := forest.set_start[splits][forest.set_start[splits] > 0]):
        ends = 32.0 * forest.words[sets]
        cuts += [[-1.0], np.nextafter(np.arange(1.0, ends.max()), 0), ends - 0.5]
    return np.unique(np.concatenate(cuts))


@kernel
@allocates_nothing
def _rule_out(
    forest: Forest, first: int, bit: Ints, own: Ints, table: MaskTable, end: Ints
) -> None:
    """Set the bits of the leaves that each cut misses. `end` becomes each node's last bit + 1."""
    for node in range(len(bit) - 1, -1, -1):
        right = at(forest.right, first + node) - first
        if right <= 0:
            continue
        end[node] = end[right]
        for word in range(bit[node] >> 6, (end[node] + 63) >> 6):
            middle = _below(bit[right], word)
            lefts, rights = middle ^ _below(bit[node], word), middle ^ _below(end[node], word)
            for cut in range(table.starts[own[node]], table.starts[own[node] + 1]):
                is_left = goes_left(forest, first + node, at(table.cuts, cut))
                cell = cut * table.masks.shape[1] + word
                put(table.masks, cell, at(table.masks, cell) | (rights if is_left else lefts))


@inner
def _below(bit: int, word: int) -> np.uint64:
    """The bits of a word that come before `bit`."""
    count = bit - 64 * word
    return ~np.uint64(0) if count >= 64 else np.uint64((1 << max(count, 0)) - 1)


@inner
def mask_of(table: MaskTable, feature: int, x: float) -> int:
    """Where the mask of the first cut that is at least `x` begins."""
    cut = at(table.starts, feature)
    count = at(table.starts, feature + 1) - cut
    while count > 1:
        half = count >> 1
        cut += 0 if x <= at(table.cuts, cut + half - 1) else half
        count -= half
    return cut * table.masks.shape[1]


@inner
def intersect(
    one: np.ndarray, a: int, other: np.ndarray, b: int, out: np.ndarray, c: int, width: int
) -> None:
    for word in range(0, width, MASK_VECTOR):
        store(out, c + word, load(one, a + word, MASK_VECTOR) & load(other, b + word, MASK_VECTOR))


@inner
def leaf_value(table: MaskTable, work: np.ndarray, source: int, word: int) -> float:
    return at(table.values, word * STRIDE + lowest_bit(at(work, source + word)))


@cancellable
@allocates_nothing
def _add_scores(
    cancel: Flags,
    table: MaskTable,
    ours: Floats,
    theirs: Floats,
    row: Ints,
    draw: Ints,
    words: np.ndarray,
    work: np.ndarray,
    stack: Ints,
    pending: Ints,
    varying: np.ndarray,
    out: Floats,
) -> None:
    """`work` holds a mask for each level of halving. `pending` holds the features on which the pair
    differs, and then each feature's mask in the reference and in the row.

    A stretch on the `stack` has its lines, the mask that it starts from, and how many
    features are still pending.
    """
    masks, width, size, end = table.masks, table.masks.shape[1], pending.shape[1], 0
    everything = (len(masks) - 1) * width
    while end < len(row) and not is_set(cancel):
        start, count = end, 0
        while end < len(row) and row[end] == row[start] and draw[end] == draw[start]:
            end += 1
        intersect(masks, everything, masks, everything, work, 0, width)
        for feature in range(size - 1):
            column = at(table.features, feature)
            absent = mask_of(table, feature, at(theirs, draw[start] * theirs.shape[1] + column))
            present = mask_of(table, feature, at(ours, row[start] * ours.shape[1] + column))
            if absent == present:
                intersect(work, 0, masks, absent, work, 0, width)
            else:
                put(pending, count, feature)
                put(pending, size + feature, absent)
                put(pending, 2 * size + feature, present)
                count += 1
        low, high, source, top = start, end, 0, 0
        while True:
            first, kept, target = low * len(varying), 0, source + width
            for word in range(len(varying)):
                changed = np.uint64(0)
                for line in range(low + 1, high):
                    changed |= at(words, line * len(varying) + word) ^ at(words, first + word)
                put(varying, word, changed)
            # The features that vary move to the front, which leaves the same set to the other half.
            for place in range(count):
                feature = at(pending, place)
                put(pending, place, at(pending, kept))
                put(pending, kept, feature)
                kept += _bit(varying, 0, at(table.owners, feature))
            for place in range(kept, count):
                feature = at(pending, place)
                side = 1 + _bit(words, first, at(table.owners, feature))
                intersect(
                    work, source, masks, at(pending, side * size + feature), work, target, width
                )
                source = target
            if high - low > 1:
                middle, count = (low + high) // 2, kept
                stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3] = (
                    middle,
                    high,
                    source,
                    kept,
                )
                high, top = middle, top + 1
                continue
            a = b = c = d = 0.0
            for word in range(0, width, 4):
                a, b = (
                    a + leaf_value(table, work, source, word),
                    b + leaf_value(table, work, source, word + 1),
                )
                c, d = (
                    c + leaf_value(table, work, source, word + 2),
                    d + leaf_value(table, work, source, word + 3),
                )
            out[low] += (a + b) + (c + d)
            if top == 0:
                break
            top -= 1
            low, high, source, count = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]


@inner
def _bit(words: np.ndarray, first: int, player: int) -> int:
    return np.intp(at(words, first + (player >> 6)) >> np.uint64(player & 63)) & 1  # type: ignore[return-value]
