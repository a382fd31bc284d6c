"""The little of FlatBuffers that CatBoost's files need. A read past the end raises an error."""

from struct import unpack_from
from typing import Any, Self

import numpy as np


class Record:
    """A table, whose fields are known by their order in its schema."""

    def __init__(self, data: memoryview, pointer: int = 0) -> None:
        self._data, self._start = data, pointer + unpack_from("<I", data, pointer)[0]
        layout = self._start - unpack_from("<i", data, self._start)[0]
        count = max(0, min(unpack_from("<H", data, layout)[0] // 2 - 2, 32))
        self._offsets = unpack_from(f"<{count}H", data, layout + 4)

    def number(self, field: int, form: str, default: float = 0) -> Any:
        position = self._position(field)
        return unpack_from("<" + form, self._data, position)[0] if position else default

    def record(self, field: int) -> Self:
        if not (position := self._position(field)):
            raise ValueError("a part of the model is missing")
        return type(self)(self._data, position)

    def array(self, field: int, dtype: Any) -> np.ndarray:
        return np.frombuffer(self._data, dtype, *self._vector(field))

    def records(self, field: int) -> list[Self]:
        count, start = self._vector(field)
        return [type(self)(self._data, start + 4 * i) for i in range(count)]

    def _position(self, field: int) -> int:
        offset = self._offsets[field] if field < len(self._offsets) else 0
        return offset and self._start + offset

    def _vector(self, field: int) -> tuple[int, int]:
        """Its length, and where its first element is."""
        if not (position := self._position(field)):
            return 0, 0
        start = position + unpack_from("<I", self._data, position)[0]
        return unpack_from("<I", self._data, start)[0], start + 4


def take_sized(data: memoryview) -> tuple[Record, memoryview]:
    """The buffer that follows its own size at the start of `data`, and the rest."""
    end = 4 + unpack_from("<I", data)[0]
    if end > len(data):
        raise ValueError("the model is cut short")
    return Record(data[4:end]), data[end:]
