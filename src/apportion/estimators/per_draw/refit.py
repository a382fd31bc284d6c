"""Reanalysis: a finished run's replicates are laid out again, and read for another estimand."""

from typing import Any, NoReturn

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand, Semivalue, Shapley
from apportion.estimators.base import Solution
from apportion.estimators.journal import Journal
from apportion.estimators.per_draw.records import Earlier, described
from apportion.estimators.per_draw.sample import Sample, Totals
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.choice import choose_design
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, BalancedOrderings, Reweighted


def refit_draws(journal: Journal, n: int, estimand: Estimand, seed: int) -> Solution:
    """The values of a bound estimand from the last finished run of `journal`, which had `seed`."""
    earlier = Earlier(journal)
    if not earlier.runs:
        raise BudgetError("No finished per-draw run is stored. Make the same call again to end it.")
    run = earlier.runs[-1].header

    def refuse(*_: object) -> NoReturn:
        raise BudgetError(
            f"The coalitions that were sampled for {run['estimand']} do not determine "
            f"{estimand.name}. Explain again with that estimand; an archive is reused."
        )

    design, totals = _design_for(estimand, n, run), None
    effective = np.zeros(run["rows"])
    for shard, counts, enumerated in earlier.shards(run["run"], n):
        if design is None and not enumerated.all():
            refuse()
        sample = Sample(shard, estimand, design or BalancedOrderings(), seed, refuse)
        earlier.restore(sample)
        sample.grow(counts, enumerated)
        totals = totals or Totals(range(run["rows"]), *sample.tally.mean.shape[1:])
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
    if described(estimand).items() <= run.items():
        return choose_design(estimand, n, run["active"], run["budget"])
    if run["estimand"] == Shapley.name and isinstance(estimand, Semivalue):
        return Reweighted(estimand)
    return None
