"""The mean marginal contribution along random orderings, each with its opposite. Unbiased.

Semivalues that are not means over orderings take their contributions at coalitions drawn from
their own distribution.
"""

from collections.abc import Iterator

import numpy as np

from apportion.errors import BudgetError, argument
from apportion.estimands import Diagonal, EfficientIndex, Estimand, RandomOrder, Semivalue
from apportion.estimators.base import Estimate, Evaluations
from apportion.estimators.estimator import Estimator
from apportion.estimators.replicates.base import INDEPENDENT, Design
from apportion.estimators.replicates.choice import choose_design, replicate_budget
from apportion.estimators.replicates.tally import Rows, Tally
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, Reweighted
from apportion.estimators.samplers.marginals import Marginals
from apportion.game import Flags


class Permutation(Estimator):
    name = "permutation"
    requirement = "a Semivalue, a RandomOrder or an interaction index"

    def supports(self, estimand: Estimand, n: int) -> bool:
        return isinstance(estimand, Diagonal | EfficientIndex | RandomOrder)

    def prepare(self) -> None:
        self._design = choose_design(self.estimand, self.n, self.n, budget=2**self.n)

    @property
    def least_budget(self) -> int:
        return replicate_budget(self._design, self.n)

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        return Marginals(self._design, self.n, self.seed).batches(seen)

    def fit(self, seen: Evaluations) -> Estimate:
        tally = self._tally(self._design, seen)
        if not tally.count[0] and isinstance(self.estimand, Semivalue):
            reweighted = Reweighted(self.estimand)
            other = self._tally(reweighted, seen)
            if other.count[0] * reweighted.efficiency(np.array([self.n]))[0] >= LEAST_EFFECTIVE:
                tally = other
        if not tally.count[0]:
            raise BudgetError(
                f"These {len(seen):,} evaluations hold too few whole orderings for the permutation "
                f"estimator of {self.estimand.name}. Reanalyse with "
                f"{argument('estimator', 'surrogate')}, or run again with this estimand and "
                f"{argument('estimator', 'permutation')}."
            )
        return Estimate(tally.values()[0], np.sqrt(tally.variances()[0]))

    def _tally(self, design: Design, seen: Evaluations) -> Tally:
        live = np.ones((1, self.estimand.term_count(self.n)), dtype=bool)
        # One game may be all high interactions, so only cancellation that is measured counts.
        groups, outputs = INDEPENDENT[None], seen.payoffs.shape[1]
        tally = Tally(Rows(np.zeros(1, dtype=np.intp)), np.ones(1), live, groups, outputs)
        for halves in Marginals(design, self.n, self.seed).estimates(seen):
            tally.add(np.zeros(len(halves), dtype=np.intp), halves)
            tally.exact |= design.exact
        return tally
