"""Leave-one-out needs only the n coalitions that each lack one player."""

from collections.abc import Iterator

import numpy as np

from apportion.errors import BudgetError, argument
from apportion.estimands import Estimand, LeaveOneOut
from apportion.estimators.base import Estimate, Evaluations
from apportion.estimators.estimator import Estimator
from apportion.game import BATCH_CELLS, Flags


class Direct(Estimator):
    name = "direct"
    exact = True
    requirement = "the estimand leave-one-out"

    def supports(self, estimand: Estimand, n: int) -> bool:
        return isinstance(estimand, LeaveOneOut)

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        step = max(1, BATCH_CELLS // self.n)
        for start in range(0, self.n, step):
            yield ~np.eye(min(step, self.n - start), self.n, start, dtype=bool)

    def fit(self, seen: Evaluations) -> Estimate:
        found = np.concatenate([seen.find(batch) for batch in self.propose(seen)])
        if (found < 0).any():
            raise BudgetError(
                "These evaluations do not leave out each player alone. Run again with "
                f"{argument('estimand', 'leave-one-out')}."
            )
        values = seen.payoffs[1] - seen.payoffs[found]
        return Estimate(values, np.zeros_like(values))
