"""A Gaussian process conditioned on one part of a game."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cho_solve, lapack, solve_triangular

from apportion.estimators.surrogate.covariance import Gram, cholesky
from apportion.estimators.surrogate.parts import GamePart, as_signs
from apportion.estimators.surrogate.prior import Prior, kernels_of, relevance_of, weights_of
from apportion.game import BATCH_CELLS, Flags, Floats


class ValueUpdates(NamedTuple):
    """The values as a sum of independent steps, one for each of k observations in turn."""

    gains: Floats  # (k, terms) how far an innovation of 1 moves each value
    innovations: Floats  # (k, outputs) each payoff less its forecast, in standard deviations
    values: Floats  # (terms, outputs)
    variances: Floats  # (terms,) if the game were drawn from the prior
    leverage: Floats  # (terms,) the variance that noise of 1 in every payoff would add


class Posterior:
    def __init__(self, prior: Prior, part: GamePart, gram: Gram | None = None) -> None:
        self.prior, self.part = kernels_of(prior, part.parities), part
        self.signs = as_signs(part.coalitions)
        self._gram = gram or Gram(self.prior, self.signs)
        self._tuning = weights_of(self.prior), relevance_of(self.prior)
        covariance = self._gram.between(self._gram, *self._tuning)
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
        grams = (Gram(self.prior, as_signs(block)) for block in blocks)
        return np.vstack([gram.between(self._gram, *self._tuning) @ self.duals for gram in grams])

    def read(self, rng: np.random.Generator, share: float = 1.0) -> ValueUpdates:
        gains = self._whiten(self._gram.with_values(self.prior))
        # The values are linear in the payoffs, so the error on any game of the prior can be read.
        weights = solve_triangular(self.factor, gains, trans="T", lower=True, check_finite=False)
        variances = np.zeros(weights.shape[1])
        for component in self.prior:
            probes = component.kernel.probes(rng, share)
            errors = probes.values - probes.at(self.signs).T @ weights
            variances += component.weight * (errors**2).sum(0)
        payoffs, leverage = self.part.payoffs, np.einsum("ij,ij->j", weights, weights)
        return ValueUpdates(gains, self._whiten(payoffs), weights.T @ payoffs, variances, leverage)

    def left_out(self) -> tuple[Floats, Floats]:
        """Each payoff less the others' forecast (k, outputs), and that one's deviation (k,)."""
        root = lapack.dtrtri(self.factor, lower=True)[0]
        precision = np.einsum("ij,ij->j", root, root)
        return self.duals / precision[:, None], precision**-0.5

    def candidate_covariances(self, gram: Gram) -> tuple[Floats, Floats]:
        """The candidates' covariance (its upper triangle), and theirs with the values."""
        known = self._whiten(gram.between(self._gram, *self._tuning).T)
        gains = self._whiten(self._gram.with_values(self.prior))
        with_values = gram.with_values(self.prior) - known.T @ gains
        own = gram.between(gram, *self._tuning).T
        return blas.dsyrk(-1.0, known, 1.0, own, trans=1, lower=1, overwrite_c=1).T, with_values

    def _whiten(self, columns: Floats) -> Floats:
        return solve_triangular(self.factor, columns, lower=True, check_finite=False)


def posteriors(priors: list[Prior], part: GamePart) -> list[Posterior]:
    """Under several tunings of one prior."""
    gram = Gram(kernels_of(priors[0], part.parities), as_signs(part.coalitions))
    return [Posterior(prior, part, gram) for prior in priors]
