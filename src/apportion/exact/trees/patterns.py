"""A row's pattern at a leaf has a bit for each slot whose tests it fails.

Rows with one pattern are alike to that leaf, so a background of any size shrinks to the weights of
its distinct patterns, and the cost of a leaf is rows plus background, not their product.
"""

from typing import Any, NamedTuple

import numpy as np

from apportion.exact.trees.forest import BLOCK, Forest, block_goes_left
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.simd import add, aligned, at, load, put, store, where
from apportion.exact.trees.subtrees import add_tests, split_codes, subtree_bits
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, inner, kernel

MOST_SLOTS = 64
HASH_SIZE = 1 << 16
NO_END = 1 << 62
# Up to this many possible patterns for each row, counting them all is cheaper than hashing.
_TALLIES_PER_ROW = 4
# Fewer rows than this gain nothing from `subtrees`.
_LEAST_CODED_ROWS = 256


class PatternSummary(NamedTuple):
    """The background's distinct patterns at each leaf of some trees, with their weights."""

    starts: Ints  # per leaf of nonzero value, in order, then the end
    patterns: np.ndarray  # with a spare block at the end
    masses: Floats


def pattern_type(most_slots: int) -> np.ndarray:
    """An empty array whose dtype has a bit for each slot."""
    return np.empty(0, np.uint16 if most_slots <= 16 else np.uint64)


@inner
def clear(array: np.ndarray, count: int) -> None:
    for place in range(count):
        put(array, place, 0)


@inner
def split_patterns(
    forest: Forest, paths: Paths, node: int, columns: Floats, stack: np.ndarray, top: int
) -> None:
    """Replace the patterns at `stack[top]` by the right child's, and put the left child's next."""
    bit, size = np.uint64(1) << np.uint64(at(paths.slot, node)), columns.shape[1]
    for row in range(0, size, BLOCK):
        left = block_goes_left(forest, node, columns, row)
        kept = load(stack, top * size + row, BLOCK)
        failed = kept | bit
        store(stack, (top + 1) * size + row, where(left, kept, failed))
        store(stack, top * size + row, where(left, failed, kept))


@inner
def find_distinct(
    patterns: np.ndarray, count: int, seen: np.ndarray, distinct: np.ndarray, positions: np.ndarray
) -> int:
    """List the distinct `patterns`, and where each row's stands; return their number.

    `seen` needs no clearing, since a stale entry does not match. Patterns of over 16 bits may
    collide and be listed twice, which costs time only.
    """
    found = 0
    for row in range(count):
        pattern = at(patterns, row)
        wide = np.uint64(pattern)
        key = np.uint16(
            wide ^ (wide >> np.uint64(16)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(48)
        )
        position = at(seen, key) + 0  # as a signed integer
        if position >= found or at(distinct, position) != pattern:
            put(seen, key, found)
            put(distinct, found, pattern)
            position, found = found, found + 1
        put(positions, row, position)
    return found


@inner
def all_occur(slots: int, count: int) -> bool:
    """Whether rows so outnumber patterns that it is cheaper to take them all than to look."""
    return slots <= 16 and 32 << slots <= count


@inner
def mirrors_last_leaf(forest: Forest, paths: Paths, node: int, first: int) -> bool:
    """Whether its patterns are those of its sibling, just done, with the last bit flipped."""
    parent = at(paths.parent, node)
    follows = node == parent + 2 and node > first and at(forest.value, node - 1) != 0
    return follows and at(paths.earlier, parent) < 0


@inner
def below_split(forest: Forest, node: int, top: int, first: int) -> tuple[int, int]:
    """The next node and top of the stack. A left side that ends before `first` is skipped."""
    right = at(forest.right, node)
    return (right, top) if right <= first else (node + 1, top + 1)


@inner
def _tally(
    patterns: np.ndarray,
    weights: Floats,
    count: int,
    slots: int,
    tallies: Floats,
    distinct: np.ndarray,
    masses: Floats,
    start: int,
) -> int:
    """List the patterns that occur, from `start` on, and return their number.

    Each has several counters, so that equal rows add in parallel.
    """
    spread = 3 if all_occur(slots, count) else 0
    ways, end = 1 << spread, start
    clear(tallies, ways << slots)
    for row in range(count):
        first: Any = np.int64(at(patterns, row)) << spread
        add(tallies, first + (row & (ways - 1)), at(weights, row))
    for pattern in range(1 << slots):
        mass = at(tallies, pattern << spread)
        if spread:
            for way in range(1, 8):
                mass += at(tallies, 8 * pattern + way)
        put(distinct, end, pattern)
        put(masses, end, mass)
        end += mass > 0
    return end - start


@inner
def _weigh(
    patterns: np.ndarray,
    weights: Floats,
    seen: np.ndarray,
    positions: np.ndarray,
    distinct: np.ndarray,
    masses: Floats,
) -> int:
    """Like `_tally`, where most possible patterns do not occur."""
    found = find_distinct(patterns, len(weights), seen, distinct, positions)
    clear(masses, found)
    for row in range(len(weights)):
        add(masses, at(positions, row), at(weights, row))
    return found


def summarise(
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    weights: Floats,
    like: np.ndarray,
    first: int,
    last: int,
) -> PatternSummary:
    """Of the leaves of the `trees` that lie from node `first` up to node `last`.

    `weights` are the references', with a line for each tree where those differ.
    """
    count, slots = weights.shape[-1], paths.slots[_leaves(forest, trees, first, last)]
    capacity = BLOCK + int(most_patterns(slots, count).sum())
    starts, patterns, masses = summary = PatternSummary(
        np.zeros(len(slots) + 1, np.intp), np.empty(capacity, like.dtype), np.empty(capacity)
    )
    stack = aligned((paths.levels + 1) * columns.shape[1], like.dtype).reshape(paths.levels + 1, -1)
    hashing = np.zeros(HASH_SIZE, np.uint32), np.empty(count, np.uint32)
    # Numba leaves out the code for subtrees where this is None.
    codes = np.empty(count + 1, like.dtype) if count >= _LEAST_CODED_ROWS else None
    counting = np.empty(_TALLIES_PER_ROW * count), codes, np.empty(count + 1)
    by_tree = np.ascontiguousarray(weights).reshape(-1, count)
    _summarise(
        forest, paths, trees, columns, by_tree, first, last, summary, stack, hashing, *counting
    )
    return PatternSummary(
        starts, patterns[: starts[-1] + BLOCK].copy(), masses[: starts[-1]].copy()
    )


def _leaves(forest: Forest, trees: Ints, first: int = 0, last: int = NO_END) -> Ints:
    """Those that a summary lists, in its order."""
    starts, ends = forest.roots[trees], forest.roots[1:][trees]
    starts = np.maximum(starts + 1, first)  # a root that is a leaf has no slots
    sizes = np.maximum(np.minimum(ends, last) - starts, 0)
    nodes = np.arange(sizes.sum()) + (starts + sizes - sizes.cumsum()).repeat(sizes)
    return nodes[forest.value[nodes] != 0]


def most_patterns(slots: Ints, references: int) -> Ints:
    return np.minimum(references, 1 << np.minimum(slots, 40))


@cancellable
@allocates_nothing
def _summarise(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    by_tree: Floats,
    first: int,
    last: int,
    summary: PatternSummary,
    stack: np.ndarray,
    hashing: tuple[np.ndarray, np.ndarray],
    tallies: Floats,
    codes: np.ndarray | None,
    code_masses: Floats,
) -> None:
    (starts, patterns, masses), (seen, positions) = summary, hashing
    count, leaf, found = by_tree.shape[1], 0, 0
    for place in range(len(trees)):
        node, top = at(forest.roots, at(trees, place)), 0
        tree_end = at(forest.roots, at(trees, place) + 1)
        clear(stack, columns.shape[1])
        weights, subtree_end, coded, test = by_tree[place if len(by_tree) > 1 else 0], 0, 0, 0
        while node < tree_end and node < last and not is_set(cancel):
            slots, own = at(paths.slots, node), stack[top]
            if at(forest.right, node):
                if codes is not None:
                    if node >= first and node >= subtree_end:
                        bits, end = subtree_bits(forest, paths, node, count)
                        if bits:
                            add_tests(forest, node, end, slots, columns, own)
                            coded = _tally(
                                own, weights, count, bits, tallies, codes, code_masses, 0
                            )
                            subtree_end, test = end, slots
                            for i in range(coded):
                                put(own, i, np.int64(at(codes, i)) & (1 << slots) - 1)
                    if node < subtree_end:
                        split_codes(paths, node, codes, coded, test, own, stack[top + 1])
                        test += 1
                if node >= subtree_end:
                    split_patterns(forest, paths, node, columns, stack, top)
                node, top = below_split(forest, node, top, first)
                continue
            if at(forest.value, node) != 0 and slots:
                start = at(starts, leaf)
                if mirrors_last_leaf(forest, paths, node, first):
                    for i in range(start, start + found):
                        put(patterns, i, at(patterns, i - found) ^ 1 << slots - 1)
                        put(masses, i, at(masses, i - found))
                elif slots <= 16 and 1 << slots <= len(tallies):
                    held, size = (code_masses, coded) if node < subtree_end else (weights, count)
                    found = _tally(own, held, size, slots, tallies, patterns, masses, start)
                else:
                    found = _weigh(own, weights, seen, positions, patterns[start:], masses[start:])
                leaf += 1
                put(starts, leaf, start + found)
            node, top = node + 1, top - 1


def summarise_covers(forest: Forest, paths: Paths, trees: Ints, like: np.ndarray) -> PatternSummary:
    """The path game's background: it passes each of a leaf's slots on its own, by their cover."""
    leaves = _leaves(forest, trees)
    starts = np.append(0, np.cumsum(1 << paths.slots[leaves]))
    summary = PatternSummary(starts, np.zeros(starts[-1] + BLOCK, like.dtype), np.ones(starts[-1]))
    _fill_covers(forest, paths, leaves, summary, np.empty(MOST_SLOTS))
    return summary


@kernel
@allocates_nothing
def _fill_covers(
    forest: Forest, paths: Paths, leaves: Ints, summary: PatternSummary, passes: Floats
) -> None:
    starts, patterns, masses = summary
    for leaf, node in enumerate(leaves):
        start, slots, step = starts[leaf], paths.slots[node], node
        passes[:slots] = 1
        while paths.depth[step]:
            passes[paths.slot[paths.parent[step]]] *= forest.share[step]
            step = paths.parent[step]
        for slot in range(slots):
            for passing in range(start, start + (1 << slot)):
                failing = passing + (1 << slot)
                patterns[failing] = failing - start
                masses[failing] = masses[passing] * (1 - passes[slot])
                masses[passing] *= passes[slot]


@kernel
def merged(one: PatternSummary, other: PatternSummary) -> PatternSummary:
    """The summary of two parts of a background."""
    starts, capacity = np.zeros_like(one.starts), len(one.masses) + len(other.masses)
    patterns, masses = np.empty(capacity + BLOCK, one.patterns.dtype), np.empty(capacity)
    seen, positions = np.zeros(HASH_SIZE, np.uint32), np.empty(capacity, np.uint32)
    for leaf in range(len(starts) - 1):
        ours = slice(one.starts[leaf], one.starts[leaf + 1])
        theirs = slice(other.starts[leaf], other.starts[leaf + 1])
        both = np.concatenate((one.patterns[ours], other.patterns[theirs]))
        weights, start = np.concatenate((one.masses[ours], other.masses[theirs])), starts[leaf]
        found = _weigh(both, weights, seen, positions, patterns[start:], masses[start:])
        starts[leaf + 1] = start + found
    return PatternSummary(
        starts, patterns[: starts[-1] + BLOCK].copy(), masses[: starts[-1]].copy()
    )
