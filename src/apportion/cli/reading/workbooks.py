"""A workbook's sheet as lines of text. A sheet is small enough to be read whole."""

import re
from collections.abc import Sequence
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from apportion.cli.reading.header import (
    HEAD_LINES,
    MOST_TITLE_LINES,
    NumberedLines,
    as_lines,
    named_line,
    under_header,
)
from apportion.cli.reading.raw import UNREADABLE, RawRows, RawTable
from apportion.errors import InputError, choose, listing

_UNCALCULATED = (
    "this formula has never been calculated. Open the workbook in a spreadsheet, recalculate it "
    "and save it."
)


def read_workbook(path: Path, sheet: str | None, expected: Sequence[str]) -> RawTable:
    """The named sheet, or else the only visible one that could be meant."""
    try:
        sheets = _sheets(path, sheet)
    except (InputError, OSError):
        raise
    # A damaged workbook fails anywhere in the libraries for zip, XML and cells.
    except Exception as error:
        raise InputError(
            f"it is no workbook ({error}). Save it as .xlsx, with no password."
        ) from error
    heads = {title: [row for _, row in lines[:MOST_TITLE_LINES]] for title, lines in sheets.items()}
    titles = [title for title, head in heads.items() if named_line(head, expected) is not None]
    if len(titles := titles or list(filter(heads.get, heads))) > 1:
        raise InputError(f"it has the sheets {listing(titles)}. Pick one with --sheet.")
    lines = sheets[titles[0]] if titles else []
    columns = zip_longest(*(row for _, row in lines), fillvalue="")
    whole = RawRows(np.array([number for number, _ in lines]), list(map(pa.array, columns)))
    head = as_lines(whole, slice(HEAD_LINES))
    return under_header(head, lambda _: [[whole]], expected, _UNCALCULATED)


def _sheets(path: Path, sheet: str | None) -> dict[str, NumberedLines]:
    from openpyxl import load_workbook

    # XlsxWriter stores 0 as each formula's result, and asks for a calculation on opening.
    with ZipFile(path) as archive:
        parts = [archive.read(part) for part in archive.namelist() if part.endswith("workbook.xml")]
    stale = any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)
    # pandas' reader would turn an error such as #DIV/0! into a missing value.
    with (
        closing(load_workbook(path, read_only=True, data_only=True)) as book,
        closing(load_workbook(path, read_only=True)) as formulas,
    ):
        pages = {page.title: page for page in book.worksheets}
        wanted = [page for page in pages.values() if page.sheet_state == "visible"]
        if sheet is not None:
            wanted = [choose("sheet", sheet, pages)]
        return {page.title: _rows_of(page, formulas[page.title], stale) for page in wanted}


def _rows_of(page: Any, formulas: Any, stale: bool) -> NumberedLines:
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
                rows[cell.row - 1][cell.column - 1] = UNREADABLE
    return [(number, row) for number, row in enumerate(rows, 1) if any(row)]


def _cell_text(cell: object) -> str:
    """A number is written so that no rule about separators of thousands can apply to it."""
    text = "" if cell is None else str(cell)
    return f"{text}0" if isinstance(cell, float) and re.search(r"\.\d{3}$", text) else text
