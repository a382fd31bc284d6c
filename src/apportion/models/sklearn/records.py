"""A few records through a ColumnTransformer, whose fitted parts are called directly, on arrays.

For one record, scikit-learn spends nine tenths of its time slicing and checking frames. Its own
encoders, scalers and imputers then read no more of a frame than its cells.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import get_config

from apportion.data.containers import PANDAS, column_array
from apportion.data.table import Table
from apportion.models.sklearn.calls import without_names
from apportion.models.sklearn.lineage import has_stock_transform, is_sklearn, transforms_of

_CELL_READERS = ("sklearn.preprocessing.", "sklearn.impute.")


def transform_records(step: Any, table: Table) -> Any:
    """What `step.transform` gives for the table."""
    if table.container is PANDAS and is_sklearn(step, "ColumnTransformer") and _is_plain(step):
        # The step itself then takes what its parts cannot, or raises the error that its user knows.
        with suppress(Exception):
            return _transform_parts(step, table)
    return step.transform(table.native())


def _transform_parts(step: Any, table: Table) -> Any:
    places = {name: place for place, name in enumerate(table.names)}
    parts = step._iter(fitted=True, column_as_labels=True, skip_drop=True, skip_empty_columns=True)
    # Nothing runs until every part is known to take an array.
    calls = [(_steps(part), _cells(table, names, places), w) for _, part, names, w in parts]
    blocks = []
    for steps, block, weight in calls:
        for own in steps:
            block = without_names(own).transform(block)
        blocks.append(block if weight is None else block * weight)
    return step._hstack(blocks, n_samples=len(table))


def _is_plain(step: Any) -> bool:
    """Whether its transform is scikit-learn's own, and gives no frame."""
    output = vars(step).get("_sklearn_output_config", {}).get("transform")
    return has_stock_transform(step) and (output or get_config()["transform_output"]) == "default"


def _steps(part: Any) -> list[Any]:
    if not _is_plain(part):
        raise NotImplementedError
    if is_sklearn(part, "Pipeline"):
        return [own for step in transforms_of(part.steps) for own in _steps(step)]
    if is_sklearn(part, "FunctionTransformer") and not isinstance(part.func, np.ufunc):
        if part.func is not None or part.validate:
            raise NotImplementedError
        return []  # "passthrough"
    if not type(part).__module__.startswith(_CELL_READERS):
        raise NotImplementedError
    return [part]


def _cells(table: Table, names: Any, places: dict[Any, int]) -> np.ndarray:
    if isinstance(names, str):  # its part is given a Series
        raise NotImplementedError
    columns = [table.columns[places[name]] for name in names]
    arrays = [column_array(c, table.matrix[:, places[c.name]]) for c in columns]
    kinds = {array.dtype.char for array in arrays}
    # A frame has its own rules for nullable numbers, for times, and for mixed precisions.
    is_nullable = any(c.levels is None and c.native is not None for c in columns)
    if is_nullable or not kinds <= set("?bhilqfdO" if len(kinds) == 1 else "?bhilqdO"):
        raise NotImplementedError
    if len(kinds) > 1 and any(column.is_category for column in columns):
        arrays = [array.astype(object) for array in arrays]
    return np.stack(arrays, axis=1)
