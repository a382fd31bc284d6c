"""Adding replicates until each row is precise enough, and reading stored ones again."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand, Semivalue
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.drawn.replicate import (
    WANTED_REPLICATES,
    Replicate,
    Shape,
    design_for,
    empty_weights,
)
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import confirm_same_payoffs
from apportion.estimators.progress import progress
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, Reweighted
from apportion.estimators.variance import widening
from apportion.game import BATCH_CELLS, Ends, Floats, Ints, RandomGame

PAYOFFS, RUNS = "drawn-payoffs", "drawn-run"
# More replicates than this would be spent on bookkeeping.
MOST_REPLICATES = 1 << 14


def sample_replicates(
    game: RandomGame,
    estimand: Estimand,
    shape: Shape,
    stopping: Stopping,
    seed: int,
    journal: Journal,
) -> Solution:
    """Each row's values of a bound estimand. What `journal` holds is not evaluated again."""
    design = None if shape.enumerated else design_for(estimand, game.n)
    tally, store = _Tally(estimand, game.n, shape, game.ends()), _Store(journal, game)
    affordable = (stopping.budget - 2) * game.unit // shape.cost if shape.cost else 2
    rows, next_test = np.arange(len(tally.count)), WANTED_REPLICATES
    with progress(len(rows), "rows") as bar:
        for number in range(last := min(affordable, MOST_REPLICATES)):
            tally.add(Replicate(shape, design, game.n, seed, number), rows, store.payoffs)
            if not stopping.tolerance:
                bar.update(len(rows) / last)
            elif number + 1 in (next_test, last):
                met = stopping.met(tally.mean[rows], tally.stderr(rows), tally.spread[rows])
                # Testing at every step would favour the moments at which the error looks small.
                rows, next_test = rows[~met], next_test + next_test // 4
                bar.update(met.sum())
                if not len(rows):
                    break
    header = {"shape": list(shape), "unit": game.unit, "estimand": estimand.name}
    journal.add(Entry(RUNS, 0, {"replicates": tally.count, **tally.ends._asdict()}, [header]))
    return tally.solution(game.unit, not (stopping.tolerance and len(rows) and shape.cost))


def refit_replicates(journal: Journal, n: int, estimand: Estimand, seed: int) -> Solution:
    """The values of a bound estimand from the last finished run of `journal`, which had `seed`."""
    run, store = journal.at(RUNS)[-1], _Store(journal, None)
    shape, counts = Shape(*run.header["shape"]), run.arrays["replicates"]
    tally = _Tally(estimand, n, shape, Ends(*(run.arrays[name] for name in Ends._fields)))
    design: Design | None = None
    if not shape.enumerated:
        design = design_for(estimand, n)
        if run.header["estimand"] == "shapley" != estimand.name and isinstance(estimand, Semivalue):
            reweighted = Reweighted(estimand)
            worth = counts.min() * shape.parts * reweighted.efficiency(np.array([n]))[0]
            design = reweighted if worth >= LEAST_EFFECTIVE else design
    for number in range(counts.max()):
        rows = np.flatnonzero(counts > number)
        tally.add(Replicate(shape, design, n, seed, number), rows, store.payoffs)
    return tally.solution(run.header["unit"], converged=True)


class _Store:
    """Payoffs from the journal where it has them, and otherwise from the game, if there is one."""

    def __init__(self, journal: Journal, game: RandomGame | None) -> None:
        self._journal, self._game = journal, game
        self._stored: dict[str, list[Entry]] = defaultdict(list)
        for row in journal.rows(PAYOFFS):
            for entry in journal.at(PAYOFFS, row):
                self._stored[entry.header].append(entry)
        self._confirmed = game is None

    def payoffs(self, replicate: Replicate, rows: Ints) -> Iterator[tuple[Ints, Floats]]:
        for entry in self._stored.get(replicate.name, ()):
            wanted = np.isin(entry.arrays["rows"], rows)
            if wanted.any():
                found, payoffs = entry.arrays["rows"][wanted], entry.arrays["payoffs"][wanted]
                self._confirm(replicate, found[:1], payoffs)
                rows = np.setdiff1d(rows, found)
                yield found, payoffs
        if not len(rows):
            return
        if self._game is None:
            raise BudgetError(
                "The coalitions that were sampled do not determine this estimand. Explain again "
                'with it, or with estimator="enumeration", which serves every estimand.'
            )
        payoffs = self._game.evaluate(rows, replicate.coalitions, replicate.draws, replicate.part)
        self._journal.add(
            Entry(PAYOFFS, int(rows[0]), {"rows": rows, "payoffs": payoffs}, [replicate.name])
        )
        yield rows, payoffs

    def _confirm(self, replicate: Replicate, row: Ints, stored: Floats) -> None:
        """Evaluate two coalitions again, before the first stored payoff is used."""
        if self._game is not None and not self._confirmed and stored.size:
            probes = np.array([0, len(replicate.part) * 2 // 3])
            coalitions, part = replicate.coalitions[probes], replicate.part[probes]
            fresh = self._game.evaluate(row, coalitions, replicate.draws, part)
            confirm_same_payoffs(stored[:1, probes], fresh, np.ptp(stored))
            self._confirmed = True


class _Tally:
    """The running mean and spread of each row's replicates."""

    def __init__(self, estimand: Estimand, n: int, shape: Shape, ends: Ends) -> None:
        self._estimand, self._shape, self.ends = estimand, shape, ends
        rows, outputs = ends.full.shape
        self.count = np.zeros(rows, dtype=np.intp)
        self.mean, self._squares = np.zeros((2, rows, estimand.term_count(n), outputs))
        self.spread = np.abs(ends.full - ends.empty).max(1)
        self._empty_weight = empty_weights(estimand, n)

    def add(
        self,
        replicate: Replicate,
        rows: Ints,
        pay: Callable[[Replicate, Ints], Iterator[tuple[Ints, Floats]]],
    ) -> None:
        width = (len(replicate.part) + 2) * self.mean.shape[2] * self._shape.points
        step = max(1, BATCH_CELLS // 4 // width)
        for start in range(0, len(rows), step):
            for at, payoffs in pay(replicate, rows[start : start + step]):
                empty, full = self.ends.empty[at], self.ends.full[at]
                values = replicate.values(self._estimand, payoffs, empty, full)
                self.count[at] += 1
                change = values - self.mean[at]
                self.mean[at] += change / self.count[at, None, None]
                self._squares[at] += change * (values - self.mean[at])
                reach = np.abs(payoffs - full[:, None]).max((1, 2), initial=0)
                self.spread[at] = np.maximum(self.spread[at], reach)

    def stderr(self, rows: Ints) -> Floats:
        count = self.count[rows, None, None]
        # `widening` adds two degrees of freedom to the count - 1 that there are.
        sampled = self._squares[rows] / (count * (count - 1)) * widening(count - 3)
        return np.sqrt(sampled + (self._empty_weight * self.ends.empty_stderr[rows, None]) ** 2)

    def solution(self, unit: int, converged: bool) -> Solution:
        shape, ends = self._shape, self.ends
        # A lone player's game has nothing between its ends to draw.
        exact = not shape.cost and not ends.empty_stderr.any()
        stderr = None if exact else self.stderr(np.arange(len(self.count)))
        name = "enumeration" if shape.enumerated else "per-draw"
        used = 2 + -(-int(self.count.max()) * shape.cost // unit)
        return Solution(name, self.mean, stderr, ends.empty, ends.full, used, converged)
