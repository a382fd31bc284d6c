"""A table's columns as the numbers that a library compares with its thresholds."""

from collections.abc import Callable

import numpy as np

from apportion.game import Floats, Ints
from apportion.tables.data.columns import Column, level_numbers, look_up
from apportion.tables.data.containers import container_of


def read_features(
    table: object,
    used: Ints,
    *,
    single: bool = False,
    absent: float = 0.0,
    codes: Callable[[int, Column], list[float]] = lambda position, column: level_numbers(column),
) -> Floats:
    """The `used` columns (rows, used), which may repeat.

    `single` rounds them to float32. `absent` is what a sparse table's gaps mean. `codes` gives the
    number for each level of the column at a position.
    """
    container, native = container_of(table)
    if container.name == "sparse":
        entries = native.tocsr()[:, used].tocoo()
        matrix = np.full(entries.shape, absent)
        matrix[entries.row, entries.col] = entries.data
    elif container.name == "numpy" and native.dtype.kind in "biuf":
        matrix = native[:, used].astype(np.float64)
    else:
        columns, matrix = container.read(native)
        matrix = matrix[:, used]
        for feature, position in enumerate(used.tolist()):
            if columns[position].levels is not None:
                matrix[:, feature] = look_up(matrix[:, feature], codes(position, columns[position]))
    with np.errstate(over="ignore"):
        return matrix.astype(np.float32).astype(np.float64) if single else matrix
