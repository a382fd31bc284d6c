"""Adding replicates until each row is precise enough, and reading stored ones again."""

from dataclasses import dataclass

import numpy as np

from apportion.estimands import Estimand, Semivalue
from apportion.estimators.base import Solution, Stopping, joined
from apportion.estimators.drawn.base_value import base_value_draws, drawn_base_value
from apportion.estimators.drawn.moments import Ends, RowMoments
from apportion.estimators.drawn.replicate import (
    LEAST_REPLICATES,
    WANTED_REPLICATES,
    Replicate,
    ReplicateShape,
    design_for,
)
from apportion.estimators.entries import RANDOM_DRAWS, latest_run, next_run
from apportion.estimators.journal import Entry
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, Reweighted
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.store import Store
from apportion.estimators.variance import ratio

# More replicates than this would be spent on bookkeeping.
MOST_REPLICATES = 1 << 14
# A tolerance tests the errors of all players together. It waits until they have this many degrees
# of freedom between them, so that it does not stop on a few that look small by chance.
LEAST_FREEDOM = 32


@dataclass(frozen=True)
class SharedDraws:
    evidence_kind = "drawn"

    shape: ReplicateShape | None = None  # a refit reads it from the journal

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        game, shape, every_row = store.game, self.shape, np.arange(store.game.rows)
        assert shape is not None
        empty, full = game.ends(game.pairs(every_row))
        ends = Ends(empty, np.zeros_like(full), full)
        if base_draws := base_value_draws(game, stopping):
            ends = Ends(*drawn_base_value(store, base_draws, seed), full)
        design = None if shape.enumerated else design_for(estimand, game.n)
        moments = RowMoments(estimand, game.n, shape, ends, every_row)
        rows, spent = every_row, max(base_draws - game.draws, 0)
        affordable = ((stopping.budget - 2) * game.draws - spent) // shape.cost if shape.cost else 2
        next_test = min(max(1 - (-LEAST_FREEDOM // game.n), LEAST_REPLICATES), WANTED_REPLICATES)
        done = np.zeros(game.rows)
        for number in range(last := min(affordable, MOST_REPLICATES)):
            moments.add(Replicate(shape, design, game.n, seed, number), rows, store)
            if not stopping.tolerance:
                store.advance(len(rows) / last)
            elif number + 1 in (next_test, last):
                values, stderr = moments.estimates(rows)
                met = stopping.met(values, stderr, moments.spread[rows])
                # Variance falls as the work grows, which tells about how much of it is done.
                allowed = stopping.tolerance**2 * np.square(values).sum((1, 2))
                shares = ratio(allowed, np.square(stderr).sum((1, 2))).clip((number + 1) / last, 1)
                store.advance((np.maximum(shares, met) - done[rows]).sum())
                done[rows] = shares
                # Testing at every step would favour the moments at which the error looks small.
                rows, next_test = rows[~met], next_test + next_test // 4
                if not len(rows):
                    break
        converged = not (stopping.tolerance and len(rows) and shape.cost)
        run = {"run": next_run(store.journal, RANDOM_DRAWS), "seed": seed, "shape": list(shape)}
        run |= {
            "estimand": estimand.name,
            "unit": game.draws,
            "spent": spent,
            "converged": converged,
        }
        arrays = {"row": every_row, "replicates": moments.count, **ends._asdict()}
        store.journal.add(Entry(RANDOM_DRAWS, 0, arrays, [run]))
        return moments.solution(game.draws, spent, converged)

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        if not (entries := latest_run(store.journal, RANDOM_DRAWS)):
            raise DamageError(MISSING_ENTRIES)
        parts = [_refit(store, entry, estimand, seed) for entry in entries]
        return joined(parts, [entry.arrays["row"] for entry in entries])


def _refit(store: Store, entry: Entry, estimand: Estimand, seed: int) -> Solution:
    n, run, counts = store.game.n, entry.header, entry.arrays["replicates"]
    shape, seed = ReplicateShape(*run["shape"]), seed if run["seed"] is None else run["seed"]
    ends = Ends._make(entry.arrays[name] for name in Ends._fields)
    moments = RowMoments(estimand, n, shape, ends, entry.arrays["row"])
    design: Design | None = None
    if not shape.enumerated:
        design = design_for(estimand, n)
        if run["estimand"] == "shapley" != estimand.name and isinstance(estimand, Semivalue):
            reweighted = Reweighted(estimand)
            worth = counts.min() * shape.parts * reweighted.efficiency(np.array([n]))[0]
            design = reweighted if worth >= LEAST_EFFECTIVE else design
    for number in range(counts.max()):
        moments.add(
            Replicate(shape, design, n, seed, number), np.flatnonzero(counts > number), store
        )
    return moments.solution(run["unit"], run["spent"], run["converged"])
