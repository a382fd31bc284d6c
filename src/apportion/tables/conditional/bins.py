"""Numbers, categories and missing values, all as a few well-filled bins for each column.

Rare levels share a bin, so an identifier says nothing about the row that it names.
"""

import numpy as np
from scipy.special import chdtri

from apportion.data.table import Table
from apportion.estimators.variance import ratio
from apportion.game import Floats, Ints
from apportion.tables.conditional.base import Training

MOST_NUMBER_BINS, MOST_LEVELS = 32, 62
# A level needs this many background rows for a bin of its own.
LEAST_LEVEL_ROWS = 3
# The significance level of the tests for dependence.
SIGNIFICANCE = 0.001
# Testing every pair of columns takes too long in wider tables.
MOST_SCREENED_COLUMNS = 64


class Bins:
    """A column's last bin holds missing values, and a category's last but one its rare levels."""

    def __init__(self, table: Table) -> None:
        self.is_category = np.array([column.is_category for column in table.columns])
        self._marks = [
            common_levels(values) if category else _cuts(values)
            for values, category in zip(table.matrix.T, self.is_category, strict=True)
        ]
        self.sizes = np.array([len(marks) + 2 for marks in self._marks])

    def of(self, rows: Floats) -> Ints:
        """The bin of each cell of `rows` (..., columns)."""
        bins = np.empty(rows.shape, dtype=np.intp)
        for column in range(len(self._marks)):
            bins[..., column] = self.of_column(column, rows[..., column])
        return bins

    def of_column(self, column: int, values: Floats) -> Ints:
        marks = self._marks[column]
        if self.is_category[column]:
            return level_bins(values, marks)
        return np.where(np.isnan(values), len(marks) + 1, marks.searchsorted(values))


def level_bins(values: Floats, levels: Floats) -> Ints:
    """Each value's place among the sorted `levels`. Other values come next, and NaN last."""
    found = levels.searchsorted(values)
    return np.where(
        np.append(levels, np.nan)[found] == values, found, len(levels) + np.isnan(values)
    )


def common_levels(values: Floats) -> Floats:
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


def dependent_columns(bins: Ints, training: Training) -> Ints:
    """The columns of `bins` (rows, columns) that depend significantly on another."""
    columns = range(bins.shape[1])
    if len(columns) > MOST_SCREENED_COLUMNS:
        return np.array(columns)

    def depends(i: int, j: int) -> bool:
        joint = joint_shares(bins[:, j], bins[:, i], training.weights)
        return i != j and significant_share(joint, training.size) > 0

    return np.flatnonzero([any(depends(i, j) for i in columns) for j in columns])


def joint_shares(first: Ints, second: Ints, weights: Floats, lines: int = 0) -> Floats:
    """The weighted table of `first` against `second`, with at least that many `lines`."""
    lines, width = max(lines, first.max() + 1), second.max() + 1
    shares = np.bincount(first * width + second, weights, lines * width)
    return shares.astype(np.float64).reshape(lines, width)


def significant_share(joint: Floats, size: float) -> float:
    """The share of a table's chi-squared statistic that is above the critical value, if any."""
    expected = np.outer(joint.sum(1), joint.sum(0))
    statistic = size * ratio((joint - expected) ** 2, expected).sum()
    freedom = (np.count_nonzero(joint.sum(1)) - 1) * (np.count_nonzero(joint.sum(0)) - 1)
    critical = chdtri(freedom, SIGNIFICANCE) if freedom else 0
    return 1 - critical / statistic if statistic > critical > 0 else 0.0
