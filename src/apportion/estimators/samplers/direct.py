"""Leave-one-out needs only the n coalitions that each lack one player."""

from collections.abc import Iterator

import numpy as np

from apportion.errors import BudgetError, InputError
from apportion.estimands import Estimand, LeaveOneOut
from apportion.estimators.base import Estimate, Evaluations, Sampler
from apportion.game import BATCH_CELLS, Flags


class Direct(Sampler):
    name = "direct"
    exact = True

    def __init__(self, n: int, estimand: Estimand, seed: int) -> None:
        super().__init__(n, estimand, seed)
        if not isinstance(estimand, LeaveOneOut):
            raise InputError(
                f"Leave-one-out's evaluations do not determine {estimand.name}. Run again with "
                'that estimand and estimator="auto".'
            )

    @property
    def least_budget(self) -> int:
        return self.n + 2

    def batches(self, seen: Evaluations) -> Iterator[Flags]:
        step = max(1, BATCH_CELLS // self.n)
        for start in range(0, self.n, step):
            yield ~np.eye(min(step, self.n - start), self.n, start, dtype=bool)

    def fit(self, seen: Evaluations) -> Estimate:
        found = np.concatenate([seen.find(batch) for batch in self.batches(seen)])
        if (found < 0).any():
            raise BudgetError(
                "These evaluations do not leave out each player alone. Run again with "
                'estimand="leave-one-out".'
            )
        values = seen.payoffs[1] - seen.payoffs[found]
        return Estimate(values, np.zeros_like(values))
