"""Running an estimator on a plain game, and fitting it again to stored evaluations."""

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.base import Estimate, Evaluations, Sampler, Solution, Stopping
from apportion.estimators.ledger import Ledger
from apportion.game import BATCH_CELLS, Floats, coalitions_at

# A table of 2^25 payoffs takes 270 MB per output.
MOST_ENUMERATED = 25
# A tolerance is first tested at this many evaluations: a small pilot can miss a rare effect.
LEAST_PILOT = 64


def check_enumerable(n: int) -> None:
    if n > MOST_ENUMERATED:
        raise BudgetError(
            f"Enumerating {n} players takes 2^{n} evaluations, and the limit is {MOST_ENUMERATED} "
            "players. Pass a budget or a tolerance to sample, or merge players into groups."
        )


def enumerate_game(ledger: Ledger, estimand: Estimand) -> Solution:
    n = ledger.n
    check_enumerable(n)
    step = BATCH_CELLS // max(1, n)
    blocks = (np.arange(start, min(start + step, 1 << n)) for start in range(0, 1 << n, step))
    table = np.concatenate([ledger.pay(coalitions_at(indices, n)) for indices in blocks])
    return _from_table(table, estimand)


def sample_game(ledger: Ledger, sampler: Sampler, stopping: Stopping) -> Solution:
    if stopping.budget < min(sampler.least_budget, 2**ledger.n):
        raise BudgetError(
            f"A budget of {stopping.budget} cannot say something about each of {ledger.n} players: "
            f"the {sampler.name} estimator needs at least {sampler.least_budget} for "
            f"{sampler.estimand.name}. Raise the budget, or merge players into groups."
        )
    seen = Evaluations(ledger.n)
    ends = np.repeat([[False], [True]], ledger.n, axis=1)
    seen.add(ends, ledger.pay(ends))
    next_test = max(LEAST_PILOT, 2 * sampler.least_budget)
    for batch in sampler.batches(seen):
        new = batch[seen.unseen(batch)[: stopping.budget - len(seen)]]
        if len(new):
            seen.add(new, ledger.pay(new))
        if len(seen) >= min(stopping.budget, 2**ledger.n):
            break
        if stopping.tolerance and len(seen) >= next_test:
            estimate = sampler.fit(seen)
            if _precise(estimate, seen, stopping):
                return _from_estimate(estimate, seen, sampler.name)
            next_test = int(1.25 * len(seen))
    return fit_evaluations(seen, sampler, stopping)


def fit_evaluations(
    seen: Evaluations, sampler: Sampler, stopping: Stopping | None = None
) -> Solution:
    if len(seen) == 2**seen.n:
        return from_all_coalitions(seen, sampler.estimand)
    estimate = sampler.fit(seen)
    converged = not (stopping and stopping.tolerance) or _precise(estimate, seen, stopping)
    return _from_estimate(estimate, seen, sampler.name, converged)


def from_all_coalitions(seen: Evaluations, estimand: Estimand) -> Solution:
    return _from_table(seen.payoffs[np.lexsort(seen.coalitions.T)], estimand)


def _precise(estimate: Estimate, seen: Evaluations, stopping: Stopping) -> bool:
    spread = np.ptp(seen.payoffs, axis=0).max()
    return bool(stopping.met(estimate.values, estimate.stderr, spread))


def _from_table(table: Floats, estimand: Estimand) -> Solution:
    values = estimand.of_table(table)
    return Solution("enumeration", values[None], None, table[[0]], table[[-1]], len(table))


def _from_estimate(
    estimate: Estimate, seen: Evaluations, estimator: str, converged: bool = True
) -> Solution:
    values, stderr, notes = estimate
    ends = seen.payoffs[[0]], seen.payoffs[[1]]
    return Solution(estimator, values[None], stderr[None], *ends, len(seen), converged, notes)
