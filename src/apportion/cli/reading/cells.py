"""What a column's cells could be, tallied over a whole file in a fixed amount of memory.

Cells that differ only in their digits have one shape, such as 9,999.99. A column of numbers has
few shapes, so each is classified once, and the tally keeps the first cell of each kind.
"""

import re
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from apportion.cli.reading.grid import plain
from apportion.cli.reading.workbooks import UNCALCULATED

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
FLAGS = {"true": True, "false": False}
# Among numbers these can mean nothing else.
NO_NUMBER = MISSING | {"?", "-", ".", "\N{EN DASH}", "\N{EM DASH}"}
# Text is searched for near-duplicates among this many of its values.
MOST_WORDS = 1 << 14
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'")
# Negative numbers as accounts write them: (1.5) and 1.5-.
_BOOKKEEPING = re.compile(r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$")
_WITH_UNIT = re.compile(r"[-+(]?[$€£¥]? ?-?\d[\d.,' ]*( ?[%$€£¥]|-)?\)?")
_WORDS = [*NO_NUMBER, *FLAGS, "inf", "+inf", "-inf", "\N{MINUS SIGN}inf"]


class Kind(IntFlag):
    TEXT = 0
    MISSING = auto()
    GAP = auto()  # missing, if the column holds numbers
    FLAG = auto()
    POINT = auto()  # a number, if the decimal mark is a point
    COMMA = auto()
    SHORT = auto()  # has no exponent, and fits a 64-bit integer if it has no decimals
    HAS_POINT = auto()
    HAS_COMMA = auto()
    UNIT = auto()  # a number with a currency or a percent sign
    PADDED = auto()
    FORMULA = auto()


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?|inf)")


_NUMBERS = {Kind.POINT: _pattern(".", ","), Kind.COMMA: _pattern(",", ".")}


@dataclass
class Witness:
    """The first cell of a kind."""

    line: int
    cell: str
    count: int = 0  # of all the cells of that kind


class Census:
    """One column of text. If it holds `labels`, all their values are kept."""

    def __init__(self, labels: bool) -> None:
        self._labels = labels
        self.kinds: dict[Kind, Witness] = {}  # in the file's order
        self.distinct: dict[Any, int] = {}  # each value's first line

    def add(self, lines: np.ndarray, cells: pa.Array) -> None:
        shapes = _shapes(cells).dictionary_encode()
        codes, kinds = shapes.indices.to_numpy(), _kinds(shapes.dictionary)
        counts = np.bincount(codes)
        for kind in map(Kind, pd.unique(kinds).tolist()):
            if kind not in self.kinds:
                first = int((kinds[codes] == kind).argmax())
                self.kinds[kind] = Witness(int(lines[first]), cells[first].as_py())
            self.kinds[kind].count += int(counts[kinds == kind].sum())
        wordy = not (kinds & (Kind.GAP | Kind.POINT | Kind.COMMA)).all()
        if self._labels or (wordy and len(self.distinct) < MOST_WORDS):
            coded = cells.dictionary_encode()
            firsts = np.unique(coded.indices.to_numpy(), return_index=True)[1]
            _note(self.distinct, coded.dictionary.to_numpy(False), lines[firsts])

    def first(self, wanted: Kind) -> Witness | None:
        return next((seen for kind, seen in self.kinds.items() if kind & wanted), None)


class TypedCensus:
    """One column of a typed file, whose dtype still depends on its gaps and its categories."""

    def __init__(self, labels: bool) -> None:
        self._labels = labels
        self.dtype: Any = None
        self.decimals = False  # which databases export, and pandas holds as objects
        self.distinct: dict[Any, int] = {}  # None stands for a gap

    def add(self, lines: np.ndarray, cells: pd.Series) -> None:
        self.dtype = cells.dtype if self.dtype is None else _common(self.dtype, cells.dtype)
        self.decimals |= pd.api.types.infer_dtype(cells) == "decimal"
        if self._labels:
            firsts = (cells.notna() & ~cells.duplicated()).to_numpy()
            _note(self.distinct, cells[firsts].tolist(), lines[firsts])
            _note(self.distinct, [None] * int(cells.hasnans), lines[cells.isna()][:1])


def as_numeral(cell: str) -> str:
    """A cell in plain characters, with its sign in front."""
    return _BOOKKEEPING.sub(r"-\1\2", plain(cell).translate(_SIGNS))


def is_among(cells: pa.Array, words: Any) -> pa.Array:
    """Whatever the case and the spaces around."""
    return pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(words, pa.string()))


def _note(distinct: dict[Any, int], values: Any, lines: np.ndarray) -> None:
    for value, line in zip(values, lines.tolist(), strict=True):
        distinct.setdefault(value, line)


def _common(ours: Any, theirs: Any) -> Any:
    if ours == theirs:
        return ours
    if isinstance(ours, pd.CategoricalDtype):
        return pd.CategoricalDtype(ours.categories.append(theirs.categories).unique(), ours.ordered)
    numbers = all(isinstance(each, np.dtype) and each.kind in "iuf" for each in (ours, theirs))
    return np.result_type(ours, theirs) if numbers else np.dtype(object)


def _shapes(cells: pa.Array) -> pa.Array:
    """Each digit becomes a 9, except for a leading 0, which no group of thousands can follow."""
    _, ends, data = cells.buffers()
    text = np.frombuffer(data or b"", np.uint8)
    starts = np.frombuffer(ends, np.int32, len(cells), 4 * cells.offset)
    digit = text - ord("0") < 10
    follows_digit = np.r_[False, digit]
    follows_digit[starts] = False
    changed = digit & (follows_digit[:-1] | (text != ord("0")))
    shaped = pa.py_buffer(text + (ord("9") - text) * changed)
    return pa.Array.from_buffers(cells.type, len(cells), [None, ends, shaped], offset=cells.offset)


def _kinds(shapes: pa.Array) -> np.ndarray:
    """Names and identifiers have as many shapes as cells, so they are set aside all at once."""
    lettered = pc.match_substring_regex(shapes, r"[a-df-zA-DF-Z]").to_numpy(False)
    kinds = np.zeros(len(shapes), dtype=np.intp)
    if lettered.any():
        padded = pc.not_equal(shapes, pc.utf8_trim_whitespace(shapes)).to_numpy(False)
        kinds[padded] = Kind.PADDED
        lettered = lettered & ~is_among(shapes, _WORDS).to_numpy(False)
    kinds[~lettered] = list(map(_kind, shapes.to_numpy(False)[~lettered]))
    return kinds


@lru_cache(1 << 12)
def _kind(shape: str) -> Kind:
    word, numeral = shape.strip().lower(), as_numeral(shape)
    facts = {
        Kind.MISSING: word in MISSING,
        Kind.GAP: numeral in NO_NUMBER,
        Kind.FLAG: word in FLAGS,
        Kind.SHORT: re.fullmatch(r"[-+]?\d{1,18}", re.sub("[ '.,]", "", numeral)),
        Kind.HAS_POINT: "." in numeral,
        Kind.HAS_COMMA: "," in numeral,
        Kind.UNIT: _WITH_UNIT.fullmatch(numeral),
        Kind.PADDED: word and shape != shape.strip(),
        Kind.FORMULA: shape == UNCALCULATED,
    } | {kind: pattern.fullmatch(numeral) for kind, pattern in _NUMBERS.items()}
    return Kind(sum(kind for kind, holds in facts.items() if holds))
