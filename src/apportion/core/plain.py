"""Solving a plain game: which estimator runs, and with what budget."""

from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from apportion.core.archive import recording
from apportion.core.evidence import PlainEvidence
from apportion.core.explanation import Explanation
from apportion.core.limits import MOST_SAMPLED, check_cells, check_sampled
from apportion.core.manifest import Question
from apportion.core.method import Budget, Location, Method, as_estimand, check_result_size
from apportion.errors import BudgetError, InputError, listing
from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.journal import Journal
from apportion.estimators.ledger import Ledger
from apportion.estimators.plain import (
    budget_in_words,
    check_enumerable,
    enumerate_game,
    sample_game,
)
from apportion.estimators.progress import progress
from apportion.estimators.samplers import SAMPLERS, default_sampler, make_sampler
from apportion.estimators.spreading import SpreadGame
from apportion.game import Flags, FunctionGame, Game, Label, as_label
from apportion.parallel.threads import run_capped

MOST_PLAYERS = 1_000_000
# With a tolerance alone, sampling ends at this many times the default budget.
TOLERANCE_CAP = 16
# The fewest repeats that look for noise: one of each end.
LEAST_REPEATS = 2


def solve(
    game: Callable[[Flags], ArrayLike],
    players: int | Iterable[object],
    *,
    estimand: str | Estimand = "shapley",
    estimator: str = "auto",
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
    plan = plan_game(question.players, method, default_budget=max(4096, 8 * n))
    with recording(archive, question) as run:
        played: Game = FunctionGame(game, n)
        played = SpreadGame(played, executor) if executor else played
        solution = run_capped(threads, plan.run, played, run.journal)
        count = solution.prediction.shape[1]
        outputs = tuple(range(count)) if count > 1 else ()
        evidence = PlainEvidence(run.journal)
        result = Explanation.of(
            solution, question, method.estimand, evidence, outputs=outputs, **plan.manifest_fields()
        )
        run.finish(result)
    return result


class Plan(NamedTuple):
    """A method with every choice made."""

    estimand: Estimand  # bound to the players
    estimator: str
    stopping: Stopping
    seed: int

    def run(self, game: Game, journal: Journal) -> Solution:
        with progress(self.stopping.most, "coalitions") as bar:
            return self.run_row(game, journal, 0, bar.update)

    def run_row(
        self, game: Game, journal: Journal, row: int, on_paid: Callable[[int], object]
    ) -> Solution:
        ledger = Ledger(game, journal, row, self.stopping.repeats)
        ledger.on_paid = on_paid
        if self.estimator == "enumeration":
            return enumerate_game(ledger, self.estimand, self.stopping, self.seed)
        sampler = make_sampler(self.estimator, game.n, self.estimand, self.seed)
        return sample_game(ledger, sampler, self.stopping)

    def manifest_fields(self) -> dict[str, Any]:
        stopping = self.stopping
        return {"budget": stopping.most, "tolerance": stopping.tolerance, "seed": self.seed}


def plan_game(
    players: tuple[Label, ...], method: Method, default_budget: int, repeats: int = 0
) -> Plan:
    """Choose the estimator and the budget, and refuse what cannot finish, before any call.

    `repeats` evaluations look for noise. A budget that is a count includes them.
    """
    n, name = len(players), method.estimator
    check_result_size(method.estimand, n)
    estimand = method.estimand.bind(players)
    if name not in ("auto", "enumeration", *SAMPLERS):
        raise InputError(
            f"The {name!r} route is for tables. Choose from 'auto', 'enumeration', "
            f"{listing(SAMPLERS)}."
        )
    limit = method.coalition_limit(n)
    counted = limit is not None and method.budget != "all"
    if counted and limit is not None:
        room = limit - 2**n
        repeats = min(repeats, room if room >= LEAST_REPEATS else max(LEAST_REPEATS, limit // 4))
        limit -= repeats
    if name == "enumeration" and limit is not None and limit < 2**n:
        raise too_small_to_enumerate(n, limit, repeats)
    if limit is None:
        limit = default_budget * (TOLERANCE_CAP if method.tolerance else 1)
    tolerance = method.tolerance and float(method.tolerance)
    spare = min(max(limit - 2**n, 0), MOST_SAMPLED) if repeats and (counted or tolerance) else 0
    # A tolerance asks to stop early, which is worth a sampler unless the game is tiny.
    affordable = 2**n <= (min(limit, 64) if method.tolerance else limit)
    if name == "enumeration" or (name == "auto" and affordable):
        check_enumerable(n)
        stopping = Stopping(2**n, tolerance if repeats else None, repeats, spare)
        return Plan(estimand, "enumeration", stopping, int(method.seed))
    stopping = Stopping(min(limit, 2**n), tolerance, repeats, spare)
    name = default_sampler(n, estimand) if name == "auto" else name
    # The direct estimator ends once it has left out each player, and a tolerance may end early.
    needed = min(stopping.budget, default_budget) if tolerance else stopping.budget
    needed = n + 2 if name == "direct" else min(needed, MOST_SAMPLED)
    check_cells(max(needed, estimand.term_count(n)), n)
    check_sampled(stopping.budget)
    return Plan(estimand, name, stopping, int(method.seed))


def too_small_to_enumerate(n: int, budget: int, repeats: int = 0) -> BudgetError:
    check_enumerable(n)
    return BudgetError(
        f"Enumerating {n} players takes 2^{n} evaluations, more than the budget of "
        f"{budget_in_words(budget, repeats).rstrip(',')}. "
        'Pass budget="all", or estimator="auto" to sample.'
    )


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
