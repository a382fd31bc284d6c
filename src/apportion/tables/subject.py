"""The rows that a result explains, with their labels, and how an archive stores them."""

import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import BaseModel

from apportion.data.cells import (
    Cells,
    as_arrays,
    dense,
    from_arrays,
    is_sparse,
    stacked,
    stays_sparse,
)
from apportion.data.columns import as_positions, is_blank, look_up, with_levels
from apportion.data.labels import index_of
from apportion.data.table import Table
from apportion.estimators.journal import Entry
from apportion.estimators.schema import DamageError, check_agreement, check_arrays, header_as
from apportion.game import Ints, Label, as_label
from apportion.tables.cell_players import CellPlayers, CellPlayersRecord
from apportion.tables.layout import Layout

if TYPE_CHECKING:
    import pandas as pd

_DENSE = {"matrix": "float rows columns"}
_SPARSE = {
    "data": "float entries?",
    "indices": "count entries?",
    "indptr": "count starts",
    "shape": "count axes",
}


class _RowsRecord(BaseModel):
    columns: list[Label]
    levels: list[list[str] | None]
    index_names: list[Label | None] = []
    ordered: list[int] = []
    cell_players: CellPlayersRecord | None = None


@dataclass(frozen=True, eq=False)
class ExplainedRows:
    columns: tuple[Label, ...]
    cells: Cells  # numbers, or positions in `levels`
    levels: Mapping[int, Sequence[Any]]  # by position, for the columns that are not numbers
    labels: Any  # a pandas index, an array, or None for the rows' positions
    ordered: frozenset[int] = frozenset()  # the columns whose levels are in a declared order
    cell_players: CellPlayers | None = None  # where the columns are the cells of arrays

    @classmethod
    def of(cls, rows: Table, layout: Layout, original: Any) -> Self:
        columns = layout.columns
        if layout.cells:
            return cls(columns, rows.numbers(), {}, None, cell_players=layout.cells)
        levels = {i: rows.columns[i].levels or () for i in with_levels(rows.columns)}
        cells = rows.cells if stays_sparse(rows.cells) else rows.matrix
        declared = (i for i in levels if rows.columns[i].declared)
        ordered = frozenset(i for i in declared if getattr(rows.columns[i].native, "ordered", True))
        return cls(columns, cells, levels, index_of(original), ordered)

    @cached_property
    def index(self) -> "pd.Index":
        import pandas as pd

        if self.labels is None:
            return pd.RangeIndex(self.cells.shape[0])
        return self.labels if isinstance(self.labels, pd.Index) else pd.Index(self.labels)

    @cached_property
    def positions(self) -> dict[Label, int]:
        return {name: position for position, name in enumerate(self.columns)}

    def column(self, position: int) -> Any:
        """Numbers as floats, times as times, and anything else as categories of text."""
        import pandas as pd

        if is_sparse(self.cells):
            return self._by_column[:, [position]].toarray()[:, 0]
        if position not in self.levels:
            return self.cells[:, position].copy()
        codes, levels = self._used_levels(position)
        if (times := _as_times(levels)) is not None:
            return times.array.take(as_positions(codes), allow_fill=True)
        names, is_ordered = list(map(str, levels)), position in self.ordered
        texts = pd.Categorical(
            names, list(dict.fromkeys(names)) if is_ordered else None, is_ordered
        )
        return texts.take(as_positions(codes), allow_fill=True)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(dense(self.cells), self.index, self.columns, copy=True)
        for position in self.levels:
            frame.isetitem(position, self.column(position))
        return frame

    def take(self, rows: Ints) -> Self:
        return replace(self, cells=self.cells[rows], labels=self.index[rows])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Their rows, one after another. They must have the same columns."""
        first, *rest = parts
        cells, levels = stacked([part.cells for part in parts]).copy(), {}
        for position in sorted(set().union(*(part.levels for part in parts))):
            known: dict[Any, int] = {}
            recoded = [
                look_up(codes, [known.setdefault(level, len(known)) for level in own])
                for codes, own in (part._used_levels(position) for part in parts)
            ]
            cells[:, position], levels[position] = np.concatenate(recoded), tuple(known)
        ordered = first.ordered.intersection(*(part.ordered for part in rest))
        labels = first.index.append([part.index for part in rest])
        return cls(first.columns, cells, levels, labels, ordered, first.cell_players)

    def entry(self) -> Entry:
        """Levels that the rows do not use are left out: they may be a background's."""
        cells = self.cells.copy() if self.levels else self.cells
        texts: list[list[str] | None] = [None] * len(self.columns)
        times = {}
        for position in self.levels:
            cells[:, position], levels = self._used_levels(position)
            texts[position] = list(map(str, levels))
            if (own := _as_times(levels)) is not None:
                times[f"times {position}"] = _as_parquet(own)
        arrays = as_arrays(cells) if is_sparse(cells) else {"matrix": cells}
        names = [None if name is None else as_label(name) for name in self.index.names]
        header: dict[str, Any] = {"columns": self.columns, "levels": texts, "index_names": names}
        header["ordered"] = sorted(self.ordered)
        if self.cell_players:
            header["cell_players"] = self.cell_players.record().model_dump()
            arrays["owner"] = self.cell_players.owner.astype(np.int64)
        return Entry("subject", 0, arrays | times | {"labels": _as_parquet(self.index)}, [header])

    @classmethod
    def from_entry(cls, entry: Entry | None, rows: int) -> Self:
        if entry is None:
            raise DamageError("the rows that it explains are missing")
        arrays, record = entry.arrays, header_as(_RowsRecord, entry)
        # Format 1 holds the labels as one array.
        layout = {"index": "any rows"} if "index" in arrays else {"labels": "uint8 bytes"}
        layout |= _SPARSE if "indptr" in arrays else _DENSE
        layout |= {"owner": "count columns"} if record.cell_players else {}
        sizes = check_arrays(entry, layout, {"rows": rows})
        check_agreement(entry, _is_consistent(arrays, record, sizes))
        levels: dict[int, Sequence[Any]] = {}
        for position, texts in enumerate(record.levels):
            if texts is not None:
                times = arrays.get(f"times {position}")
                levels[position] = (
                    texts if times is None else _from_parquet(times, len(texts), [None])
                )
        labels = arrays.get("index")
        if labels is None:
            labels = _from_parquet(arrays["labels"], rows, record.index_names)
        cells = from_arrays(arrays) if "indptr" in arrays else arrays["matrix"]
        players = record.cell_players and record.cell_players.owning(arrays["owner"])
        return cls(tuple(record.columns), cells, levels, labels, frozenset(record.ordered), players)

    @cached_property
    def _by_column(self) -> Cells:
        return self.cells.tocsc()

    def _used_levels(self, position: int) -> tuple[np.ndarray, list[Any]]:
        """The column as positions among its levels: those that it uses, or all of an order."""
        codes, levels = self.cells[:, position].copy(), self.levels.get(position)
        if levels is not None and position in self.ordered:
            return codes, list(levels)
        if levels is not None:
            codes[np.isin(codes, [i for i, level in enumerate(levels) if is_blank(level)])] = np.nan
        known = ~np.isnan(codes)
        used, codes[known] = np.unique(codes[known], return_inverse=True)
        return codes, used.tolist() if levels is None else [levels[int(code)] for code in used]


def _as_times(levels: list[Any]) -> "pd.Index | None":
    import pandas as pd

    if not (levels and isinstance(levels[0], date | timedelta | pd.Period)):
        return None
    times = pd.Index(levels)
    with suppress(TypeError, ValueError):  # dates, which pandas keeps as objects
        times = pd.DatetimeIndex(levels) if times.dtype == object else times
    return None if times.dtype == object else times


def _as_parquet(index: "pd.Index") -> np.ndarray:
    """Parquet keeps pandas' types, and reading it runs no code. Labels of mixed types are text."""
    import pandas as pd

    columns = {str(i): _storable(index.get_level_values(i)) for i in range(index.nlevels)}
    return np.frombuffer(pd.DataFrame(columns).to_parquet(index=False), np.uint8)


def _storable(labels: "pd.Index") -> "pd.Index":
    import pandas as pd

    if isinstance(labels, pd.CategoricalIndex) and labels.categories.dtype.kind == "O":
        is_text = labels.categories.inferred_type == "string"
        labels = labels if is_text else pd.Index(labels.tolist(), tupleize_cols=False)
    known = labels.dropna().infer_objects()
    kind = known.inferred_type
    is_huge = kind == "integer" and known.dtype == object
    is_text = is_huge or kind in ("mixed", "mixed-integer", "unknown-array", "complex")
    return labels.map(str, na_action="ignore") if is_text else labels


def _from_parquet(content: np.ndarray, count: int, names: list[Label | None]) -> "pd.Index":
    import pandas as pd

    try:
        frame = pd.read_parquet(io.BytesIO(content.tobytes()))
    except Exception as error:  # pyarrow and pandas raise errors of many kinds
        raise DamageError("the labels of its rows cannot be read") from error
    if frame.shape != (count, len(names)) or not names:
        raise DamageError("its labels are not those of its rows")
    index = pd.MultiIndex.from_frame(frame) if len(names) > 1 else pd.Index(frame.iloc[:, 0])
    return index.set_names(names)


def _is_consistent(arrays: dict[str, np.ndarray], record: _RowsRecord, sizes: Any) -> bool:
    width, rows, starts = len(record.columns), sizes["rows"], arrays.get("indptr")
    if starts is None:
        return width == len(record.levels) == sizes["columns"] and all(
            levels is None or np.isin(codes[~np.isnan(codes)], range(len(levels))).all()
            for levels, codes in zip(record.levels, arrays["matrix"].T, strict=True)
        )
    return (
        arrays["shape"].tolist() == [rows, width]
        and record.levels == [None] * width
        and (len(starts), starts[0], starts[-1]) == (rows + 1, 0, sizes["entries?"])
        and bool((np.diff(starts) >= 0).all() and (arrays["indices"] < width).all())
    )
