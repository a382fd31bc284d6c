"""Values from complementary contributions, v(S) - v(complement), with Neyman allocation.

A symmetric semivalue is a weighted sum, over sizes, of the mean contribution of the coalitions that
hold the player (Zhang and others, 2023), so each pair informs every player. That mean is
taken from a covariance, which needs no minimum count per player and size. All pairs of one player
against the rest come first: they give an additive game, and only what it leaves is sampled.
"""

from collections.abc import Iterator

import numpy as np

from apportion.estimands import Estimand, Semivalue
from apportion.estimators.base import Estimate, Evaluations
from apportion.estimators.estimator import Estimator
from apportion.estimators.samplers.strata import Strata, Stratum
from apportion.estimators.variance import ratio, widening
from apportion.game import Flags, Floats

# Pairs of each size before their variances steer the allocation.
_PILOT = 3


class Complementary(Estimator):
    name = "complementary"
    requirement = "a semivalue that weighs small and large coalitions alike, as Shapley does"

    def supports(self, estimand: Estimand, n: int) -> bool:
        if not isinstance(estimand, Semivalue):
            return False
        chances = estimand.size_chances(n - 1)
        return np.allclose(chances, chances[::-1], rtol=0, atol=1e-8)

    def prepare(self) -> None:
        assert isinstance(self.estimand, Semivalue)
        n, chances = self.n, self.estimand.size_chances(self.n - 1)
        self._strata = strata = Strata(n, self.seed)
        share = strata.sizes / n
        inside, outside = (chances[strata.sizes - less] * strata.sides / 2 for less in (1, 0))
        # A stratum adds its mean contribution, and its covariance with the player, at these rates.
        self._of_mean, self._of_covariance = (
            inside - outside,
            inside / share + outside / (1 - share),
        )
        self._of_total = chances[-1]
        self._reach = self._of_mean**2 + self._of_covariance**2 * share * (1 - share)
        self._least = np.minimum(np.where(strata.sizes == 1, n, _PILOT), strata.capacities)

    @property
    def least_budget(self) -> int:
        return 2 + 2 * int(self._least.sum())

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        strata, counts = self._strata, np.zeros_like(self._least)
        chosen = np.repeat(np.arange(len(counts)), self._least)
        while len(chosen):
            yield strata.batch(counts, chosen)
            counts = counts + strata.tally(chosen)
            _, residuals = self._without_additive_part(strata.held(seen), seen)
            noise = self._noise(residuals).sum(1)
            # A size that shows no variance in a small sample still gets some pairs.
            shares = np.sqrt(self._reach * (noise + 0.2 * noise.mean() if noise.any() else 1))
            chosen = strata.allot(counts, shares, strata.batch_size(counts))

    def fit(self, seen: Evaluations) -> Estimate:
        strata = self._strata.required(seen, self._least, self)
        additive, residuals = self._without_additive_part(strata, seen)
        values = additive + self._of_total * (seen.payoffs[1] - seen.payoffs[0] - additive.sum(0))
        own, freedoms = np.zeros_like(values), np.empty((len(strata), 1))
        for index, stratum in enumerate(residuals):
            count, members = len(stratum.contrasts), stratum.coalitions - stratum.size / self.n
            mean, departures, freedom = self._centred(stratum)
            # Among N pairs drawn without replacement, a centred covariance needs (N - 1) / N.
            finite = 1 - (count - freedom) / self._strata.capacities[index]
            scale = self._of_covariance[index] * finite / freedom
            values += self._of_mean[index] * mean + scale * members.T @ departures
            rates = (self._of_mean[index] + self._of_covariance[index] * members) ** 2
            own += stratum.unseen / freedom**2 * rates.T @ departures**2
            freedoms[index] = freedom
        sensitivities = self._reach * [stratum.unseen for stratum in strata]
        parts = sensitivities[:, None] / freedoms * self._noise(residuals)
        pooled = parts.sum(0)
        # The additive part's factor takes one degree of freedom, and the pooling adds none.
        effective = np.maximum(ratio(pooled**2, (parts**2 / freedoms).sum(0)) - 3, 0)
        # A player's own squares miss the coalitions that it was never drawn into.
        return Estimate(values, np.sqrt(np.maximum(pooled, own) * widening(effective)))

    def _without_additive_part(
        self, strata: list[Stratum], seen: Evaluations
    ) -> tuple[Floats, list[Stratum]]:
        """The values of an additive game that is close to this one, and the contrasts it leaves."""
        singles = strata[0]
        gains = singles.coalitions.T @ (singles.contrasts + seen.payoffs[1] - seen.payoffs[0]) / 2
        guesses = [s._replace(contrasts=(2.0 * s.coalitions - 1) @ gains) for s in strata]
        # Effects at the ends can be far larger than elsewhere, so one common factor is fitted.
        products, squares = np.zeros((2, gains.shape[1]))
        for stratum, guess, reach in zip(strata[1:], guesses[1:], self._reach[1:], strict=True):
            (_, actual, freedom), (_, guessed, _) = self._centred(stratum), self._centred(guess)
            products += reach / freedom * (actual * guessed).sum(0)
            squares += reach / freedom * (guessed**2).sum(0)
        # Where the gains are all equal, the guesses vary by rounding alone and the factor is 1.
        rounding = 1e-12 * self._reach.sum() * (gains**2).sum(0)
        factor = ratio(products + rounding, squares + rounding)
        return factor * gains, [
            stratum._replace(contrasts=stratum.contrasts - factor * guess.contrasts)
            for stratum, guess in zip(strata, guesses, strict=True)
        ]

    def _centred(self, stratum: Stratum) -> tuple[Floats | float, Floats, int]:
        """The mean contrast, the departures from it, and their degrees of freedom."""
        if 2 * stratum.size == self.n:  # either coalition of a pair is as likely: the mean is 0
            return 0.0, stratum.contrasts, len(stratum.contrasts)
        mean = stratum.contrasts.mean(0)
        return mean, stratum.contrasts - mean, len(stratum.contrasts) - 1

    def _noise(self, strata: list[Stratum]) -> Floats:
        """The variance (strata, outputs) of a contrast; that of all strata counts as one pair."""
        _, departures, freedom = zip(*map(self._centred, strata), strict=True)
        squares = np.array([(part**2).sum(0) for part in departures])
        return (squares + squares.sum(0) / sum(freedom)) / (np.array(freedom)[:, None] + 1)
