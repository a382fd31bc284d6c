"""A Gaussian process conditioned on one part of a game."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack, solve_triangular

from apportion.estimators.surrogate.parts import GamePart, as_signs
from apportion.estimators.surrogate.prior import Prior, kernels_of
from apportion.estimators.surrogate.tuning import cholesky
from apportion.game import BATCH_CELLS, Flags, Floats


class ValueUpdates(NamedTuple):
    """The values as a sum of independent steps, one for each of k observations in turn."""

    gains: Floats  # (k, terms) how far an innovation of 1 moves each value
    innovations: Floats  # (k, outputs) each payoff less its forecast, in standard deviations
    values: Floats  # (terms, outputs)
    variances: Floats  # (terms,) if the game were drawn from the prior
    leverage: Floats  # (terms,) the variance that noise of 1 in every payoff would add


class Posterior:
    def __init__(self, prior: Prior, part: GamePart) -> None:
        self.prior, self.part = kernels_of(prior, part.parities), part
        self.signs = as_signs(part.coalitions)
        covariance = self._covariance(self.signs, self.signs)
        self.mean_variance = covariance.diagonal().mean()
        self.factor = cholesky(covariance)

    @cached_property
    def duals(self) -> Floats:
        """(k, outputs) the weight of each observation's covariance in the mean."""
        return cho_solve((self.factor, True), self.part.payoffs, check_finite=False)

    def predict(self, coalitions: Flags) -> Floats:
        """(k, outputs)"""
        step = max(1, BATCH_CELLS // len(self.signs))
        blocks = (coalitions[start : start + step] for start in range(0, len(coalitions), step))
        return np.vstack([self._covariance(as_signs(b), self.signs) @ self.duals for b in blocks])

    def read(self, rng: np.random.Generator) -> ValueUpdates:
        gains = self._whiten(self._with_values(self.signs))
        # The values are linear in the payoffs, so the error on any game of the prior can be read.
        weights = solve_triangular(self.factor, gains, trans="T", lower=True, check_finite=False)
        variances = np.zeros(weights.shape[1])
        for component in self.prior:
            probes = component.kernel.probes(rng)
            errors = probes.values - probes.at(self.signs).T @ weights
            variances += component.weight * (errors**2).sum(0)
        payoffs, leverage = self.part.payoffs, np.einsum("ij,ij->j", weights, weights)
        return ValueUpdates(gains, self._whiten(payoffs), weights.T @ payoffs, variances, leverage)

    def left_out(self) -> tuple[Floats, Floats]:
        """Each payoff less the others' forecast (k, outputs), and that one's deviation (k,)."""
        root = lapack.dtrtri(self.factor, lower=True)[0]
        precision = np.einsum("ij,ij->j", root, root)
        return self.duals / precision[:, None], precision**-0.5

    def candidate_covariances(self, candidates: Flags) -> tuple[Floats, Floats]:
        """The covariance (k, k) of the candidates' payoffs, and that (k, terms) with the values."""
        signs = as_signs(candidates)
        known = self._whiten(self._covariance(signs, self.signs).T)
        with_values = self._with_values(np.vstack([signs, self.signs]))
        with_values = with_values[: len(signs)] - known.T @ self._whiten(with_values[len(signs) :])
        return self._covariance(signs, signs) - known.T @ known, with_values

    def _whiten(self, columns: Floats) -> Floats:
        return solve_triangular(self.factor, columns, lower=True, check_finite=False)

    def _covariance(self, left: Floats, right: Floats) -> Floats:
        total = np.zeros((len(left), len(right)))
        for component in self.prior:
            term = component.kernel.covariance(left, right)
            term *= component.weight
            total += term
        return total

    def _with_values(self, signs: Floats) -> Floats:
        first, *others = (x.weight * x.kernel.with_values(signs) for x in self.prior)
        return sum(others, first)
