"""The surrogate estimator: which model a game gets, and when its design is planned again."""

from collections.abc import Iterator

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.base import Estimate, Evaluations, Sampler
from apportion.estimators.surrogate import design
from apportion.estimators.surrogate.model import Effort, fit_model
from apportion.estimators.surrogate.parts import Part, split
from apportion.estimators.surrogate.pilot import fit_linear
from apportion.estimators.surrogate.posterior import Posterior
from apportion.estimators.surrogate.prior import basic_prior
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats

MOST_PLANNED = 2048
MOST_FITTED = 3584
PLANNING, FITTING = Effort(256, 10), Effort(640, 25)


class Surrogate(Sampler):
    name = "surrogate"

    def __init__(self, n: int, estimand: Estimand, seed: int) -> None:
        super().__init__(n, estimand, seed)
        self._reader = Reader(estimand, n)
        self._constant = self._reader.exponentials(np.zeros((1, n)))[0]

    @property
    def least_budget(self) -> int:
        return 2 * self.n + 2

    def batches(self, seen: Evaluations) -> Iterator[Flags]:
        rng = np.random.default_rng([self.seed, 0])
        while True:
            yield design.with_complements(self._next_pairs(seen, rng))

    def _next_pairs(self, seen: Evaluations, rng: np.random.Generator) -> Flags:
        n, reader, pairs = self.n, self._reader, len(seen) // 2
        count = n + 1 - pairs if pairs <= n else int(pairs * 0.5) + 1
        if pairs >= MOST_PLANNED or reader.terms > 500:
            return design.new_pairs(seen, design.random_coalitions(reader, rng, count))
        pool = design.random_coalitions(reader, rng, int(np.clip(6 * count, 400, 2000)))
        pool = design.new_pairs(seen, np.vstack([np.eye(n, dtype=bool), pool]))
        if len(pool) <= 1:
            return pool
        parts = split(seen, _standardised(seen.payoffs)[0])
        if pairs <= n:
            prior = basic_prior(reader, np.full(n, 100.0))
            parts = [Part((p,), seen.coalitions[::2], seen.payoffs[::2]) for p in reader.parities]
        else:
            prior, parts, _ = fit_model(reader, parts, fit_linear(parts), PLANNING)
        return pool[design.most_telling([Posterior(prior, part) for part in parts], pool, count)]

    def fit(self, seen: Evaluations) -> Estimate:
        reader, rng = self._reader, np.random.default_rng([self.seed, 1])
        payoffs, span = _standardised(seen.payoffs)
        parts = split(seen, payoffs)
        linear = fit_linear(parts)
        if len(seen) < self.least_budget or not linear.determined:
            raise BudgetError("Too few evaluations. Raise the budget.")
        values = linear.slopes * 2
        values = np.vstack([values, np.zeros((reader.terms - self.n, len(span)))])
        variances = np.zeros_like(values)
        if linear.misfit.max() > 1e-12:
            model = fit_model(reader, parts, linear, FITTING)
            results = [
                Posterior(model.prior, p.rows(slice(MOST_FITTED))).estimate(rng)
                for p in model.parts
            ]
            values = sum(r[0] for r in results) * model.scale
            variances = sum(r[1] for r in results) * model.scale**2
        if self.estimand.efficient:
            values[: self.n] += (payoffs[1] - values[: self.n].sum(0)) / self.n
        return Estimate(values * span, np.sqrt(variances) * span)


def _standardised(payoffs: Floats) -> tuple[Floats, Floats]:
    shifted = payoffs - payoffs[0]
    span = np.abs(shifted).max(0)
    span[span == 0] = 1.0
    return shifted / span, span
