"""Background rows, weighted by how near they are to the row in its known columns."""

import numpy as np

from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import kernel
from apportion.tables.conditional.base import ColumnSampler, Training, first_reaching, quantiles
from apportion.tables.conditional.bins import Bins
from apportion.tables.conditional.normal import Margin

# Scott's rule is made for densities, and smooths a regression too much.
SCOTT_SHARE = 0.6
# The squared distance between two levels, or between a missing value and any other.
MISMATCH = 2.0


class EmpiricalSampler(ColumnSampler):
    """A Gaussian kernel over the numbers' normal scores, and over mismatches of categories."""

    width, points, smooth = 1, 32, False
    keeps_background = True

    def __init__(self, training: Training) -> None:
        training = training.by_outcome()
        self._matrix, self._weights = training.table.matrix, training.weights
        self._size, self._bins = training.size, Bins(training.table)
        self._margins = {
            column: Margin(values[finite], self._weights[finite])
            for column, values in enumerate(self._matrix.T)
            if not self._bins.is_category[column] and (finite := np.isfinite(values)).any()
        }
        self._places = np.ascontiguousarray(self._placed(self._matrix).T)

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        categories = self._bins.is_category
        numbers = np.maximum((known & ~categories).sum(1), 1)
        bandwidths = SCOTT_SHARE * self._size ** (-1 / (numbers + 4))
        levels = quantiles(rows, noise)
        background = self._places, categories, self._weights
        return self._matrix[_picks(self._placed(rows), known, bandwidths, levels, *background)]

    def _placed(self, rows: Floats) -> Floats:
        places = self._bins.of(rows).astype(np.float64)
        for column, margin in self._margins.items():
            values = rows[..., column]
            places[..., column] = np.where(np.isnan(values), np.nan, margin.scores(values))
        return places


@kernel
def _picks(
    rows: Floats,
    known: Flags,
    bandwidths: Floats,
    levels: Floats,
    places: Floats,
    categories: Flags,
    weights: Floats,
) -> Ints:
    """For each level in (0, 1), the background row at that quantile of the weights."""
    picks, totals = np.empty(levels.shape, dtype=np.intp), np.empty(len(weights))
    for k in range(len(known)):
        for r in range(rows.shape[1]):
            totals.fill(0)
            for column in range(len(places)):
                if not known[k, column]:
                    continue
                ours, theirs = rows[k, r, column], places[column]
                if np.isnan(ours):
                    for i in range(len(totals)):
                        totals[i] += MISMATCH * (theirs[i] == theirs[i])
                elif categories[column]:
                    for i in range(len(totals)):
                        totals[i] += MISMATCH * (theirs[i] != ours)
                else:
                    for i in range(len(totals)):
                        square = (theirs[i] - ours) ** 2
                        totals[i] += square if square == square else MISMATCH
            # Measured from the nearest row, so that a far row's weights do not all vanish.
            nearest, rate, total = totals.min(), 0.5 / bandwidths[k] ** 2, 0.0
            for i in range(len(totals)):
                exponent = rate * (totals[i] - nearest)
                if exponent < 20:
                    total += weights[i] * np.exp(-exponent)
                totals[i] = total
            for point in range(levels.shape[2]):
                picks[k, r, point] = first_reaching(
                    totals, levels[k, r, point] * total, 0, len(totals) - 1
                )
    return picks
