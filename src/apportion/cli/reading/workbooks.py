"""A workbook's sheet as lines of text. A sheet is small enough to be read whole."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from apportion.cli.reading.grid import Grid, Header, Lines, named_header
from apportion.errors import InputError, choose, listing

# Stands for a formula that has no result yet. No sheet or text file can hold this character.
UNCALCULATED = "\0"


def workbook_grid(path: Path, name: str, sheet: str | None, expected: Sequence[str]) -> Grid:
    try:
        lines = _sheet_lines(path, sheet, expected)
    except (InputError, OSError):
        raise
    # A damaged workbook fails anywhere in the libraries for zip, XML and cells.
    except Exception as error:
        raise InputError(
            f"Could not read {name} as a workbook ({error}). Save it as .xlsx, with no password."
        ) from error
    grid = Header(name, lines, expected, None).grid(lambda: iter(()))
    if UNCALCULATED in grid.columns:
        raise uncalculated(f"{name}, in the header")
    return grid


def uncalculated(place: str) -> InputError:
    return InputError(
        f"{place}: this formula has never been calculated. Open the workbook in a spreadsheet, "
        "recalculate it and save it."
    )


def _sheet_lines(path: Path, sheet: str | None, expected: Sequence[str]) -> Lines:
    """The named sheet, or else the only visible one that could be meant."""
    from openpyxl import load_workbook

    stale = _awaits_calculation(path)
    # pandas' reader would turn an error such as #DIV/0! into a missing value.
    with (
        closing(load_workbook(path, read_only=True, data_only=True)) as book,
        closing(load_workbook(path, read_only=True)) as formulas,
    ):
        pages = {page.title: page for page in book.worksheets}
        wanted = [page for page in pages.values() if page.sheet_state == "visible"]
        if sheet is not None:
            wanted = [choose("sheet", sheet, pages)]
        sheets = {page.title: _lines_of(page, formulas[page.title], stale) for page in wanted}
    filled = [title for title, lines in sheets.items() if lines]
    fitting = [title for title in filled if named_header(sheets[title], expected) is not None]
    if len(titles := fitting or filled) > 1:
        raise InputError(f"{str(path)!r} has the sheets {listing(titles)}. Pick one with --sheet.")
    return sheets[titles[0]] if titles else []


def _awaits_calculation(path: Path) -> bool:
    """XlsxWriter stores 0 as each formula's result, and asks for a calculation on opening."""
    with ZipFile(path) as archive:
        parts = [archive.read(part) for part in archive.namelist() if part.endswith("workbook.xml")]
    return any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)


def _lines_of(page: Any, formulas: Any, stale: bool) -> Lines:
    # Some programs state a wrong size for the sheet, which would cut it short.
    page.reset_dimensions()
    formulas.reset_dimensions()
    rows, doubtful = [], set()
    for row in page.iter_rows():
        rows.append([_cell_text(cell.value) for cell in row])
        # A formula whose result is empty text has the type of text. A gap has no place.
        doubtful |= {
            (cell.row, cell.column)
            for cell in row
            if cell.data_type == "n"
            and (cell.value is None or (stale and cell.value == 0))
            and hasattr(cell, "row")
        }
    for row in formulas.iter_rows(max_row=max(doubtful)[0]) if doubtful else ():
        for cell in row:
            if cell.data_type == "f" and (cell.row, cell.column) in doubtful:
                rows[cell.row - 1][cell.column - 1] = UNCALCULATED
    width = max(map(len, rows), default=0)
    return [(n, row + [""] * (width - len(row))) for n, row in enumerate(rows, 1) if any(row)]


def _cell_text(cell: object) -> str:
    """A number is written so that no rule about separators of thousands can apply to it."""
    text = "" if cell is None else str(cell)
    return f"{text}0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text
