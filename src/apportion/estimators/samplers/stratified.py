"""Each player's observed marginal contributions, averaged within each coalition size.

The sizes are weighted as the estimand weighs them, renormalised over those at which the player was
seen: equally for Shapley, by C(n - 1, k) / 2^(n - 1) for Banzhaf. Any two evaluated coalitions that
differ in one player count, whichever step of the design asked for them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from apportion.errors import BudgetError, argument
from apportion.estimands import Estimand, Semivalue
from apportion.estimators.base import Estimate, Evaluations
from apportion.estimators.estimator import Estimator
from apportion.estimators.replicates.choice import choose_design, replicate_budget
from apportion.estimators.replicates.walks import BalancedOrderings, UniformWalks
from apportion.estimators.samplers.marginals import Marginals
from apportion.estimators.samplers.strata import Strata
from apportion.estimators.variance import log_binomials, ratio, small_sample_share, widening
from apportion.game import Flags, Floats, Ints

NOTE = (
    "The stratified estimator is exact on additive games. It guarantees that Shapley values add up "
    "to prediction - base value only when every coalition has been evaluated."
)
# On reanalysis, the most weight that may lie on sizes at which no player was seen.
_MOST_UNSEEN = 0.05


class Stratified(Estimator):
    name = "stratified"
    requirement = "a semivalue with weights that are not negative"

    def supports(self, estimand: Estimand, n: int) -> bool:
        return isinstance(estimand, Semivalue) and bool((estimand.checked_rule(n)[1] >= 0).all())

    def prepare(self) -> None:
        n, estimand, seed = self.n, self.estimand, self.seed
        assert isinstance(estimand, Semivalue)
        self._chances = estimand.size_chances(n - 1)
        # Orderings visit every size; a single chance of presence needs only the sizes near it.
        narrow = len(estimand.checked_rule(n)[0]) == 1
        design = choose_design(estimand, n, n, 2 * n + 2) if narrow else BalancedOrderings()
        self._marginals = Marginals(design, n, seed)

    @property
    def least_budget(self) -> int:
        return replicate_budget(self._marginals.design, self.n)

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        return self._marginals.batches(seen)

    def fit(self, seen: Evaluations) -> Estimate:
        # Whatever else an archive holds, such as part of an enumeration, may be no random sample.
        if own := self._marginals.held(seen):
            seen, players = own, list(_contributions(own))
        else:
            seen, players = self._reused(seen)
        capacities = np.exp(np.minimum(log_binomials(self.n - 1), 100)).round()
        summaries = (_summary(player, self._chances, capacities) for player in players)
        found = _Summary(*map(np.array, zip(*summaries, strict=True)))
        # Contributions at opposite coalitions that err the same way count as one.
        noise = found.noise.sum(0)
        inflation = 1 + np.maximum(ratio(found.covariance.sum(0), noise), noise == 0)
        # A design makes one contribution per coalition. Any more come in clusters of near ones.
        inflation *= np.clip(sum(len(player.sizes) for player in players) / len(seen), 1, 1.6)
        # A player that has not varied may still jump as the others do, about once in its sample.
        floor = (
            found.sensitivity * ratio(found.fourth.sum(0), found.spread.sum(0)) / found.effective
        )
        variances = np.hypot(found.variance, floor) * inflation * widening(found.effective)
        magnitude = found.value**2 + (found.value**2).mean(0)
        variances += 2 * found.sensitivity * small_sample_share(found.effective / 2 - 1) * magnitude
        return Estimate(found.value, np.sqrt(variances), (NOTE,))

    def _reused(self, seen: Evaluations) -> tuple[Evaluations, list["_Contributions"]]:
        """Another design's coalitions must be uniform within sizes, and reach those that count."""
        designs = BalancedOrderings(), UniformWalks()
        walks = (Marginals(design, self.n, self.seed).held(seen) for design in designs)
        paired = 2 * sum(len(stratum.contrasts) for stratum in Strata(self.n, self.seed).held(seen))
        sample = seen if paired >= len(seen) - 3 else next(filter(None, walks), None)
        players = list(_contributions(sample)) if sample else []
        sizes = [player.sizes for player in players]
        if sample is None:
            problem = "were not drawn uniformly within each size"
        elif not all(self._chances[own].any() for own in sizes):
            problem = "hold no marginal contribution of some player"
        elif (unseen := 1 - self._chances[np.unique(np.concatenate(sizes))].sum()) > _MOST_UNSEEN:
            problem = f"miss coalition sizes that carry {unseen:.0%} of the weight"
        else:
            return sample, players
        raise BudgetError(
            f"These {len(seen):,} evaluations {problem}, so their stratified mean is not a "
            f"{self.estimand.name} value. Reanalyse with {argument('estimator', 'surrogate')}, or "
            f"run again with this estimand and {argument('estimator', 'stratified')}."
        )


class _Contributions(NamedTuple):
    """One player's."""

    sizes: Ints  # of the coalitions that it joined
    gains: Floats  # (k, outputs)
    opposite: Ints  # which of them joined all the other players instead, or -1


class _Summary(NamedTuple):
    """One player's, by output."""

    value: Floats
    variance: Floats
    spread: Floats  # the variance of one contribution
    fourth: Floats  # its fourth moment
    sensitivity: Floats  # what a unit of spread adds to the variance
    effective: Floats  # the number of equally weighted contributions that say as much
    noise: Floats  # weighted squares of the deviations within sizes
    covariance: Floats  # their products with the opposite deviations


def _contributions(seen: Evaluations) -> Iterator[_Contributions]:
    coalitions, sizes = seen.coalitions, seen.coalitions.sum(1)
    # A coalition's hash is the sum of its players' keys, so a neighbour's is one addition away.
    keys = np.random.default_rng(0).integers(2**64, size=seen.n, dtype=np.uint64)
    hashes = np.einsum("ij,j->i", coalitions, keys)
    order = hashes.argsort()
    hashes, everyone = hashes[order], keys.sum()
    for player, key in enumerate(keys):
        found = _find(hashes, hashes + key)
        joined = np.flatnonzero((found >= 0) & ~coalitions[order, player])
        gains = seen.payoffs[order[found[joined]]] - seen.payoffs[order[joined]]
        opposite = _find(hashes[joined], everyone - (hashes[joined] + key))
        yield _Contributions(sizes[order[joined]], gains, opposite)


def _find(ascending: np.ndarray, wanted: np.ndarray) -> Ints:
    found = np.minimum(np.searchsorted(ascending, wanted), len(ascending) - 1)
    return np.where(ascending[found] == wanted, found, -1)


def _summary(player: _Contributions, chances: Floats, capacities: Floats) -> _Summary:
    sizes, gains, opposite = player
    counts = np.bincount(sizes, minlength=len(chances))
    weights = ratio(chances * (counts > 0), chances[counts > 0].sum())
    sums, squares = np.zeros((2, len(chances), gains.shape[1]))
    np.add.at(sums, sizes, gains)
    means = ratio(sums, counts[:, None])
    value, each = weights @ means, (weights[sizes] / counts[sizes])[:, None]
    count = 1 / (each**2).sum(0)
    spread = (each * (gains - value) ** 2).sum(0) * count / np.maximum(count - 1, 0.5)

    deviations = gains - means[sizes]
    np.add.at(squares, sizes, deviations**2)
    # The player's overall spread counts as one more contribution of each size.
    within = ratio(squares + spread, counts[:, None])
    sampling = ratio(weights**2 * np.maximum(1 - counts / capacities, 0), counts)
    # Weight that moves from unseen sizes to seen ones errs by the differences between sizes. These
    # are smooth, so the moves add up as far as they go the same way.
    moved = weights - chances
    drift = (moved**2).sum() + 4 * (moved.cumsum() ** 2).mean()
    errors = each * deviations
    noise, covariance = (errors**2).sum(0), (errors * errors[opposite])[opposite >= 0].sum(0)
    sensitivity = np.array([sampling.sum() + drift])
    variance, fourth = sampling @ within + drift * spread, (each * (gains - value) ** 4).sum(0)
    return _Summary(value, variance, spread, fourth, sensitivity, count, noise, covariance)
