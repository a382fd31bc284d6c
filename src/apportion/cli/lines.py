"""A result as lines of a table, one per row, term and output, written a piece at a time.

Most columns repeat a few entries, so they are held as Arrow dictionaries and formatted once.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from apportion.cli.writing import check_sheet
from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest
from apportion.core.printing import printable
from apportion.game import Floats

if TYPE_CHECKING:
    from apportion.prompts.sets.result import PromptSetExplanation

Lines: TypeAlias = dict[str, pa.Array]
# Lines are formatted this many at a time.
PIECE = 1 << 18
# A spreadsheet runs a cell that starts like this.
_FORMULA = r"^( *[-=+@\t\r\n])"


class RowValues(NamedTuple):
    """What a table's result says of some rows."""

    labels: np.ndarray
    values: Floats  # (rows, terms, outputs)
    stderr: Floats | None  # None where exact
    base_value: Floats  # (rows, outputs)
    prediction: Floats
    fit_stderr: Floats | None = None  # None where no conditional model was fitted

    @classmethod
    def of(cls, result: Explanation) -> Self:
        values = result.as_cube(result.values)
        base, full = (
            np.reshape(end, (len(values), -1)) for end in (result.base_value, result.prediction)
        )
        stderr = None if result.exact else result.as_cube(result.stderr)
        fit_stderr = None if result.refits is None else result.as_cube(result.fit_stderr)
        labels = np.asarray(getattr(result, "index", [0]))
        labels = np.array(list(map(str, labels))) if labels.dtype.hasobject else labels
        return cls(labels, values, stderr, base, full, fit_stderr)

    @property
    def total_stderr(self) -> Floats:
        stderr = np.zeros_like(self.values) if self.stderr is None else self.stderr
        return stderr if self.fit_stderr is None else np.hypot(stderr, self.fit_stderr)


# Makes the lines of some parts of a result.
LineMaker: TypeAlias = Callable[[Explanation, Iterable[RowValues]], Iterator[Lines]]


def label_type(labels: np.ndarray, path: Path) -> np.dtype:
    """In text, dates go without the parts that are zero in all of them."""
    if labels.dtype.kind != "M" or path.suffix.lower() == ".parquet":
        return labels.dtype
    units = (np.dtype(f"M8[{unit}]") for unit in ("D", "s", "ms", "us"))
    return next((u for u in units if np.array_equal(labels.astype(u), labels, True)), labels.dtype)


def lines_of(result: Explanation, parts: Iterable[RowValues]) -> Iterator[Lines]:
    """The lines of `parts`, whose terms and question are those of `result`."""
    if result.manifest.kind == "table":
        first = result.as_cube(result.values)[0]
        layout = result.labelled({"value": first, "stderr": first})
    else:
        layout = result.to_frame()
    width = len(layout)
    fixed = {name: as_arrow(column) for name, column in layout.items()}
    for part in pieces_of(parts, PIECE):
        count, _, outputs = part.values.shape
        row, place = np.indices((count, width), dtype=np.int32).reshape(2, -1)
        lines = {"row": label_column(part.labels, row)} if result.manifest.kind == "table" else {}
        lines |= {name: repeated(entries, place) for name, entries in fixed.items()}
        lines["value"] = pa.array(part.values.ravel())
        if part.stderr is None:
            lines["stderr"] = repeated([0.0], np.zeros_like(row))
        else:
            lines["stderr"] = pa.array(part.stderr.ravel())
        if part.fit_stderr is not None:
            lines["fit_stderr"] = pa.array(part.fit_stderr.ravel())
        end = row * outputs + place % outputs
        lines["base_value"] = repeated(part.base_value.ravel(), end)
        lines["prediction"] = repeated(part.prediction.ravel(), end)
        yield lines | question_columns(result, len(row))


def pieces_of(parts: Iterable[RowValues], numbers: int) -> Iterator[RowValues]:
    """Consecutive rows, with about so many values at a time."""
    for part in parts:
        step = max(1, numbers // part.values[0].size)
        for start in range(0, len(part.values), step):
            yield RowValues._make(None if a is None else a[start : start + step] for a in part)


def label_column(labels: np.ndarray, row: np.ndarray) -> pa.Array:
    if labels.dtype.kind == "m":  # neither format has a type for durations
        return repeated(list(map(str, pd.Index(labels))), row)
    return repeated(pa.array(labels.astype(object) if labels.dtype.kind == "U" else labels), row)


def question_columns(result: "Explanation | PromptSetExplanation", count: int) -> Lines:
    """A CSV has no other place to say which question its numbers answer."""
    names, first = ("estimand", "absence", "scale", "background"), np.zeros(count, np.int32)
    settings = {name: getattr(result.manifest, name) for name in names}
    return {name: repeated([text], first) for name, text in settings.items() if text is not None}


def write_lines(
    result: Explanation, parts: Iterable[RowValues], labels: np.dtype, make: LineMaker, path: Path
) -> None:
    """As .csv, .tsv, .xlsx or .parquet. No text cell is a formula to a spreadsheet.

    `labels` is a dtype that holds the labels of all the `parts`.
    """
    pieces = make(result, (part._replace(labels=part.labels.astype(labels)) for part in parts))
    write_pieces(pieces, result.manifest, path)


def write_pieces(pieces: Iterator[Lines], manifest: Manifest, path: Path) -> None:
    kind, first = path.suffix.lower(), next(pieces)
    names, pieces = list(first), chain([first], pieces)
    if kind == ".parquet":
        _write_parquet(pieces, _for_parquet(first).schema, manifest, path)
    elif kind == ".xlsx":
        _write_workbook(pieces, names, path)
    else:
        _write_text(pieces, names, "\t" if kind == ".tsv" else ",", path)


def as_arrow(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "biuf":
        return pa.array(column.to_numpy(), from_pandas=True)
    return pa.array(column.astype("string").to_numpy(object, na_value=None), pa.string())


def repeated(entries: object, places: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(places, entries, safe=False)


def _for_parquet(lines: Lines) -> pa.Table:
    """Arrow takes a dictionary as it is only if that holds distinct texts."""

    def column(cells: pa.Array) -> pa.Array:
        if not pa.types.is_dictionary(cells.type):
            return cells
        text = pa.types.is_string(cells.dictionary.type)
        return (cells.dictionary.dictionary_encode() if text else cells.dictionary).take(
            cells.indices
        )

    return pa.table({name: column(cells) for name, cells in lines.items()})


def _write_parquet(
    pieces: Iterator[Lines], schema: pa.Schema, manifest: Manifest, path: Path
) -> None:
    attrs = {"question": manifest.statement(), "manifest": manifest.model_dump(mode="json")}
    texts = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    # Without Arrow's own schema, the dictionaries read back as plain text.
    with pq.ParquetWriter(
        path, schema, use_dictionary=texts, write_statistics=schema.names[:1], store_schema=False
    ) as writer:
        for lines in pieces:
            writer.write_table(_for_parquet(lines))
        writer.add_key_value_metadata({"PANDAS_ATTRS": json.dumps(attrs)})


def _write_text(pieces: Iterator[Lines], names: list[str], separator: str, path: Path) -> None:
    with path.open("wb") as file:
        header = _spelled(pa.array(names), "", separator).to_pylist()
        file.write(f"{separator.join(header)}\n".encode())
        for lines in filter(_length, pieces):
            # From the right, so that a constant column can join the end of its neighbour.
            parts, end = [], "\n"
            for position, cells in reversed(list(enumerate(lines.values()))):
                if not pa.types.is_dictionary(cells.type):
                    parts.append(_spelled(cells, end, separator))
                elif len(entries := _spelled(cells.dictionary, end, separator)) > 1 or not position:
                    parts.append(entries.take(cells.indices))
                else:
                    end = f"{separator}{entries[0].as_py()}"
                    continue
                end = separator
            text = pc.binary_join_element_wise(*parts[::-1], pa.scalar("", pa.large_string()))
            file.write(text.buffers()[2][: pc.sum(pc.binary_length(text)).as_py()])


def _length(lines: Lines) -> int:
    return len(next(iter(lines.values())))


def _spelled(cells: pa.Array, end: str, separator: str) -> pa.Array:
    """Each cell as a CSV writes it, followed by `end`."""
    if pa.types.is_boolean(cells.type):
        cells = pa.array(cells.to_pandas().astype(str), pa.string())
    text = cells.cast(pa.string())
    if pa.types.is_string(cells.type):
        text = pc.replace_substring_regex(text, _FORMULA, r"'\1")
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(pc.match_substring_regex(text, f'["\r\n{separator}]'), quoted, text)
    # Arrow writes 1.0 as 1, which would read back as an integer.
    if pa.types.is_floating(cells.type) and pc.any(pc.equal(pc.floor(cells), cells)).as_py():
        whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        text = pc.binary_join_element_wise(text, pc.if_else(whole, ".0", ""), "")
    return pc.binary_join_element_wise(text, end, "").fill_null(end).cast(pa.large_string())


def _write_workbook(pieces: Iterator[Lines], names: list[str], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("values")

    def as_cell(entry: object) -> object:
        if entry is None or isinstance(entry, int | float):
            return entry
        cell = WriteOnlyCell(sheet, printable(str(entry)))
        cell.data_type = "s"  # openpyxl would take a leading "=" for a formula
        return cell

    sheet.append(list(map(as_cell, names)))
    count = 0
    for lines in pieces:
        check_sheet(count := count + _length(lines), len(names))
        for line in zip(*(cells.to_pylist() for cells in lines.values()), strict=True):
            sheet.append(list(map(as_cell, line)))
    book.save(path)
