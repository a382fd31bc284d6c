"""The part of Universal Binary JSON that XGBoost writes.

A kernel checks the text and lists its values. The trees are then read field by field across all of
them, since making an object of each took most of the time of explaining a few rows.
"""

from typing import Any

import numpy as np

from apportion.compiled import inner, kernel
from apportion.game import Ints

_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_DTYPES = {ord(marker): np.dtype(f">{code}") for marker, code in _CODES.items()}
_SIZES = np.array([_DTYPES[byte].itemsize if byte in _DTYPES else 0 for byte in range(256)])
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _COUNT, _STRING, _LONG, _TRUE, _FALSE, _NULL = b"{}[$#SLTFZ"
_CONSTANTS = {_TRUE: True, _FALSE: False, _NULL: None}
_MOST_DEPTH = 32
# A value's line in the index. Its members follow it, up to the line `_AFTER`.
_MARKER, _KEY, _KEY_END, _START, _END, _PARENT, _AFTER, _FIELDS = range(8)


def from_ubjson(data: bytes, records: str) -> Any:
    """The document, in which a list of objects under the key `records` becomes `Records`."""
    text = np.frombuffer(data, np.uint8)
    count = _scan(text, np.empty((0, _FIELDS), np.intp))
    if count < 0:
        raise ValueError("malformed UBJSON")
    index = np.empty((count, _FIELDS), np.intp)
    _scan(text, index)
    return _value(data, index, 0, records)


class Records:
    """A list of objects that have the same fields."""

    def __init__(self, data: bytes, index: Ints, lines: Ints) -> None:
        self._data, self._index, self._lines = data, index, lines
        is_record = np.zeros(len(index) + 1, dtype=bool)
        is_record[lines] = True
        self._fields = index[is_record[index[:, _PARENT]]]
        self._key_sizes = self._fields[:, _KEY_END] - self._fields[:, _KEY]

    def __len__(self) -> int:
        return len(self._lines)

    def first(self, count: int) -> "Records":
        return self if count == len(self) else Records(self._data, self._index, self._lines[:count])

    def record(self, position: int) -> Any:
        return _value(self._data, self._index, self._lines[position], "")

    def joined(self, key: str) -> tuple[np.ndarray, Ints]:
        """A field's numbers in all the records, and how many each has."""
        fields, name = self._fields[self._key_sizes == len(key)], np.array(list(key.encode()))
        keys = np.frombuffer(self._data, np.uint8)[fields[:, [_KEY]] + np.arange(len(key))]
        fields = fields[(keys == name).all(1)]
        starts, ends = fields[:, _START], fields[:, _END]
        kinds = set(fields[ends > starts, _MARKER].tolist()) or {-_LONG}
        if len(kinds) > 1 or not np.array_equal(fields[:, _PARENT], self._lines):
            raise ValueError(f"its records differ in {key}")
        dtype, view = _DTYPES[-kinds.pop()], memoryview(self._data)
        parts = [view[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
        return np.frombuffer(b"".join(parts), dtype), (ends - starts) // dtype.itemsize


def _value(data: bytes, index: Ints, line: int, records: str) -> Any:
    marker, key, key_end, start, end, _, after = index[line].tolist()
    if marker < 0:
        return np.frombuffer(data[start:end], _DTYPES[-marker])
    if marker == _STRING:
        return data[start:end].decode()
    if marker in _CONSTANTS:
        return _CONSTANTS[marker]
    if marker in _DTYPES:
        return np.frombuffer(data[start:end], _DTYPES[marker]).item()
    members = line + np.flatnonzero(index[line:after, _PARENT] == line)
    if marker == _ARRAY and records and data[key:key_end] == records.encode():
        return Records(data, index, members)
    values = [_value(data, index, member, records) for member in members.tolist()]
    if marker == _ARRAY:
        return values
    keys = (data[a:b].decode() for a, b in index[members, _KEY : _KEY_END + 1].tolist())
    return dict(zip(keys, values, strict=True))


@inner
def _byte(text: np.ndarray, at: int) -> Any:
    return np.int64(text[at]) if at < len(text) else 0


@inner
def _length(text: np.ndarray, at: int) -> int:
    """XGBoost writes each as "L" and eight bytes. Anything else reads as more than the text."""
    length = 0
    for place in range(at + 1, at + 9):
        length = length << 8 | _byte(text, place)
    return length if _byte(text, at) == _LONG and 0 <= length <= len(text) else len(text)


@kernel
def _scan(text: np.ndarray, index: Ints) -> int:
    """Count the values, or give -1, and fill `index` if it has lines.

    An array of numbers is marked by the negative of their marker.
    """
    open_line, remaining = np.empty(_MOST_DEPTH, np.intp), np.empty(_MOST_DEPTH, np.intp)
    at = lines = depth = 0
    while True:
        key = key_end = 0
        if depth and remaining[depth - 1] < 0:  # in an object
            key, key_end = at + 9, at + 9 + _length(text, at)
            at = key_end
        elif depth:
            remaining[depth - 1] -= 1
        marker, members = _byte(text, at), 0
        start = end = at + 1
        if marker == _ARRAY and _byte(text, at + 1) == _TYPED:  # [ $ type # length
            marker, start = -_byte(text, at + 2), at + 13
            if _SIZES[-marker] == 0 or _byte(text, at + 3) != _COUNT:
                return -1
            end = start + _SIZES[-marker] * _length(text, at + 4)
        elif marker == _ARRAY and _byte(text, at + 1) == _COUNT:  # [ # length
            members, end = _length(text, at + 2), at + 11
            start = end - (members > 0)
        elif marker == _OBJECT:
            members = -1
        elif marker == _STRING:
            start, end = at + 10, at + 10 + _length(text, at + 1)
        elif _SIZES[marker]:
            end += _SIZES[marker]
        elif marker not in (_TRUE, _FALSE, _NULL):
            return -1
        if end > len(text) or depth == _MOST_DEPTH:
            return -1
        if len(index):
            parent = open_line[depth - 1] if depth else -1
            for field, entry in enumerate((marker, key, key_end, start, end, parent)):
                index[lines, field] = entry
        open_line[depth], remaining[depth] = lines, members
        at, lines, depth = end, lines + 1, depth + 1
        while remaining[depth - 1] == 0 or (
            remaining[depth - 1] < 0 and _byte(text, at) == _OBJECT_END
        ):
            depth -= 1
            at += remaining[depth] < 0
            if len(index):
                index[open_line[depth], _AFTER] = lines
            if depth == 0:
                return lines if at == len(text) else -1
