"""What a CatBoost model's splits read: numbers, categories, and statistics of categories.

Its splits are numbered through the numbers' borders, the one-hot values and the statistics'
borders. The numbers of fields are those of its schemas, `features.fbs` and `ctr_data.fbs`.
"""

from struct import unpack_from
from typing import NamedTuple

import numpy as np

from apportion.exact.checks import require, require_positions
from apportion.exact.combinations.statistics import Statistics
from apportion.exact.combinations.symmetric import Splits
from apportion.game import Ints
from apportion.models.catboost.flatbuffer import Record, take_sized

# A key takes in each word as key = M * (key + M * word).
_MULTIPLIER = 0x4906BA494954CB65
_MISSING_IS_HIGH = 2
_BORDERS, _BUCKETS, _MEANS, _COUNTS = 0, 1, (2, 3), (4, 5)  # kinds of statistic
_BUCKET, _EMPTY = np.dtype([("key", "<i8"), ("line", "<u4")]), -1
_BORDER_TEST, _EQUALITY_TEST = np.dtype("<i4,<f4"), np.dtype("<i4,<i4")


class KeyPart(NamedTuple):
    input: int
    low: float = np.nan
    high: float = np.nan
    missing: bool = False


class CountTable(NamedTuple):
    parts: tuple[KeyPart, ...]
    keys: Ints
    counts: np.ndarray  # (1 + keys, width), from an unknown key's zeros
    denominator: int = 0


class Features:
    def __init__(self, trees: Record, stored: memoryview) -> None:
        """`stored` holds the statistics' tables, which follow the trees in a file."""
        numbers = trees.records(5)
        self._numbers = {r.number(1, "i", -1): r for r in numbers}
        self._categories = {r.number(0, "i", -1): r.number(1, "i", -1) for r in trees.records(4)}
        self.category_inputs = set(self._categories.values())
        self._one_hot = [
            (r.number(0, "i", -1), v) for r in trees.records(6) for v in r.array(1, "<i4").tolist()
        ]
        self._statistics = trees.records(7)
        borders = [
            *(record.array(3, "<f4") for record in numbers),
            *[np.array([0.5])] * len(self._one_hot),
            *(record.array(1, "<f4") for record in self._statistics),
        ]
        # Sources are the numbers, and then what is looked up.
        self._source = np.arange(len(borders)).repeat(list(map(len, borders)))
        self._borders = np.concatenate([np.empty(0), *borders])
        self._inputs = np.array([record.number(2, "i", -1) for record in numbers], dtype=np.intp)
        self._missing_high = np.array(list(map(_missing_is_high, numbers)), dtype=bool)
        self._stored = {}
        if self._statistics:
            count, stored = unpack_from("<I", stored)[0], stored[4:]
            for _ in range(count):
                record, stored = take_sized(stored)
                self._stored[self._name(record.record(0))] = record

    def read(self, numbers: Ints) -> tuple[Splits, Statistics, Ints]:
        """The splits with these `numbers`, what they look up, and each encoded column's input."""
        require_positions("splits", numbers, len(self._source))
        used, position = np.unique(self._source[numbers], return_inverse=True)
        plain = used[used < len(self._inputs)]
        tables: dict[tuple, CountTable] = {}
        looked_up = [
            self._look_up(source - len(self._inputs), tables)
            for source in used[len(plain) :].tolist()
        ]
        parts = [part for table in tables.values() for part in table.parts]
        part_inputs = np.array([part.input for part in parts], dtype=np.intp)
        inputs = np.union1d(self._inputs[plain], part_inputs)
        feature = np.append(
            inputs.searchsorted(self._inputs[plain]), len(inputs) + np.arange(len(looked_up))
        )
        missing = np.append(self._missing_high[plain], np.zeros(len(looked_up), bool))
        splits = Splits(feature[position], self._borders[numbers], missing[position])

        place = {name: i for i, name in enumerate(tables)}
        values = [own for _, own in looked_up]
        keys = [table.keys for table in tables.values()]
        factors = [_factors(len(table.parts)) for table in tables.values()]
        low, high, gap = np.array([part[1:] for part in parts]).reshape(-1, 3).T.copy()
        statistics = Statistics(
            table=np.array([place[name] for name, _ in looked_up], dtype=np.intp),
            value_starts=_starts(values),
            values=np.concatenate([np.empty(0, np.float32), *values]),
            key_starts=_starts(keys),
            part_starts=_starts(factors),
            keys=np.concatenate([np.empty(0, np.int64), *keys]),
            column=inputs.searchsorted(part_inputs),
            factor=np.concatenate([np.empty(0, np.int64), *factors]),
            low=low,
            high=high,
            missing=gap > 0,
        )
        return splits, statistics, inputs

    def _look_up(self, source: int, tables: dict[tuple, CountTable]) -> tuple[tuple, np.ndarray]:
        """The name of a table, which joins `tables`, and a value for each of its keys."""
        if source < len(self._one_hot):
            category, value = name = self._one_hot[source]
            parts = (KeyPart(self._categories[category]),)
            tables[name] = CountTable(parts, _factors(1) * value, np.array([0, 1], np.float32))
            return name, tables[name].counts
        statistic = self._statistics[source - len(self._one_hot)].record(0)
        base = statistic.record(0)
        if (key := self._name(base)) not in tables:
            tables[key] = _read_table(
                self._stored[key], self._parts(base.record(0)), base.number(1, "b")
            )
        return key, _values(statistic, tables[key], base.number(1, "b"))

    def _name(self, base: Record) -> tuple:
        combined = base.record(0)
        fields = (
            combined.array(i, dtype).tobytes() for i, dtype in enumerate(("<i4", "<i8", "<i8"))
        )
        return *fields, base.number(1, "b"), base.number(2, "i")

    def _parts(self, combined: Record) -> tuple[KeyPart, ...]:
        numbers = [
            (self._numbers[i], border) for i, border in combined.array(1, _BORDER_TEST).tolist()
        ]
        return (
            *(KeyPart(self._categories[i]) for i in combined.array(0, "<i4").tolist()),
            *(
                KeyPart(r.number(2, "i", -1), border, np.inf, _missing_is_high(r))
                for r, border in numbers
            ),
            *(
                KeyPart(self._categories[i], v - 1, v)
                for i, v in combined.array(2, _EQUALITY_TEST).tolist()
            ),
        )


def _missing_is_high(number: Record) -> bool:
    return number.number(0, "?") and number.number(5, "b") == _MISSING_IS_HIGH


def _read_table(record: Record, parts: tuple[KeyPart, ...], kind: int) -> CountTable:
    buckets, blob = record.array(1, np.uint8).view(_BUCKET), record.array(2, np.uint8)
    filled = np.flatnonzero(buckets["key"] != _EMPTY)
    width = 1 if kind in _COUNTS else 2 if kind in _MEANS else record.number(4, "i")
    require(0 < width <= len(blob), "a table has no counts")
    counts = np.zeros((len(filled) + 1, width), np.int32)
    counts[1:] = blob.view("<i4").reshape(-1, width).take(buckets["line"][filled], axis=0)
    return CountTable(parts, buckets["key"][filled], counts, record.number(3, "i"))


def _values(statistic: Record, table: CountTable, kind: int) -> np.ndarray:
    """In float32, as CatBoost computes them: its borders lie a rounding below whole numbers."""
    counts, border = table.counts, statistic.number(1, "i")
    if kind in _COUNTS:
        hits, total = counts[:, 0], np.array(table.denominator)
    elif kind in _MEANS:
        hits, total = counts[:, 0].view(np.float32), counts[:, 1]
    else:
        require(kind in (_BORDERS, _BUCKETS), "a statistic is of an unknown kind")
        hits = (
            counts[:, border] if kind == _BUCKETS else sum(counts.T[border + 1 :], counts[:, 0] * 0)
        )
        total = sum(counts.T[1:], counts[:, 0])
    defaults = enumerate((0, 1, 0, 1), 2)
    prior, weight, shift, scale = (np.float32(statistic.number(i, "f", x)) for i, x in defaults)
    with np.errstate(all="ignore"):
        return (
            (hits.astype(np.float32) + prior) / (total.astype(np.float32) + weight) + shift
        ) * scale


def _factors(count: int) -> Ints:
    powers = [pow(_MULTIPLIER, count + 1 - i, 1 << 64) for i in range(count)]
    return np.array(powers, dtype=np.uint64).view(np.int64)


def _starts(arrays: list[np.ndarray]) -> Ints:
    return np.cumsum([0, *map(len, arrays)])
