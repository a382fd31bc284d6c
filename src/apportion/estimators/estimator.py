"""Estimators that take one row at a time, and see only its coalitions and their payoffs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from apportion.errors import InputError, argument
from apportion.estimands import Estimand
from apportion.estimators.base import Estimate, Evaluations, Solution, Stopping, joined
from apportion.estimators.entries import MEAN, row_batch, rows_with_means, stored_evaluations
from apportion.estimators.noise import (
    due_repeats,
    fit_with_noise,
    measure_noise,
    survey_weights,
    table_weights,
)
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.settling import is_settled
from apportion.estimators.store import Cache, Store
from apportion.game import Flags, Floats

# A tolerance is first tested at this many evaluations: a small pilot can miss a rare effect.
LEAST_PILOT = 64
# The same for settling the leading players, which does not ask for rare effects.
LEAST_SETTLED = 24
# An estimator has finished if this many batches in a row hold no new coalition.
MOST_IDLE_BATCHES = 1000
# The most coalitions that a server begins beside the two ends.
MOST_BESIDE_ENDS = 30


class Estimator(ABC):
    """The base class of your own estimator, which you pass as `estimator=`.

    Set `name`, and define `propose` and `fit`. apportion evaluates what you propose, each coalition
    once, and takes care of the budget, the tolerance, the archive, an executor and a noisy model.
    For a table, each row is a game whose payoffs are means over the background.

    Attributes
    ----------
    name : str
        The route that results name. It must differ from those of the built-in estimators.
    exact : bool, default False
        Whether `fit` gives the values without error.
    requirement : str
        What `supports` asks for, to end the sentence "The ... estimator needs".
    n : int
        The number of players. It is set, like the next two, on a copy that is made for each game.
    estimand : Estimand
        What to estimate. Players that it names are given by their positions.
    seed : int
        The seed of any randomness. A run resumes only if equal seeds give equal proposals.

    Examples
    --------
    >>> import numpy as np, apportion as ap
    >>> class Omissions(ap.Estimator):
    ...     name, exact, requirement = "omissions", True, "leave-one-out"
    ...
    ...     def supports(self, estimand, n):
    ...         return estimand == ap.LeaveOneOut()
    ...
    ...     def propose(self, seen):
    ...         yield ~np.eye(self.n, dtype=bool)
    ...
    ...     def fit(self, seen):
    ...         values = seen.payoffs[1] - seen.payoffs[seen.find(~np.eye(self.n, dtype=bool))]
    ...         return ap.Estimate(values, np.zeros_like(values))
    >>> ap.solve(lambda S: S @ [1, 2, 3], 3, estimand="leave-one-out", estimator=Omissions()).values
    array([1., 2., 3.])
    """

    name: str
    exact = False
    requirement = "another estimand or fewer players"
    evidence_kind = "plain"
    n: int
    estimand: Estimand
    seed: int
    # How many of a batch's last coalitions need not be in `seen` when the next batch is proposed.
    # A server works on them meanwhile.
    _ahead = 0
    # Whether the first batch ignores the payoffs of the ends, so that a server may begin it too.
    _opens_blind = False

    def supports(self, estimand: Estimand, n: int) -> bool:
        """Whether it can estimate this. By default it always can.

        Parameters
        ----------
        estimand : Estimand
            What is asked for.
        n : int
            The number of players.

        Returns
        -------
        bool
        """
        return True

    def prepare(self) -> None:  # noqa: B027
        """Set up whatever depends on `n`, `estimand` or `seed`. It is called once for each game."""

    @property
    def least_budget(self) -> int:
        """The fewest evaluations, both ends included, that give every term an honest error bar."""
        return self.n + 2

    @abstractmethod
    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        """Yield the coalitions to evaluate, batch by batch. Return to end the run.

        The budget is not told, so a larger budget extends a smaller one. The last batch is cut
        where the budget ends, and a coalition that repeats costs nothing.

        Parameters
        ----------
        seen : Evaluations
            Those so far. It has grown by each batch when the generator resumes.

        Yields
        ------
        ndarray of bool, shape (k, n)
        """

    @abstractmethod
    def fit(self, seen: Evaluations) -> Estimate:
        """Estimate the values and their standard errors.

        Parameters
        ----------
        seen : Evaluations
            The coalitions and their payoffs. On reanalysis they may come from another estimator.

        Returns
        -------
        Estimate

        Raises
        ------
        BudgetError
            Raise it, with the remedy, where those evaluations do not determine the estimate.
        """

    def bind(self, n: int, estimand: Estimand, seed: int) -> Self:
        """A prepared copy for one game. You need this only to call `propose` or `fit` yourself.

        Parameters
        ----------
        n, estimand, seed
            The copy's attributes of these names.

        Returns
        -------
        Estimator
        """
        if not self.supports(estimand, n):
            wanted = f"{estimand.name} {estimand.parameters() or ''}".strip()
            raise InputError(
                f"The {self.name} estimator needs {self.requirement}, so it cannot estimate "
                f"{wanted:.80} for {n:,} players. Run with {argument('estimator', 'auto')}."
            )
        bound = copy(self)
        vars(bound).update(n=n, estimand=estimand, seed=seed)  # a subclass may be frozen
        bound.prepare()
        return bound

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        """Used by apportion: evaluate and fit each row of a store's game."""
        return joined(store.by_rows(partial(self._run_rows, estimand, stopping, seed)))

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        """Used by apportion: fit each row to the evaluations that a store holds."""
        n, parts = store.game.n, []
        for row in rows_with_means(store.journal) or [0]:
            history = stored_evaluations(store.journal, n, row)
            if history.coalitions[:2].sum(1).tolist() != [0, n]:
                raise DamageError(MISSING_ENTRIES)
            seen = history.distinct()
            fit: Callable[[Evaluations], Solution] = partial(from_all_coalitions, estimand=estimand)
            has_noise = False
            if len(seen) < 2**n:
                bound = self.bind(n, estimand, seed)
                fit, has_noise = bound._solution, bound._fits_noise(seen)
            if seen is history:
                parts.append(fit(seen))
            else:
                noise = measure_noise(seen, history)
                parts.append(fit_with_noise(fit, seen, noise, estimand, seed, has_noise))
        return joined(parts)

    def _run_rows(
        self, estimand: Estimand, stopping: Stopping, seed: int, store: Store, rows: range
    ) -> Solution:
        parts = []
        for row in rows:
            bound = self.bind(store.game.n, estimand, seed)
            parts.append(bound._run_row(store, RowPayoffs(store, row, 1 / stopping.most), stopping))
            store.advance(max(0, 1 - parts[-1].evaluations / stopping.most))  # it stopped early
        return joined(parts)

    def _run_row(self, store: Store, payoffs: "RowPayoffs", stopping: Stopping) -> Solution:
        seen, ends = Evaluations(self.n), np.repeat([[False], [True]], self.n, axis=1)
        pilot = LEAST_SETTLED if stopping.settles else LEAST_PILOT
        next_test, idle = max(pilot, 2 * self.least_budget), 0
        most, pending = min(stopping.budget, 2**self.n), ends[:0]
        if self._opens_blind and store.game.prefetches:
            blank = Evaluations.with_repeats(ends, np.zeros((2, 1)), [])
            first = next(self.propose(blank), pending)
            payoffs.expect(first[blank.unseen(first)[: min(most - 2, MOST_BESIDE_ENDS)]])
        seen.add(ends, payoffs(ends))

        def evaluate(coalitions: Flags) -> None:
            if len(coalitions):
                seen.add(coalitions, payoffs(coalitions))

        for batch in self.propose(seen):
            new = np.vstack([pending, batch]) if len(pending) else batch
            new = np.asarray(new)[seen.unseen(new)[: most - len(seen)]]
            idle, is_last = 0 if len(new) else idle + 1, len(seen) + len(new) >= most
            ahead = 0 if is_last else min(self._ahead, len(new) - len(pending))
            awaited, pending = np.split(new, [len(new) - ahead])
            payoffs.expect(pending)
            if is_last and stopping.repeats and store.game.prefetches:
                # The repeats run during a fit, which stands unless they change a payoff.
                coalitions, history = np.vstack([seen.coalitions, new]), _history(store)
                weights = survey_weights(len(coalitions), self.seed)
                store.game.expect(due_repeats(history, coalitions, weights, stopping.repeats))
                evaluate(new)
                return self._conclude(store, seen, stopping, self._solution(seen))
            evaluate(awaited)
            if is_last or idle == MOST_IDLE_BATCHES:
                break
            if (stopping.tolerance or stopping.settles) and len(seen) >= next_test:
                solution = self._conclude(store, seen, stopping)
                if solution.converged and len(pending):  # they are paid for
                    evaluate(pending)
                    pending = pending[:0]
                    solution = self._conclude(store, seen, stopping)
                if solution.converged:
                    return solution
                next_test = int(1.25 * len(seen))
        evaluate(pending)
        return self._conclude(store, seen, stopping)

    def _conclude(
        self, store: Store, seen: Evaluations, stopping: Stopping, fitted: Solution | None = None
    ) -> Solution:
        """The solution from `seen` and the planned repeats. A noisy table also takes spare ones."""
        if not stopping.repeats:
            return _tested(self._solution(seen), seen, stopping)
        weights, goal = survey_weights(len(seen), self.seed), stopping.repeats
        most = stopping.repeats + stopping.spare * (len(seen) == 2**self.n)

        def fit(means: Evaluations) -> Solution:
            if fitted and np.array_equal(means.payoffs, seen.payoffs):
                return fitted
            return self._solution(means)

        while True:
            if len((again := due_repeats(_history(store), seen.coalitions, weights, goal)).row):
                store.evaluate(again, share=1 / stopping.most)
            noise, has_noise = measure_noise(seen, _history(store)), self._fits_noise(seen)
            solution = fit_with_noise(fit, seen, noise, self.estimand, self.seed, has_noise)
            solution = _tested(solution, seen, stopping)
            precise = stopping.tolerance and solution.converged
            if precise or not noise.differing or noise.repeats >= most:
                return solution
            weights = table_weights(seen, self.estimand)
            goal = min(most, 2 * noise.repeats + len(seen))

    def _fits_noise(self, seen: Evaluations) -> bool:
        """Whether the standard errors of this fit already hold any noise in the payoffs."""
        return False

    def _solution(self, seen: Evaluations) -> Solution:
        if len(seen) == 2**self.n:
            return from_all_coalitions(seen, self.estimand)
        estimate = Estimate(*self.fit(seen))
        values, stderr = (np.array(part, dtype=np.float64) for part in estimate[:2])
        shape = self.estimand.term_count(self.n), seen.payoffs.shape[1]
        if not (values.shape == stderr.shape == shape and np.isfinite(values).all()):
            raise InputError(
                f"The {self.name} estimator must fit finite values and their stderr, each of shape "
                f"{shape} for (terms, outputs). It gave shapes {values.shape} and {stderr.shape}."
            )
        ends, errors = (seen.payoffs[[0]], seen.payoffs[[1]]), None if self.exact else stderr[None]
        return Solution(self.name, values[None], errors, *ends, len(seen), True, (*estimate.notes,))


class RowPayoffs:
    """The function from distinct coalitions (k, n) to one row's own payoffs (k, outputs)."""

    def __init__(self, store: Store, row: int, share: float = 0.0) -> None:
        self._cache = Cache(store, np.array([row]), np.array([MEAN]))
        self._row, self._share, self._prefetches = row, share, store.game.prefetches

    def __call__(self, coalitions: Flags) -> Floats:
        return self._cache.payoffs(row_batch(self._row, coalitions), share=self._share)

    def expect(self, coalitions: Flags) -> None:
        """These follow the next call's."""
        if self._prefetches and len(coalitions):
            self._cache.expect(row_batch(self._row, coalitions))


def from_all_coalitions(seen: Evaluations, estimand: Estimand) -> Solution:
    return from_table(seen.payoffs[np.lexsort(seen.coalitions.T)], estimand)


def from_table(table: Floats, estimand: Estimand) -> Solution:
    values = estimand.of_table(table)
    return Solution("enumeration", values[None], None, table[[0]], table[[-1]], len(table))


def _history(store: Store) -> Evaluations:
    return stored_evaluations(store.journal, store.game.n)


def _tested(solution: Solution, seen: Evaluations, stopping: Stopping) -> Solution:
    """The solution, marked as converged only if it meets the tolerance or is settled."""
    if stopping.settles:
        return replace(solution, converged=is_settled(solution))
    if solution.stderr is None or not stopping.tolerance:
        return solution
    spread = np.ptp(seen.payoffs, axis=0).max()
    converged = stopping.met(solution.values[0], solution.stderr[0], np.asarray(spread))
    return replace(solution, converged=bool(converged))
