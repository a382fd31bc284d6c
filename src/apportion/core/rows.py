"""Solving a game of many rows, whichever of the two protocols it follows."""

from collections.abc import Callable

from apportion.core.averaged import AveragedEvidence, plan_averaged, run_averaged
from apportion.core.drawn import DrawnEvidence, plan_drawn
from apportion.core.evidence import Evidence
from apportion.core.limits import Size
from apportion.core.method import Method
from apportion.core.plain import Plan
from apportion.estimators.base import Solution
from apportion.estimators.drawn import sample_replicates
from apportion.estimators.journal import Journal
from apportion.estimators.spreading import spread_draws
from apportion.game import AveragedGame, Label, RandomGame


def plan_rows(
    game: AveragedGame | RandomGame, players: tuple[Label, ...], method: Method
) -> tuple[Plan, Callable[[Journal], tuple[Solution, Evidence]]]:
    """The plan, and the function that carries it out. A refusal comes before any archive opens."""
    if isinstance(game, RandomGame):
        plan, shape = plan_drawn(game, players, method)
        drawn = spread_draws(game, method.executor)
        return plan, lambda journal: (
            sample_replicates(drawn, plan.estimand, shape, plan.stopping, plan.seed, journal),
            DrawnEvidence(journal),
        )
    plan = plan_averaged(Size.of(game), players, method)
    return plan, lambda journal: (
        run_averaged(plan, game, journal, method.executor),
        AveragedEvidence(journal),
    )
