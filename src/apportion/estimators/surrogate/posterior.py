"""A Gaussian process conditioned on one part of a game."""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from apportion.estimators.surrogate.parts import Part, as_signs
from apportion.estimators.surrogate.prior import Prior, kernels_of
from apportion.estimators.surrogate.tuning import cholesky
from apportion.game import BATCH_CELLS, Flags, Floats

# How many residuals the prior's own scale is worth.
PRIOR_ROWS = 4


class Posterior:
    def __init__(self, prior: Prior, part: Part, optimism: float = 1.0) -> None:
        self.prior, self.part, self.optimism = kernels_of(prior, part.parities), part, optimism
        self.signs = as_signs(part.coalitions)
        self.factor = cholesky(self._covariance(self.signs, self.signs))

    @cached_property
    def duals(self) -> Floats:
        """(k, outputs) the weight of each observation's covariance in the mean."""
        return cho_solve((self.factor, True), self.part.payoffs, check_finite=False)

    def predict(self, coalitions: Flags) -> Floats:
        """(k, outputs)"""
        step = max(1, BATCH_CELLS // len(self.signs))
        blocks = (coalitions[start : start + step] for start in range(0, len(coalitions), step))
        return np.vstack([self._covariance(as_signs(b), self.signs) @ self.duals for b in blocks])

    def estimate(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """The values and their variances, each (terms, outputs)."""
        # The values are linear in the payoffs, so the error on any game of the prior can be read.
        weights = cho_solve((self.factor, True), self._with_values(self.signs), check_finite=False)
        variances = np.zeros(weights.shape[1])
        for ingredient in self.prior:
            probes = ingredient.kernel.probes(rng)
            errors = probes.values - probes.at(self.signs).T @ weights
            variances += ingredient.weight * (errors**2).sum(0)
        return weights.T @ self.part.payoffs, np.outer(variances, self._surprise)

    def calibrated(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """`estimate`, widened if the later observations moved the values more than expected.

        Leave-one-out residuals miss a bias that all the observations share. The fit to the earlier
        ones has that bias more strongly, and so drifts.
        """
        values, variances = self.estimate(rng)
        count, n = self.signs.shape
        if count <= n + PRIOR_ROWS:
            return values, variances
        earlier = Posterior(self.prior, self.part.rows(slice((count + n) // 2)), self.optimism)
        before, doubt = earlier.estimate(rng)
        doubt *= self._surprise / earlier._surprise
        expected = np.maximum(doubt.sum(0) - variances.sum(0), 0.2 * doubt.sum(0))
        drift = ((values - before) ** 2).sum(0) / (expected + 1e-300)
        return values, variances * np.maximum(drift, 1)

    def prospects(self, candidates: Flags) -> tuple[Floats, Floats]:
        """The covariance (k, k) of the candidates' payoffs, and that (k, terms) with the values."""
        signs = as_signs(candidates)
        known = self._whiten(self._covariance(signs, self.signs).T)
        with_values = self._with_values(np.vstack([signs, self.signs]))
        with_values = with_values[: len(signs)] - known.T @ self._whiten(with_values[len(signs) :])
        return self._covariance(signs, signs) - known.T @ known, with_values

    @cached_property
    def _surprise(self) -> Floats:
        """(outputs,) the leave-one-out residuals' mean square, over what the prior expects."""
        root = lapack.dtrtri(self.factor, lower=True)[0]
        precision = np.einsum("ij,ij->j", root, root)
        squares = (self.duals**2 / precision[:, None]).mean(0)
        # The first n residuals mostly repeat each other, and a few cannot overrule the prior.
        spare = max(len(precision) - self.signs.shape[1], 0)
        return self.optimism * (spare * squares + PRIOR_ROWS) / (spare + PRIOR_ROWS)

    def _whiten(self, columns: Floats) -> Floats:
        return solve_triangular(self.factor, columns, lower=True, check_finite=False)

    def _covariance(self, left: Floats, right: Floats) -> Floats:
        total = np.zeros((len(left), len(right)))
        for ingredient in self.prior:
            term = ingredient.kernel.covariance(left, right)
            term *= ingredient.weight
            total += term
        return total

    def _with_values(self, signs: Floats) -> Floats:
        first, *others = (x.weight * x.kernel.with_values(signs) for x in self.prior)
        return sum(others, first)
