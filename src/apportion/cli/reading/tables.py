"""A table file as data frames with the names, dtypes and categories that a model expects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from apportion.cli.reading import columns
from apportion.cli.reading.cells import MISSING, Census, Kind, TypedCensus
from apportion.cli.reading.columns import Reader
from apportion.cli.reading.delimited import delimited_grid
from apportion.cli.reading.grid import Batch, Dialect, Grid, key
from apportion.cli.reading.numbers import Numbers
from apportion.cli.reading.parquet import parquet_grid
from apportion.cli.reading.schema import Categories, Schema
from apportion.cli.reading.workbooks import uncalculated, workbook_grid
from apportion.data.containers import MOST_CELLS
from apportion.errors import InputError
from apportion.estimators.progress import progress

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", "")


@dataclass(frozen=True)
class Expectations:
    """What the model and the user say of every table that a command reads."""

    schema: Schema = field(default_factory=Schema)
    dialect: Dialect = field(default_factory=Dialect)
    categorical: Sequence[str] = ()  # columns to read as categories, whatever they hold
    ignored: Sequence[str] = ()
    # Columns that the model never sees, and that a file may lack: of the rows' labels,
    index: str | None = None
    # and of outcomes or weights.
    measures: Sequence[str] = ()

    @property
    def aside(self) -> list[str]:
        return [*self.measures, *([self.index] if self.index else [])]


class TableFile:
    """A file that has been checked to its end, so that any part of it is read as the whole is."""

    def __init__(self, path: Path, expected: Expectations, like: Sequence[str] = ()) -> None:
        """The names in `like` set the spelling of the columns."""
        self.path, self._expected = path.expanduser(), expected
        schema, aside = expected.schema, expected.aside
        with self._explained():
            self._version = self._current_version()
            self._grid = grid = self._open(schema.names or like)
        spellings = [*schema.names, *like, *expected.categorical, *expected.ignored, *aside]
        self.names = _respelled(grid.columns, spellings)  # of all the file's columns
        self._places = {n: i for i, n in enumerate(self.names) if n not in expected.ignored}
        self.columns = [name for name in self._places if name != expected.index]
        inputs = [name for name in self._places if name not in aside]
        self._known = {
            name: schema.categories.get(schema.spelled(name) if schema.names else position)
            for position, name in enumerate(inputs)
        }
        censuses = self._survey()
        numbers = None if grid.typed else Numbers(grid, censuses, expected.dialect.decimal)
        self._readers = {name: self._reader(name, censuses[name], numbers) for name in censuses}

    def whole(self) -> pd.DataFrame:
        if self.rows * len(self.columns) > MOST_CELLS:
            raise InputError(
                f"{self._grid.name} has {self.rows:,} x {len(self.columns):,} cells, and at most "
                f"{MOST_CELLS:,} are held at once. Take a sample. The rows to explain have no "
                "limit with --out values.parquet and neither --archive nor --json."
            )
        (frame,) = self.blocks(self.rows)
        pa.default_memory_pool().release_unused()
        return frame

    def blocks(self, size: int) -> Iterator[pd.DataFrame]:
        """Each `size` rows, and then those left over."""
        held: list[pd.DataFrame] = []
        count = done = 0
        for batch in self._batches():
            with self._explained():
                held.append(self._frame(batch, done))
            count, done = count + len(batch.lines), done + len(batch.lines)
            if count >= size:
                frame, full = pd.concat(held), count - count % size
                held, count = [frame.iloc[full:].copy()], count - full
                yield from (frame.iloc[start : start + size] for start in range(0, full, size))
        if count:
            yield pd.concat(held)

    def _open(self, names: Sequence[str]) -> Grid:
        path, dialect = self.path, self._expected.dialect
        name, kind = repr(str(path)), path.suffix.lower()
        if kind in PARQUET:
            return parquet_grid(path, name)
        if kind in WORKBOOKS:
            return workbook_grid(path, name, dialect.sheet, names)
        if kind in _TEXT:
            return delimited_grid(path, name, dialect.encoding, names)
        raise InputError(f"{name} is no known kind of table. Use .csv, .tsv, .parquet or .xlsx.")

    def _batches(self) -> Iterator[Batch]:
        with self._explained():
            for batch in self._grid.batches():
                self._check_unchanged()
                yield batch
            self._check_unchanged()

    def _survey(self) -> dict[str, Any]:
        """Count the rows, and take each column's census."""
        listed = {name for name, known in self._known.items() if known and known.levels is not None}
        labels = {*listed, *self._expected.categorical}
        kind = TypedCensus if self._grid.typed else Census
        censuses = {name: kind(name in labels) for name in self._places}
        self.rows = 0
        with progress(0, "rows checked") as bar:
            for batch in self._batches():
                for name, position in self._places.items():
                    with self._explained():
                        censuses[name].add(batch.lines, batch.cells[position])
                self.rows += len(batch.lines)
                bar.update(len(batch.lines))
        return censuses

    def _reader(self, name: str, census: Any, numbers: Numbers | None) -> Reader:
        grid, expected, known = self._grid, self._expected, self._known.get(name)
        if numbers and (formula := census.first(Kind.FORMULA)):
            raise uncalculated(grid.at(formula.line, name))
        if known and known.levels is not None:
            return columns.level_reader(grid, name, census.distinct, known)
        if numbers is None:
            categorical = name in expected.categorical
            numeric = name in expected.measures or expected.schema.reads(name)
            if census.decimals and numeric and not (known or categorical or name == expected.index):
                return lambda cells: cells.astype(float)
            return columns.typed_reader(grid, name, census, known, categorical)
        return self._text_reader(name, census, numbers, known)

    def _text_reader(
        self, name: str, census: Census, numbers: Numbers, known: Categories | None
    ) -> Reader:
        grid, expected = self._grid, self._expected
        as_text = partial(columns.text_reader, grid, name, census, expected.dialect.spaces)
        if name == expected.index:
            return columns.stripped
        if known and known.declared:
            if codes := numbers.reader(name, required=False):
                return codes
            raise columns.unknown_codes(grid, name)
        if known:
            # CatBoost hashes the text itself, and has no missing category.
            return as_text(missing=frozenset())
        if name in expected.categorical:
            return columns.category_reader(as_text(), census)
        if flags := columns.flag_reader(census):
            return flags
        read = expected.schema.reads(name) and name not in expected.aside
        try:
            if found := numbers.reader(name, required=read and expected.schema.numeric):
                return found
        except InputError:
            # A column that only stands by, such as an identifier, may hold anything.
            if read or name in expected.measures:
                raise
        return as_text() if read else partial(columns.as_text, strip=True, missing=MISSING)

    def _frame(self, batch: Batch, before: int) -> pd.DataFrame:
        labels = pd.RangeIndex(before, before + len(batch.lines))
        found = {}
        for name, read in self._readers.items():
            values = read(batch.cells[self._places[name]])
            found[name] = values.set_axis(labels) if isinstance(values, pd.Series) else values
        own = found.pop(self._expected.index, None) if self._expected.index else None
        if own is None and batch.labels is not None:
            own = batch.labels if self._grid.typed else columns.stripped(batch.labels)
        frame = pd.DataFrame(found, index=labels)
        return frame if own is None else frame.set_axis(pd.Index(own).rename(None))

    def _current_version(self) -> tuple[int, ...]:
        status = self.path.stat()
        return (status.st_size, status.st_mtime_ns) if self.path.is_file() else ()

    def _check_unchanged(self) -> None:
        if self._current_version() != self._version:
            raise InputError(f"{self._grid.name} changed while it was read. Run the command again.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        name, encoding = repr(str(self.path)), self._expected.dialect.encoding
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, LookupError, pa.ArrowException) as error:
            if isinstance(error, UnicodeError) and self.path.suffix.lower() in _TEXT:
                raise InputError(
                    f"{name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or "
                    "name its encoding, as in --encoding cp1252 or --encoding utf-16."
                ) from error
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise InputError(f"Could not read the table {name}: {cause}.") from error


def _respelled(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """Columns that differ from a known name only in case or spacing take that name."""
    names = list(columns)
    # LightGBM stores spaces as underscores, and the library matches those itself.
    present, taken = {*names, *(name.replace(" ", "_") for name in names)}, set(known)
    places = defaultdict(list)
    for position, name in enumerate(names):
        if name not in taken:
            places[key(name)].append(position)
    for wanted in dict.fromkeys(known):
        if wanted not in present and len(alike := places.pop(key(wanted), [])) == 1:
            names[alike[0]] = wanted
    return names
