"""Numbers as people write them, with either decimal mark. What reads two ways is refused."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from apportion.cli.reading.cells import NO_NUMBER, Census, Kind, Witness, as_numeral, is_among
from apportion.cli.reading.grid import Grid
from apportion.errors import InputError

_FITS = {".": Kind.POINT, ",": Kind.COMMA}
_HOLDS = {".": Kind.HAS_POINT, ",": Kind.HAS_COMMA}
_OTHER = {".": ",", ",": "."}


class Numbers:
    """Decides one file's columns. A column that does not show its decimal mark takes the file's."""

    def __init__(self, grid: Grid, columns: Mapping[str, Census], decimal: str | None) -> None:
        self._grid, self._columns, self._allowed = grid, columns, decimal or ".,"
        fitting = (_fitting(census, ".,") for census in columns.values())
        self._shown = {marks[0] for marks in fitting if len(marks) == 1}

    def reader(self, name: str, required: bool) -> Callable[[pa.Array], np.ndarray] | None:
        """What converts the column, or None if it is text. A mixture of the two is refused."""
        census = self._columns[name]
        entries, marks = _entries(census), _fitting(census, self._allowed)
        if not marks:
            like_numbers = _count(entries, Kind.POINT | Kind.COMMA | Kind.UNIT)
            if required or 2 * like_numbers > sum(seen.count for seen in entries.values()):
                raise self._not_a_number(name, entries)
            return None
        marked = (
            seen for kind, seen in entries.items() if kind & (Kind.HAS_POINT | Kind.HAS_COMMA)
        )
        unclear = next(marked, None) if marks[1:] else None
        mark = self._file_mark(name, unclear) if unclear else marks[0]
        whole = all(kind & Kind.SHORT and not kind & _HOLDS[mark] for kind in census.kinds)
        grouped = any(kind & _HOLDS[_OTHER[mark]] for kind in entries)
        dtype = pa.int64() if whole else pa.float64()
        return partial(_converted, mark, grouped, census.first(Kind.GAP) is not None, dtype)

    def _file_mark(self, name: str, seen: Witness) -> str:
        """The mark by which to read a cell such as 1,234, in a column of nothing clearer."""
        if len(self._shown) == 1:
            return min(self._shown)
        if "." in seen.cell and not self._shown and self._grid.separator != ";":
            return "."
        raise InputError(
            f"{self._grid.at(seen.line, name)}: the mark in {seen.cell!r} could set off decimals "
            "or thousands. Say which is the decimal mark: --decimal point or --decimal comma."
        )

    def _not_a_number(self, name: str, entries: dict[Kind, Witness]) -> InputError:
        mark = max(self._allowed, key=lambda each: _count(entries, _FITS[each]))
        seen = next(seen for kind, seen in entries.items() if not kind & _FITS[mark])
        return InputError(
            f"{self._grid.at(seen.line, name)}: {seen.cell!r} is not a plain number with {mark!r} "
            f"as its decimal mark. Correct it, or pass --categorical {name!r} if the column holds "
            "labels."
        )


def _entries(census: Census) -> dict[Kind, Witness]:
    return {kind: seen for kind, seen in census.kinds.items() if not kind & Kind.GAP}


def _fitting(census: Census, marks: str) -> list[str]:
    return [mark for mark in marks if all(kind & _FITS[mark] for kind in _entries(census))]


def _count(entries: dict[Kind, Witness], wanted: Kind) -> int:
    return sum(seen.count for kind, seen in entries.items() if kind & wanted)


def _without_spacers(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"[\pZ'\x{2019}]|^\+", "")


def _converted(
    mark: str, grouped: bool, gaps: bool, dtype: pa.DataType, cells: pa.Array
) -> np.ndarray:
    """Arrow parses the usual forms. The census has shown that any other cell is a number too."""
    text = pc.if_else(is_among(cells, NO_NUMBER), None, cells) if gaps else cells
    text = pc.replace_substring(text, _OTHER[mark], "") if grouped else text
    text = pc.replace_substring(text, ",", ".") if mark == "," else text
    # A failed cast is slow, so it is tried on a few cells first.
    for tidy in (lambda same: same, pc.utf8_trim_whitespace, _without_spacers):
        with suppress(pa.ArrowInvalid):
            tidy(text[:64]).cast(dtype)
            return tidy(text).cast(dtype).to_numpy(zero_copy_only=False)
    as_python = str.maketrans({".": None, ",": None, " ": None, "'": None} | {mark: "."})
    parse, coded = int if dtype == pa.int64() else float, cells.dictionary_encode()
    numerals = map(as_numeral, coded.dictionary.to_numpy(False))
    numbers = [np.nan if x in NO_NUMBER else parse(x.translate(as_python)) for x in numerals]
    return np.array(numbers)[coded.indices.to_numpy()]
