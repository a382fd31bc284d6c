"""The part of Universal Binary JSON that XGBoost writes.

Its arrays of numbers are read in place. Exporting and parsing the same model as JSON takes four
times as long, which would be most of the time of explaining a few rows.
"""

from struct import Struct
from struct import error as struct_error
from typing import Any

import numpy as np

_CODES = {"i": "b", "U": "B", "I": "h", "l": "i", "L": "q", "d": "f", "D": "d"}
_NUMBERS = {ord(marker): Struct(f">{code}") for marker, code in _CODES.items()}
_DTYPES = {marker: np.dtype(number.format) for marker, number in _NUMBERS.items()}
_OBJECT, _OBJECT_END, _ARRAY, _TYPED, _STRING, _TRUE, _FALSE, _NULL = b"{}[$STFZ"
_CONSTANTS = {_TRUE: True, _FALSE: False, _NULL: None}
# XGBoost writes each length as "L" and eight bytes.
_LENGTH = Struct(">xQ").unpack_from


def from_ubjson(data: bytes | bytearray) -> Any:
    """The document, with its typed arrays as NumPy's."""
    try:
        document, end = _value(bytes(data), 0)
    except (LookupError, OverflowError, RecursionError, ValueError, struct_error) as error:
        raise ValueError("malformed UBJSON") from error
    if end != len(data):
        raise ValueError("malformed UBJSON")
    return document


def _value(data: bytes, at: int) -> tuple[Any, int]:
    """The value that starts at `at`, and where the next one does."""
    marker = data[at]
    if marker == _ARRAY and data[at + 1] == _TYPED:  # [ $ type # length
        numbers = np.frombuffer(data, _DTYPES[data[at + 2]], _LENGTH(data, at + 4)[0], at + 13)
        return numbers, at + 13 + numbers.nbytes
    if marker == _STRING:
        end = at + 10 + _LENGTH(data, at + 1)[0]
        return data[at + 10 : end].decode(), end
    if marker == _OBJECT:
        fields, at = {}, at + 1
        while data[at] != _OBJECT_END:
            start, end = at + 9, at + 9 + _LENGTH(data, at)[0]
            fields[data[start:end].decode()], at = _value(data, end)
        return fields, at + 1
    if marker == _ARRAY:  # [ # length
        members, count, at = [], _LENGTH(data, at + 2)[0], at + 11
        for _ in range(count):
            member, at = _value(data, at)
            members.append(member)
        return members, at
    if marker in _CONSTANTS:
        return _CONSTANTS[marker], at + 1
    return _NUMBERS[marker].unpack_from(data, at + 1)[0], at + 1 + _NUMBERS[marker].size
