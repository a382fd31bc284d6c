"""Numbers, categories and missing values, all as a few well-filled bins for each column.

Rare levels share a bin, so an identifier says nothing about the row that it names.
"""

import numpy as np

from apportion.data.table import Table
from apportion.game import Floats, Ints

MOST_NUMBER_BINS, MOST_LEVELS = 32, 62
# A level needs this many background rows for a bin of its own.
LEAST_LEVEL_ROWS = 3


class Bins:
    """A column's last bin holds missing values, and a category's last but one its rare levels."""

    def __init__(self, table: Table) -> None:
        self.is_category = np.array([column.is_category for column in table.columns])
        self._marks = [
            _common_levels(values) if category else _cuts(values)
            for values, category in zip(table.matrix.T, self.is_category, strict=True)
        ]
        self.sizes = np.array([len(marks) + 2 for marks in self._marks])

    def of(self, rows: Floats) -> Ints:
        """The bin of each cell of `rows` (..., columns)."""
        bins = np.empty(rows.shape, dtype=np.intp)
        for column, marks in enumerate(self._marks):
            values = rows[..., column]
            found = marks.searchsorted(values)
            if self.is_category[column]:
                found = np.where(np.append(marks, np.nan)[found] == values, found, len(marks))
            bins[..., column] = np.where(np.isnan(values), len(marks) + 1, found)
        return bins


def _common_levels(values: Floats) -> Floats:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    common = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
    return np.sort(levels[common[counts[common] >= LEAST_LEVEL_ROWS]])


def _cuts(values: Floats) -> Floats:
    """The upper ends of all bins but the highest."""
    values = np.sort(values[~np.isnan(values)])
    count = min(MOST_NUMBER_BINS, 2 + int(np.sqrt(len(values)) / 3))
    distinct = np.unique(values)
    if len(distinct) <= count:
        return distinct[:-1]
    cuts = np.unique(values[np.arange(1, count) * len(values) // count])
    if len(cuts) < count // 2:
        # A value that fills most of the column, such as zero, must not take the bins of the rest.
        cuts = np.union1d(cuts, distinct[np.arange(count // 2) * len(distinct) // (count // 2)])
    return cuts
