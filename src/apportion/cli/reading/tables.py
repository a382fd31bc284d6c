"""A table file as a data frame with the names, dtypes and categories that a model expects."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from apportion.cli.reading.grid import Dialect, Grid, key, plain, read_grid
from apportion.cli.reading.numbers import MISSING, Numbers
from apportion.cli.reading.schema import Categories, Schema
from apportion.errors import InputError, listing

_FLAGS = {"true": True, "false": False}


@dataclass(frozen=True)
class TableReader:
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

    def read(self, path: Path, like: Sequence[str] = ()) -> tuple[pd.DataFrame, list[str]]:
        """The table, and all the file's column names. Those in `like` set their spelling."""
        grid = read_grid(path.expanduser(), self.dialect, self.schema.names or like)
        spellings = [*like, *self.categorical, *self.ignored, *self.aside]
        grid = replace(grid, cells=_respelled(grid.cells, self.schema.names, spellings))
        found = list(grid.cells)
        grid = replace(grid, cells=grid.cells.drop(columns=list(self.ignored), errors="ignore"))
        numbers, columns = Numbers(grid, self.dialect.decimal), {}
        positions = {name: i for i, name in enumerate(n for n in grid.cells if n not in self.aside)}
        for name in grid.cells:
            own = self._model_name(name)
            known = self.schema.categories.get(
                own if self.schema.names else positions.get(name, -1)
            )
            read = self.schema.reads(own) and name not in self.aside
            columns[name] = self._column(grid, numbers, name, known, read)
        labels = pd.RangeIndex(len(grid.cells)) if grid.labels is None else grid.labels.rename(None)
        if self.index in columns:
            labels = pd.Index(columns.pop(self.index)).rename(None)
        return pd.DataFrame(columns, index=grid.cells.index).set_axis(labels), found

    def _model_name(self, name: str) -> str:
        return name if name in self.schema.names else name.replace(" ", "_")

    def _column(
        self, grid: Grid, numbers: Numbers, name: str, known: Categories | None, read: bool
    ) -> pd.Series:
        cells = grid.cells[name]
        if name == self.index:
            return cells if grid.typed else cells.str.strip()
        if known and known.levels is not None:
            return _as_levels(grid, name, known)
        if grid.typed:
            if known and known.declared and pd.api.types.is_string_dtype(cells.dtype):
                raise _unknown_codes(grid, name)
            if known and not known.declared:
                return cells.astype(str)
            return cells.astype("category") if name in self.categorical else cells
        if known and known.declared:
            if (codes := numbers.read(name, required=False)) is None:
                raise _unknown_codes(grid, name)
            return codes
        if known:
            # CatBoost hashes the text itself, and has no missing category.
            return self._as_text(grid, name, missing=frozenset())
        if name in self.categorical:
            text = self._as_text(grid, name, MISSING)
            whole = text.dropna().str.fullmatch(r"0|-?[1-9]\d{0,14}").all()
            labels = text.astype("category")
            if whole:
                labels = labels.cat.rename_categories(int)
                labels = labels.cat.reorder_categories(sorted(labels.cat.categories))
            return labels
        words = {cell: cell.strip().lower() for cell in cells.unique()}
        if set(words.values()) - MISSING <= _FLAGS.keys() and set(words.values()) & _FLAGS.keys():
            flags = cells.map({cell: _FLAGS.get(word, np.nan) for cell, word in words.items()})
            return flags.astype(np.float64 if flags.isna().any() else bool)
        try:
            found = numbers.read(name, required=read and self.schema.numeric)
        except InputError:
            # A column that only stands by, such as an identifier, may hold anything.
            if read or name in self.measures:
                raise
            found = None
        if found is not None:
            return found
        return self._as_text(grid, name, MISSING) if read else _blanked(cells.str.strip(), MISSING)

    def _as_text(self, grid: Grid, name: str, missing: frozenset[str]) -> pd.Series:
        """Text whose categories the model does not list, so that only the file can be checked."""
        cells = grid.cells[name]
        stripped = cells.str.strip()
        padded = (cells != stripped) & (stripped != "")
        if self.dialect.spaces is None and padded.any():
            raise InputError(
                f"{grid.at(padded.idxmax(), name)}: {cells[padded].iloc[0]!r} has spaces around "
                "it, and the model does not say whether it was trained with them. Pass --spaces "
                "strip or --spaces keep."
            )
        text = _blanked(stripped if self.dialect.spaces == "strip" else cells, missing)
        distinct = text.dropna().unique()
        counts = Counter(map(str.casefold, distinct))
        if alike := sorted((x for x in distinct if counts[x.casefold()] > 1), key=str.casefold):
            warnings.warn(
                f"{grid.name}, column {name!r}: {listing(alike, 4)} differ only in case, and are "
                "read as separate categories.",
                stacklevel=1,
            )
        return text


def _respelled(cells: pd.DataFrame, model: Sequence[str], others: Sequence[str]) -> pd.DataFrame:
    """Columns that differ from a known name only in case or spacing take that name."""
    names, known = list(cells), [*model, *others]
    for wanted in dict.fromkeys(known):
        # LightGBM stores spaces as underscores, and the library matches those itself.
        if any(wanted in (name, name.replace(" ", "_")) for name in names):
            continue
        alike = [
            i for i, name in enumerate(names) if key(name) == key(wanted) and name not in known
        ]
        if len(alike) == 1:
            names[alike[0]] = wanted
    return cells.set_axis(names, axis=1)


def _blanked(cells: pd.Series, missing: frozenset[str]) -> pd.Series:
    return cells.mask(cells.str.strip().str.lower().isin(missing))


def _as_levels(grid: Grid, name: str, known: Categories) -> pd.Series:
    """Each cell as the model's own category, whatever its case, its spacing or its type."""
    cells, levels = grid.cells[name].astype(object), known.levels or []
    exact = {str(level): level for level in levels}
    counts = Counter(map(_level_key, levels))
    loose = {_level_key(level): level for level in levels if counts[_level_key(level)] == 1}
    found: dict[Any, Any] = {}
    unseen: list[Any] = []
    for cell in cells.dropna().unique():
        level = exact.get(str(cell), loose.get(_level_key(cell)))
        if level is None and str(cell).strip().lower() not in MISSING:
            number = _level_key(cell)
            numeric = not any(isinstance(level, str) for level in levels)
            if numeric and isinstance(number, str):
                raise InputError(
                    f"{grid.at((cells == cell).idxmax(), name)}: the model's categories are "
                    f"{listing(levels)}, not {cell!r}. Correct it."
                )
            level = type(levels[0])(number) if numeric and levels else str(cell)
            unseen.append(level)
        found[cell] = np.nan if level is None else level
    if unseen:
        warnings.warn(
            f"{grid.name}, column {name!r}: the model never saw {listing(unseen, 4)}. It knows "
            f"{listing(levels)}.",
            stacklevel=1,
        )
    column = cells.map(found)
    if known.declared:
        return column.astype(pd.CategoricalDtype(list(dict.fromkeys([*levels, *unseen]))))
    return column


def _level_key(level: object) -> str | float:
    """Equal for 2, "2" and "2,0", and for "Self-employed" and " self-employed"."""
    text = plain(level)
    try:
        number = float(_FLAGS.get(text, text.replace(",", ".")))
    except ValueError:
        return text
    return number if np.isfinite(number) else text


def _unknown_codes(grid: Grid, name: str) -> InputError:
    return InputError(
        f"{grid.name}, column {name!r}, holds text, and the model keeps only the codes of its "
        "categories. Write the codes, or use a Parquet file with the training categories."
    )
