"""Small subtrees, which have so few tests that many rows must take the same path through them.

A row's code holds its pattern at the subtree's root, and then a bit for each test below that. The
rows are counted once by code, and the leaves then read the distinct codes in place of the rows.
"""

import numpy as np

from apportion.exact.trees.forest import BLOCK, Forest, block_goes_left
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.simd import at, load, put, store, where
from apportion.game import Floats
from apportion.parallel.compiled import inner

_MOST_BITS, _ROWS_PER_CODE = 11, 8


@inner
def subtree_bits(forest: Forest, paths: Paths, node: int, rows: int) -> tuple[int, int]:
    """The width of the codes below a split, or 0 if too many; and the node after its subtree."""
    end = node
    while at(forest.right, end) and end - node < 2 * _MOST_BITS:
        end = at(forest.right, end)
    bits = at(paths.slots, node) + (end - node) // 2
    fits = end > node + 2 and bits <= _MOST_BITS and not at(forest.right, end)
    return bits if fits and _ROWS_PER_CODE << bits <= rows else 0, end + 1


@inner
def add_tests(
    forest: Forest, node: int, end: int, bit: int, columns: Floats, patterns: np.ndarray
) -> None:
    """Turn `patterns` into codes: from `bit` on, set one for each test that a row fails."""
    for split in range(node, end):
        if at(forest.right, split):
            for row in range(0, columns.shape[1], BLOCK):
                left = block_goes_left(forest, split, columns, row)
                code = load(patterns, row, BLOCK)
                store(patterns, row, where(left, code, code | 1 << bit))
            bit += 1


@inner
def split_codes(
    paths: Paths,
    node: int,
    codes: np.ndarray,
    count: int,
    test: int,
    right: np.ndarray,
    left: np.ndarray,
) -> None:
    """Like `split_patterns`, for codes whose bit `test` is this split's."""
    slot = at(paths.slot, node)
    for i in range(count):
        goes_right, kept = np.int64(at(codes, i)) >> test & 1, np.int64(at(right, i))
        put(left, i, kept | goes_right << slot)
        put(right, i, kept | (1 - goes_right) << slot)
