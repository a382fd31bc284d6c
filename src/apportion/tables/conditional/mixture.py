"""Choosing a Gaussian mixture's size and covariance form by BIC."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from apportion.game import Floats
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.normal import MixtureSampler, Normal, fit_normal

SIZES = (2, 3, 4, 6, 8, 12)
FORMS = ("tied", "diag", "full")
# The search runs on at most this many rows. The winner is then fitted to them all.
SEARCHED_ROWS = 3000


def fit_mixture(training: Training) -> tuple[MixtureSampler, dict[str, Any]]:
    """The sampler, and what was chosen."""
    single = fit_normal(training.table.matrix, training)
    rows = training.table.matrix[training.resampled(len(training.table))]
    matrix = (rows - single.mean) / single.scale
    with warnings.catch_warnings():
        # A fit that stops early is still a density, and is judged like the others.
        warnings.simplefilter("ignore", ConvergenceWarning)
        best = _search(np.random.default_rng(0).permutation(matrix)[:SEARCHED_ROWS], training.size)
        if best is None:
            return MixtureSampler(np.ones(1), [single]), {"components": 1, "covariance": "full"}
        best.set_params(warm_start=True, max_iter=30, tol=1e-4).fit(matrix)
    covs = best.covariances_
    if best.covariance_type == "diag":
        covs = covs[:, None] * np.eye(matrix.shape[1])
    elif best.covariance_type == "tied":
        covs = [covs] * best.n_components
    scale = np.where(np.ptp(matrix, axis=0) > 0, single.scale, 0)  # a constant stays one
    components = [
        Normal(single.mean + mean * scale, cov * np.outer(scale, scale))
        for mean, cov in zip(best.means_, covs, strict=True)
    ]
    choices = {"components": best.n_components, "covariance": best.covariance_type}
    return MixtureSampler(best.weights_, components), choices


def _search(matrix: Floats, size: float) -> GaussianMixture | None:
    """The best mixture, or None if a single Gaussian does as well."""

    def fitted(components: int, form: str) -> tuple[float, GaussianMixture]:
        model = GaussianMixture(
            components, covariance_type=form, reg_covar=1e-4, max_iter=50, random_state=0
        )
        return model.fit(matrix).bic(matrix), model

    sizes = [count for count in SIZES if count * (matrix.shape[1] + 2) <= size / 2]
    if not sizes:
        return None
    best, least = None, fitted(1, "full")[0]
    for form in FORMS:
        previous = np.inf
        for components in sizes:
            bic, model = fitted(components, form)
            if bic < least:
                best, least = model, bic
            if bic >= previous:
                break
            previous = bic
    return best
