"""The surrogate estimator: which model a game gets, and when its design is planned again."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import EfficientIndex, Estimand
from apportion.estimators.base import Estimate, Evaluations, Solution
from apportion.estimators.estimator import Estimator
from apportion.estimators.store import Store
from apportion.estimators.surrogate import design, votes
from apportion.estimators.surrogate.few import search
from apportion.estimators.surrogate.few.guide import stored_guide
from apportion.estimators.surrogate.model import FitSettings, fit_model
from apportion.estimators.surrogate.overflow import estimate_part
from apportion.estimators.surrogate.parts import GamePart, split
from apportion.estimators.surrogate.pilot import Linear, fit_linear
from apportion.estimators.surrogate.posterior import Posterior
from apportion.estimators.surrogate.power import vote_values
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats
from apportion.parallel.threads import blas_threads

# The fit holds matrices of players x players, and of fitted coalitions x terms.
MOST_PLAYERS, MOST_CELLS = 4096, 1 << 25
# Without the reader's fast sums, a fit takes about a millisecond for each term.
MOST_GENERAL_TERMS = 1 << 15
# Past these counts of pairs or of terms, planning costs more than it saves, and pairs are random.
MOST_PLANNED, MOST_PLANNED_TERMS = 1024, 500
MOST_FITTED = 3328
PLANNING = FitSettings(rows=224, steps=10, draws=4, rounds=0)
FITTING = FitSettings(rows=512, steps=20, draws=8, rounds=2)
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
    _guide: Floats | None = None  # (n, outputs) what a game guesses that each player adds

    def supports(self, estimand: Estimand, n: int) -> bool:
        terms = estimand.term_count(n)
        is_general = estimand.order > 2 or isinstance(estimand, EfficientIndex)
        most = MOST_GENERAL_TERMS if is_general else MOST_CELLS // n
        return n <= MOST_PLAYERS and terms <= most

    def prepare(self) -> None:
        self._reader = Reader(self.estimand, self.n)
        # The values of a game that always pays 1. This also tests the estimand before any call.
        self._of_constant = self._reader.exponentials(np.zeros((1, self.n)))[0].round(12)

    @property
    def least_budget(self) -> int:
        return 2 * self.n + 2

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        steps = self._design(seen)
        while True:
            with blas_threads(1):  # the game itself keeps its threads
                batch = next(steps)
            yield batch

    def _design(self, seen: Evaluations) -> Iterator[Flags]:
        rng = np.random.default_rng([self.seed, 0])
        # The opening ends with n pairs that fix the slopes, unless the game shows itself a vote.
        for goal in (4, self.n // 4 + 6, self.n):
            if (count := min(goal, self.n) + 1 - len(seen) // 2) > 0:
                yield design.with_complements(self._opening(seen, rng, count))
            while goal > 4 and (vote := votes.fit_vote(self._reader, seen)):
                yield votes.most_uncertain(self._reader, vote, seen, rng, len(seen) // 6 + 2)
            yield ~seen.coalitions
        while True:
            yield design.with_complements(self._next_pairs(seen, rng))

    def _opening(self, seen: Evaluations, rng: np.random.Generator, count: int) -> Flags:
        reader, sizes = self._reader, seen.coalitions.sum(1)
        # Lone players say nothing of a vote, and beside other coalitions may leave a slope open.
        only_lone = (np.minimum(sizes, self.n - sizes) <= 1).all()
        if reader.weighs_ends and only_lone and (len(seen) == 2 or not votes.two_valued(seen)):
            lone = design.new_pairs(seen, np.eye(self.n, dtype=bool))
            return rng.permutation(lone)[:count]
        return design.spanning_pairs(reader, seen, rng, count)

    def _next_pairs(self, seen: Evaluations, rng: np.random.Generator) -> Flags:
        reader, pairs = self._reader, len(seen) // 2
        count = pairs // (4 if pairs < 64 else 2) + 1
        if pairs >= MOST_PLANNED or reader.terms > MOST_PLANNED_TERMS:
            return design.new_pairs(seen, design.random_coalitions(reader, rng, count))
        pool = design.candidates(reader, seen, rng, count)
        parts = split(seen, _standardised(seen.payoffs)[0])
        linear = fit_linear(parts)
        if len(pool) <= count or _additive(linear, seen).all():
            return pool[:count]
        model = fit_model(reader, parts, linear, PLANNING, rng)
        posteriors = [Posterior(prior, part) for prior in model.priors for part in model.parts]
        return pool[design.most_informative(posteriors, pool, count)]

    @blas_threads(1)
    def fit(self, seen: Evaluations) -> Estimate:
        rng = np.random.default_rng([self.seed, 1])
        payoffs, span = _standardised(seen.payoffs)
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
        guide = None if self._guide is None else self._guide / _standardised(seen.payoffs)[1]
        return *search.fit(self._reader, seen.coalitions, payoffs, guide, rng), (note,)

    def _regress(
        self, seen: Evaluations, payoffs: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats, tuple[str, ...]]:
        reader, parts = self._reader, split(seen, payoffs)
        linear = fit_linear(parts)
        if not linear.determined:
            return self._by_sparse_model(seen, payoffs, rng)
        values = reader.of_signs().T @ linear.slopes
        variances = np.broadcast_to(_rounding(seen) ** 2, values.shape).copy()
        rest = ~_additive(linear, seen)
        if rest.any():
            parts = [part._replace(payoffs=part.payoffs[:, rest]) for part in parts]
            values[:, rest], variances[:, rest] = self._by_process(parts, linear.of(rest), rng)
        values += np.outer(self._of_constant, linear.level)
        return values, variances, () if rest.all() else (ADDITIVE,)

    def _by_process(
        self, parts: list[GamePart], linear: Linear, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        reader = self._reader
        most = max(min(MOST_FITTED, MOST_CELLS // reader.terms), 3 * self.n // 2)
        model = fit_model(reader, parts, linear, FITTING, rng)
        fits = np.zeros((len(model.priors), 2, reader.terms, len(model.scale)))
        for fit, prior in zip(fits, model.priors, strict=True):
            for part in model.parts:
                posterior = Posterior(prior, part.rows(slice(most)))
                fit += estimate_part(reader, posterior, part.rows(slice(most, None)), rng)
        variances = fits[:, 1].mean(0) + fits[:, 0].var(0)
        return fits[:, 0].mean(0) * model.scale, variances * model.scale**2


def _standardised(payoffs: Floats) -> tuple[Floats, Floats]:
    """Payoffs that start at 0 and stay within 1, and the unit (outputs,) that they are in."""
    shifted = payoffs - payoffs[0]
    span = np.abs(shifted).max(0)
    span[span == 0] = 1.0
    return shifted / span, span


def _rounding(seen: Evaluations) -> Floats:
    """(outputs,) how far rounding may have moved a standardised payoff."""
    spread = np.ptp(seen.payoffs, axis=0)
    size = np.abs(seen.payoffs).max(0) / np.where(spread > 0, spread, np.inf)
    return 16 * np.finfo(float).eps * seen.n**0.5 * size


def _additive(linear: Linear, seen: Evaluations) -> Flags:
    return linear.misfit <= _rounding(seen)
