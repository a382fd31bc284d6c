"""Exact grouping of equal keys, and of keys that are built up digit by digit."""

import numpy as np

from apportion.exact.trees.simd import at
from apportion.game import Floats, Ints
from apportion.parallel.compiled import kernel

_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)


@kernel
def group(keys: Ints) -> Ints:
    """Replace each key by the number of its group, and return each group's first member."""
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    slots, last_slot, count = np.zeros(1 << bits, np.int32), (1 << bits) - 1, 0
    known, firsts = np.empty(len(keys) + 1, np.int64), np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        key = keys[i]
        slot = key * _GOLDEN >> 64 - bits & last_slot
        while at(slots, slot) and at(known, at(slots, slot)) != key:
            slot = slot + 1 & last_slot
        if not at(slots, slot):
            firsts[count], known[count + 1], slots[slot] = i, key, count + 1
            count += 1
        keys[i] = at(slots, slot) - 1
    return firsts[:count]


@kernel
def append_digits(keys: Ints, span: int, digits: Ints, radix: int) -> int:
    """Add a digit to each key, of which there were up to `span`. Returns the new span."""
    if span > (1 << 62) // radix:
        span = len(group(keys))
    for i in range(len(keys)):
        keys[i] = keys[i] * radix + digits[i]
    return span * radix


@kernel
def merge_rows(flags: np.ndarray, labels: Ints) -> np.ndarray:
    """The distinct rows of a matrix of bits, transposed. `labels` of its rows are renumbered."""
    height, width = flags.shape
    keys, digits, span = np.zeros(height, np.int64), np.empty(height, np.int64), 1
    for start in range(0, width, 32):
        for row in range(height):
            packed = 0
            for bit in range(min(32, width - start)):
                packed |= int(at(flags, row * width + start + bit)) << bit
            digits[row] = packed
        span = append_digits(keys, span, digits, 1 << 32)
    firsts = group(keys)
    for i in range(len(labels)):
        labels[i] = at(keys, labels[i])
    merged = np.empty((width, len(firsts)), np.uint8)
    for column in range(width):
        for row in range(len(firsts)):
            merged[column, row] = at(flags, firsts[row] * width + column)
    return merged


@kernel
def masses_of(groups: Ints, count: int, weights: Floats) -> Floats:
    masses = np.zeros(count)
    for i in range(len(groups)):
        masses[groups[i]] += weights[i]
    return masses


@kernel
def taken(array: Ints, positions: Ints) -> Ints:
    """`array[positions]`, which compiles and runs faster as a loop."""
    result = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        result[i] = at(array, positions[i])
    return result
