"""The population that absent columns are drawn from."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from apportion.data.labels import by_index
from apportion.data.noise import normal_draws, square_root
from apportion.data.table import Table
from apportion.errors import InputError, listing
from apportion.game import Draws, Floats, Ints

# A known population's fixed sample is this many blocks of draws.
BLOCKS, BLOCK_ROWS = 16, 1024
MOST_NORMAL_COLUMNS = 500


class Background:
    """The rows that absent columns are taken from, with a weight for each.

    Parameters
    ----------
    table : array, DataFrame or sparse matrix
        The rows. They are copied.
    weights : array-like of shape (rows,), optional
        Not negative, and equal by default. They need not add up to 1. A pandas Series is matched
        with a DataFrame's rows by their index.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> background = ap.Background(np.array([[0.0], [4.0]]), weights=[3, 1])
    >>> ap.explain(lambda t: t[:, 0], np.array([[3.0]]), background=background).base_value
    array([1.])
    """

    # Whether it is a known distribution, of which `table` is only a sample.
    is_distribution = False

    def __init__(self, table: Any, weights: ArrayLike | None = None) -> None:
        self.table = table if isinstance(table, Table) else Table.read(table, "background")
        self.weights = _as_weights(by_index(weights, table, "weights"), len(self.table))

    def aligned(self, columns: Ints, rows: Table) -> Self:
        """These of its columns, typed to hold `rows` too."""
        aligned = copy.copy(self)
        aligned.table = self.table.select(columns).conformed_to(rows)
        return aligned

    def fingerprint(self) -> str:
        return self.table.fingerprint(self.weights)

    def __repr__(self) -> str:
        count = len(self.table)
        weighted = " weighted" * bool(np.ptp(self.weights))
        return f"{count:,}{weighted} row{'s' * (count > 1)}"


class Gaussian(Background):
    """A known normal population, in place of a background table.

    Where a game needs rows of the population, as the rank scale does, it gets a fixed sample.

    Parameters
    ----------
    mean : array-like of shape (columns,)
        Up to 500 columns. A pandas Series names them.
    cov : array-like of shape (columns, columns)
        Symmetric and positive semi-definite. A DataFrame names the columns.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> population = ap.Gaussian([0, 1], [[1, 0.5], [0.5, 1]])
    >>> result = ap.explain(lambda t: t.sum(axis=1), np.array([[2.0, 2.0]]), background=population)
    >>> result.values.round(2)
    array([[2., 1.]])
    """

    is_distribution = True

    def __init__(self, mean: ArrayLike, cov: ArrayLike) -> None:
        labelled: Any = next((x for x in (mean, cov) if hasattr(x, "loc")), None)
        names = None if labelled is None else list(labelled.index)
        try:
            cov = cov.loc[names, names] if hasattr(cov, "loc") else cov
            self.mean = np.array(mean, dtype=np.float64, ndmin=1)
            self.cov = np.array(cov, dtype=np.float64, ndmin=2)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"A Gaussian's mean and cov must be numbers, for the same columns: {error}."
            ) from error
        _check_moments(self.mean, self.cov)
        blocks = [normal_draws(Draws(k, 1, BLOCK_ROWS), len(self.mean))[0] for k in range(BLOCKS)]
        sample = self.mean + np.vstack(blocks) @ square_root(self.cov)
        if names is None:
            super().__init__(sample)
        else:
            import pandas as pd

            super().__init__(pd.DataFrame(sample, columns=names))

    def aligned(self, columns: Ints, rows: Table) -> Self:
        if categories := [c.name for c in rows.columns if c.is_category]:
            raise InputError(
                f"A Gaussian population has only numbers, but the rows have the categories "
                f"{listing(categories)}. Pass a table as the background."
            )
        aligned = super().aligned(columns, rows)
        aligned.mean, aligned.cov = self.mean[columns], self.cov[np.ix_(columns, columns)]
        return aligned

    def fingerprint(self) -> str:
        return self.table.holding(self.cov).fingerprint(self.mean)

    def __repr__(self) -> str:
        return f"Gaussian of {len(self.mean)} column{'s' * (len(self.mean) > 1)}"


def _check_moments(mean: Floats, cov: Floats) -> None:
    if mean.ndim != 1 or cov.shape != 2 * mean.shape or not 0 < len(mean) <= MOST_NORMAL_COLUMNS:
        raise InputError(
            f"A Gaussian takes a mean (d,) and a cov (d, d), for d from 1 to "
            f"{MOST_NORMAL_COLUMNS}, not shapes {mean.shape} and {cov.shape}."
        )
    if not (np.isfinite(mean).all() and np.isfinite(cov).all()):
        raise InputError("A Gaussian's mean and cov must be finite. Replace NaN and infinity.")
    scale = np.sqrt(np.abs(cov.diagonal()))
    scaled = cov / np.outer(*2 * [np.where(scale > 0, scale, 1)])
    if not np.allclose(scaled, scaled.T, atol=1e-6) or np.linalg.eigvalsh(scaled)[0] < -1e-6:
        raise InputError(
            "A Gaussian's cov must be symmetric and positive semi-definite. Check its "
            "correlations, or estimate it with np.cov(table, rowvar=False)."
        )


def as_background(background: Any) -> Background:
    return background if isinstance(background, Background) else Background(background)


def _as_weights(weights: ArrayLike | None, count: int) -> Floats:
    try:
        given = np.ones(count) if weights is None else np.array(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The background's weights must be numbers: {error}.") from error
    if given.shape != (count,):
        raise InputError(
            f"The background has {count} rows but weights of shape {given.shape}. Give one per row."
        )
    if not (np.isfinite(given).all() and given.min() >= 0 and given.max() > 0):
        raise InputError(
            "The background's weights must be finite, not negative and not all zero, but they "
            f"range from {given.min()} to {given.max()}."
        )
    return given / given.sum()
