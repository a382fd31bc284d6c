"""A table's columns as the numbers that a library compares with its thresholds."""

from collections.abc import Callable

import numpy as np

from apportion.data.cells import Cells, canonical, filled
from apportion.data.columns import Column, level_numbers, look_up, with_levels
from apportion.data.containers import container_of
from apportion.game import Floats, Ints


def read_features(
    table: object,
    used: Ints,
    *,
    single: bool = False,
    absent: float | None = 0.0,
    codes: Callable[[int, Column], list[float]] = lambda position, column: level_numbers(column),
    convert: Callable[[Floats], Floats] = np.asarray,
) -> Cells:
    """The `used` columns (rows, used), which may repeat.

    `codes` gives the number for each level of the column at a position. `single` rounds numbers to
    float32, and `convert` then maps each. `absent` fills a sparse table's gaps; with None, it stays
    sparse.
    """

    def finished(values: np.ndarray) -> Floats:
        values = values.astype(np.float64, copy=False)
        with np.errstate(over="ignore"):
            return convert(values.astype(np.float32).astype(np.float64) if single else values)

    container, native = container_of(table)
    if container.name == "sparse":
        cells = canonical(native.tocsr()[:, used])
        cells.data = finished(cells.data)
        return cells if absent is None else filled(cells, absent)
    if container.name == "numpy" and native.dtype.kind in "biuf":
        is_whole = np.array_equal(used, np.arange(native.shape[1]))
        return finished(native.copy() if is_whole else native.take(used, axis=1))
    columns, matrix = container.read(native)
    matrix = matrix.take(used, axis=1)
    for feature in np.flatnonzero(np.isin(used, with_levels(columns))).tolist():
        position = int(used[feature])
        matrix[:, feature] = look_up(matrix[:, feature], codes(position, columns[position]))
    return finished(matrix)
