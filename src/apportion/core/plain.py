"""Names that the served backend still imports from here."""

from apportion.core.planner import LEAST_REPEATS, plan_game

__all__ = ["LEAST_REPEATS", "plan_game"]
