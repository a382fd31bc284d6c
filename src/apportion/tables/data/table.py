"""A coded table, and how the rows and the background are brought into one coding."""

import zlib
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from apportion.errors import InputError, listing
from apportion.game import Floats, Label, as_label
from apportion.solving.manifest import fingerprint
from apportion.tables.data.columns import Column, common_column, level_numbers, look_up, recode
from apportion.tables.data.containers import MOST_CELLS, Container, container_of


@dataclass(frozen=True, eq=False)
class Table:
    container: Container
    columns: tuple[Column, ...]
    matrix: Floats  # (rows, columns)

    @classmethod
    def read(cls, table: Any, role: str) -> Self:
        """A copy of a user's table. `role` names it in errors."""
        container, table = container_of(table)
        rows, width = table.shape
        if not (rows and width):
            raise InputError(f"The {role} table is empty, of shape {table.shape}. It needs a row.")
        if rows * width > MOST_CELLS:
            raise InputError(
                f"The {role} table has {rows:,} x {width:,} cells, and the limit is "
                f"{MOST_CELLS:,}. Pass fewer rows at a time."
            )
        columns, matrix = container.read(table)
        result = cls(container, tuple(columns), matrix)
        if len(set(result.names)) < width:
            repeated = [name for name, count in Counter(result.names).items() if count > 1]
            raise InputError(
                f"The {role} table has duplicate columns: {listing(repeated)}. Rename or drop them."
            )
        return result

    def __len__(self) -> int:
        return len(self.matrix)

    @cached_property
    def names(self) -> tuple[Label, ...]:
        return tuple(as_label(column.name) for column in self.columns)

    @property
    def layout(self) -> Hashable:
        """Equal for tables that differ only in their rows."""
        types = (
            (c.storage, c.levels is None, repr(c.native), c.declared and c.levels)
            for c in self.columns
        )
        return self.container, self.names, tuple(types)

    def native(self) -> Any:
        """The table in the container and dtypes that it came in."""
        return self.container.build(self.columns, self.matrix)

    def holding(self, matrix: Floats) -> Self:
        """Other rows of the same columns."""
        return replace(self, matrix=matrix)

    def select(self, positions: Sequence[int]) -> Self:
        if list(positions) == list(range(len(self.columns))):
            return self
        columns = tuple(self.columns[position] for position in positions)
        return replace(self, columns=columns, matrix=self.matrix.take(positions, axis=1))

    def coded_like(self, other: "Table") -> "Table":
        """These rows in `other`'s container and codes. The codes of `other` stay valid."""
        matrix, columns = self.matrix, list(other.columns)
        for position, (source, target) in enumerate(zip(self.columns, other.columns, strict=True)):
            if source.levels != target.levels:
                matrix = matrix.copy() if matrix is self.matrix else matrix
                matrix[:, position], columns[position] = recode(matrix[:, position], source, target)
        return Table(other.container, tuple(columns), matrix)

    def conformed_to(self, rows: "Table") -> "Table":
        """This background, with columns already in the order of `rows`, typed to hold both."""
        same = self.container is rows.container
        pairs = zip(rows.columns, self.columns, strict=True)
        columns = tuple(common_column(ours, theirs, same) for ours, theirs in pairs)
        return self.coded_like(replace(rows, columns=columns))

    def typed_like(self, other: "Table") -> "Table":
        """A row that lost its dtypes in a Series, with those of `other` that can hold it."""
        theirs = {column.name: column for column in other.columns if column.levels is None}
        columns = list(self.columns)
        for position, column in enumerate(columns):
            like, values = theirs.get(column.name), self.matrix[:, position]
            if like and column.levels is None and np.array_equal(like.stored(values), values, True):
                columns[position] = like if like.holds(values) else column
        return replace(self, columns=tuple(columns))

    def with_categories(self, positions: Iterable[int]) -> "Table":
        """The same table, with the numbers in some columns coded as levels."""
        columns = list(self.columns)
        for position in positions if self.container.name != "sparse" else ():
            if not (column := columns[position]).is_category:
                own_type = None if self.container.name == "polars" else column.storage
                native = own_type if column.native is None else column.native
                columns[position] = replace(column, levels=(), native=native)
        return self.coded_like(replace(self, columns=tuple(columns)))

    def numbers(self) -> Floats:
        """The matrix with each level replaced by the number that it is."""
        return self._with_levels(level_numbers)

    def content(self) -> Floats:
        """The matrix with each level replaced by a hash, so that it ignores the levels' order."""
        return self._with_levels(lambda c: [zlib.crc32(ascii(x).encode()) for x in c.levels])

    def fingerprint(self, *more: np.ndarray) -> str:
        return fingerprint(repr(self.names), self.content(), *more)

    def _with_levels(self, entries_of: Any) -> Floats:
        coded = [i for i, column in enumerate(self.columns) if column.levels is not None]
        matrix = self.matrix.copy() if coded else self.matrix
        for i in coded:
            matrix[:, i] = look_up(matrix[:, i], entries_of(self.columns[i]))
        return matrix
