"""The surrogate estimator: which model a game gets, and when its design is planned again."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import EfficientIndex, Estimand
from apportion.estimators.base import Estimate, Evaluations, Solution, Stopping
from apportion.estimators.estimator import Estimator, RowPayoffs
from apportion.estimators.store import Store
from apportion.estimators.surrogate import dense, design, votes
from apportion.estimators.surrogate.few import search
from apportion.estimators.surrogate.few.guide import stored_guide
from apportion.estimators.surrogate.pilot import fit_pilot, standardised
from apportion.estimators.surrogate.planning import planned_pairs
from apportion.estimators.surrogate.power import vote_values
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats
from apportion.parallel.threads import blas_threads

# The fit holds matrices of players x players.
MOST_PLAYERS = 4096
# Without the reader's fast sums, a fit takes about a millisecond for each term.
MOST_GENERAL_TERMS = 1 << 15
# These show whether the payoffs take two values, as a vote's do. With the ends they make 16 calls.
FIRST_PAIRS = 7
# With fewer pairs, too many other games pass for a vote.
LEAST_VOTE_PAIRS = 9
ADDITIVE = (
    "Every payoff seen fits an additive game, so the error bars are at rounding level. An "
    "interaction that shows only in coalitions not evaluated would be missed."
)
VOTE = "Every payoff seen fits a weighted vote, and the error bars assume that the game is one."


class Surrogate(Estimator):
    name = "surrogate"
    requirement = (
        f"at most {MOST_PLAYERS:,} players, 406 for Shapley or Banzhaf pairs, or "
        f"{MOST_GENERAL_TERMS:,} terms for other interactions"
    )
    _opens_blind = True
    _guide: Floats | None = None  # (n, outputs) what a game guesses that each player adds
    _ends_soon = False  # whether the budget leaves little beyond the opening

    def supports(self, estimand: Estimand, n: int) -> bool:
        terms = estimand.term_count(n)
        is_general = estimand.order > 2 or isinstance(estimand, EfficientIndex)
        most = MOST_GENERAL_TERMS if is_general else dense.MOST_CELLS // n
        return n <= MOST_PLAYERS and terms <= most

    def prepare(self) -> None:
        self._reader = Reader(self.estimand, self.n)
        # The values of a game that always pays 1. This also tests the estimand before any call.
        self._of_constant = self._reader.exponentials(np.zeros((1, self.n)))[0].round(12)

    @property
    def least_budget(self) -> int:
        return 2 * self.n + 2

    def _run_row(self, store: Store, payoffs: RowPayoffs, stopping: Stopping) -> Solution:
        self._ends_soon = stopping.budget < self.least_budget + self.n // 2
        return super()._run_row(store, payoffs, stopping)

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        steps = self._design(seen)
        while True:
            with blas_threads(1):  # the game itself keeps its threads
                batch = next(steps)
            yield batch

    def _design(self, seen: Evaluations) -> Iterator[Flags]:
        rng = np.random.default_rng([self.seed, 0])
        # The opening ends with n pairs that fix the slopes, unless the game shows itself a vote.
        for goal in (FIRST_PAIRS, self.n // 4 + 6, self.n):
            if FIRST_PAIRS < goal < self.n and not votes.two_valued(seen):
                continue
            if (count := min(goal, self.n) + 1 - len(seen) // 2) > 0:
                yield design.with_complements(self._opening(seen, rng, count))
            while goal >= LEAST_VOTE_PAIRS and (vote := votes.fit_vote(self._reader, seen)):
                yield votes.most_uncertain(self._reader, vote, seen, rng, len(seen) // 6 + 2)
            yield ~seen.coalitions
        for pairs, ahead in planned_pairs(self._reader, seen, rng):
            self._ahead = 2 * ahead
            yield design.with_complements(pairs)

    def _opening(self, seen: Evaluations, rng: np.random.Generator, count: int) -> Flags:
        reader, sizes = self._reader, seen.coalitions.sum(1)
        # Lone players say nothing of a vote, and beside other coalitions may leave a slope open.
        only_lone = (np.minimum(sizes, self.n - sizes) <= 1).all()
        if reader.weighs_ends and only_lone and (len(seen) == 2 or not votes.two_valued(seen)):
            lone = rng.permutation(design.new_pairs(seen, np.eye(self.n, dtype=bool)))
            if self._ends_soon:  # or else every seed would give the same design
                lone[max(1, len(lone) - 2) :] |= lone[:1]
            return lone[:count]
        return design.spanning_pairs(reader, seen, rng, count)

    @blas_threads(1)
    def fit(self, seen: Evaluations) -> Estimate:
        rng = np.random.default_rng([self.seed, 1])
        payoffs, span = standardised(seen.payoffs)
        notes: tuple[str, ...]
        if self._is_sparse(seen):
            values, variances, notes = self._by_sparse_model(seen, payoffs, rng)
        elif vote := votes.fit_vote(self._reader, seen):
            values, variances = vote_values(self._reader, vote, rng)
            margin = vote.margin / span
            values, variances = np.outer(values, margin), np.outer(variances, margin**2)
            notes = (VOTE,)
        else:
            values, variances, notes = self._regress(seen, payoffs, rng)
        if self.estimand.efficient:
            # The surrogate passes through both ends, so this spreads little more than rounding.
            count = self.estimand.summands(self.n)
            shares = variances[:count] + 1e-40
            values[:count] += (payoffs[1] - values[:count].sum(0)) * shares / shares.sum(0)
        values = values * span + np.outer(self._of_constant, seen.payoffs[0])
        return Estimate(values, np.sqrt(variances) * span, notes)

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        guided = copy(self)
        guided._guide = stored_guide(store)
        return Estimator.refit(guided, store, estimand, seed)

    def _is_sparse(self, seen: Evaluations) -> bool:
        return len(seen) < 2 * self.n + 2

    _fits_noise = _is_sparse

    def _by_sparse_model(
        self, seen: Evaluations, payoffs: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, tuple[str, ...]]:
        if len(seen) == self.n + 2 and (seen.coalitions[2:].sum(1) == self.n - 1).all():
            raise BudgetError(
                f"Leaving out one player at a time does not determine {self.estimand.name}. Run "
                "the game again with that estimand."
            )
        note = search.SPARSE if payoffs.any() else ADDITIVE
        guide = None if self._guide is None else self._guide / standardised(seen.payoffs)[1]
        return *search.fit(self._reader, seen.coalitions, payoffs, guide, rng), (note,)

    def _regress(
        self, seen: Evaluations, payoffs: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, tuple[str, ...]]:
        pilot = fit_pilot(self._reader, seen)
        if not pilot.linear.determined:
            return self._by_sparse_model(seen, payoffs, rng)
        values, variances = dense.regress(self._reader, pilot, rng)
        values += np.outer(self._of_constant, pilot.linear.level)
        note = ADDITIVE if pilot.additive.all() else f"For some outputs, e{ADDITIVE[1:]}"
        return values, variances, (note,) if pilot.additive.any() else ()
