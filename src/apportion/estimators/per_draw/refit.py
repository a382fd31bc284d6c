"""Reanalysis: a finished run's replicates are laid out again, and read for another estimand."""

import json
from functools import cache
from typing import Any, NoReturn

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand, Semivalue, Shapley
from apportion.estimators.base import Solution
from apportion.estimators.journal import Journal
from apportion.estimators.per_draw.designs import choose_design
from apportion.estimators.per_draw.records import Earlier
from apportion.estimators.per_draw.replicates import Design, Layout
from apportion.estimators.per_draw.sample import Sample, Totals
from apportion.estimators.per_draw.walks import BalancedOrderings
from apportion.game import Floats, Ints

# Reweighted orderings must be worth this many plain ones in each row.
LEAST_EFFECTIVE = 20


def refit_draws(journal: Journal, n: int, estimand: Estimand, seed: int) -> Solution:
    """The values of a bound estimand from the last finished run of `journal`, which had `seed`."""
    earlier = Earlier(journal)
    if not earlier.runs:
        raise BudgetError("No finished per-draw run is stored. Make the same call again to end it.")
    run = earlier.runs[-1].header

    def refuse(*_: object) -> NoReturn:
        raise BudgetError(
            f"The coalitions that were sampled for {run['estimand']} do not determine "
            f"{estimand.name}. Explain again with that estimand; an archive's evaluations are reused."
        )

    design, totals = _design_for(estimand, n, run), None
    effective = np.zeros(run["rows"])
    for shard, counts, enumerated in earlier.shards(run["run"], n):
        if design is None and not enumerated.all():
            refuse()
        sample = Sample(shard, estimand, design or BalancedOrderings(), seed, refuse)
        earlier.restore(sample)
        sample.grow(counts, enumerated)
        totals = totals or Totals(run["rows"], *sample.tally.mean.shape[1:])
        totals.add(sample)
        if isinstance(design, Reweighted):
            worth = ~enumerated * counts * design.efficiency(sample.sizes)
            effective[sample.rows.ids] += sample.rows.total(worth + enumerated)
    assert totals, "a run has at least one shard"
    if isinstance(design, Reweighted) and (effective[~totals.exact] < LEAST_EFFECTIVE).any():
        refuse()
    return totals.solution()


def _design_for(estimand: Estimand, n: int, run: dict[str, Any]) -> Design | None:
    """A design that lays out the run's coalitions, and reads the estimand from them."""
    ours, theirs = (
        json.dumps(label, default=lambda array: array.tolist())
        for label in ((estimand.name, estimand.parameters()), (run["estimand"], run["parameters"]))
    )
    if ours == theirs:
        return choose_design(estimand, n, run["active"], run["budget"])
    if run["estimand"] == Shapley.name and isinstance(estimand, Semivalue):
        return Reweighted(estimand)
    return None


class Reweighted(BalancedOrderings):
    """A player is equally likely at each step of an ordering; a semivalue weighs the steps."""

    def __init__(self, estimand: Semivalue) -> None:
        self._weights = cache(lambda k: k * estimand.size_chances(k - 1) if k else np.ones(1))

    def efficiency(self, live: Ints) -> Floats:
        return np.array([1 / np.mean(self._weights(k) ** 2) for k in live.tolist()])

    def group_variances(self, live: int) -> Floats:
        # The groups are balanced for triples, not for steps.
        return Design.group_variances(self, live)

    def read(self, layout: Layout, payoffs: Floats) -> Floats:
        gains, sizes = super().read(layout, payoffs), np.diff(layout.starts) // 2 - 1
        for k in np.unique(sizes).tolist():
            chosen = np.flatnonzero(sizes == k)[:, None]
            for half in range(2):
                players = layout.players[chosen[:, 0], half, :k]
                gains[chosen, half, players] *= self._weights(k)[:, None]
        return gains
