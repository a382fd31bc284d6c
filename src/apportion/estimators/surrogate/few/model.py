"""The sparse model of one output: a few terms, the guide's slopes, effects of size, and noise."""

from typing import NamedTuple

import numpy as np

from apportion.estimators.surrogate.few.literals import FIRST_PLAYER, literal_table
from apportion.game import Flags, Floats, Ints

# The prior deviations, over the noise's, of the level, of each function of size, and of a slope
# that all players share.
SMOOTH_SCALES = np.r_[100.0, np.full(FIRST_PLAYER - 1, 1.4), 4.0]
SMOOTH = len(SMOOTH_SCALES)
# The factor on a guide's slopes has this prior mean and deviation.
TRUST, DOUBT = 1.0, 0.4
# The share of the relevance that ignores a guide, which may be wrong.
UNGUIDED = 0.2


class Models(NamedTuple):
    """Draws from the posterior."""

    terms: Ints  # (draws, slots, depth) literals
    variances: Floats  # (draws, slots) of the coefficients; 0 where a slot is off
    noise: Floats  # (draws,) its variance

    def chances_of_players(self, n: int, least: float = 0.0) -> Floats:
        """(n,) the mean number of terms that name each player, of those above a prior variance."""
        literals = self.terms[self.variances > least].ravel() - FIRST_PLAYER
        return np.bincount(literals[literals >= 0] % n, minlength=n) / len(self.terms)


class Observed:
    """One output's payoffs, in units of their deviation, and what a guide expects."""

    def __init__(self, coalitions: Flags, payoffs: Floats, guide: Floats | None = None) -> None:
        n = coalitions.shape[1]
        self.coalitions, self.level, self.scale = coalitions, payoffs.mean(), payoffs.std() or 1.0
        self.table, self.weights = literal_table(coalitions), noise_weights(coalitions)
        self.slopes, self.relevance = np.zeros(n), np.full(n, 1 / n)
        if guide is not None and guide.any():
            self.slopes = guide / self.scale
            self.relevance = UNGUIDED / n + (1 - UNGUIDED) * np.abs(guide) / np.abs(guide).sum()
        # What is left to explain, once the guide has its usual weight.
        self.payoffs = (payoffs - self.level) / self.scale - TRUST * self.score(coalitions)
        self.weighted = self.payoffs * self.weights
        self._fixed = self._fixed_features(coalitions, self.table)

    def score(self, coalitions: Flags) -> Floats:
        return (coalitions - 0.5) @ self.slopes

    def scales(self, models: Models) -> Floats:
        """(draws, features) prior deviations of the terms, the guide and the smooth features."""
        smooth = np.outer(np.sqrt(models.noise), SMOOTH_SCALES)
        return np.column_stack([np.sqrt(models.variances), np.full(len(smooth), DOUBT), smooth])

    def columns(self, models: Models, coalitions: Flags | None = None) -> Floats:
        """(draws, features, k) at these coalitions; by default, at those observed."""
        table, fixed = self.table, self._fixed
        if coalitions is not None:
            fixed = self._fixed_features(coalitions, table := literal_table(coalitions))
        return np.hstack([table[models.terms].prod(2), np.tile(fixed, (len(models.noise), 1, 1))])

    def features(self, models: Models) -> Floats:
        """The columns, scaled so that both their coefficients and the noise are standard normal."""
        scales = self.scales(models) / np.sqrt(models.noise)[:, None]
        return self.columns(models) * scales[..., None] * self.weights

    def _fixed_features(self, coalitions: Flags, table: Floats) -> Floats:
        return np.vstack([self.score(coalitions), table[:FIRST_PLAYER], coalitions.mean(1) - 0.5])


def noise_weights(coalitions: Flags) -> Floats:
    """(k,) one over the noise's scale. Coalitions near an end differ less among themselves."""
    share = coalitions.mean(1)
    return (0.3 + 2.8 * share * (1 - share)) ** -0.5
