"""Reading and rebuilding NumPy, SciPy sparse, pandas and polars tables."""

import sys
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from apportion.data.arrays import ArrayContainer, flattened, is_arrays
from apportion.data.cells import MOST_CELLS as MOST_CELLS
from apportion.data.cells import Cells, canonical, copied, is_sparse
from apportion.data.columns import EXACT_INTEGERS, FLOAT, Column, Numbered, as_positions
from apportion.errors import InputError
from apportion.game import Floats, Ints

# For this many rows of text, such as one record, Python is quicker than a call to Arrow.
_FEW_ROWS = 64

Coded = tuple[Sequence[Column], Cells]


class Container(NamedTuple):
    name: str
    named: bool
    read: Callable[[Any], Coded]
    build: Callable[[Sequence[Column], Floats], Any]

    def __reduce__(self) -> str:
        """Containers are compared by identity, so each is pickled as its name in this module."""
        return next(name for name, value in globals().items() if value is self)


def container_of(table: Any) -> tuple[Container | ArrayContainer, Any]:
    """The kind of `table`, and the table itself; a lone row becomes a table of one."""
    pd, pl = sys.modules.get("pandas"), sys.modules.get("polars")
    if pd and isinstance(table, pd.Series):
        return PANDAS, table.to_frame().T.infer_objects()
    if pd and isinstance(table, pd.DataFrame):
        return PANDAS, table
    if pl and isinstance(table, pl.DataFrame):
        return POLARS, table
    if sparse.issparse(table):
        kind = SPARSE_ARRAY if isinstance(table, sparse.sparray) else SPARSE
        return kind, table if table.ndim == 2 else table.reshape(1, -1)
    if hasattr(table, "column_names") or isinstance(table, np.ma.MaskedArray):
        raise InputError(
            f"A {type(table).__name__} would lose its names or its mask here. Convert it first, "
            "with to_pandas() or filled(np.nan)."
        )
    if is_arrays(table):
        return flattened(table)
    array = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
    if array.ndim > 2:  # nested lists
        return flattened(np.asarray(table))
    if not array.ndim or array.dtype.names:
        raise InputError(
            "Expected a table of rows and columns (NumPy, pandas, polars or SciPy sparse), or "
            "arrays or tensors, not "
            f"{type(table).__name__} of shape {array.shape}."
        )
    if isinstance(table, list | tuple) and all(isinstance(cell, Real) for cell in array.flat):
        array = np.asarray(table)
    return NUMPY, np.atleast_2d(array)


def taken_from(table: Any, rows: Ints, columns: Ints) -> Any:
    """A copy of part of a user's table, made by its own library, so that nothing is recoded."""
    container, table = container_of(table)
    if container.name == "sparse":
        table = table.tocsr()
    part = (table.iloc if container is PANDAS else table)[rows]
    if not np.array_equal(columns, np.arange(table.shape[1])):
        part = (part.iloc if container is PANDAS else part)[:, columns]
    return part.copy() if container is PANDAS else part


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _fits_floats(matrix: Floats, dtypes: Sequence[Any]) -> bool:
    wide = [dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes]
    return not any(wide) or not (np.abs(matrix[:, wide]) >= EXACT_INTEGERS).any()


def _stacked(parts: list[tuple[Column, Floats]]) -> Coded:
    return tuple(column for column, _ in parts), np.stack([values for _, values in parts], axis=1)


def _uniform(columns: Sequence[Column]) -> Column | None:
    """A column that stands for all, where they are numbers of one NumPy dtype."""
    first = columns[0]
    alike = (c.levels is None and c.native is None and c.storage == first.storage for c in columns)
    return first if all(alike) else None


def _read_numpy(array: np.ndarray) -> Coded:
    count = array.shape[1]
    if _is_plain(array.dtype):
        matrix = copied(array)
        if _fits_floats(matrix, [array.dtype] * count):
            return Numbered(count, array.dtype), matrix
    import pandas as pd

    return _read_pandas(pd.DataFrame(array, dtype=object if array.dtype.kind in "OUST" else None))


def _build_numpy(columns: Sequence[Column], matrix: Floats) -> np.ndarray:
    if isinstance(columns, Numbered):
        return columns[0].stored(matrix)
    if all(c.levels is None and c.native is None for c in columns):
        return Column(0, np.result_type(*{c.storage for c in columns})).stored(matrix)
    return _build_pandas(columns, matrix).to_numpy(copy=True)


def _read_sparse(table: Any) -> Coded:
    # A stored zero is kept apart from an absent entry, as -0.0: XGBoost reads only one as missing.
    cells = canonical(table)
    cells.data[cells.data == 0] = -0.0
    return Numbered(table.shape[1], table.dtype), cells


def _build_sparse(columns: Sequence[Column], cells: Cells) -> Any:
    if is_sparse(cells):
        table = sparse.csr_matrix(cells, copy=True)
    else:
        table = sparse.csr_matrix(np.ascontiguousarray(cells).view(np.int64))
    table.data = columns[0].stored(table.data.view(np.float64) + 0.0)
    return table


def _build_sparse_array(columns: Sequence[Column], cells: Cells) -> Any:
    return sparse.csr_array(_build_sparse(columns, cells))


def _read_pandas(frame: Any) -> Coded:
    dtypes = frame.dtypes.tolist()
    if all(map(_is_plain, dtypes)):
        matrix = copied(frame.to_numpy(np.float64))
        if _fits_floats(matrix, dtypes):
            return tuple(map(Column, frame.columns.tolist(), dtypes)), matrix
    return _stacked([_read_series(name, series) for name, series in frame.items()])


def _read_series(name: Any, series: Any) -> tuple[Column, Floats]:
    import pandas as pd

    dtype = series.dtype
    if _is_plain(dtype):
        values = series.values.astype(np.float64)
        if dtype.kind == "f" or np.abs(values).max(initial=0) < EXACT_INTEGERS:
            return Column(name, np.dtype(dtype.type)), values
    if isinstance(dtype, pd.StringDtype) and len(series) <= _FEW_ROWS:
        cells = series.array.tolist()
        texts = dict.fromkeys(cell for cell in cells if isinstance(cell, str))
        places = {text: place for place, text in enumerate(texts)}
        values = np.array([places.get(cell, np.nan) for cell in cells], dtype=np.float64)
        return Column(name, FLOAT, tuple(places), dtype), values
    if isinstance(dtype, pd.CategoricalDtype):
        codes, levels = series.array.codes, tuple(dtype.categories.tolist())
        return Column(name, FLOAT, levels, dtype, True), np.where(codes < 0, np.nan, codes)
    inferred = series.infer_objects() if dtype == np.dtype(object) else series
    if pd.api.types.is_numeric_dtype(inferred.dtype) and inferred.dtype.kind != "c":
        storage = np.dtype(inferred.dtype.type) if _is_plain(inferred.dtype) else _backing(dtype)
        values = inferred.to_numpy(np.float64, na_value=np.nan)
        # Objects that are None stay levels: imputers and encoders tell None from NaN.
        intact = dtype != np.dtype(object) or not any(cell is None for cell in series)
        if intact and _fits_floats(values[:, None], [storage]):
            return Column(name, storage, native=None if _is_plain(dtype) else dtype), values
    try:
        codes, distinct = pd.factorize(series)
    except TypeError as error:
        raise InputError(f"The column {name!r} must hold single values: {error}.") from error
    levels = distinct.tolist()
    values = np.where(codes < 0, np.nan, codes)
    if dtype == np.dtype(object) and len(gaps := np.flatnonzero(codes < 0)):
        for blank in (None, pd.NA, pd.NaT):
            if found := [
                i for i, cell in zip(gaps, series.iloc[gaps], strict=True) if cell is blank
            ]:
                values[found] = len(levels)
                levels.append(blank)
    return Column(name, FLOAT, tuple(levels), dtype), values


def _backing(dtype: Any) -> np.dtype:
    return np.dtype(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", FLOAT)))


def _build_pandas(columns: Sequence[Column], matrix: Floats) -> Any:
    import pandas as pd

    if (column := _uniform(columns)) and column.storage.kind == "f":
        frame = pd.DataFrame(column.stored(matrix), copy=False)
    else:
        parts = map(_build_series, columns, np.ascontiguousarray(matrix.T))
        frame = pd.DataFrame(dict(enumerate(parts)), copy=False)
    frame.columns = pd.Index([column.name for column in columns])
    return frame


def _build_series(column: Column, values: Floats) -> Any:
    import pandas as pd

    native, levels = column.native, column.levels
    if levels is None:
        if native is None or not column.holds(values):
            return column.stored(values)
        return pd.Series(column.stored(values)).astype(native)
    if column.declared:
        if len(levels) > len(native.categories):
            native = pd.CategoricalDtype(levels, native.ordered)
        return pd.Categorical.from_codes(as_positions(values), dtype=native, validate=False)
    if isinstance(native, pd.StringDtype) and len(values) <= _FEW_ROWS:
        texts = [None if code != code else levels[int(code)] for code in values.tolist()]
        return pd.array(texts, dtype=native)
    distinct = pd.Series(levels, dtype=native)
    if distinct.dtype == np.dtype(object):
        return pd.Series(np.append(distinct.to_numpy(), np.nan)[as_positions(values)], dtype=object)
    return distinct.array.take(as_positions(values), allow_fill=True)


def column_array(column: Column, values: Floats) -> np.ndarray:
    """A pandas column as NumPy sees it."""
    import pandas as pd

    if isinstance(column.native, pd.StringDtype):  # not by way of Arrow
        texts = np.array([*(column.levels or ()), column.native.na_value], dtype=object)
        return texts[as_positions(values)]
    return np.asarray(_build_series(column, values))


def _read_polars(frame: Any) -> Coded:
    return _stacked([_read_polars_series(series) for series in frame.get_columns()])


def _read_polars_series(series: Any) -> tuple[Column, Floats]:
    import polars as pl

    name, dtype = series.name, series.dtype
    if dtype.is_nested():
        raise InputError(f"The column {name!r} must hold single values, not {dtype}.")
    if dtype.is_float() or dtype.is_integer() or dtype in (pl.Boolean, pl.Null):
        values = series.cast(pl.Float64).to_numpy()
        storage = FLOAT if dtype == pl.Null else series.clear().to_numpy().dtype
        nulls = series.null_count()
        has_nans = np.count_nonzero(np.isnan(values)) > nulls
        if has_nans and nulls:
            raise InputError(f"The column {name!r} has both NaN and null. Use fill_nan(None).")
        if _fits_floats(values[:, None], [storage]):
            return Column(
                name, storage, native=None if has_nans or dtype == pl.Null else dtype
            ), values
    if isinstance(dtype, pl.Enum):
        codes = series.to_physical().cast(pl.Float64).to_numpy()
        return Column(name, FLOAT, tuple(dtype.categories), dtype, True), codes
    levels = tuple(series.drop_nulls().unique().sort())
    return Column(name, FLOAT, levels, dtype), series.rank("dense").cast(pl.Float64).to_numpy() - 1


def _build_polars(columns: Sequence[Column], matrix: Floats) -> Any:
    import polars as pl

    parts = []
    for column, values in zip(columns, np.ascontiguousarray(matrix.T), strict=True):
        name, native, levels = str(column.name), column.native, column.levels
        if levels is not None:
            distinct = pl.Series(
                name, [*levels, None], pl.Enum(levels) if column.declared else native
            )
            parts.append(distinct.gather(as_positions(values)))
        elif native is not None and column.holds(values):
            parts.append(pl.Series(name, values, nan_to_null=True).cast(native))
        else:
            parts.append(pl.Series(name, column.stored(values), nan_to_null=native is not None))
    return pl.DataFrame(parts)


NUMPY = Container("numpy", False, _read_numpy, _build_numpy)
SPARSE = Container("sparse", False, _read_sparse, _build_sparse)
SPARSE_ARRAY = Container("sparse", False, _read_sparse, _build_sparse_array)
PANDAS = Container("pandas", True, _read_pandas, _build_pandas)
POLARS = Container("polars", True, _read_polars, _build_polars)
