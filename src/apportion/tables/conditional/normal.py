"""Normal models of the columns: one Gaussian, and a Gaussian copula.

A draw z of all columns becomes a conditional one by moving it along the regression on the known
columns: z + (x - z)_S K_S. The same z serves every coalition, and the same K_S every row.
"""

import numpy as np
from scipy.special import ndtri

from apportion.data.noise import square_root
from apportion.game import Flags, Floats, Ints
from apportion.tables.conditional.base import ColumnSampler, Training

# Added to standardised variances, so that duplicate and constant columns can be conditioned on.
RIDGE = 1e-10
# With fewer rows than this for each column, correlations are shrunk towards zero.
ROWS_PER_COLUMN = 5


class Normal:
    def __init__(self, mean: Floats, cov: Floats) -> None:
        self.mean, self.root = mean, square_root(cov)
        self.scale = np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1))
        self._correlation = cov / np.outer(self.scale, self.scale)

    def completed(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        first, repeats = distinct_lines(known)
        distinct = known[first]
        slopes = np.linalg.solve(self._among(distinct), distinct[:, :, None] * self._correlation)
        slopes = (slopes * (self.scale / self.scale[:, None]))[repeats]
        free = (noise @ self.root).reshape(len(known), -1, len(self.mean))
        residuals = (free - free @ slopes).reshape(*noise.shape[:3], -1)
        return (self.mean + (rows - self.mean) @ slopes)[:, :, None] + residuals

    def _among(self, known: Flags) -> Floats:
        """The known columns' correlations, padded with ones so that coalitions stack."""
        among = self._correlation * (known[:, :, None] & known[:, None])
        diagonal = np.arange(len(self.mean))
        among[:, diagonal, diagonal] += np.where(known, RIDGE, 1)
        return among


def distinct_lines(lines: Flags) -> tuple[Ints, Ints]:
    """The first place of each distinct line, and which of those each line repeats."""
    packed = np.ascontiguousarray(np.packbits(lines, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def fit_normal(matrix: Floats, training: Training) -> Normal:
    weights, size, width = training.weights, training.size, matrix.shape[1]
    mean = np.clip(weights @ matrix, matrix.min(0), matrix.max(0))  # a constant stays exact
    centred = matrix - mean
    cov = (centred.T * weights) @ centred * (size / (size - 1) if size > 1.5 else 1)
    if is_short(training):
        # Schäfer and Strimmer's share: the correlations' sampling variance over their squares.
        scaled = centred / np.sqrt(np.where(cov.diagonal() > 0, cov.diagonal(), 1))
        off = ~np.eye(width, dtype=bool)
        squares = ((scaled.T * weights) @ scaled)[off] ** 2
        variances = (((scaled**2).T * weights) @ scaled**2)[off] - squares
        share = variances.sum() / max(size - 1, 1) / max(squares.sum(), RIDGE)
        cov[off] *= 1 - np.clip(share, 0.01, 1)
    return Normal(mean, cov)


def is_short(training: Training) -> bool:
    return training.size < ROWS_PER_COLUMN * len(training.table.columns)


class GaussianSampler(ColumnSampler):
    """A model of finite numbers, to which a row's missing value says nothing."""

    linear, refit_points = True, 4

    def __init__(self, normal: Normal) -> None:
        self._normal, self.width = normal, len(normal.mean)

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        finite = np.isfinite(rows)
        if finite.all():
            return self.draw_given(rows, known, noise)
        k, r, width = rows.shape
        own_noise = np.broadcast_to(noise, (k, r, *noise.shape[2:]))
        drawn = np.empty((k, r, noise.shape[2], width))
        # Rows with the same gaps still share each factorisation.
        first, pattern = distinct_lines(finite.transpose(1, 0, 2).reshape(r, -1))
        for alike in (np.flatnonzero(pattern == index) for index in range(len(first))):
            filled, usable = np.where(finite[:, alike], rows[:, alike], 0), finite[:, alike[0]]
            drawn[:, alike] = self.draw_given(filled, known & usable, own_noise[:, alike])
        return drawn

    def draw_given(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        """`draw`, for finite rows."""
        return self._normal.completed(rows, known, noise)


class MarginalSampler(GaussianSampler):
    """Draws that ignore the row: the interventional game of a known population."""

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        drawn = self._normal.mean + noise @ self._normal.root
        return np.broadcast_to(drawn, (*rows.shape[:2], *noise.shape[2:]))


class Margin:
    """One column's distribution, as a map to and from standard normal scores."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        self._values, places = np.unique(values, return_inverse=True)
        shares = np.bincount(places, weights / weights.sum())
        edges = shares.cumsum()
        self._scores = ndtri((edges - shares / 2).clip(1e-12, 1 - 1e-12))
        self._cuts = ndtri(edges[:-1].clip(0, 1))

    def scores(self, values: Floats) -> Floats:
        """Values beyond the background's range count as its extremes."""
        return np.interp(values, self._values, self._scores)

    def values(self, scores: Floats) -> Floats:
        return self._values[self._cuts.searchsorted(scores)]


class CopulaSampler(GaussianSampler):
    """Normal in the ranks. It draws only values that each column has in the background."""

    linear = False

    def __init__(self, training: Training) -> None:
        matrix = training.table.matrix
        self._levels = np.array([len(c.levels or ()) or np.inf for c in training.table.columns])
        self._margins = [Margin(values, training.weights) for values in matrix.T]
        scores = self._scores(matrix)
        # Ties narrow a column's scores, and the draws must still span its whole distribution.
        self._centre = training.weights @ scores
        spread = np.sqrt(training.weights @ (scores - self._centre) ** 2)
        self._spread = np.where(spread > 1e-9, spread, np.inf)
        super().__init__(fit_normal((scores - self._centre) / self._spread, training))

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        # A level that the background lacks has no rank, so it says no more than a missing value.
        return super().draw(np.where(rows >= self._levels, np.nan, rows), known, noise)

    def draw_given(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        scores = (self._scores(rows) - self._centre) / self._spread
        drawn = self._normal.completed(scores, known, noise)
        for column, margin in enumerate(self._margins):
            absent = ~known[:, column]
            drawn[absent, :, :, column] = margin.values(drawn[absent, :, :, column])
        return drawn

    def _scores(self, rows: Floats) -> Floats:
        return np.stack([m.scores(rows[..., j]) for j, m in enumerate(self._margins)], axis=-1)
