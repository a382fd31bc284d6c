"""A row's pattern at a leaf has a bit for each slot whose tests it fails.

Rows with one pattern are alike to that leaf, so a background of any size shrinks to the weights of
its distinct patterns, and the cost of a leaf is rows plus background, not their product.
"""

from typing import NamedTuple

import numpy as np

from apportion.exact.trees.forest import BLOCK, Forest, block_goes_left
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.simd import aligned, at, load, store, where
from apportion.exact.trees.subtrees import add_tests, split_codes, subtree_bits
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import inner, kernel

MOST_SLOTS = 64
HASH_SIZE = 1 << 16
NO_END = 1 << 62
# Up to this many possible patterns for each row, counting them all is cheaper than hashing.
_TALLIES_PER_ROW = 4


class PatternSummary(NamedTuple):
    """The background's distinct patterns at each leaf of some trees, with their weights."""

    starts: Ints  # per leaf of nonzero value, in order, then the end
    patterns: np.ndarray  # with a spare block at the end
    masses: Floats


def pattern_type(most_slots: int) -> np.ndarray:
    """An empty array whose dtype has a bit for each slot."""
    return np.empty(0, np.uint16 if most_slots <= 16 else np.uint64)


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
            seen[key], distinct[found], position = found, pattern, found
            found += 1
        positions[np.uintp(row)] = position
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
    slots: int,
    tallies: Floats,
    distinct: np.ndarray,
    masses: Floats,
) -> int:
    """List the patterns that occur. Each has several counters, so equal rows add in parallel."""
    spread = 3 if all_occur(slots, len(weights)) else 0
    ways, found = 1 << spread, 0
    tallies[: ways << slots] = 0
    for row in range(len(weights)):
        place = (np.int64(at(patterns, row)) << spread) + (row & (ways - 1))
        tallies[np.uintp(place)] += at(weights, row)
    for pattern in range(1 << slots):
        mass = tallies[8 * pattern : 8 * pattern + 8].sum() if spread else at(tallies, pattern)
        distinct[np.uintp(found)], masses[np.uintp(found)] = pattern, mass
        found += int(mass > 0)
    return found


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
    masses[:found] = 0
    for row in range(len(weights)):
        masses[at(positions, row)] += at(weights, row)
    return found


@cancellable
def summarise(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    weights: Floats,
    like: np.ndarray,
    first: int,
    last: int,
) -> PatternSummary:
    """Of the leaves of the `trees` that lie from node `first` up to node `last`."""
    count, leaves, capacity = len(weights), 0, BLOCK
    for tree in trees:
        for node in range(max(first, forest.roots[tree]), min(last, forest.roots[tree + 1])):
            if forest.value[node] != 0 and paths.slots[node]:
                leaves += 1
                capacity += count if paths.slots[node] > 16 else min(count, 1 << paths.slots[node])
    starts, patterns = np.zeros(leaves + 1, np.intp), np.empty(capacity, like.dtype)
    masses = np.empty(capacity)
    stack = aligned((paths.levels + 1) * columns.shape[1], like.dtype).reshape(paths.levels + 1, -1)
    seen, positions = np.zeros(HASH_SIZE, np.uint32), np.empty(count, np.uint32)
    tallies, leaf, found = np.empty(_TALLIES_PER_ROW * count), 0, 0
    codes, code_masses = np.empty(count + 1, like.dtype), np.empty(count + 1)
    for tree in trees:
        node, top = forest.roots[tree], 0
        stack[0] = 0
        subtree_end = coded = test = 0
        while node < min(last, forest.roots[tree + 1]) and not is_set(cancel):
            slots = paths.slots[node]
            if forest.right[node] and node >= max(first, subtree_end):
                bits, end = subtree_bits(forest, paths, node, count)
                if bits:
                    add_tests(forest, node, end, slots, columns, stack[top])
                    coded = _tally(stack[top], weights, bits, tallies, codes, code_masses)
                    subtree_end, test = end, slots
                    for i in range(coded):
                        stack[top, i] = np.int64(codes[i]) & (1 << slots) - 1
            if forest.right[node]:
                if node < subtree_end:
                    split_codes(paths, node, codes[:coded], test, stack, top)
                    test += 1
                else:
                    split_patterns(forest, paths, node, columns, stack, top)
                node, top = below_split(forest, node, top, first)
                continue
            if forest.value[node] != 0 and slots:
                start = starts[leaf]
                distinct, own_masses = patterns[start:], masses[start:]
                if mirrors_last_leaf(forest, paths, node, first):
                    flip = np.uint64(1) << np.uint64(slots - 1)
                    for i in range(found):
                        distinct[i] = at(patterns, start - found + i) ^ flip
                        own_masses[i] = at(masses, start - found + i)
                elif slots <= 16 and 1 << slots <= len(tallies):
                    held = code_masses[:coded] if node < subtree_end else weights
                    found = _tally(stack[top], held, slots, tallies, distinct, own_masses)
                else:
                    found = _weigh(stack[top], weights, seen, positions, distinct, own_masses)
                leaf += 1
                starts[leaf] = start + found
            node, top = node + 1, top - 1
    return PatternSummary(
        starts, patterns[: starts[-1] + BLOCK].copy(), masses[: starts[-1]].copy()
    )


@kernel
def summarise_covers(forest: Forest, paths: Paths, trees: Ints, like: np.ndarray) -> PatternSummary:
    """The path game's background: it passes each of a leaf's slots on its own, by their cover."""
    nodes = [
        node
        for tree in trees
        for node in range(forest.roots[tree], forest.roots[tree + 1])
        if forest.value[node] != 0 and paths.slots[node]
    ]
    starts = np.zeros(len(nodes) + 1, np.intp)
    for leaf, node in enumerate(nodes):
        starts[leaf + 1] = starts[leaf] + (1 << paths.slots[node])
    patterns, masses = np.zeros(starts[-1] + BLOCK, like.dtype), np.ones(starts[-1])
    passes = np.empty(MOST_SLOTS)
    for leaf, node in enumerate(nodes):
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
    return PatternSummary(starts, patterns, masses)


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
