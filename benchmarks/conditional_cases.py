"""What the benchmarks of conditional games share."""

import numpy as np
from lightgbm import LGBMRegressor


def boosted_case(columns, count=6000):
    """100 trees of 31 leaves, fitted to a target with interactions over correlated columns."""
    rng = np.random.default_rng(0)
    cov = 0.6 ** np.abs(np.subtract.outer(range(columns), range(columns)))
    X = rng.multivariate_normal(np.zeros(columns), cov, count)
    y = X @ rng.normal(size=columns) / 2 + X[:, 0] * X[:, 3] + 2 * np.sin(X[:, 1] + X[:, 5])
    return LGBMRegressor(verbose=-1, random_state=0).fit(X, y + rng.normal(size=count) / 2), X


def relative_error(values, reference):
    """The root mean square, over rows, of norm(values - reference) / norm(reference)."""
    shares = np.linalg.norm(values - reference, axis=1) / np.linalg.norm(reference, axis=1)
    return np.sqrt(np.mean(shares**2))
