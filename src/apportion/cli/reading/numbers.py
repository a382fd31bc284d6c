"""Numbers as people write them, with either decimal mark. What reads two ways is refused."""

import re

import numpy as np
import pandas as pd

from apportion.cli.reading.grid import Grid, plain
from apportion.errors import InputError

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
# Among numbers these can mean nothing else.
_NO_NUMBER = MISSING | {"?", "-", ".", "\N{EN DASH}", "\N{EM DASH}"}
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")
# Negative numbers as accounts write them: (1.5) and 1.5-.
_BOOKKEEPING = re.compile(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$")
_WITH_UNIT = re.compile(r"[-+(]?[$€£¥]? ?-?\d[\d.,' ]*( ?[%$€£¥]|-)?\)?")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf)")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


class Numbers:
    """Reads one file's columns. A column that does not show its decimal mark takes the file's."""

    def __init__(self, grid: Grid, decimal: str | None) -> None:
        self._grid, self._decimal = grid, decimal

    def read(self, name: str, required: bool) -> pd.Series | None:
        """The column as numbers, or None if it is text. A mixture of the two is refused."""
        cells = self._grid.cells[name]
        entries = _entries(cells)
        marks = [mark for mark in self._decimal or _NUMBER if _all_fit(entries, mark)]
        if not marks:
            like_numbers = [
                cell for cell, text in entries.items() if _marks(text) or _WITH_UNIT.fullmatch(text)
            ]
            if required or cells.isin(like_numbers).sum() * 2 > cells.isin(list(entries)).sum():
                raise self._not_a_number(name, entries)
            return None
        open_cells = [cell for cell, text in entries.items() if "." in text or "," in text]
        mark = self._file_mark(name, open_cells[0]) if marks[1:] and open_cells else marks[0]
        as_python = str.maketrans({".": None, ",": None, " ": None, "'": None} | {mark: "."})
        texts = {cell: text.translate(as_python) for cell, text in entries.items()}
        whole = all(text.lstrip("+-").isdecimal() and len(text) < 19 for text in texts.values())
        if whole and cells.isin(list(texts)).all():
            return cells.map({cell: int(text) for cell, text in texts.items()}).astype(np.int64)
        return cells.map({cell: float(text) for cell, text in texts.items()}).astype(np.float64)

    def _file_mark(self, name: str, cell: str) -> str:
        """The mark by which to read `cell`, such as 1,234, in a column of nothing clearer."""
        shown = set()
        for _, cells in self._grid.cells.items():
            entries = _entries(cells)
            if len(marks := [mark for mark in _NUMBER if _all_fit(entries, mark)]) == 1:
                shown.add(marks[0])
        if len(shown) == 1:
            return shown.pop()
        if "." in cell and not shown and self._grid.separator != ";":
            return "."
        raise InputError(
            f"{self._where(name, cell)}: the mark in {cell!r} could set off decimals or thousands. "
            "Say which is the decimal mark: --decimal point or --decimal comma."
        )

    def _not_a_number(self, name: str, entries: dict[str, str]) -> InputError:
        allowed = self._decimal or _NUMBER
        mark = max(allowed, key=lambda m: sum(m in _marks(text) for text in entries.values()))
        cell = next(cell for cell, text in entries.items() if mark not in _marks(text))
        return InputError(
            f"{self._where(name, cell)}: {cell!r} is not a plain number with {mark!r} as its "
            f"decimal mark. Correct it, or pass --categorical {name!r} if the column holds labels."
        )

    def _where(self, name: str, cell: str) -> str:
        return self._grid.at((self._grid.cells[name] == cell).idxmax(), name)


def _entries(cells: pd.Series) -> dict[str, str]:
    """Each distinct cell that is not missing, in plain characters and with its sign in front."""
    texts = ((cell, plain(cell).translate(_SIGNS)) for cell in cells.unique())
    return {
        cell: _BOOKKEEPING.sub(r"-\1\2", text) for cell, text in texts if text not in _NO_NUMBER
    }


def _marks(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def _all_fit(entries: dict[str, str], mark: str) -> bool:
    return all(map(_NUMBER[mark].fullmatch, entries.values()))
