"""Running an estimator on a plain game, and fitting it again to stored evaluations."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.base import Evaluations, Sampler, Solution, Stopping
from apportion.estimators.ledger import Ledger
from apportion.estimators.noise import (
    fit_with_noise,
    measure_noise,
    next_repeats,
    survey_weights,
    table_weights,
)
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


def enumerate_game(ledger: Ledger, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
    n = ledger.n
    check_enumerable(n)
    step = BATCH_CELLS // max(1, n)
    blocks = (np.arange(start, min(start + step, 1 << n)) for start in range(0, 1 << n, step))
    table = np.concatenate([ledger.pay(coalitions_at(indices, n)) for indices in blocks])
    if not stopping.repeats:
        return _from_table(table, estimand)
    fit = partial(from_all_coalitions, estimand=estimand)
    return _conclude(ledger, ledger.history().distinct(), fit, estimand, stopping, seed)


def sample_game(ledger: Ledger, sampler: Sampler, stopping: Stopping) -> Solution:
    if stopping.budget < min(sampler.least_budget, 2**ledger.n):
        raise BudgetError(
            f"A budget of {budget_in_words(stopping.budget, stopping.repeats)} cannot say "
            f"something about each of {ledger.n} players: "
            f"the {sampler.name} estimator needs at least {sampler.least_budget} for "
            f"{sampler.estimand.name}. Raise the budget, or merge players into groups."
        )
    seen = Evaluations(ledger.n)
    ends = np.repeat([[False], [True]], ledger.n, axis=1)
    seen.add(ends, ledger.pay(ends))
    fit = partial(fit_evaluations, sampler=sampler)
    conclude = partial(_conclude, ledger, seen, fit, sampler.estimand, stopping, sampler.seed)
    next_test = max(LEAST_PILOT, 2 * sampler.least_budget)
    for batch in sampler.batches(seen):
        new = batch[seen.unseen(batch)[: stopping.budget - len(seen)]]
        if len(new):
            seen.add(new, ledger.pay(new))
        if len(seen) >= min(stopping.budget, 2**ledger.n):
            break
        if stopping.tolerance and len(seen) >= next_test:
            if (solution := conclude()).converged:
                return solution
            next_test = int(1.25 * len(seen))
    return conclude()


def budget_in_words(budget: int, repeats: int) -> str:
    return f"{budget + repeats:,}" + f", less {repeats} to check the model for noise," * bool(
        repeats
    )


def fit_evaluations(seen: Evaluations, sampler: Sampler) -> Solution:
    if len(seen) == 2**seen.n:
        return from_all_coalitions(seen, sampler.estimand)
    values, stderr, notes = sampler.fit(seen)
    ends = seen.payoffs[[0]], seen.payoffs[[1]]
    errors = None if sampler.exact else stderr[None]
    return Solution(sampler.name, values[None], errors, *ends, len(seen), notes=notes)


def from_all_coalitions(seen: Evaluations, estimand: Estimand) -> Solution:
    return _from_table(seen.payoffs[np.lexsort(seen.coalitions.T)], estimand)


def _conclude(
    ledger: Ledger,
    seen: Evaluations,
    fit: Callable[[Evaluations], Solution],
    estimand: Estimand,
    stopping: Stopping,
    seed: int,
) -> Solution:
    """The solution from `seen` and the planned repeats. A noisy table also takes spare ones."""
    if not stopping.repeats:
        return _judged(fit(seen), seen, stopping)
    weights, goal = survey_weights(len(seen), seed), stopping.repeats
    most = stopping.repeats + stopping.spare * (len(seen) == 2**seen.n)
    noise = measure_noise(seen, ledger.history())
    while True:
        ledger.repeat(seen.coalitions[next_repeats(weights, noise.counts, goal - noise.repeats)])
        noise = measure_noise(seen, ledger.history())
        solution = _judged(fit_with_noise(fit, seen, noise, estimand, seed), seen, stopping)
        precise = stopping.tolerance and solution.converged
        if precise or not noise.differing or noise.repeats >= most:
            return solution
        weights, goal = table_weights(seen, estimand), min(most, 2 * noise.repeats + len(seen))


def _judged(solution: Solution, seen: Evaluations, stopping: Stopping) -> Solution:
    if solution.stderr is None or not stopping.tolerance:
        return solution
    spread = np.ptp(seen.payoffs, axis=0).max()
    converged = stopping.met(solution.values[0], solution.stderr[0], np.asarray(spread))
    return replace(solution, converged=bool(converged))


def _from_table(table: Floats, estimand: Estimand) -> Solution:
    values = estimand.of_table(table)
    return Solution("enumeration", values[None], None, table[[0]], table[[-1]], len(table))
