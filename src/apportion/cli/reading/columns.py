"""Each column's type, decided from the whole file and from what the model expects."""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from unicodedata import is_normalized

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from apportion.cli.options import ReadingArguments
from apportion.cli.reading.numbers import MISSING, NO_NUMBER, is_among, parse_numbers
from apportion.cli.reading.raw import UNREADABLE, plain
from apportion.errors import InputError, listing
from apportion.models.base import KnownCategories

# From one chunk's cells to its values, whose dtype is the same for every chunk.
Converter: TypeAlias = Callable[[Any], Any]
# Text is searched for near-duplicates among this many of its values.
MOST_WORDS = 1 << 14
_FLAGS = {"true": True, "false": False}
# Also with a currency or a percent sign.
_LIKE_NUMBER = r"^[\pZ(+\-−]*[$€£¥]?[ -]*[.,]?\p{Nd}[\p{Nd}\pZ.,'’]*([eE][-+]?\d+)?[%$€£¥)\- ]*$"  # noqa: RUF001
_NUMERIC = {"boolean", "decimal", "empty", "floating", "integer"}


class FoundCell(NamedTuple):
    line: int
    text: str


@dataclass
class FileColumn:
    file: str
    name: str
    known: KnownCategories | None  # what the model says of its categories
    categorical: bool  # whatever it holds, by the user's wish
    used: bool  # by the model or by an option. Any other column may hold anything
    distinct: dict[Any, int] = field(default_factory=dict)  # each value's first line
    numeric: bool = False  # whether it is converted to numbers

    @property
    def levels(self) -> list[Any] | None:
        return self.known.levels if self.known else None

    @property
    def has_labels(self) -> bool:
        return self.categorical or self.levels is not None

    def error(self, line: int, text: str) -> InputError:
        unit = "line" if isinstance(self, TextColumn) else "row"
        return InputError(f"{unit} {line}, column {self.name!r}: {text}")

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self.file}, column {self.name!r}: {text}", stacklevel=1)

    def _note(self, values: Any, lines: np.ndarray) -> None:
        for value, line in zip(values, lines.tolist(), strict=True):
            self.distinct.setdefault(value, line)

    def _unknown_codes(self) -> InputError:
        if self.known and self.known.garbled:
            return InputError(
                f"column {self.name!r} holds text, and XGBoost has garbled the names of its "
                "categories, since some are not ASCII. Use a Parquet file with the training "
                "categories in their order, or train with ASCII names."
            )
        return InputError(
            f"column {self.name!r} holds text, and the model keeps only the codes of its "
            "categories. Write the codes, or use a Parquet file with the training categories."
        )

    def _as_levels(self, levels: list[Any]) -> Converter:
        """Each cell as the model's own category, whatever its case, its spacing or its type."""
        exact = {str(level): level for level in levels}
        counts = Counter(map(_level_key, levels))
        loose = {_level_key(level): level for level in levels if counts[_level_key(level)] == 1}
        numeric = bool(levels) and not any(isinstance(level, str) for level in levels)
        found, unseen = [], []
        for cell, line in self.distinct.items():
            number = _level_key(cell)
            level = None if cell is None else exact.get(str(cell), loose.get(number))
            if level is None and str(cell).strip().lower() not in MISSING:
                if numeric and (isinstance(number, str) or type(levels[0])(number) != number):
                    text = f"the model's categories are {listing(levels)}, not {cell!r}."
                    raise self.error(line, f"{text} Correct it.")
                unseen.append(level := type(levels[0])(number) if numeric else str(cell))
            found.append(np.nan if level is None else level)
        if unseen:
            self._warn(f"the model never saw {listing(unseen, 4)}. It knows {listing(levels)}.")
        values, spellings = pd.Series(found), pd.Index(list(self.distinct), dtype=object)
        if self.known and self.known.declared:
            values = values.astype(pd.CategoricalDtype(list(dict.fromkeys([*levels, *unseen]))))
        gap = list(self.distinct).index(None) if None in self.distinct else -1

        def convert(cells: Any) -> pd.Series:
            codes, own = pd.factorize(cells if isinstance(cells, pd.Series) else cells.to_pandas())
            return values.take(np.append(spellings.get_indexer(own.astype(object)), gap)[codes])

        return convert


@dataclass
class TypedColumn(FileColumn):
    """A column of Parquet, whose dtype still depends on its gaps and its categories."""

    dtype: Any = None
    contents: set[str] = field(default_factory=set)  # in the words of pandas' infer_dtype

    def add(self, lines: np.ndarray, cells: pd.Series) -> None:
        self.dtype = cells.dtype if self.dtype is None else _common(self.dtype, cells.dtype)
        self.contents.add(pd.api.types.infer_dtype(getattr(cells.dtype, "categories", cells)))
        self.numeric = self.contents <= _NUMERIC
        if self.has_labels:
            firsts = (cells.notna() & ~cells.duplicated()).to_numpy()
            self._note(cells[firsts].tolist(), lines[firsts])
            self._note([None] * int(cells.hasnans), lines[cells.isna()][:1])

    def converter(self) -> Converter:
        dtype, known = self.dtype, self.known
        if self.levels is not None:
            return self._as_levels(self.levels)
        if known and known.declared and pd.api.types.is_string_dtype(dtype):
            raise self._unknown_codes()
        if known and not known.declared:
            return lambda cells: cells.astype(dtype).astype(str)
        if isinstance(dtype, pd.CategoricalDtype):
            # `astype` takes the same categories in another order for the same dtype.
            return lambda cells: cells.cat.set_categories(dtype.categories)
        if self.categorical:
            levels = pd.Series(list(self.distinct), dtype=dtype).astype("category").dtype
            return lambda cells: cells.astype(dtype).astype(levels)
        if "mixed" in self.contents and not self.used:  # lists and records
            return as_text
        # Databases export decimals, which pandas holds as objects.
        return lambda cells: cells.astype(float if "decimal" in self.contents else dtype)


@dataclass
class TextColumn(FileColumn):
    """A column of a text file or a sheet, surveyed in a fixed amount of memory."""

    misfits: dict[str, FoundCell] = field(default_factory=dict)  # the first under each mark
    first: dict[str, FoundCell] = field(default_factory=dict)  # unclear, padded or unreadable
    fractional: set[str] = field(default_factory=set)  # the marks under which it needs floats
    counts: Counter[str] = field(default_factory=Counter)  # of cells, gaps, numbers and flags

    @property
    def marks(self) -> list[str]:
        """The decimal marks under which all its cells are numbers."""
        return [mark for mark in ".," if mark not in self.misfits]

    def add(self, lines: np.ndarray, cells: pa.Array) -> None:
        def see(found: dict[str, FoundCell], kind: str, where: np.ndarray) -> None:
            if where.any():
                at = int(where.argmax())
                found.setdefault(kind, FoundCell(int(lines[at]), cells[at].as_py()))

        values = {}
        # A few cells rule out most wrong marks.
        for part in (cells[:64], cells) if len(cells) > 1024 else (cells,):
            for mark in self.marks:
                values[mark], wrong = parse_numbers(part, mark)
                see(self.misfits, mark, wrong)
                # Finding that cells are no numbers is slow, and one such as 1.5 shows it at once.
                if self.marks == [".", ","] and re.search(r"\.(?!\d{3}\b)\d", cells[0].as_py()):
                    see(self.misfits, ",", np.ones(1, dtype=bool))
                    break
        self.fractional |= {mark for mark in self.marks if values[mark].dtype.kind == "f"}
        if len(self.marks) == 2:
            see(self.first, "unclear", (values["."] < values[","]) | (values["."] > values[","]))
        if self.marks and not self.has_labels:
            gaps = int(np.isnan(values[self.marks[0]]).sum())
            self.counts.update(cells=len(cells), gaps=gaps, numbers=len(cells) - gaps)
            return
        coded = cells.dictionary_encode()
        words, codes = coded.dictionary, coded.indices.to_numpy()
        bare = pc.utf8_trim_whitespace(words)
        padded = pc.and_(pc.not_equal(words, bare), pc.not_equal(bare, ""))
        see(self.first, "padded", padded.to_numpy(False)[codes])
        see(self.first, "unreadable", pc.match_substring(words, UNREADABLE).to_numpy(False)[codes])
        self.counts.update(
            cells=len(cells),
            gaps=is_among(words, NO_NUMBER)[codes].sum(),
            numbers=pc.match_substring_regex(words, _LIKE_NUMBER).to_numpy(False)[codes].sum(),
            flags=is_among(words, _FLAGS)[codes].sum(),
        )
        if self.has_labels or len(self.distinct) < MOST_WORDS:
            self._note(words.to_numpy(False), lines[np.unique(codes, return_index=True)[1]])

    def converter(
        self, options: ReadingArguments, shown: set[str], semicolons: bool, required: bool
    ) -> Converter:
        """`shown` holds the decimal marks that the file's columns prove.

        `required` says that the model takes no text here.
        """
        decimal, spaces = {"point": ".", "comma": ",", None: None}[options.decimal], options.spaces
        known, counts = self.known, self.counts
        if self.levels is not None:
            return self._as_levels(self.levels)
        if known and not known.declared:
            return self._as_text(spaces, frozenset())  # such a model has no missing category
        if self.categorical and not known:
            return self._as_categories(self._as_text(spaces))
        entries = counts["cells"] - counts["gaps"]
        if counts["flags"] == entries > 0 and not known:
            self.numeric = True
            return partial(_as_flags, counts["gaps"] > 0)
        marks = [mark for mark in self.marks if decimal in (None, mark)]
        unclear = self.first.get("unclear") if marks[1:] else None
        if unclear and (shown or ("." in unclear.text and not semicolons)):
            marks = list(shown or ".")
        if len(marks) == 1 or (marks and not unclear):
            self.numeric, dtype = True, float if marks[0] in self.fractional else np.int64
            return lambda cells: parse_numbers(cells, marks[0])[0].astype(dtype)
        if not self.used:
            return as_text
        if unclear:
            raise self.error(
                unclear.line,
                f"the mark in {unclear.text!r} could set off decimals or thousands. Say which is "
                "the decimal mark: --decimal point or --decimal comma.",
            )
        if required or 2 * counts["numbers"] > entries:
            mark = decimal or max(".,", key=lambda each: self.misfits[each].line)
            line, text = self.misfits[mark]
            raise self.error(
                line,
                f"{text!r} is not a plain number with {mark!r} as its decimal mark. Correct it, or "
                f"pass --categorical {self.name!r} if the column holds labels.",
            )
        if known:
            raise self._unknown_codes()
        return self._as_text(spaces)

    def _as_text(self, spaces: str | None, missing: frozenset[str] = MISSING) -> Converter:
        """Text whose categories the model does not list, so that only the file can be checked."""
        if self.used and spaces is None and (padded := self.first.get("padded")):
            raise self.error(
                padded.line,
                f"{padded.text!r} has spaces around it, and the model does not say whether it was "
                "trained with them. Pass --spaces strip or --spaces keep.",
            )
        convert = partial(as_text, strip=spaces != "keep", missing=missing)
        counts = Counter(map(str.casefold, words := self._words(convert)))
        if alike := sorted((x for x in words if counts[x.casefold()] > 1), key=str.casefold):
            self._warn(f"{listing(alike, 4)} differ only in case, and are separate categories.")
        if apart := [word for word in words if self.used and not is_normalized("NFC", word)]:
            self._warn(f"{listing(apart, 4)} store accents apart, so may match no category.")
        return convert

    def _as_categories(self, text: Converter) -> Converter:
        """Whole numbers become categories of numbers."""
        words = self._words(text)
        self.numeric = all(re.fullmatch(r"0|-?[1-9]\d{0,14}", word) for word in words)
        words.sort(key=(parse := int if self.numeric else str))
        known, dtype = pd.Index(words, dtype=object), pd.CategoricalDtype(list(map(parse, words)))
        return lambda cells: pd.Categorical.from_codes(known.get_indexer(text(cells)), dtype=dtype)

    def _words(self, text: Converter) -> list[str]:
        return text(pa.array(list(self.distinct), pa.string())).dropna().unique().tolist()


def as_text(cells: Any, strip: bool = True, missing: frozenset[str] = MISSING) -> pd.Series:
    """Equal cells share one string."""
    if isinstance(cells, pd.Series):
        return cells.astype(object).map(str, na_action="ignore").astype(object)
    coded = (pc.utf8_trim_whitespace(cells) if strip else cells).dictionary_encode()
    words = coded.dictionary.to_numpy(False)
    words[is_among(coded.dictionary, missing)] = np.nan
    return pd.Series(words[coded.indices.to_numpy()], dtype=object)


def _as_flags(gaps: bool, cells: pa.Array) -> np.ndarray:
    flags = is_among(cells, ["true"])
    return np.where(is_among(cells, NO_NUMBER), np.nan, flags) if gaps else flags


def _common(ours: Any, theirs: Any) -> Any:
    if ours == theirs:
        return ours
    if isinstance(ours, pd.CategoricalDtype):
        return pd.CategoricalDtype(ours.categories.append(theirs.categories).unique(), ours.ordered)
    numbers = all(isinstance(each, np.dtype) and each.kind in "iuf" for each in (ours, theirs))
    return np.result_type(ours, theirs) if numbers else np.dtype(object)


def _level_key(level: object) -> str | float:
    """Equal for 2, "2" and "2,0", and for "Self-employed" and " self-employed"."""
    text = plain(level)
    try:
        number = float(_FLAGS.get(text, text.replace(",", ".")))
    except ValueError:
        return text
    return number if np.isfinite(number) else text
