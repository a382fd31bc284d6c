"""Solving a game whose draws are random: which replicates are taken, and how many."""

from typing import ClassVar

from apportion.core.averaged import CHEAP_PAYOFFS, DEFAULT_TOLERANCE
from apportion.core.evidence import Journaled
from apportion.core.limits import check_model_rows
from apportion.core.manifest import Manifest
from apportion.core.method import Method
from apportion.core.plain import Plan, too_small_to_enumerate
from apportion.errors import BudgetError, InputError
from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.drawn import Shape, choose_shape, refit_replicates
from apportion.estimators.drawn.replicate import LEAST_REPLICATES
from apportion.estimators.drawn.sampling import MOST_REPLICATES
from apportion.game import Label, RandomGame

# Up to this many players are enumerated. A tolerance asks to stop early, which lowers the number.
FEW_PLAYERS, FEWEST_PLAYERS = 6, 3
# A replicate of 2^20 coalitions takes 16 million draws.
MOST_ENUMERATED = 20
# With no budget, a row may take this many replicates, or more if they are cheap.
DEFAULT_REPLICATES = 64


def plan_drawn(game: RandomGame, players: tuple[Label, ...], method: Method) -> tuple[Plan, Shape]:
    """Choose the replicates and the budget, and refuse what cannot finish."""
    n, name, tolerance = game.n, method.estimator, method.tolerance
    if name not in ("auto", "enumeration", "per-draw"):
        raise InputError(
            f"This game's payoffs are means over random draws, whose noise the {name!r} estimator "
            'would leave out of stderr. Pass estimator="auto", "per-draw" or "enumeration".'
        )
    estimand, limit = method.estimand.bind(players), method.coalition_limit(n)
    covered = limit is not None and limit >= 2**n
    if name == "enumeration" and limit is not None and not covered:
        raise too_small_to_enumerate(n, limit)
    few = n <= (FEWEST_PLAYERS if tolerance else FEW_PLAYERS) and (covered or limit is None)
    enumerated = name == "enumeration" or (name == "auto" and (few or (covered and not tolerance)))
    if enumerated and n > MOST_ENUMERATED:
        raise BudgetError(
            f"Random draws are enumerated for at most {MOST_ENUMERATED} players, and there are "
            f"{n}. Pass a tolerance or a smaller budget, or merge players into groups."
        )
    shape = choose_shape(game, estimand, enumerated, limit)
    if limit is None:
        limit = 2 + -(-max(4 * CHEAP_PAYOFFS, DEFAULT_REPLICATES * shape.cost) // game.unit)
        tolerance = tolerance or DEFAULT_TOLERANCE
    most = min(limit * game.unit, MOST_REPLICATES * shape.cost)
    check_model_rows(len(game.ends().full), LEAST_REPLICATES * shape.cost if tolerance else most)
    stopping = Stopping(min(limit, 2**40), tolerance and float(tolerance))
    route = "enumeration" if enumerated else "per-draw"
    return Plan(estimand, route, stopping, int(method.seed)), shape


class DrawnEvidence(Journaled):
    kind: ClassVar[str] = "drawn"

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        journal = self.whole_journal()
        if estimator not in (None, "auto", manifest.estimator):
            raise BudgetError(
                f"The {estimator!r} route cannot work from the random draws of "
                f"{manifest.estimator!r}. Leave estimator out."
            )
        return refit_replicates(journal, len(manifest.players), estimand, manifest.seed)
