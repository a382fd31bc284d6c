"""A row's pattern at a leaf has a bit for each slot whose tests it fails.

Rows with one pattern are alike to that leaf, so a background of any size shrinks to the weights of
its distinct patterns, and the cost of a leaf is rows plus background, not their product.
"""

from typing import NamedTuple

import numpy as np

from apportion.compiled import inner, kernel
from apportion.game import Floats, Ints
from apportion.tables.trees.forest import BLOCK, Forest, block_goes_left
from apportion.tables.trees.lanes import aligned, at, load, store, where
from apportion.tables.trees.paths import Paths

MOST_SLOTS = 64
HASH_SIZE = 1 << 16


class Summary(NamedTuple):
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
        left, kept = (
            block_goes_left(forest, node, columns, row),
            load(stack, top * size + row, BLOCK),
        )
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
def _tally(
    patterns: np.ndarray,
    weights: Floats,
    slots: int,
    tallies: Floats,
    distinct: np.ndarray,
    masses: Floats,
) -> int:
    """Like `find_distinct`, with masses. Eight tallies a pattern keep equal rows from queueing."""
    tallies[: 8 << slots] = 0
    for row in range(len(weights)):
        tallies[np.uintp(8 * np.int64(at(patterns, row)) + (row & 7))] += at(weights, row)
    found = 0
    for pattern in range(1 << slots):
        distinct[found], masses[found] = pattern, tallies[8 * pattern : 8 * pattern + 8].sum()
        found += masses[found] > 0
    return found


@kernel
def summarise(
    forest: Forest, paths: Paths, trees: Ints, columns: Floats, weights: Floats, like: np.ndarray
) -> Summary:
    count, leaves, room = len(weights), 0, BLOCK
    for tree in trees:
        for node in range(forest.roots[tree], forest.roots[tree + 1]):
            if forest.value[node] != 0 and paths.slots[node]:
                leaves += 1
                room += count if paths.slots[node] > 16 else min(count, 1 << paths.slots[node])
    starts, patterns = np.zeros(leaves + 1, np.intp), np.empty(room, like.dtype)
    masses = np.empty(room)
    stack = aligned((paths.levels + 1) * columns.shape[1], like.dtype).reshape(paths.levels + 1, -1)
    seen, positions = np.zeros(HASH_SIZE, np.uint32), np.empty(count, np.uint32)
    tallies, leaf = np.empty(count), 0
    for tree in trees:
        top = 0
        stack[0] = 0
        for node in range(forest.roots[tree], forest.roots[tree + 1]):
            if forest.right[node]:
                split_patterns(forest, paths, node, columns, stack, top)
                top += 1
                continue
            if forest.value[node] != 0 and paths.slots[node]:
                start = starts[leaf]
                mine, own_masses = stack[top], masses[start:]
                if all_occur(paths.slots[node], count):
                    found = _tally(
                        mine, weights, paths.slots[node], tallies, patterns[start:], own_masses
                    )
                else:
                    found = find_distinct(mine, count, seen, patterns[start:], positions)
                    own_masses[:found] = 0
                    for row in range(count):
                        own_masses[at(positions, row)] += at(weights, row)
                leaf += 1
                starts[leaf] = start + found
            top -= 1
    return Summary(starts, patterns[: starts[-1] + BLOCK].copy(), masses[: starts[-1]].copy())
