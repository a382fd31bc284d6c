"""The part of Universal Binary JSON that XGBoost writes.

A kernel checks the text and lists its values. The trees are then read field by field across all of
them, since making an object of each took most of the time of explaining a few rows.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from apportion.game import Ints
from apportion.parallel.compiled import inner, kernel

_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_DTYPES = {ord(marker): np.dtype(f">{code}") for marker, code in _CODES.items()}
_SIZES = np.array([_DTYPES[byte].itemsize if byte in _DTYPES else 0 for byte in range(256)])
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _COUNT, _STRING, _LONG, _TRUE, _FALSE, _NULL = b"{}[$#SLTFZ"
_CONSTANTS = {_TRUE: True, _FALSE: False, _NULL: None}
_MOST_DEPTH = 32
# A value's line in the index. Its members follow it, up to the line `_AFTER`.
_MARKER, _KEY, _KEY_END, _START, _END, _AFTER, _FIELDS = range(7)


def from_ubjson(data: bytes | bytearray, records: str) -> Any:
    """The document, in which a list of objects under the key `records` becomes `Records`."""
    text = np.frombuffer(data, np.uint8)
    count = _scan(text, np.empty((0, _FIELDS), np.intp))
    if count < 0:
        raise ValueError("malformed UBJSON")
    index = np.empty((count, _FIELDS), np.intp)
    _scan(text, index)
    return _value(text, index, 0, records)


class Records(NamedTuple):
    """A list of objects that have the same fields."""

    text: np.ndarray
    table: Ints
    lines: Ints

    def first(self, count: int) -> "Records":
        return self._replace(lines=self.lines[:count])

    def record(self, position: int) -> Any:
        return _value(self.text, self.table, self.lines[position], "")

    def joined(self, key: str) -> tuple[np.ndarray, Ints]:
        """A field's numbers in all the records, and how many each has."""
        lines = _fields(self.text, self.table, self.lines, np.frombuffer(key.encode(), np.uint8))
        if (lines < 0).any():
            raise KeyError(key)
        sizes = self.table[lines, _END] - self.table[lines, _START]
        marker, *others = set(self.table[lines[sizes > 0], _MARKER].tolist()) or {-_LONG}
        if others:
            raise ValueError(f"its records differ in {key}")
        numbers = _contents(self.text, self.table, lines).view(_DTYPES[-marker])
        return numbers, sizes // numbers.itemsize


def _value(text: np.ndarray, index: Ints, line: int, records: str) -> Any:
    marker, key, key_end, start, end, _ = index[line].tolist()
    if marker < 0:
        return text[start:end].view(_DTYPES[-marker])
    if marker == _STRING:
        return text[start:end].tobytes().decode()
    if marker in _CONSTANTS:
        return _CONSTANTS[marker]
    if marker in _DTYPES:
        return text[start:end].view(_DTYPES[marker]).item()
    members = _members(index, line)
    if marker == _OBJECT:
        keys = (text[a:b].tobytes().decode() for a, b in index[members, _KEY:_START].tolist())
        return {k: _value(text, index, m, records) for k, m in zip(keys, members, strict=True)}
    if records and text[key:key_end].tobytes() == records.encode():
        return Records(text, index, members)
    markers = index[members, _MARKER]
    if (kinds := set(markers.tolist())) <= _DTYPES.keys():
        numbers = np.empty(len(members), dtype=object)
        for kind in kinds:
            own = markers == kind
            numbers[own] = _contents(text, index, members[own]).view(_DTYPES[kind])
        return numbers.tolist()
    if kinds == {_STRING}:
        joined = _contents(text, index, members).tobytes()
        ends = (index[members, _END] - index[members, _START]).cumsum().tolist()
        return [joined[a:b].decode() for a, b in pairwise([0, *ends])]
    return [_value(text, index, member, records) for member in members]


@kernel
def _members(index: Ints, line: int) -> Ints:
    members, count, member = np.empty(index[line, _AFTER] - line, np.intp), 0, line + 1
    while member < index[line, _AFTER]:
        members[count], count, member = member, count + 1, index[member, _AFTER]
    return members[:count]


@kernel
def _fields(text: np.ndarray, index: Ints, records: Ints, key: np.ndarray) -> Ints:
    """The line of each record's field, or -1."""
    lines = np.zeros(len(records), np.intp) - 1
    for position, record in enumerate(records):
        member = record + 1
        while member < index[record, _AFTER] and lines[position] < 0:
            start, same = index[member, _KEY], 0
            if index[member, _KEY_END] - start == len(key):
                while same < len(key) and text[start + same] == key[same]:
                    same += 1
            if same == len(key):
                lines[position] = member
            member = index[member, _AFTER]
    return lines


@kernel
def _contents(text: np.ndarray, index: Ints, lines: Ints) -> np.ndarray:
    size = 0
    for line in lines:
        size += index[line, _END] - index[line, _START]
    joined, at = np.empty(size, np.uint8), 0
    for line in lines:
        source, target = text[index[line, _START] : index[line, _END]], joined[at:]
        for place in range(len(source)):
            target[place] = source[place]
        at += len(source)
    return joined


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
            for field, entry in enumerate((marker, key, key_end, start, end)):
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
