"""Shapley and Banzhaf values as the coefficients of a weighted linear fit to complementary pairs.

For Shapley values every size is sampled equally, which is sampling by leverage (Leverage SHAP, by
Musco and Witter). For Banzhaf values every coalition is (Kernel Banzhaf, by Liu and others).
"""

from collections.abc import Iterator

import numpy as np

from apportion.estimands import Banzhaf, Estimand, Shapley
from apportion.estimators.base import Estimate, Evaluations
from apportion.estimators.estimator import Estimator
from apportion.estimators.samplers.strata import Strata
from apportion.estimators.variance import ratio, widening
from apportion.game import Flags, Floats


class Regression(Estimator):
    name = "regression"
    requirement = "Shapley values, or Banzhaf values with p=0.5"
    _ahead, _opens_blind = 16, True

    def supports(self, estimand: Estimand, n: int) -> bool:
        return estimand in (Shapley(), Banzhaf())

    def prepare(self) -> None:
        n = self.n
        self._strata = strata = Strata(n, self.seed)
        if self.estimand == Shapley():
            self._shares = strata.sides.astype(np.float64)
            self._masses = strata.sides / (strata.sizes * (n - strata.sizes))
        else:
            self._shares = self._masses = strata.sides * Banzhaf().size_chances(n)[strata.sizes]
        # The pairs beyond n leave the residuals that error bars are made from.
        none = np.zeros_like(strata.sizes)
        self._least = strata.tally(strata.allot(none, self._shares, n + max(8, n // 8)))

    @property
    def least_budget(self) -> int:
        return 2 + 2 * int(self._least.sum())

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        strata, counts = self._strata, np.zeros_like(self._least)
        while len(chosen := strata.allot(counts, self._shares, strata.batch_size(counts))):
            yield strata.batch(counts, chosen)
            counts = counts + strata.tally(chosen)

    def fit(self, seen: Evaluations) -> Estimate:
        least = self._least
        if self.estimand.efficient:
            # The smallest sizes weigh most, and a few pairs of them hide their error.
            fair = min(self.n, len(seen) // (4 * self.n))
            least = np.maximum(
                least, np.minimum(fair, self._strata.capacities) * (self._strata.sizes < 3)
            )
        strata = self._strata.required(seen, least, self)
        counts = np.array([len(stratum.contrasts) for stratum in strata])
        # A contrast v(S) - v(complement) of an additive game is the sum of its values, signed.
        signs = 2.0 * np.concatenate([stratum.coalitions for stratum in strata]) - 1
        contrasts = np.concatenate([stratum.contrasts for stratum in strata])
        weights = np.repeat(self._masses / np.maximum(counts, 1), counts)
        unseen = np.repeat([stratum.unseen for stratum in strata], counts)
        total, equal_share = seen.payoffs[1] - seen.payoffs[0], 0.0
        if self.estimand.efficient:
            # Only departures from an equal share are fitted, so the values add up.
            equal_share = total / self.n
            contrasts = contrasts - signs.sum(1, keepdims=True) * equal_share
            signs -= signs.mean(1, keepdims=True)
        else:
            signs, contrasts = np.vstack([signs, np.ones(self.n)]), np.vstack([contrasts, total])
            weights, unseen = np.append(weights, 2.0 ** (1 - self.n)), np.append(unseen, 0)
        root = np.sqrt(weights)[:, None]
        signs *= root
        values, variances = _least_squares(signs, root * contrasts, unseen, self.estimand.efficient)
        return Estimate(values + equal_share, np.sqrt(variances))


def _least_squares(
    design: Floats, targets: Floats, unseen: Floats, centred: bool
) -> tuple[Floats, Floats]:
    """Coefficients and their sandwich variances. A `centred` design has rows that add up to 0."""
    n = design.shape[1]
    spectrum, axes = np.linalg.eigh(design.T @ design)
    known = spectrum > 1e-11 * spectrum[-1]
    influence = design @ ((axes[:, known] / spectrum[known]) @ axes[:, known].T)
    values = influence.T @ targets
    leverage = np.einsum("ij,ij->i", influence, design)[:, None]
    squares, freedom = (targets - design @ values) ** 2, len(design) - known.sum()
    # A fit absorbs the share `leverage` of each error; the mean error stands in for that share.
    errors = squares + leverage * squares.sum(0) / max(freedom, 1)
    errors = unseen[:, None] * np.maximum(errors, squares / np.maximum(1 - leverage, 0.05))
    variances = np.square(influence, out=influence).T @ errors
    # A variance that rests on a few heavily weighted pairs has few degrees of freedom.
    effective = ratio(variances**2, np.square(influence, out=influence).T @ errors**2)
    # Players whom the sample cannot tell apart may differ by as much as the values are large.
    unknown = np.maximum((axes[:, ~known] ** 2).sum(1) - centred / n - 1e-9, 0)
    variances += np.outer(unknown, (values**2).sum(0))
    return values, variances * widening(np.minimum(3 * effective, freedom - 2))
