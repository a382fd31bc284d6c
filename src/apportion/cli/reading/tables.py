"""A table file as data frames with the names, dtypes and categories that a model expects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from apportion.cli.options import ReadingArguments
from apportion.cli.reading.columns import Converter, TextColumn, TypedColumn, as_text
from apportion.cli.reading.delimited import read_delimited
from apportion.cli.reading.parquet import read_parquet
from apportion.cli.reading.raw import RawRows, RawTable, name_key
from apportion.cli.reading.schema import ModelColumns
from apportion.cli.reading.workbooks import read_workbook
from apportion.data.containers import MOST_CELLS
from apportion.errors import InputError
from apportion.parallel.progress import progress

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm")
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", "")
_as_labels = partial(as_text, missing=frozenset())


class TableFile:
    """A file that has been checked to its end, so that any part of it is read as the whole is."""

    def __init__(
        self,
        path: Path,
        schema: ModelColumns,
        options: ReadingArguments,
        measures: Sequence[str] = (),
        like: Sequence[str] = (),
    ) -> None:
        """`measures` name the outcomes, weights and offsets, and `like` another file's columns."""
        self.path, self._index = path.expanduser(), options.index
        self.name, self._typed = repr(str(self.path)), path.suffix.lower() in PARQUET
        categorical, ignored = options.categorical or (), options.ignore or ()
        aside = [*measures, *filter(None, [options.index])]
        with reading_errors(self.name):
            self._version = self._current_version()
            expected = list(filter(schema.reads, schema.names)) or like
            self._raw = open_table(self.path, options, expected)
            spellings = [*schema.names, *like, *categorical, *ignored, *aside]
            self.names = _respelled(self._raw.columns, spellings)  # of all the file's columns
            self._places = {name: i for i, name in enumerate(self.names) if name not in ignored}
            inputs = (name for name in self._places if name not in aside)
            known = {
                name: schema.categories.get(schema.position(name) if schema.names else position)
                for position, name in enumerate(inputs)
            }
            kind = TypedColumn if self._typed else TextColumn
            self.columns: dict[str, Any] = {
                name: kind(
                    self.name,
                    name,
                    known.get(name),
                    name in categorical,
                    used=name in aside or schema.reads(name),
                )
                for name in self._places
            }
            self.rows = 0
            with progress(0, "rows checked") as bar:
                for lines, cells, _ in self._chunks():
                    for name, column in self.columns.items():
                        column.add(lines, cells[self._places[name]])
                    self.rows += len(lines)
                    bar.update(len(lines))
            self.converters = self._converters(options, not schema.takes_text, aside)

    def whole(self) -> pd.DataFrame:
        if self.rows * len(self.converters) > MOST_CELLS:
            raise InputError(
                f"{self.name} has {self.rows:,} x {len(self.converters):,} cells, and at most "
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
        with reading_errors(self.name):
            for chunk in self._chunks():
                held.append(self._frame(chunk, done))
                count, done = count + len(chunk.lines), done + len(chunk.lines)
                if count >= size:
                    frame, full = pd.concat(held), count - count % size
                    held, count = [frame.iloc[full:].copy()], count - full
                    yield from (frame.iloc[start : start + size] for start in range(0, full, size))
        if count:
            yield pd.concat(held)

    def _converters(
        self, options: ReadingArguments, numeric: bool, aside: Sequence[str]
    ) -> dict[str, Converter]:
        """Of all the columns but that of the rows' labels."""
        columns = {name: each for name, each in self.columns.items() if name != self._index}
        if self._typed:
            return {name: column.converter() for name, column in columns.items()}
        for column in self.columns.values():
            if column.used and (cell := column.first.get("unreadable")):
                raise column.error(cell.line, self._raw.unreadable)
        # A cell such as 1,234 follows the other columns, of which only the model's can be trusted.
        numbers = (c for c in columns.values() if c.used and not (c.known or c.categorical))
        shown = {column.marks[0] for column in numbers if len(column.marks) == 1}
        semicolons = self._raw.separator == ";"
        return {
            name: c.converter(
                options, shown, semicolons, numeric and not (name in aside or c.known)
            )
            for name, c in columns.items()
        }

    def _frame(self, chunk: RawRows, before: int) -> pd.DataFrame:
        positions, found = pd.RangeIndex(before, before + len(chunk.lines)), {}
        for name, convert in self.converters.items():
            values = convert(chunk.cells[self._places[name]])
            found[name] = values.set_axis(positions) if isinstance(values, pd.Series) else values
        frame, labels = pd.DataFrame(found, index=positions), chunk.labels
        if self._index in self._places:
            labels = chunk.cells[self._places[self._index]]
            labels = labels.astype(self.columns[self._index].dtype) if self._typed else labels
        if labels is None:
            return frame
        return frame.set_axis(pd.Index(labels if self._typed else _as_labels(labels)).rename(None))

    def _chunks(self) -> Iterator[RawRows]:
        for chunk in self._raw.chunks():
            self._check_unchanged()
            yield chunk
        self._check_unchanged()

    def _current_version(self) -> tuple[int, ...]:
        status = self.path.stat()
        return (status.st_size, status.st_mtime_ns) if self.path.is_file() else ()

    def _check_unchanged(self) -> None:
        if self._current_version() != self._version:
            raise InputError("it changed while it was read. Run the command again.")


def open_table(
    path: Path, options: ReadingArguments, expected: Sequence[str], prose: Sequence[str] = ()
) -> RawTable:
    """The `expected` names show which line is the header. `prose` names columns of free text."""
    if (kind := path.suffix.lower()) in PARQUET:
        return read_parquet(path)
    if kind in WORKBOOKS:
        return read_workbook(path, options.sheet, expected)
    if kind in _TEXT:
        return read_delimited(path, options.encoding, expected, prose)
    raise InputError("it is no known kind of table. Use .csv, .tsv, .parquet or .xlsx.")


@contextmanager
def reading_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Could not read {name}: {cause}.") from error


def _respelled(columns: Sequence[str], known: Sequence[str]) -> list[str]:
    """Columns that differ from a known name only in case or spacing take that name."""
    names = list(columns)
    # A model may store spaces as underscores, and the library matches those itself.
    present, taken = {*names, *(name.replace(" ", "_") for name in names)}, set(known)
    places = defaultdict(list)
    for position, name in enumerate(names):
        if name not in taken:
            places[name_key(name)].append(position)
    for wanted in dict.fromkeys(known):
        if wanted not in present and len(alike := places.pop(name_key(wanted), [])) == 1:
            names[alike[0]] = wanted
    return names
