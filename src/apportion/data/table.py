"""A coded table, and how the rows and the background are brought into one coding."""

import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from apportion.data.arrays import ArrayContainer
from apportion.data.cells import MOST_CELLS, Cells, dense, fingerprint_of, is_sparse
from apportion.data.columns import (
    Column,
    Numbered,
    common_column,
    level_numbers,
    look_up,
    recode,
    with_levels,
)
from apportion.data.containers import Container, container_of
from apportion.errors import InputError, listing
from apportion.game import Floats, Ints, Label, as_label


@dataclass(frozen=True, eq=False)
class Table:
    container: Container | ArrayContainer
    columns: Sequence[Column]
    cells: Cells  # (rows, columns); sparse if they came so, until `matrix` is asked for

    @classmethod
    def read(cls, table: Any, role: str) -> Self:
        """A copy of a user's table. `role` names it in errors."""
        container, table = container_of(table)
        rows, width = table.shape
        if not (rows and width):
            raise InputError(f"The {role} table is empty, of shape {table.shape}. It needs a row.")
        if rows * width > MOST_CELLS and container.name != "sparse":
            raise InputError(
                f"The {role} table has {rows:,} x {width:,} cells, and the limit is "
                f"{MOST_CELLS:,}. Pass fewer rows at a time."
            )
        result = cls(container, *container.read(table))
        if container.named and len(set(result.names)) < width:
            repeated = [name for name, count in Counter(result.names).items() if count > 1]
            raise InputError(
                f"The {role} table has duplicate columns: {listing(repeated)}. Rename or drop them."
            )
        return result

    def __len__(self) -> int:
        return self.cells.shape[0]

    @property
    def matrix(self) -> Floats:
        return self._dense if is_sparse(self.cells) else self.cells

    @cached_property
    def _dense(self) -> Floats:
        return dense(self.cells)

    @cached_property
    def names(self) -> tuple[Label, ...]:
        if isinstance(self.columns, Numbered):
            return tuple(range(len(self.columns)))
        return tuple(as_label(column.name) for column in self.columns)

    @property
    def layout(self) -> Hashable:
        """Equal for tables that differ only in their rows."""
        if isinstance(self.columns, Numbered):
            return self.container, self.columns
        return self.container, self.names, tuple(map(_type_of, self.columns))

    def is_typed_like(self, other: "Table") -> bool:
        """Whether equal cells of the two reach a model as the same objects."""
        return self.columns is other.columns or self.layout == other.layout

    def retyped_columns(self, other: "Table") -> list[Any]:
        pairs = zip(self.columns, other.columns, strict=True)
        return [ours.name for ours, theirs in pairs if _type_of(ours) != _type_of(theirs)]

    def as_floats(self, positions: Sequence[int]) -> Self:
        """The same table, with the numbers in some columns typed as floats."""
        columns = list(self.columns)
        for position in positions:
            columns[position] = Column(columns[position].name)
        return replace(self, columns=tuple(columns))

    def native(self) -> Any:
        """The table in the container and dtypes that it came in."""
        cells = self.cells if self.container.name == "sparse" else self.matrix
        return self.container.build(self.columns, cells)

    def holding(self, cells: Cells) -> Self:
        """Other rows of the same columns."""
        return replace(self, cells=cells)

    def part(self, rows: slice | Ints) -> Self:
        """Some of its rows, which stay sparse if they are."""
        return self.holding(self.cells[rows])

    def select(self, positions: Sequence[int] | Ints) -> Self:
        if np.array_equal(positions, np.arange(len(self.columns))):
            return self
        columns = tuple(self.columns[position] for position in positions)
        if is_sparse(self.cells):
            return replace(self, columns=columns, cells=self.cells[:, positions].sorted_indices())
        return replace(self, columns=columns, cells=self.cells.take(positions, axis=1))

    def coded_like(self, other: "Table") -> "Table":
        """These rows in `other`'s container and codes. The codes of `other` stay valid."""
        coded = sorted({*with_levels(self.columns), *with_levels(other.columns)})
        differing = [i for i in coded if self.columns[i].levels != other.columns[i].levels]
        if not differing:
            return other.holding(self.cells)
        matrix, columns = self.matrix.copy(), list(other.columns)
        for i in differing:
            matrix[:, i], columns[i] = recode(matrix[:, i], self.columns[i], columns[i])
        return Table(other.container, tuple(columns), matrix)

    def conformed_to(self, rows: "Table") -> "Table":
        """This background, with columns already in the order of `rows`, typed to hold both."""
        ours, theirs, same = rows.columns, self.columns, self.container is rows.container
        if isinstance(rows.container, ArrayContainer):  # a network takes one type of each input
            return self.coded_like(rows)
        if isinstance(ours, Numbered) and isinstance(theirs, Numbered):
            ours = replace(ours, storage=np.result_type(ours.storage, theirs.storage))
        else:
            ours = tuple(common_column(*pair, same) for pair in zip(ours, theirs, strict=True))
        return self.coded_like(replace(rows, columns=ours))

    def typed_like(self, other: "Table") -> "Table":
        """A row that lost its dtypes in a Series, with those of `other` that can hold it."""
        theirs = {column.name: column for column in other.columns if column.levels is None}
        columns = list(self.columns)
        for position, column in enumerate(columns):
            like, values = theirs.get(column.name), self.matrix[:, position]
            if like and column.levels is None and np.array_equal(like.stored(values), values, True):
                columns[position] = like if like.holds(values) else column
        return replace(self, columns=tuple(columns))

    def with_categories(self, positions: Sequence[int]) -> "Table":
        """The same table, with the numbers in some columns coded as levels."""
        if not positions or self.container.name == "sparse":
            return self
        columns = list(self.columns)
        for position in positions:
            if not (column := columns[position]).is_category:
                own_type = None if self.container.name == "polars" else column.storage
                native = own_type if column.native is None else column.native
                columns[position] = replace(column, levels=(), native=native)
        return self.coded_like(replace(self, columns=tuple(columns)))

    def numbers(self) -> Floats:
        """The matrix with each level replaced by the number that it is."""
        return dense(self._decoded(level_numbers))

    def content(self) -> Floats:
        """The matrix with each level replaced by a hash, so that it ignores the levels' order."""
        return dense(self._decoded(_level_hashes))

    def fingerprint(self, *more: np.ndarray) -> str:
        names = self.container.shapes if isinstance(self.container, ArrayContainer) else self.names
        return fingerprint_of(repr(names), self._decoded(_level_hashes), *more)

    def _decoded(self, entries_of: Callable[[Column], Any]) -> Cells:
        coded = with_levels(self.columns)
        cells = self.matrix.copy() if coded else self.cells
        for i in coded:
            cells[:, i] = look_up(cells[:, i], entries_of(self.columns[i]))
        return cells


def _type_of(column: Column) -> Hashable:
    declared = column.declared and column.levels
    return column.storage, column.levels is None, repr(column.native), declared


def _level_hashes(column: Column) -> list[int]:
    return [zlib.crc32(ascii(level).encode()) for level in column.levels or ()]
