"""Columns as the mixture sees them: each has a discrete state, a number, or both.

A state is a category's level, a missing value, or a number that many rows share, such as the zero
of a column of gains. Any other number is in the continuous state. It is standardised, or replaced
by the normal score of its rank where a normal draw would not be a valid value.
"""

import numpy as np

from apportion.data.columns import Column
from apportion.game import Floats, Ints
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.bins import common_levels, level_bins
from apportion.tables.conditional.normal import Margin

# A column with no more values than this may hold codes, with nothing between them.
FEW_VALUES = 10
# A number with this share of the rows is a state of its own.
POINT_MASS = 1 / 3
# A column of one sign with more skewness than this is modelled by its ranks.
MOST_SKEWNESS = 1.0
# Added to standardised variances, so that duplicate columns have a density.
LEAST_VARIANCE = 1e-4


def has_few_values(values: Floats) -> bool:
    return len(np.unique(values[~np.isnan(values)])) <= min(FEW_VALUES, len(values) // 2)


class Standardised:
    """The counterpart of `Margin` for a column that keeps its shape."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        self._mean = np.average(values, weights=weights)
        self._scale = np.sqrt(np.average((values - self._mean) ** 2, weights=weights))

    def scores(self, values: Floats) -> Floats:
        return (values - self._mean) / self._scale

    def values(self, scores: Floats) -> Floats:
        return self._mean + self._scale * scores


class ColumnEncoding:
    def __init__(self, column: Column, values: Floats, training: Training) -> None:
        weights = training.weights
        distinct, places = np.unique(values, return_inverse=True)
        shares = np.bincount(places, weights)
        outcomes = np.bincount(places, weights * training.outcomes[:, 0]) / shares
        if column.is_category:
            self._levels = common_levels(values)
        else:
            is_mass = (shares >= POINT_MASS) & (np.bincount(places) > 1)
            is_level = is_mass | np.isinf(distinct) | has_few_values(values)
            self._levels = distinct[is_level & ~np.isnan(distinct)]
        self.size = len(self._levels) + 2
        is_other = self.states(distinct) == len(self._levels)
        self.margin: Margin | Standardised | None = None
        if not column.is_category and is_other.sum() > 1:
            numbers, own = values[is_other[places]], weights[is_other[places]]
            self.margin = (Margin if _needs_ranks(numbers) else Standardised)(numbers, own)
            # Tied ranks share a score. This restores the variance that the ties remove.
            lost = 1 - np.average(self.margin.scores(numbers) ** 2, weights=own)
            self.added_variance = max(lost, LEAST_VARIANCE)
            # One value stands for the continuous state.
            kept = ~is_other | (is_other.cumsum() == 1)
            distinct, shares, outcomes = distinct[kept], shares[kept], outcomes[kept]
        # In the order of their outcomes, evenly spread draws give a steady mean.
        order = outcomes.argsort(kind="stable")
        distinct, shares = distinct[order], shares[order]
        self._values, self._states = distinct, self.states(distinct)
        self._within_state = shares / np.bincount(self._states, shares)[self._states]
        self.varies = len(distinct) > 1

    def states(self, values: Floats) -> Ints:
        return level_bins(values, self._levels)

    def scores(self, values: Floats) -> Floats:
        """NaN outside the continuous state."""
        assert self.margin is not None
        is_number = (self.states(values) == len(self._levels)) & np.isfinite(values)
        return np.where(is_number, self.margin.scores(values), np.nan)

    def pick(self, chances: Floats, components: Ints, quantiles: Floats) -> Ints:
        """The distinct values at `quantiles` of each component's `chances` (states, components)."""
        # Component c's cumulative chances run from c to c + 1, so that one search serves all.
        totals = (chances[self._states].T * self._within_state).cumsum(1)
        totals = totals / totals[:, -1:] + np.arange(len(totals))[:, None]
        places = totals.ravel().searchsorted(components + quantiles.clip(1e-12, 1 - 1e-12))
        return places % len(self._values)

    def values(self, picked: Ints | int, scores: Floats | None) -> Floats:
        """The picked values, with the numbers of `scores` in the continuous state."""
        if self.margin is None or scores is None:
            return self._values[picked]
        is_number = self._states[picked] == len(self._levels)
        return np.where(is_number, self.margin.values(scores), self._values[picked])


class Encoding:
    def __init__(self, training: Training) -> None:
        pairs = zip(training.table.columns, training.table.matrix.T, strict=True)
        self.columns = [ColumnEncoding(*pair, training) for pair in pairs]
        # The positions of the columns that have several states, and of those that have numbers.
        self.discrete = np.flatnonzero([column.varies for column in self.columns])
        self.numeric = np.flatnonzero([column.margin is not None for column in self.columns])
        # The states of discrete column i are numbered from starts[i] to starts[i + 1].
        self.starts = np.cumsum([0, *(self.columns[j].size for j in self.discrete)])
        self.added_variances = np.array([self.columns[j].added_variance for j in self.numeric])

    def states(self, rows: Floats) -> Ints:
        """(..., discrete columns)"""
        states = np.empty((*rows.shape[:-1], len(self.discrete)), dtype=np.intp)
        for i, j in enumerate(self.discrete):
            states[..., i] = self.starts[i] + self.columns[j].states(rows[..., j])
        return states

    def scores(self, rows: Floats) -> Floats:
        """(..., numeric columns)"""
        scores = np.empty((*rows.shape[:-1], len(self.numeric)))
        for i, j in enumerate(self.numeric):
            scores[..., i] = self.columns[j].scores(rows[..., j])
        return scores


def _needs_ranks(numbers: Floats) -> bool:
    """Whether the numbers are whole, often tied, or crowded against zero."""
    if (numbers == numbers.round()).all() or len(np.unique(numbers)) < len(numbers) / 2:
        return True
    centred = (numbers - numbers.mean()) / np.ptp(numbers)
    is_skewed = abs((centred**3).mean()) > MOST_SKEWNESS * centred.std() ** 3
    return bool(is_skewed and (numbers.min() >= 0 or numbers.max() <= 0))
