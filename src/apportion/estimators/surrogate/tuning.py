"""The kernels' weights and the players' relevance, by maximum posterior density.

Each step is MacKay's: it moves a parameter by the ratio of the degrees of freedom that the payoffs
show to those that the prior expects. That takes long strides, and needs no line search.
"""

import numpy as np

from apportion.estimators.surrogate.covariance import Gram
from apportion.estimators.surrogate.kernels import ProductKernel
from apportion.estimators.surrogate.parts import GamePart, as_signs
from apportion.estimators.surrogate.prior import Prior, WeightedKernel, relevance_of, weights_of
from apportion.game import Floats

# Standard deviations of the priors on logarithms: of a family's weight, and of its two parities
# around that. For a player's relevance it is 1.
FAMILY_SPREAD, PARITY_SPREAD = 2.5, 0.4
# A parameter's stride grows while its slope keeps its sign, and shrinks when it overshoots.
FIRST_STRIDE, LONGEST_STRIDE, LONGER, SHORTER = 1.3, 4.0, 1.7, 0.5
LONGEST_STEP = 3.0


class Tuner:
    """A point holds logarithms of multiples of the prior's relevance, then of its weights."""

    def __init__(self, prior: Prior, parts: list[GamePart]) -> None:
        self.prior, self.weights, self.relevance = prior, weights_of(prior), relevance_of(prior)
        self.n = len(self.relevance)
        self.size = self.n + len(prior)
        self.parts = []
        for part in parts:
            used = [i for i, x in enumerate(prior) if x.parity in part.parities]
            gram = Gram([prior[i] for i in used], as_signs(part.coalitions))
            self.parts.append((np.array(used), gram, part.payoffs))
        families = np.array([x.family for x in prior])
        related = FAMILY_SPREAD**2 * (families == families[:, None])
        self.covariance = related + PARITY_SPREAD**2 * np.eye(len(prior))
        self.precision = np.linalg.inv(self.covariance)

    def draw(self, rng: np.random.Generator) -> Floats:
        """A point from the hyperprior."""
        players, weights = np.split(rng.standard_normal(self.size), [self.n])
        return np.append(players, np.linalg.cholesky(self.covariance) @ weights)

    def optimum(self, start: Floats, centre: Floats, steps: int) -> Floats:
        """The best point, if the hyperprior is moved to `centre`."""
        n, point = self.n, start
        step, strides = np.zeros(self.size), np.full(self.size, FIRST_STRIDE)
        for _ in range(steps):
            slope, curvature = self._likelihood(point)
            away = point - centre
            slope[:n] -= away[:n]
            slope[n:] -= self.precision @ away[n:]
            turns = slope * step
            strides *= np.where(turns < 0, SHORTER, LONGER ** (turns > 0))
            curvature /= np.minimum(strides, LONGEST_STRIDE, out=strides)
            step[:n] = slope[:n] / (curvature[:n] + 1)
            step[n:] = np.linalg.solve(self.precision + np.diag(curvature[n:]), slope[n:])
            point = point + step.clip(-LONGEST_STEP, LONGEST_STEP)
        return point

    def _likelihood(self, point: Floats) -> tuple[Floats, Floats]:
        """The log likelihood's slopes, and curvatures that make a Newton step MacKay's."""
        weights, relevance = self._unpack(point)
        counts = np.full((2, self.size), 1e-12)
        for used, gram, payoffs in self.parts:
            by_player, by_weight, *_ = gram.counts(weights[used], relevance, payoffs)
            counts[:, : self.n] += by_player
            counts[:, self.n + used] += by_weight
        slope = (counts[1] - counts[0]) / 2
        curvature = (np.abs(slope) + 1e-15) / (np.abs(np.log(counts[1] / counts[0])) + 1e-15)
        slope[: self.n] -= relevance * slope[: self.n].sum()  # the relevance adds up to 1
        return slope, curvature

    def _unpack(self, point: Floats) -> tuple[Floats, Floats]:
        relevance = self.relevance * np.exp(point[: self.n].clip(-6, 6))
        return self.weights * np.exp(point[self.n :]), relevance / relevance.sum()

    def prior_at(self, point: Floats) -> Prior:
        weights, relevance = self._unpack(point)
        tuned = []
        for (kernel, parity, _, family), weight in zip(self.prior, weights, strict=True):
            if isinstance(kernel, ProductKernel):
                kernel = kernel._replace(relevance=relevance)
            tuned.append(WeightedKernel(kernel, parity, weight, family))
        return tuned
