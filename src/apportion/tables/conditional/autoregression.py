"""A normal autoregression over a series' channels, fitted to all its time steps at once.

The innovations of a series x are B x, with B banded, so its precision Q = B'B is banded too. Given
the known cells k, the absent ones a solve Q_aa x_a = (B'e)_a - Q_ak x_k for standard normal e. That
takes time in proportion to the series' length, and the same e serves every coalition.
"""

from math import prod

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from apportion.data.arrays import split_cells
from apportion.data.groupings import axis_of_row
from apportion.errors import InputError
from apportion.estimators.variance import ratio
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import inner, kernel
from apportion.tables.conditional.base import Training, quantiles
from apportion.tables.conditional.encoding import has_few_values
from apportion.tables.conditional.normal import ROWS_PER_COLUMN, GaussianSampler
from apportion.tables.layout import Layout

# The most lags that are tried, and the most cells (steps x channels) that they may span.
MOST_LAGS, MOST_TRIED_CELLS = 24, 192
MOST_SPANNED_CELLS = 2048
# Added to standardised variances, so that a channel may follow from others, as the hour does.
RIDGE = 1e-6


class AutoregressiveSampler(GaussianSampler):
    """Cells of other inputs are drawn from the background's rows, whatever is known."""

    is_banded = True

    def __init__(self, training: Training, grid: Ints, lags: int | None) -> None:
        """`grid` (steps, channels) holds the columns of the series."""
        table, weights = training.table, training.weights
        series = table.matrix[:, grid]
        if any(table.columns[j].levels for j in grid[0]) or not np.isfinite(series).all():
            raise InputError(
                "Autoregressive needs a background series of numbers with no gaps, and takes int32 "
                'and int64 arrays for ids. Pass it as floats, or use absence="conditional".'
            )
        self.grid, self._cells = grid, grid.ravel()
        mean = _shrunk_mean(series, training)
        scale = np.sqrt(weights @ ((series - mean) ** 2).mean(1))
        standard = (series - mean) / np.where(scale > 0, scale, np.inf)
        self._mean, self._scale = mean.ravel(), np.tile(scale, len(grid))
        self.lags = _checked(lags, *grid.shape) if lags else _best_lags(standard, training)
        root = _innovations(_stretch_root(standard, weights, self.lags), *grid.shape)
        span = (self.lags + 1) * grid.shape[1]
        self._root, self._precision = _band(root, span), _band(root.T @ root, span)
        # A flag or a count is drawn as the nearest value that it has.
        self._values = {
            c: np.unique(own)
            for c, own in enumerate(series.reshape(-1, grid.shape[1]).T)
            if has_few_values(own) or table.columns[grid[0, c]].is_integer
        }
        self._others = np.delete(np.arange(len(table.columns)), self._cells)
        self._other_cells, self._totals = table.matrix[:, self._others], weights.cumsum()
        self.width = grid.size + bool(len(self._others))
        self.linear = self.smooth = not (self._values or len(self._others))

    def draw_given(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        (k, r, columns), points, size = rows.shape, noise.shape[2], len(self._cells)
        given = known.take(self._cells, 1)
        spread = np.where(self._scale, self._scale, np.inf)
        standard = (rows.take(self._cells, 2) - self._mean) / spread
        own_noise = np.ascontiguousarray(noise[..., -size:]).reshape(k, -1, size)
        solved = _solved(self._precision, self._root, given, standard, own_noise)
        means = self._mean + self._scale * solved[:, :r, None]
        drawn = means + self._scale * solved[:, r:].reshape(k, -1, points, size)
        if not np.array_equal(self._cells, np.arange(columns)):
            cells, drawn = drawn, np.empty((k, r, points, columns))
            drawn[..., self._cells] = cells
        for channel, values in self._values.items():
            cuts, own = (values[1:] + values[:-1]) / 2, self.grid[:, channel]
            drawn[..., own] = values[cuts.searchsorted(drawn[..., own])]
        if len(self._others):
            chosen = self._totals[:-1].searchsorted(quantiles(rows, noise))
            drawn[..., self._others] = self._other_cells[chosen]
        return drawn


@kernel
def _solved(precision: Floats, root: Floats, known: Flags, rows: Floats, noise: Floats) -> Floats:
    """(k, rows + draws, cells): the absent cells' mean for each row, then their offset for each e.

    Each coalition has its own Cholesky factor of Q_aa, which is no wider than Q's band.
    """
    (k, r, size), span = rows.shape, precision.shape[1]
    solved = np.zeros((k, r + noise.shape[1], size))
    # Line a of the factor starts at the absent cell first[a]. Its diagonal is kept inverted.
    factor, first, x = np.empty((size, span)), np.empty(size, np.intp), np.empty(size)
    for i in range(k):
        absent, start = np.flatnonzero(~known[i]), 0
        for a, cell in enumerate(absent):
            while cell - absent[start] >= span:
                start += 1
            first[a], line = start, factor[a]
            for b in range(start, a + 1):
                rest = precision[absent[b], cell - absent[b]]
                rest -= _dot(line, factor[b, start - first[b] :], b - start)
                line[b - start] = rest * factor[b, b - first[b]] if b < a else 1 / np.sqrt(rest)
        for j in range(solved.shape[1]):
            for a, cell in enumerate(absent):
                ahead, rest = min(span, size - cell), 0.0
                if j >= r:
                    rest = _dot(root[cell], noise[i, j - r, cell:], ahead)
                else:
                    for other in range(max(0, cell - span + 1), cell + ahead):
                        if known[i, other]:
                            ends = (cell, other) if cell < other else (other, cell)
                            rest -= precision[ends[0], ends[1] - ends[0]] * rows[i, j, other]
                width = a - first[a]
                x[a] = (rest - _dot(factor[a], x[first[a] :], width)) * factor[a, width]
            for a in range(len(absent) - 1, -1, -1):
                line, earlier, width = factor[a], x[first[a] :], a - first[a]
                solved[i, j, absent[a]] = own = x[a] * line[width]
                for b in range(width):
                    earlier[b] -= own * line[b]
    return solved


@inner
def _dot(one: Floats, other: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += one[i] * other[i]
    return total


def _band(matrix: sparse.csr_array, span: int) -> Floats:
    """(columns, span): each column from the diagonal down."""
    return np.stack([np.pad(matrix.diagonal(-k), (0, k)) for k in range(span)], axis=1)


def series_grid(layout: Layout, axis: int) -> Ints:
    """The columns (steps, channels) of the series: the first input that has the most axes."""
    columns = np.arange(len(layout.columns))[None]
    inputs = split_cells(columns, layout.cells.shapes) if layout.cells else [columns]
    series = max(inputs, key=np.ndim)[0]
    series = np.moveaxis(series, axis_of_row(axis, series.shape), 0)
    return series.reshape(len(series), prod(series.shape[1:]))


def _shrunk_mean(series: Floats, training: Training) -> Floats:
    """Each step's own mean, as far as the steps differ by more than chance (James and Stein)."""
    means = np.tensordot(training.weights, series, 1)
    level = means.mean(0).clip(series.min((0, 1)), series.max((0, 1)))  # a constant stays exact
    gaps = series - means
    noise = training.weights @ gaps.var(1) / max(training.size - 1, 1)
    share = (1 - ratio(noise, means.var(0))).clip(0, 1) * (training.size > 1.5)
    return level + share * (means - level) * (np.ptp(series, axis=(0, 1)) > 0)


def _stretch_root(series: Floats, weights: Floats, lags: int) -> Floats:
    """The Cholesky factor of the covariance of `lags` + 1 neighbouring steps."""
    rows, steps, _ = series.shape
    stretches = (series[:, t : t + lags + 1].reshape(rows, -1) for t in range(steps - lags))
    cov = sum((own.T * weights) @ own for own in stretches) / (steps - lags)
    return np.linalg.cholesky(cov + RIDGE * np.eye((lags + 1) * series.shape[2]))


def _best_lags(series: Floats, training: Training) -> int:
    """By Schwarz's criterion. One factor holds the innovations' variance for every order."""
    _, steps, channels = series.shape
    affordable = int(training.size * steps / 2 / (ROWS_PER_COLUMN * channels))
    most = max(1, min(MOST_LAGS, MOST_TRIED_CELLS // channels, steps // 2, affordable))
    root = _stretch_root(series, training.weights, _checked(most, steps, channels))
    count = training.size * (steps - most)
    misfit = 2 * np.log(root.diagonal()).reshape(-1, channels).sum(1)
    penalty = np.arange(most + 1) * channels**2 * np.log(count) / count
    return 1 + int((misfit + penalty)[1:].argmin())


def _checked(lags: int, steps: int, channels: int) -> int:
    if lags >= steps or (lags + 1) * channels > MOST_SPANNED_CELLS:
        raise InputError(
            f"{lags} lag(s) do not suit a series of {steps:,} step(s) and {channels:,} channel(s). "
            f"It needs more steps than lags, and (lags + 1) x channels up to "
            f"{MOST_SPANNED_CELLS:,}. Check the axis of time, or lower the lags."
        )
    return lags


def _innovations(root: Floats, steps: int, channels: int) -> sparse.csr_array:
    """B. The first steps are regressed on the fewer steps that come before them."""
    inverse = solve_triangular(root, np.eye(len(root)), lower=True)
    size, span = steps * channels, len(root)
    lines = np.arange(size)
    shift = np.maximum(0, lines // channels * channels - (span - channels))
    entries, columns = inverse[lines - shift], shift[:, None] + np.arange(span)
    return sparse.csr_array((entries.ravel(), (lines.repeat(span), columns.ravel())), (size, size))
