"""Checking an entry from a file. Kernels trust shapes and positions, so its owner checks them."""

from collections import ChainMap
from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from apportion.errors import ArchiveError
from apportion.estimators.journal import Entry

# These axes have one length in a whole archive, and any other has one within its entry.
_SHARED_AXES = ("players", "octets", "rows", "outputs")
MISSING_ENTRIES = "entries that its result rests on are missing"


class DamageError(ArchiveError):
    """An archive's content breaks the format."""

    def __init__(self, fault: str, name: str = "The file") -> None:
        self.fault = fault
        super().__init__(
            f"{name} is damaged or is not an archive: {fault}. It is unchanged; restore it from a "
            "copy, or name another file."
        )


def check_arrays(entry: Entry, layout: dict[str, str], shared: dict[str, int]) -> dict[str, int]:
    """Check each array against its description, and return the lengths of the axes.

    A description is a content and then axes, as in "finite rows outputs". The content is "float",
    "finite", "count", "any", a dtype, or an axis whose positions the array holds. Only an axis
    whose name ends in "?" may be empty. `shared` gains the lengths that are first seen here.
    """
    sizes = ChainMap({}, shared)
    for name, description in layout.items():
        array, (content, *axes) = entry.arrays.get(name), description.split()
        fits = array is not None and array.ndim == len(axes)
        for axis, length in zip(axes, np.shape(array), strict=False):  # type: ignore[arg-type]
            known = (shared if axis in _SHARED_AXES else sizes).setdefault(axis, length)
            fits &= length == known and (length > 0 or axis.endswith("?"))
        if not (fits and _holds(np.asarray(array), content, sizes.get(content, np.inf))):
            raise DamageError(f"its {entry.topic!r} entry has a wrong or missing array {name!r}")
    return dict(sizes)


def check_agreement(entry: Entry, agrees: object) -> None:
    if not agrees:
        raise DamageError(f"the parts of its {entry.topic!r} entry do not fit together")


def header_as(kind: Any, entry: Entry) -> Any:
    """The one record of `entry`, as a type that pydantic can check."""
    return validated(tuple[kind], entry.records, f"its {entry.topic!r} entry")[0]


def validated(kind: Any, data: Any, where: str) -> Any:
    try:
        return _adapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(part for part in first["loc"] if isinstance(part, str)) or "records"
        raise DamageError(f"{where} has a wrong {place!r:.60} ({first['msg']:.100})") from error


def _holds(array: np.ndarray, content: str, end: float) -> bool:
    if content in ("float", "finite"):
        is_float = array.dtype in (np.float32, np.float64)
        return is_float and (content == "float" or bool(np.isfinite(array).all()))
    if content in ("bool", "int64", "uint8", "uint64"):
        return array.dtype == content
    if content == "any":
        return array.dtype.kind != "V"
    return array.dtype == np.int64 and bool(((array >= 0) & (array < end)).all())


_adapter = cache(TypeAdapter)
