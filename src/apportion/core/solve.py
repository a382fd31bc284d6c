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
from apportion.parallel.progress import ProgressOption, showing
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
    progress: ProgressOption = "auto",
) -> Explanation:
    """Divide the payoff of a cooperative game among its players.

    Parameters
    ----------
    game : callable
        Maps a boolean array (k, n) of coalitions, which is true where a player is present, to
        finite payoffs (k,) or (k, outputs). It must give a coalition the same payoff each time.
    players : int, or iterable of distinct names
        Their count, from 1 to 1,000,000, or their names.
    estimand : str or Estimand, default "shapley"
        The quantity: "shapley", "banzhaf", "leave-one-out", "shapley-interactions",
        "banzhaf-interactions", or an object such as `Owen(groups)` or `FaithShapley(order=3)`.
    estimator : str or Estimator, default "auto"
        The route, which changes only the cost and the precision: "auto", "enumeration",
        "surrogate", "permutation", "regression", "complementary", "stratified", "direct" (for
        leave-one-out), or your own `Estimator`.
    budget : positive int, "all" or Share, optional
        The most coalitions to evaluate. By default 4,096, or 8 per player if that is more, so up to
        12 players are enumerated. With a `tolerance`, the default is 16 times that.
    tolerance : positive float, optional
        Stop once norm(stderr) <= tolerance * norm(values).
    seed : int from 0 to 2^63 - 1, default 0
        The same seed and payoffs give the same numbers.
    archive : str or path, optional
        A file that keeps every evaluation. The same call resumes from it, and `load` opens it.
    executor : concurrent.futures.Executor, optional
        Threads, processes or a Dask cluster, among which each batch is divided.
    threads : positive int, optional
        The most threads that the call uses; by default all cores.
    progress : "auto" or bool, default "auto"
        Whether stderr shows a bar with the time left. With "auto", a terminal or a notebook shows
        it after two seconds.

    Returns
    -------
    Explanation
        Its `values` and `stderr` have the shape (terms,), or (terms, outputs).

    Raises
    ------
    InputError, ModelError, BudgetError, ArchiveError, WorkerError
        See each of these.

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> result = ap.solve(majority, ["Ann", "Bo", "Cy"])
    >>> result.values.round(3).tolist(), result.exact
    ([0.333, 0.333, 0.333], True)
    """
    if not callable(game):
        raise InputError(f"game must be a function of a batch of coalitions, not {game!r}.")
    method = Method(
        as_estimand(estimand), estimator, budget, tolerance, seed, archive, executor, threads
    )
    question = Question(players=_as_players(players))
    n = len(question.players)
    plan = plan_game(GameSize.plain(n, default_budget=max(4096, 8 * n)), question.players, method)
    with showing(progress), recording(archive, question) as run:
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
