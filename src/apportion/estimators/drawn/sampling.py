"""Adding replicates until each row is precise enough, and reading stored ones again."""

import numpy as np

from apportion.estimands import Estimand, Semivalue
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.drawn.base_value import base_value_draws, drawn_ends
from apportion.estimators.drawn.replicate import (
    LEAST_REPLICATES,
    WANTED_REPLICATES,
    Replicate,
    Shape,
    design_for,
)
from apportion.estimators.drawn.store import Store
from apportion.estimators.drawn.tally import Tally
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.progress import progress
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, Reweighted
from apportion.game import Ends, RandomGame

RUNS = "drawn-run"
# More replicates than this would be spent on bookkeeping.
MOST_REPLICATES = 1 << 14
# A tolerance tests the errors of all players together. It waits until they have this many degrees
# of freedom between them, so that it does not stop on a few that look small by chance.
LEAST_FREEDOM = 32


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
    tally, store = Tally(estimand, game.n, shape, game.ends()), Store(journal, game)
    base_draws = base_value_draws(game, stopping)
    rows, spent = np.arange(len(tally.count)), max(base_draws - game.unit, 0)
    affordable = ((stopping.budget - 2) * game.unit - spent) // shape.cost if shape.cost else 2
    next_test = min(max(1 - (-LEAST_FREEDOM // game.n), LEAST_REPLICATES), WANTED_REPLICATES)
    with progress(len(rows), "rows") as bar:
        for number in range(last := min(affordable, MOST_REPLICATES)):
            tally.add(Replicate(shape, design, game.n, seed, number), rows, store)
            # After a replicate, so that an archive of another game is refused before it grows.
            if base_draws and not number:
                tally.ends = drawn_ends(game, base_draws, seed, store)
            if not stopping.tolerance:
                bar.update(len(rows) / last)
            elif number + 1 in (next_test, last):
                met = stopping.met(*tally.estimates(rows), tally.spread[rows])
                # Testing at every step would favour the moments at which the error looks small.
                rows, next_test = rows[~met], next_test + next_test // 4
                bar.update(met.sum())
                if not len(rows):
                    break
    converged = not (stopping.tolerance and len(rows) and shape.cost)
    outcome = {"unit": game.unit, "spent": spent, "converged": converged}
    header = {"shape": list(shape), "estimand": estimand.name, "outcome": outcome}
    journal.add(Entry(RUNS, 0, {"replicates": tally.count, **tally.ends._asdict()}, [header]))
    return tally.solution(game.unit, spent, converged)


def refit_replicates(journal: Journal, n: int, estimand: Estimand, seed: int) -> Solution:
    """The values of a bound estimand from the last finished run of `journal`, which had `seed`."""
    run, store = journal.at(RUNS)[-1], Store(journal, None)
    shape, counts = Shape(*run.header["shape"]), run.arrays["replicates"]
    tally = Tally(estimand, n, shape, Ends(*(run.arrays[name] for name in Ends._fields)))
    design: Design | None = None
    if not shape.enumerated:
        design = design_for(estimand, n)
        if run.header["estimand"] == "shapley" != estimand.name and isinstance(estimand, Semivalue):
            reweighted = Reweighted(estimand)
            worth = counts.min() * shape.parts * reweighted.efficiency(np.array([n]))[0]
            design = reweighted if worth >= LEAST_EFFECTIVE else design
    for number in range(counts.max()):
        rows = np.flatnonzero(counts > number)
        tally.add(Replicate(shape, design, n, seed, number), rows, store)
    return tally.solution(**run.header["outcome"])
