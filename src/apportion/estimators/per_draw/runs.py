"""What an archive records of a run, and the design that follows from that."""

import json
from typing import Any

from apportion.errors import BudgetError
from apportion.estimands import Estimand, Semivalue, Shapley
from apportion.estimators.base import Stopping
from apportion.estimators.replicates.base import Design
from apportion.estimators.replicates.choice import choose_design
from apportion.estimators.replicates.walks import Reweighted
from apportion.game import Game


def run_record(
    number: int, game: Game, estimand: Estimand, stopping: Stopping, seed: int
) -> dict[str, Any]:
    sizes = {"active": int(game.active.sum()), "budget": stopping.budget}
    return {"run": number, "seed": seed, **_described(estimand), **sizes}


def design_of(estimand: Estimand, n: int, run: dict[str, Any]) -> Design | None:
    """A design that lays out the run's coalitions, and reads the estimand from them."""
    if _described(estimand).items() <= run.items():
        return choose_design(estimand, n, run["active"], run["budget"])
    if run["estimand"] == Shapley.name and isinstance(estimand, Semivalue):
        return Reweighted(estimand)
    return None


def _described(estimand: Estimand) -> dict[str, Any]:
    """The estimand as it will read back from an archive."""
    parameters = json.dumps(estimand.parameters(), default=lambda array: array.tolist())
    return {"estimand": estimand.name, "parameters": json.loads(parameters)}


def undetermined(estimand: Estimand, run: dict[str, Any]) -> BudgetError:
    return BudgetError(
        f"The coalitions that were sampled for {run['estimand']} do not determine "
        f"{estimand.name}. Explain again with that estimand; an archive is reused."
    )
