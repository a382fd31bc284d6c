"""The kernels' weights and the players' relevance, by maximum posterior density."""

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from apportion.estimators.surrogate.kernels import ProductKernel
from apportion.estimators.surrogate.parts import ODD, GamePart, as_signs
from apportion.estimators.surrogate.prior import Prior
from apportion.game import Floats

# Standard deviations of the priors on logarithms: of a family's weight, of its two parities around
# that, and of a player's relevance.
FAMILY_SPREAD, PARITY_SPREAD, RELEVANCE_SPREAD = 2.0, 0.8, 1.2
# A single optimum overfits where an average does not, so it is held closer.
BEST_RELEVANCE_SPREAD = 0.8
# Added to a covariance's diagonal, relative to its mean, so that rounding leaves it definite.
JITTER = 1e-11


def best_prior(prior: Prior, parts: list[GamePart], steps: int) -> Prior:
    objective = NegativeLogPosterior(prior, parts, BEST_RELEVANCE_SPREAD)
    return _optimum(objective, np.zeros(objective.size), steps)


def plausible_priors(
    prior: Prior, parts: list[GamePart], steps: int, count: int, rng: np.random.Generator
) -> list[Prior]:
    """The optima under randomly shifted hyperpriors, which are near to a posterior sample."""
    objective = NegativeLogPosterior(prior, parts, RELEVANCE_SPREAD)
    shifts = rng.standard_normal((count // 2, objective.size))
    return [_optimum(objective, centre, steps) for centre in (*shifts, *-shifts)]


def _optimum(objective: "NegativeLogPosterior", centre: Floats, steps: int) -> Prior:
    best = minimize(
        objective,
        centre / objective.units,
        args=(centre,),
        method="L-BFGS-B",
        jac=True,
        bounds=np.column_stack([-8 / objective.units, 8 / objective.units]),
        options={"maxfun": steps, "maxiter": steps, "ftol": 1e-5, "maxcor": 20},
    )
    weights, relevance = objective.unpack(best.x * objective.units)
    tuned = []
    for component, weight in zip(objective.prior, weights, strict=True):
        kernel = component.kernel
        if isinstance(kernel, ProductKernel):
            kernel = kernel._replace(relevance=relevance)
        tuned.append(component._replace(kernel=kernel, weight=weight))
    return tuned


def cholesky(covariance: Floats) -> Floats:
    """The lower factor, with as little jitter as it takes."""
    jitter = JITTER * covariance.diagonal().mean()
    while True:
        covariance.flat[:: len(covariance) + 1] += jitter
        factor, failed = lapack.dpotrf(covariance.T, lower=True)
        if not failed or not np.isfinite(jitter):
            return factor
        jitter *= 100


def invert(factor: Floats) -> Floats:
    """The inverse of a matrix, from its lower factor."""
    lower = lapack.dpotri(factor, lower=True)[0]
    inverse = lower + lower.T
    inverse.flat[:: len(inverse) + 1] /= 2
    return inverse


class NegativeLogPosterior:
    """Minus the log posterior density of the hyperparameters, with its gradient."""

    def __init__(self, prior: Prior, parts: list[GamePart], spread: float) -> None:
        self.prior, self.parts, self.spread = prior, parts, spread
        self.signs = as_signs(parts[0].coalitions)
        self.smooth = {
            i: x.kernel for i, x in enumerate(prior) if isinstance(x.kernel, ProductKernel)
        }
        self.relevance = next(iter(self.smooth.values())).relevance
        # The covariances that relevance does not change, and the envelopes of those that it does.
        self.fixed = {
            i: x.kernel.covariance(self.signs, self.signs)
            for i, x in enumerate(prior)
            if i not in self.smooth
        }
        self.envelopes = {
            i: np.outer(*[kernel.envelope_at(self.signs)] * 2)
            for i, kernel in self.smooth.items()
            if kernel.envelope is not None
        }
        families = sorted({x.family for x in prior if x.family})
        shared = np.array([[x.family == family for family in families] for x in prior])
        own = np.diag(shared.any(1))
        self.mixing = np.hstack([FAMILY_SPREAD * shared, PARITY_SPREAD * own])
        self.size = self.mixing.shape[1] + len(self.relevance)
        # Steps are measured in rough posterior deviations, so that few of them are needed.
        pull = np.concatenate([(self.mixing**2).max(0) / 4, self.relevance * spread**2])
        self.units = (1 + pull * len(self.signs) ** 0.7) ** -0.5

    def unpack(self, point: Floats) -> tuple[Floats, Floats]:
        """The weights and the relevance at a point whose prior is standard normal."""
        for_weights, for_players = np.split(point, [self.mixing.shape[1]])
        weights = np.exp(self.mixing @ for_weights) * [x.weight for x in self.prior]
        relevance = self.relevance * np.exp(self.spread * for_players)
        return weights, relevance / relevance.sum()

    def __call__(self, steps: Floats, centre: Floats) -> tuple[float, Floats]:
        point = steps * self.units
        weights, relevance = self.unpack(point)
        agreement = (self.signs * relevance) @ self.signs.T
        reaches = {kernel.reach for kernel in self.smooth.values()}
        shapes = {reach: _cosh_and_sinh(reach * agreement) for reach in reaches}
        cost, by_weight = ((point - centre) ** 2).sum() / 2, np.zeros(len(weights))
        by_agreement = np.zeros_like(agreement)
        for part in self.parts:
            used = [i for i, x in enumerate(self.prior) if x.parity in part.parities]
            grams, heights = {}, {}
            for i in used:
                kernel = self.smooth.get(i)
                gram = shapes[kernel.reach][kernel.parity == ODD] if kernel else self.fixed[i]
                grams[i] = gram * self.envelopes[i] if i in self.envelopes else gram
                heights[i] = weights[i] * (kernel.height if kernel else 1.0)
            covariance = np.zeros_like(agreement)
            for i in used:
                _accumulate(covariance, heights[i], grams[i])
            part_cost, pull = _misfit(covariance, part.payoffs)
            cost += part_cost
            for i in used:
                by_weight[i] = heights[i] * np.vdot(pull, grams[i])
                if kernel := self.smooth.get(i):
                    rate = pull * shapes[kernel.reach][kernel.parity != ODD]
                    if i in self.envelopes:
                        rate *= self.envelopes[i]
                    _accumulate(by_agreement, heights[i] * kernel.reach, rate)
        by_share = ((by_agreement @ self.signs) * self.signs).sum(0)
        by_player = self.spread * relevance * (by_share - by_share @ relevance)
        slope = point - centre + np.concatenate([by_weight @ self.mixing, by_player])
        return cost, self.units * slope


def _misfit(covariance: Floats, payoffs: Floats) -> tuple[float, Floats]:
    """Minus the outputs' mean log likelihood, and its gradient in the covariance."""
    factor = cholesky(covariance)
    pull = invert(factor)
    duals = pull @ payoffs
    outputs = payoffs.shape[1]
    pull -= (duals / outputs) @ duals.T
    pull /= 2
    return np.log(factor.diagonal()).sum() + np.vdot(duals, payoffs) / outputs / 2, pull


def _cosh_and_sinh(exponents: Floats) -> tuple[Floats, Floats]:
    rising = np.exp(exponents, out=exponents)
    falling = 0.5 / rising
    rising /= 2
    return rising + falling, rising - falling


def _accumulate(total: Floats, weight: float, term: Floats) -> None:
    blas.daxpy(term.ravel(), total.ravel(), a=weight)
