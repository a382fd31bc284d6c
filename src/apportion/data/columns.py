"""A column as floats: numbers as they are, anything else as positions in a list of levels.

NaN is a missing value in both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from apportion.errors import InputError
from apportion.game import Flags, Floats

FLOAT = np.dtype(np.float64)
# A float holds every integer below this.
EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Column:
    name: Any
    storage: np.dtype = FLOAT  # of numbers
    levels: tuple[Any, ...] | None = None
    native: Any = None  # the container's own dtype, where `storage` does not tell it
    declared: bool = False  # whether `native` is a category type

    @property
    def is_category(self) -> bool:
        return self.levels is not None or self.storage.kind == "b"

    def holds(self, values: Floats) -> bool:
        """Whether `storage` can hold these numbers, leaving missing ones aside."""
        if self.storage.kind == "f":
            return True
        known = values[~np.isnan(values)]
        with np.errstate(invalid="ignore"):
            return bool((known.astype(self.storage) == known).all())

    @property
    def is_integer(self) -> bool:
        """Whether it holds whole numbers or flags, which a gap or a mean turns into floats."""
        return self.levels is None and self.storage.kind in "biu"

    def stored(self, values: Floats) -> np.ndarray:
        """Numbers in their own dtype, or as floats where it cannot hold them."""
        fits = self.storage.kind == "f" or (not np.isnan(values).any() and self.holds(values))
        return values.astype(self.storage) if fits else values


@dataclass(frozen=True)
class Numbered(Sequence[Column]):
    """The columns of an array of numbers, which may be too many to keep an object for each."""

    width: int
    storage: np.dtype

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, position: Any) -> Any:
        return Column(range(self.width)[position], self.storage)

    def __iter__(self) -> Iterator[Column]:
        return (Column(position, self.storage) for position in range(self.width))

    def of_kind(self, kinds: str) -> Flags:
        return np.full(self.width, self.storage.kind in kinds)


def numbers_of_kind(columns: Sequence[Column], kinds: str) -> Flags:
    """Which columns hold numbers of some of NumPy's kinds, such as "iu" for integers."""
    if isinstance(columns, Numbered):
        return columns.of_kind(kinds)
    return np.array([c.levels is None and c.storage.kind in kinds for c in columns], dtype=bool)


def with_levels(columns: Sequence[Column]) -> list[int]:
    """The positions of the columns that are coded as levels."""
    if isinstance(columns, Numbered):
        return []
    return [position for position, column in enumerate(columns) if column.levels is not None]


def common_column(ours: Column, theirs: Column, same_container: bool) -> Column:
    """A column like `ours`, of the rows, that also holds the background's values."""
    if not same_container:
        theirs = replace(theirs, native=None, declared=False)
    if theirs.levels is None:
        if ours.levels is not None:
            # Text among numbers is a mistake, which recoding to numbers then names.
            numeric = not ours.declared and all(
                isinstance(x, str) or _is_float(x) for x in ours.levels
            )
            return replace(theirs, name=ours.name) if numeric else ours
        storage = np.result_type(ours.storage, theirs.storage)
        if storage == ours.storage:
            return ours
        return Column(
            ours.name, storage, native=theirs.native if storage == theirs.storage else None
        )
    # A few rows turned into categories on their own know only some of the categories.
    fuller = theirs.declared and not (
        ours.declared and set(ours.levels or ()) >= set(theirs.levels)
    )
    if ours.levels is None or fuller:
        return replace(theirs, name=ours.name)
    return ours if ours.declared else replace(ours, levels=theirs.levels)


def recode(values: Floats, source: Column, target: Column) -> tuple[Floats, Column]:
    """`values` as `target` codes them. Levels that it lacks are appended to it."""
    if source.levels == target.levels:
        return values, target
    if target.levels is None:
        return look_up(values, level_numbers(source)), target
    levels = source.levels
    if levels is None:
        known = ~np.isnan(values)
        if known.any() and any(isinstance(level, str) for level in target.levels):
            raise _mixed_types(source, values[known][0].item())
        distinct = np.unique(values[known])
        levels = tuple(int(x) if x.is_integer() else x for x in distinct.tolist())
        values = np.where(known, distinct.searchsorted(values), np.nan)
    positions = {level: position for position, level in enumerate(target.levels)}
    codes = [positions.setdefault(level, len(positions)) for level in levels]
    return look_up(values, codes), replace(target, levels=tuple(positions))


def level_numbers(column: Column) -> list[float]:
    """The number that each level stands for."""
    try:
        return [np.nan if is_blank(level) else _number(level) for level in column.levels or ()]
    except (TypeError, ValueError):
        text = next(x for x in column.levels or () if not (isinstance(x, Real) or is_blank(x)))
        raise _mixed_types(column, text) from None


def look_up(codes: Floats, entries: Any) -> Floats:
    """The entry at each code; missing stays missing."""
    return np.append(np.asarray(entries, dtype=np.float64), np.nan)[as_positions(codes)]


def as_positions(codes: Floats) -> np.ndarray:
    """Codes as integers, with -1 for missing."""
    return np.where(np.isnan(codes), -1, codes).astype(np.intp)


def _number(level: Any) -> float:
    if isinstance(level, str):
        raise ValueError(level)
    return float(level)


def _is_float(level: Any) -> bool:
    return is_blank(level) or (isinstance(level, Real) and float(level) == level)


def is_blank(level: object) -> bool:
    return level is None or type(level).__name__ in ("NAType", "NaTType")


def _mixed_types(column: Column, example: object) -> InputError:
    return InputError(
        f"The column {column.name!r} holds {example!r} here, but is text in one place and numbers "
        "in another. Give it one type in the rows, the background and the model."
    )
