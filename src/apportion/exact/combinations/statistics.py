"""Features that are looked up by a key, which several columns may make together.

A key is a sum, modulo 2^64, of parts. A part is a factor times a word of one column: a category's
hash, or 1 where a number lies in an interval. The key of a mixed row is therefore the sum of what
the row gives and what its reference gives.
"""

from typing import NamedTuple

import numpy as np

from apportion.exact.trees.simd import at
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import inner, kernel


class Statistics(NamedTuple):
    # Per statistic:
    table: Ints
    value_starts: Ints  # in `values`, with one more for the end
    values: np.ndarray  # float32: that of an unknown key, then one for each key of the table
    # Per table, each with one more for the end:
    key_starts: Ints
    part_starts: Ints
    keys: Ints
    # Per part:
    column: Ints
    factor: Ints
    # The word is 1 above `low` and up to `high`. Where `low` is NaN, it is the number itself.
    low: Floats
    high: Floats
    missing: Flags  # the word of a missing number

    def parts_of(self, statistic: int) -> slice:
        table = self.table[statistic]
        return slice(self.part_starts[table], self.part_starts[table + 1])


class Index(NamedTuple):
    """Finds keys by their top bits. One bit of `prefilter` rules out most unknown keys."""

    starts: Ints  # of each table's slots, of which it has a power of two
    shift: Ints
    slots: np.ndarray  # a key's place in its table, from 1
    prefilter: np.ndarray


def index_of(statistics: Statistics) -> Index:
    bits = np.frexp(np.diff(statistics.key_starts) + 1)[1].astype(np.int64) + 1
    starts = np.append(0, np.cumsum(1 << bits))
    index = Index(starts, 61 - bits, np.zeros(starts[-1], np.int32), np.zeros(starts[-1], np.uint8))
    _fill(statistics, index)
    return index


@kernel
def _fill(statistics: Statistics, index: Index) -> None:
    for table in range(len(index.shift)):
        start, first = index.starts[table], statistics.key_starts[table]
        last_slot = index.starts[table + 1] - start - 1
        for place in range(statistics.key_starts[table + 1] - first):
            key = statistics.keys[first + place]
            top = key >> index.shift[table]
            slot = top >> 3 & last_slot
            index.prefilter[start + slot] |= 1 << (top & 7)
            while index.slots[start + slot]:
                if statistics.keys[first + index.slots[start + slot] - 1] == key:
                    break
                slot = slot + 1 & last_slot
            index.slots[start + slot] = place + 1


@inner
def find(statistics: Statistics, index: Index, table: int, key: int) -> int:
    """The place of `key` in `table`, or 0 if it has none."""
    return _find(statistics, index, _extent(statistics, index, table), key)


@inner
def find_all(
    statistics: Statistics, index: Index, table: int, offset: int, keys: Ints, places: Ints
) -> None:
    """Write the place of `offset` plus each key."""
    extent = _extent(statistics, index, table)
    for i in range(len(keys)):
        places[i] = _find(statistics, index, extent, offset + at(keys, i))


@inner
def _extent(statistics: Statistics, index: Index, table: int) -> tuple[int, int, int, int]:
    start = at(index.starts, table)
    last_slot = at(index.starts, table + 1) - start - 1
    return start, last_slot, at(index.shift, table), at(statistics.key_starts, table)


@inner
def _find(statistics: Statistics, index: Index, extent: tuple[int, int, int, int], key: int) -> int:
    start, last_slot, shift, first = extent
    top, place = key >> shift, 0
    slot = top >> 3 & last_slot
    if at(index.prefilter, start + slot) >> (top & 7) & 1:
        place = at(index.slots, start + slot)
        while place and at(statistics.keys, first + place - 1) != key:
            slot = slot + 1 & last_slot
            place = at(index.slots, start + slot)
    return place


@inner
def word(statistics: Statistics, part: int, x: float) -> int:
    low = at(statistics.low, part)
    if x != x:
        return int(at(statistics.missing, part))
    return int(x) if low != low else int((x > low) & (x <= at(statistics.high, part)))


@kernel
def look_up(statistics: Statistics, index: Index, columns: Floats, out: np.ndarray) -> None:
    """Write the statistics of `columns` (columns, rows) to `out` (statistics, rows)."""
    count, latest = columns.shape[1], -1
    keys, places = np.empty(count, np.int64), np.empty(count, np.int64)
    for statistic, table in enumerate(statistics.table):
        if table != latest:
            keys[:], latest = 0, table
            for part in range(statistics.part_starts[table], statistics.part_starts[table + 1]):
                numbers, factor = columns[statistics.column[part]], statistics.factor[part]
                for row in range(count):
                    keys[row] += factor * word(statistics, part, numbers[row])
            find_all(statistics, index, table, 0, keys, places)
        first, target = statistics.value_starts[statistic], out[statistic]
        for row in range(count):
            target[row] = at(statistics.values, first + places[row])


def with_statistics(statistics: Statistics, index: Index, rows: Floats) -> Floats:
    """The features (features, rows) of encoded rows: their columns, and then the statistics."""
    width = rows.shape[1]
    features = np.empty((width + len(statistics.table), len(rows)))
    features[:width] = rows.T
    look_up(statistics, index, features[:width], features[width:])
    return features
