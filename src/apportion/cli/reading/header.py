"""The header of a text file or a sheet, and the rows of data under it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from apportion.cli.reading.raw import UNREADABLE, RawRows, RawTable, name_key
from apportion.errors import InputError, listing

# Titles and notes may fill this many lines above the header.
MOST_TITLE_LINES = 30
# A first or last row is compared with this many beside it.
NEIGHBOURS = 200
HEAD_LINES = MOST_TITLE_LINES + NEIGHBOURS
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
NumberedLines: TypeAlias = list[tuple[int, list[str]]]


def named_line(lines: Iterable[Iterable[str]], expected: Sequence[str]) -> int | None:
    """The position of the line with most of the expected names, if that is over half of them."""
    wanted = set(map(name_key, expected))
    found = [len(wanted.intersection(map(name_key, cells))) for cells in lines]
    return found.index(max(found)) if 2 * max(found, default=0) > len(wanted) else None


def under_header(
    head: NumberedLines,
    read: Callable[[int], Iterable[Iterable[RawRows]]],
    expected: Sequence[str],
    unreadable: str,
    separator: str | None = None,
) -> RawTable:
    """`head` holds the first lines that are not empty.

    `read(usual width)` gives all the lines in chunks, each divided by the lines' widths.
    """
    if len(head) < 2:
        raise InputError("it has no rows of data. It needs a header line and a row.")
    usual = Counter(len(cells) for _, cells in head).most_common(1)[0][0]
    first = [cells for _, cells in head[:MOST_TITLE_LINES]]
    start = named_line(first, expected)
    (number, header), *below = head[_first_full_line(first, usual) if start is None else start :]
    # With all the expected columns in hand, the others need no proper names.
    wanted, counts = set(map(name_key, expected)), Counter(header)
    complete = bool(wanted) and wanted <= set(map(name_key, header))
    if not complete and UNREADABLE in "".join(header):
        raise InputError(f"line {number}: {unreadable}")
    _check_names(
        number, [n for n in header if n and (not complete or name_key(n) in wanted)], wanted
    )
    if not (rows := [line for line in below if line[1] != header]):
        raise InputError(f"it has no rows under its header on line {number}. Add some.")
    _check_first_row(rows)
    named = [i for i, name in enumerate(header) if name]
    # pandas and R write the rows' labels first, with no name.
    labels = [i for i in range(named[0]) if any(any(row[i : i + 1]) for _, row in rows)][:1]
    kept = [i for i in named if counts[header[i]] == 1]

    def as_table(lines: np.ndarray, cells: list[pa.Array], _: object) -> pa.Table:
        """Without titles, empty lines and repeats of the header."""
        data = (lines > number) & ~_equal(lines, cells, repeat("")) & ~_equal(lines, cells, header)
        # A cell past the last name may have been pushed there by an unquoted separator.
        spare = cells[named[-1] + 1 :] if separator else []
        if not complete:
            used = {*named, *labels}
            spare = [column for i, column in enumerate(cells) if i not in used]
        if (wrong := data & ((len(cells) <= named[-1]) | ~_equal(lines, spare, repeat("")))).any():
            raise InputError(
                f"line {lines[wrong][0]} has {len(cells)} cells, and the header on line {number} "
                f"names {len(named)}. Name every column, or complete or delete that line."
                + (f" Quote cells that hold {separator!r}." if separator else "")
            )
        # Only lines that are dropped can be short of cells.
        columns = [lines, *(cells[min(i, len(cells) - 1)] for i in labels + kept)]
        table = pa.table(columns, list(map(str, range(len(columns)))))
        return table if data.all() else table.filter(data)

    def chunks() -> Iterator[RawRows]:
        last: NumberedLines = []
        for parts in read(usual):
            table = pa.concat_tables(tables := [as_table(*part) for part in parts])
            table = table.sort_by("0") if tables[1:] else table
            if len(table):
                numbers, *cells = (column.combine_chunks() for column in table.columns)
                lines = numbers.to_numpy()
                for column in cells[: len(labels)]:
                    if (bad := pc.match_substring(column, UNREADABLE).to_numpy(False)).any():
                        raise InputError(f"line {lines[bad][0]}: {unreadable}")
                last += as_lines(RawRows(lines, cells), slice(-NEIGHBOURS, None))
                del last[:-NEIGHBOURS]
                yield RawRows(lines, cells[len(labels) :], *cells[: len(labels)])
        _check_last_row(last)

    return RawTable([header[i] for i in kept], chunks, unreadable, separator)


def as_lines(rows: RawRows, part: slice) -> NumberedLines:
    """Those of the lines that are not empty, without spaces around their cells."""
    columns = (pc.utf8_trim_whitespace(column[part]).to_numpy(False) for column in rows.cells)
    lines = zip(rows.lines[part].tolist(), map(list, zip(*columns, strict=True)), strict=True)
    return [line for line in lines if any(line[1])]


def _equal(lines: np.ndarray, cells: list[pa.Array], texts: Iterable[str]) -> np.ndarray:
    alike = np.ones(len(lines), dtype=bool)
    for column, text in zip(cells, texts, strict=False):
        if alike.any():
            alike &= pc.equal(pc.utf8_trim_whitespace(column), text).to_numpy(False)
    return alike


def _first_full_line(lines: list[list[str]], usual: int) -> int:
    """The header where no names are expected. It leaves a cell empty above the rows' labels."""
    filled = [sum(map(bool, cells)) for cells in lines]
    full = max([n for n, cells in zip(filled, lines, strict=True) if len(cells) == usual] or filled)
    return next(i for i, n in enumerate(filled) if n + (n > 1 and not lines[i][0]) >= full)


def _check_names(number: int, names: list[str], wanted: set[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"line {number} should be the header, but repeats {listing(repeated)}. Give each "
            "column a name of its own."
        )
    numbers = [name for name in names if _NUMERAL.fullmatch(name)]
    # Years and positions are fair names; a fraction, or nothing but other numbers, is data.
    data = numbers == names != list(map(str, range(len(names))))
    if (data or not all(map(str.isdecimal, numbers))) and wanted.isdisjoint(numbers):
        raise InputError(f"line {number} holds numbers. Put column names above it.")


def _check_first_row(rows: NumberedLines) -> None:
    """A line of units under the header would be explained as a row of missing values."""
    line, cells = rows[0]
    below = {cell for _, row in rows[1:] for cell in row if cell}
    new = below.isdisjoint(cells)
    if new and any(map(_NUMERAL.fullmatch, below)) and not any(map(_NUMERAL.search, cells)):
        raise InputError(f"line {line} holds no number, like a line of units. Delete it.")


def _check_last_row(rows: NumberedLines) -> None:
    """A total or a note under the table would be explained as if it were a row."""
    if len(rows) > 1:
        line, cells = rows[-1]
        text, *others = filter(None, cells)
        note = not others and len(cells) > 2 and " " in text
        if (note or _TOTAL.fullmatch(text)) and not any(text in row for _, row in rows[:-1]):
            raise InputError(
                f"line {line} starts with {text!r}, like a total or a note. Delete it."
            )
