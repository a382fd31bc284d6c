"""The front door for a plain game."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from itertools import islice
from numbers import Integral

from numpy.typing import ArrayLike

from apportion.core.archive import recording
from apportion.core.explanation import Explanation
from apportion.core.manifest import Question
from apportion.core.method import Budget, Location, Method, as_estimand
from apportion.core.planner import GameSize, plan_game
from apportion.errors import InputError, listing
from apportion.estimands import Estimand
from apportion.estimators.estimator import Estimator
from apportion.game import Flags, FunctionGame, Label, as_label
from apportion.parallel.threads import run_capped

MOST_PLAYERS = 1_000_000


def solve(
    game: Callable[[Flags], ArrayLike],
    players: int | Iterable[object],
    *,
    estimand: str | Estimand = "shapley",
    estimator: str | Estimator = "auto",
    budget: Budget = None,
    tolerance: float | None = None,
    seed: int = 0,
    archive: Location | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
) -> Explanation:
    """Divide the payoff of a cooperative game among its players.

    `game` maps a boolean array (k, n) of coalitions to payoffs (k,) or (k, outputs). `players` is
    their count or their names. With neither `budget` nor `tolerance`, up to 12 players are
    enumerated, and larger games are sampled.
    """
    if not callable(game):
        raise InputError(f"game must be a function of a batch of coalitions, not {game!r}.")
    method = Method(
        as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
    )
    question = Question(players=_as_players(players))
    n = len(question.players)
    plan = plan_game(GameSize.plain(n, default_budget=max(4096, 8 * n)), question.players, method)
    with recording(archive, question) as run:
        solution = run_capped(threads, plan.run, FunctionGame(game, n), run.journal, executor)
        count = solution.prediction.shape[1]
        outputs = tuple(range(count)) if count > 1 else ()
        evidence = plan.evidence(run.journal)
        result = Explanation.of(
            solution, question, method.estimand, evidence, outputs=outputs, **plan.manifest_fields()
        )
        run.finish(result)
    return result


def _as_players(players: int | Iterable[object]) -> tuple[Label, ...]:
    if isinstance(players, Integral) and 0 < int(players) <= MOST_PLAYERS:
        return tuple(range(int(players)))
    given = islice(players, MOST_PLAYERS + 1) if isinstance(players, Iterable) else ()
    names = tuple(map(as_label, given))
    if isinstance(players, str) or not 0 < len(names) <= MOST_PLAYERS:
        raise InputError(
            f"players must be a count from 1 to {MOST_PLAYERS:,} or a list of names, "
            f"not {players!r:.80}."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The players {listing(repeated)} repeat. Give each a name of its own.")
    return names
