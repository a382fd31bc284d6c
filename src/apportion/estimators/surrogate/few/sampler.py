"""The surrogate for a run that may end before it has two evaluations for each player."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations, Solution, Stopping
from apportion.estimators.estimator import RowPayoffs
from apportion.estimators.store import Store
from apportion.estimators.surrogate.few import search
from apportion.estimators.surrogate.few.guide import ask_guide
from apportion.estimators.surrogate.sampler import Surrogate
from apportion.game import Flags

LEAST_BUDGET = 8


class SparseSurrogate(Surrogate):
    """It differs in its design alone: the fit goes by the number of evaluations."""

    @property
    def least_budget(self) -> int:
        return min(LEAST_BUDGET, super().least_budget)

    def _run_row(self, store: Store, payoffs: RowPayoffs, stopping: Stopping) -> Solution:
        self._guide = ask_guide(store)
        return super()._run_row(store, payoffs, stopping)

    def _design(self, seen: Evaluations) -> Iterator[Flags]:
        rng = np.random.default_rng([self.seed, 0])
        batches = search.propose(self._reader, seen, self._guide, rng)
        while (room := 2 * self.n + 1 - len(seen)) > 0:
            yield next(batches)[:room]
        yield ~seen.coalitions
        yield from super()._design(seen)
