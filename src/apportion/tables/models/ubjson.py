"""The part of Universal Binary JSON that XGBoost writes.

Its arrays of numbers are read in place. Writing and parsing them as text took most of the time of
explaining a few rows.
"""

from struct import Struct
from typing import Any

import numpy as np

_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_NUMBERS = {ord(marker): Struct(f">{code}") for marker, code in _CODES.items()}
_DTYPES = {ord(marker): np.dtype(f">{code}") for marker, code in _CODES.items()}
_CONSTANTS = {ord("T"): True, ord("F"): False, ord("Z"): None}
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _STRING = b"{}[$S"
# XGBoost writes every length as the marker "L" and eight bytes.
_length = Struct(">xq").unpack_from


def from_ubjson(data: bytes) -> Any:
    return _value(data, 0)[0]


def _value(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts at `at`, and where the next one starts."""
    marker = data[at]
    if marker == _ARRAY and data[at + 1] == _TYPED:  # [ $ type # length
        array = np.frombuffer(data, _DTYPES[data[at + 2]], _length(data, at + 4)[0], at + 13)
        return array, at + 13 + array.nbytes
    if marker == _OBJECT:
        entries, at = {}, at + 1
        while data[at] != _OBJECT_END:
            end = at + 9 + _length(data, at)[0]
            key = data[at + 9 : end].decode()
            entries[key], at = _value(data, end)
        return entries, at + 1
    if marker == _STRING:
        end = at + 10 + _length(data, at + 1)[0]
        return data[at + 10 : end].decode(), end
    if marker == _ARRAY:  # [ # length
        items, at = [None] * _length(data, at + 2)[0], at + 11
        for position in range(len(items)):
            items[position], at = _value(data, at)
        return items, at
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at + 1
    number = _NUMBERS[marker]
    return number.unpack_from(data, at + 1)[0], at + 1 + number.size
