"""A file as named columns of cells: the separator, the header and the rows that hold data."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd

from apportion.errors import InputError, choose, listing

SEPARATORS = ",;\t|"
# Titles and notes may fill this many lines above the header.
MOST_TITLE_LINES = 30
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
Lines = list[tuple[int, list[str]]]  # each with its number in the file


@dataclass(frozen=True)
class Dialect:
    """What the user says of the files. None leaves it to the file to show."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    sheet: str | None = None
    spaces: str | None = None


@dataclass(frozen=True, eq=False)
class Grid:
    name: str  # of the file, quoted
    cells: pd.DataFrame  # indexed by line number; all text unless `typed`
    labels: pd.Index | None = None  # of the rows, where the file has some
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


def read_grid(path: Path, dialect: Dialect, expected: Sequence[str] = ()) -> Grid:
    """`expected` holds column names, which help to find the header."""
    name, kind = repr(str(path)), path.suffix.lower()
    try:
        if kind in (".parquet", ".pq"):
            frame = pd.read_parquet(path).rename(columns=str)
            return Grid(name, frame.set_axis(range(1, len(frame) + 1)), frame.index, typed=True)
        if kind in (".xlsx", ".xlsm"):
            return _under_header(name, _sheet_lines(path, dialect.sheet, expected), expected, None)
        if kind not in (".csv", ".tsv", ".tab", ".txt", ".data", ""):
            raise InputError(
                f"{name} is no known kind of table. Use .csv, .tsv, .parquet or .xlsx."
            )
        lines, separator = _text_lines(path.read_bytes().decode(dialect.encoding), name)
        return _under_header(name, lines, expected, separator)
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {dialect.encoding.removesuffix('-sig')} text. Save it as UTF-8, or "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Could not read the table {name}: {cause}.") from error


def _text_lines(text: str, name: str) -> tuple[Lines, str]:
    if "\0" in text:
        raise UnicodeError
    # Excel's own way to name the separator.
    declared = re.match(r'"?sep=(.)"?\r?\n', text)
    separator = declared[1] if declared else max(SEPARATORS, key=lambda s: _regularity(text, s))
    # After ", " a quotation mark would otherwise be read as part of the text.
    spaced = re.search(rf'{re.escape(separator)} "[^"{re.escape(separator)}]', text) is not None
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=spaced, strict=True
    )
    try:
        return [(reader.line_num, cells) for cells in reader][bool(declared) :], separator
    except csv.Error as error:
        raise InputError(
            f"{name}, line {reader.line_num}: {error}. Check the quotation marks up to that line."
        ) from error


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How many of the first lines split into the commonest number of cells, and that number."""
    reader = csv.reader(io.StringIO(text[: 1 << 17], newline=""), delimiter=separator)
    widths = Counter(len(cells) for cells in islice(reader, 200) if len(cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _sheet_lines(path: Path, sheet: str | None, expected: Sequence[str]) -> Lines:
    """The named sheet, or else the only visible one that could be meant."""
    from openpyxl import load_workbook

    # pandas' reader would turn an error such as #DIV/0! into a missing value.
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        pages = {page.title: page for page in book.worksheets}
        wanted = [page for page in pages.values() if page.sheet_state == "visible"]
        if sheet is not None:
            wanted = [choose("sheet", sheet, pages)]
        sheets = {page.title: lines for page in wanted if (lines := _lines_of(page))}
    fitting = [
        title for title, lines in sheets.items() if _named_header(lines, expected) is not None
    ]
    if len(titles := fitting or list(sheets)) > 1:
        raise InputError(f"{str(path)!r} has the sheets {listing(titles)}. Pick one with --sheet.")
    return sheets[titles[0]] if titles else []


def _lines_of(page: Any) -> Lines:
    # Some programs state a wrong size for the sheet, which would cut it short.
    page.reset_dimensions()
    rows = [[_cell_text(cell) for cell in row] for row in page.iter_rows(values_only=True)]
    width = max(map(len, rows), default=0)
    return [(n, row + [""] * (width - len(row))) for n, row in enumerate(rows, 1) if any(row)]


def _cell_text(cell: object) -> str:
    """A number is written so that no rule about separators of thousands can apply to it."""
    text = "" if cell is None else str(cell)
    return f"{text}0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text


def _under_header(name: str, lines: Lines, expected: Sequence[str], separator: str | None) -> Grid:
    lines = [line for line in lines if any(map(str.strip, line[1]))]
    if len(lines) < 2:
        raise InputError(f"{name} has no rows of data. It needs a header line and a row.")
    start = _header_position(lines, expected)
    (number, header), rows = lines[start], lines[start + 1 :]
    header = [cell.strip() for cell in header]
    rows = [row for row in rows if [cell.strip() for cell in row[1]] != header]
    _check_header(name, number, header, expected)
    width = len(header)
    named = max(position for position, cell in enumerate(header) if cell) + 1
    for line, cells in rows:
        if len(cells) < named or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{name}, line {line}, has {len(cells)} cells, and the header on line {number} has "
                f"{width}. Complete or delete that line, and quote cells that hold {separator!r}."
            )
    if not rows:
        raise InputError(f"{name} has no rows under its header on line {number}. Add some.")
    _check_first_row(name, rows)
    _check_last_row(name, rows)
    frame = pd.DataFrame(
        [cells[:width] + [""] * (width - len(cells)) for _, cells in rows],
        index=[line for line, _ in rows],
        dtype=object,
    )
    # pandas and R write the row labels first, with no name.
    unnamed = [i for i in range(width) if not header[i] and frame[i].str.strip().any()]
    if stray := [i for i in unnamed if any(header[:i]) or i != unnamed[0]]:
        raise InputError(f"{name}: column {stray[0] + 1} has no name on line {number}. Name it.")
    kept = [position for position in range(width) if header[position]]
    labels = pd.Index(frame[unnamed[0]].str.strip()) if unnamed else None
    cells_by_name = frame[kept].set_axis([header[position] for position in kept], axis=1)
    return Grid(name, cells_by_name, labels, separator=separator)


def _named_header(lines: Lines, expected: Sequence[str]) -> int | None:
    wanted = set(map(key, expected))
    matches = [len(wanted & set(map(key, cells))) for _, cells in lines[:MOST_TITLE_LINES]]
    return matches.index(max(matches)) if 2 * max(matches) > len(wanted) else None


def _header_position(lines: Lines, expected: Sequence[str]) -> int:
    """The line with most of the expected names, or else the first that is as full as the rows."""
    if (named := _named_header(lines, expected)) is not None:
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
    below = [cell for _, row in rows[1:200] for cell in row]
    new = {cell.strip() for cell in cells}.isdisjoint(filter(None, map(str.strip, below)))
    if new and any(map(_NUMERAL.fullmatch, below)) and not any(map(_NUMERAL.search, cells)):
        raise InputError(f"{name}, line {line}, holds no number, like a line of units. Delete it.")


def _check_last_row(name: str, rows: Lines) -> None:
    """A total or a note under the table would be explained as if it were a row."""
    line, cells = rows[-1]
    filled = [cell.strip() for cell in cells if cell.strip()]
    above = {cell.strip() for _, row in rows[-200:-1] for cell in row}
    lone_text = len(filled) == 1 and len(cells) > 2 and " " in filled[0]
    if len(rows) > 1 and filled[0] not in above and (_TOTAL.fullmatch(filled[0]) or lone_text):
        raise InputError(
            f"{name}, line {line}, starts with {filled[0]!r}, like a total or a note. Delete it."
        )
