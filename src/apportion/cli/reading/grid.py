"""A file as named columns of cells, in batches: its header, and the rows that hold data."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeAlias
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from apportion.errors import InputError, listing

# Titles and notes may fill this many lines above the header.
MOST_TITLE_LINES = 30
# A first or last row is compared with this many beside it.
NEIGHBOURS = 200
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
Lines: TypeAlias = list[tuple[int, list[str]]]  # each with its number in the file


@dataclass(frozen=True)
class Dialect:
    """What the user says of the files. None leaves it to the file to show."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    sheet: str | None = None
    spaces: str | None = None


class Batch(NamedTuple):
    lines: np.ndarray  # each row's number in the file
    cells: list[Any]  # by column: Arrow's text, or pandas' series if the grid is typed
    labels: Any = None  # of the rows, where the file has some


@dataclass(frozen=True, eq=False)
class Grid:
    name: str  # of the file, quoted
    columns: list[str]
    batches: Callable[[], Iterator[Batch]]  # reads the file from its start
    typed: bool = False
    separator: str | None = None

    def at(self, line: object, column: object) -> str:
        return f"{self.name}, {'row' if self.typed else 'line'} {line}, column {column!r}"


def plain(text: object) -> str:
    """A cell without its case, its spacing and its choice among equal Unicode forms."""
    return " ".join(normalize("NFKC", str(text)).split()).casefold()


def key(name: object) -> str:
    """Equal for the spellings of one column's name."""
    return plain(str(name).replace("_", " "))


class Header:
    """The header among a file's first lines, and the rows that it heads."""

    def __init__(self, name: str, head: Lines, expected: Sequence[str], separator: str | None):
        """`expected` holds column names, which help to find the header."""
        self._name, self._separator = name, separator
        lines = [line for line in head if any(map(str.strip, line[1]))]
        if len(lines) < 2:
            raise InputError(f"{name} has no rows of data. It needs a header line and a row.")
        start = _header_position(lines, expected)
        self._number, cells = lines[start]
        self.cells = [cell.strip() for cell in cells]
        _check_header(name, self._number, self.cells, expected)
        self._named = [position for position, cell in enumerate(self.cells) if cell]
        self._first = self._data_in(lines[start + 1 :])
        rows = _as_lines(self._first.lines, self._first.cells, slice(NEIGHBOURS))
        if not rows:
            raise InputError(
                f"{name} has no rows under its header on line {self._number}. Add some."
            )
        _check_first_row(name, rows)
        # pandas and R write the row labels first, with no name.
        filled = (i for i in range(self._named[0]) if not _blank(self._first.cells[i]).all())
        self._labels = next(filled, None)

    def grid(self, rest: Callable[[], Iterator[Batch | Lines]]) -> Grid:
        """`rest` reads what follows the first lines. A `Batch` is as wide as the header."""

        def batches() -> Iterator[Batch]:
            last: Lines = []
            for lines, cells, _ in chain([self._first], map(self._data_in, rest())):
                self._check_unnamed(cells)
                last = [*last, *_as_lines(lines, cells, slice(-NEIGHBOURS, None))][-NEIGHBOURS:]
                labels = None if self._labels is None else cells[self._labels]
                if len(lines):
                    yield Batch(lines, [cells[position] for position in self._named], labels)
            _check_last_row(self._name, last)

        names = [self.cells[position] for position in self._named]
        return Grid(self._name, names, batches, separator=self._separator)

    def _data_in(self, part: Batch | Lines) -> Batch:
        """Without empty lines and repeats of the header."""
        lines, cells, _ = part if isinstance(part, Batch) else self._squared(part)
        dropped = np.zeros(len(lines), dtype=bool)
        for wanted in ([""] * len(cells), self.cells):
            alike = np.ones(len(lines), dtype=bool)
            for column, text in zip(cells, wanted, strict=True):
                alike &= _equal(column, text)
                if not alike.any():
                    break
            dropped |= alike
        if dropped.any():
            return Batch(lines[~dropped], [column.filter(~dropped) for column in cells])
        return Batch(lines, cells)

    def _squared(self, lines: Lines) -> Batch:
        width, least = len(self.cells), self._named[-1] + 1
        for line, cells in lines:
            if len(cells) != width and any(map(str.strip, cells[width * (len(cells) >= least) :])):
                raise InputError(
                    f"{self._name}, line {line}, has {len(cells)} cells, and the header on line "
                    f"{self._number} has {width}. Complete or delete that line, and quote cells "
                    f"that hold {self._separator!r}."
                )
        columns = list(zip_longest(self.cells, *(cells for _, cells in lines), fillvalue=""))
        numbers = np.array([line for line, _ in lines], dtype=np.int64)
        return Batch(numbers, [pa.array(column[1:], pa.string()) for column in columns[:width]])

    def _check_unnamed(self, cells: list[pa.Array]) -> None:
        for position, name in enumerate(self.cells):
            if not (name or position == self._labels or _blank(cells[position]).all()):
                raise InputError(
                    f"{self._name}: column {position + 1} has no name on line {self._number}. "
                    "Name it."
                )


def _equal(cells: pa.Array, text: str) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(cells), text).to_numpy(zero_copy_only=False)


def _blank(cells: pa.Array) -> np.ndarray:
    return _equal(cells, "")


def _as_lines(lines: np.ndarray, cells: list[pa.Array], part: slice) -> Lines:
    rows = zip(*(column[part].to_numpy(zero_copy_only=False) for column in cells), strict=True)
    return list(zip(lines[part].tolist(), map(list, rows), strict=True))


def named_header(lines: Lines, expected: Sequence[str]) -> int | None:
    wanted = set(map(key, expected))
    matches = [len(wanted & set(map(key, cells))) for _, cells in lines[:MOST_TITLE_LINES]]
    return matches.index(max(matches)) if 2 * max(matches, default=0) > len(wanted) else None


def _header_position(lines: Lines, expected: Sequence[str]) -> int:
    """The line with most of the expected names, or else the first that is as full as the rows."""
    if (named := named_header(lines, expected)) is not None:
        return named
    first = [cells for _, cells in lines[:MOST_TITLE_LINES]]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in first]
    usual = Counter(len(cells) for _, cells in lines).most_common(1)[0][0]
    alike = [count for count, cells in zip(filled, first, strict=True) if len(cells) == usual]
    full = max(alike or filled)
    # A header leaves its first cell empty above the rows' labels.
    return next(
        position
        for position, (count, cells) in enumerate(zip(filled, first, strict=True))
        if count + (count > 1 and not cells[0].strip()) >= full
    )


def _check_header(name: str, number: int, header: list[str], expected: Sequence[str]) -> None:
    names = [cell for cell in header if cell]
    if repeated := [cell for cell, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{name}, line {number}, should be the header, but repeats {listing(repeated)}. Give "
            "each column a name of its own."
        )
    numbers = [cell for cell in names if _NUMERAL.fullmatch(cell)]
    # Years and positions are fair names; a fraction, or nothing but other numbers, is data.
    data = numbers == names != list(map(str, range(len(names))))
    if (data or not all(map(str.isdecimal, numbers))) and not set(numbers) & set(expected):
        raise InputError(f"{name}, line {number}, holds numbers. Put column names above it.")


def _check_first_row(name: str, rows: Lines) -> None:
    """A line of units under the header would be explained as a row of missing values."""
    line, cells = rows[0]
    below = [cell for _, row in rows[1:] for cell in row]
    new = {cell.strip() for cell in cells}.isdisjoint(filter(None, map(str.strip, below)))
    if new and any(map(_NUMERAL.fullmatch, below)) and not any(map(_NUMERAL.search, cells)):
        raise InputError(f"{name}, line {line}, holds no number, like a line of units. Delete it.")


def _check_last_row(name: str, rows: Lines) -> None:
    """A total or a note under the table would be explained as if it were a row."""
    line, cells = rows[-1]
    filled = [cell.strip() for cell in cells if cell.strip()]
    above = {cell.strip() for _, row in rows[:-1] for cell in row}
    lone_text = len(filled) == 1 and len(cells) > 2 and " " in filled[0]
    if len(rows) > 1 and filled[0] not in above and (_TOTAL.fullmatch(filled[0]) or lone_text):
        raise InputError(
            f"{name}, line {line}, starts with {filled[0]!r}, like a total or a note. Delete it."
        )
