"""Choosing a route and a budget, before any evaluation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from typing import NamedTuple, Self

import numpy as np

from apportion.core.limits import (
    MOST_CELLS,
    MOST_ENUMERATED_RANDOM,
    MOST_SAMPLED,
    check_cells,
    check_model_rows,
    check_sampled,
)
from apportion.core.method import Method, check_result_size
from apportion.core.plan import EvaluationPlan
from apportion.errors import BudgetError, InputError, ModelError, argument, listing
from apportion.estimands import Cardinal, Estimand, LeaveOneOut, Shapley
from apportion.estimators.base import Stopping
from apportion.estimators.drawn import SharedDraws
from apportion.estimators.drawn.replicate import LEAST_REPLICATES, choose_shape
from apportion.estimators.drawn.sampling import MOST_REPLICATES
from apportion.estimators.enumeration import (
    MOST_ENUMERATED,
    Enumeration,
    PairEnumeration,
    check_enumerable,
)
from apportion.estimators.estimator import Estimator
from apportion.estimators.guided import Guided, guide_share
from apportion.estimators.per_draw import PerDraw, SampledDraws
from apportion.estimators.replicates.choice import choose_design, least_budget
from apportion.estimators.replicates.walks import Walks
from apportion.estimators.samplers import SAMPLERS, as_sampler, default_sampler, for_stopping
from apportion.estimators.store import Solver
from apportion.game import DrawKind, Game, Label

# With no budget or tolerance, a table's row is enumerated if that takes at most this many payoffs,
# which is about what a sample takes: of single players, and of interactions,
CHEAP_PAYOFFS, CHEAP_INTERACTION_PAYOFFS = 1 << 14, 1 << 18
# and is otherwise sampled to this tolerance.
DEFAULT_TOLERANCE = 0.02
# A sample of interleaved orderings is worth fewer: so many, and so many more for each draw.
INTERLEAVED_PAYOFFS, INTERLEAVED_PAYOFFS_PER_DRAW = 6000, 40
# With no budget, a row may take this many replicates of random draws, or else this many payoffs.
DEFAULT_REPLICATES, DEFAULT_RANDOM_PAYOFFS = 64, 1 << 20
# The same for listed draws. Sampled ones may also take this many replicates over the tolerance^2.
DEFAULT_LISTED_REPLICATES, DEFAULT_LISTED_PAYOFFS, MOST_VARIANCE = 1 << 13, 1 << 22, 16
# A stratified sample takes about 1 / tolerance^2 draws. So it replaces a list that is as long as
# that, and as this.
LEAST_SAMPLED_DRAWS = 256
# At a fine tolerance, a guide pays where the live players are this many times its cost, and where
# it accounts for this share of their squared marginal contributions.
PLAYERS_PER_GUIDE_COST, LEAST_GUIDE_SHARE = 9, 0.25
# With a tolerance alone, an `Estimator` ends at this many times the default budget.
TOLERANCE_CAP = 16
# So few players cost less to enumerate than to sample to any tolerance.
FEW_PLAYERS = {"single": 6, "listed": 5, "random": 3}
# The fewest repeats that look for noise: one of each end.
LEAST_REPEATS = 2


class GameSize(NamedTuple):
    """What a plan depends on. The first four are the `Game`'s own."""

    draw_kind: DrawKind
    rows: int
    draws: int
    points: int
    active: int  # the players that can matter at all
    live: int  # those that matter in some one pair of a row and a draw
    default_budget: int  # of an `Estimator`
    repeats: int = 0  # evaluations that look for noise; a budget that is a count includes them
    shares_draws: bool = False
    table_cost: float = 0.0
    offers_walks: bool = False
    interleaves: bool = False
    settles: bool = False  # whether the default budget ends once the leading players are settled
    guide_cost: float = 0.0
    try_guide: Callable[[], float] = lambda: 1.0  # as `guide_share`, which evaluates the game

    @classmethod
    def plain(cls, n: int, default_budget: int, repeats: int = 0) -> Self:
        return cls("single", 1, 1, 1, n, n, default_budget, repeats)

    @classmethod
    def of_table(cls, game: Game) -> Self:
        live = game.pairs(np.zeros(1, dtype=np.intp)).live.sum(1).max()
        sizes = game.rows, game.draws * game.cost, game.points, int(game.active.sum()), int(live)
        size = cls(
            game.draw_kind,
            *sizes,
            max(512, 8 * game.n),
            shares_draws=game.shares_draws,
            table_cost=game.table_cost,
            offers_walks=game.offers_walks,
            interleaves=game.interleaves,
        )
        return size._replace(guide_cost=game.guide_cost, try_guide=partial(guide_share, game))


class _Choice(NamedTuple):
    route: str
    solver: Solver
    stopping: Stopping
    least_budget: int
    least_model_rows: int | None = None  # of a row, where that is not its draws x `least_budget`


def plan_game(
    size: GameSize, players: tuple[Label, ...], method: Method, is_guess: bool = False
) -> EvaluationPlan:
    """For a size that is a guess, only a request that is too large is refused."""
    n, name, kind = len(players), method.estimator, size.draw_kind
    check_result_size(method.estimand, n)
    estimand, limit = method.estimand.bind(players), method.coalition_limit(n)
    repeats = wanted = size.repeats
    by_row = _takes_one_row_at_a_time(kind, name)
    if limit is not None and method.budget != "all":
        repeats = _repeats_within(limit, wanted, n)
        limit -= repeats
    size = size._replace(repeats=repeats)
    # Enumerating listed draws skips the players that never matter, if the estimand allows that.
    k = size.active if not by_row and isinstance(estimand, Cardinal) else n
    enumerates, reason = _enumerates(size, k, limit, method)
    if enumerates:
        check_enumerable(k, MOST_ENUMERATED_RANDOM if kind == "random" else MOST_ENUMERATED)
        if limit is not None and limit < 2**k:
            raise BudgetError(
                f"Enumerating {k} players takes 2^{k} evaluations, more than the budget of "
                f"{_in_words(limit, repeats).rstrip(',')}. Pass {argument('budget', 'all')}, or "
                f"{argument('estimator', 'auto')} to sample."
            )
    choose = _by_row if by_row else _over_random_draws if kind == "random" else _over_listed_draws
    if not (by_row or enumerates) and _is_guided(size, n, estimand, limit, method):
        choose = _by_guide
        reason += "" if name == "guided" else ", and gradients can guide the sample"
    route, solver, stopping, least, least_rows = choose(
        size, n, estimand, k if enumerates else None, limit, method
    )
    if stopping.budget < least and not is_guess:
        enough = next(b for b in count(least) if b - _repeats_within(b, wanted, n) >= least)
        raise BudgetError(
            f"A budget of {_in_words(stopping.budget, repeats)} is too small for {k} players: the "
            f"{route} estimator needs at least {least:,} for {estimand.name}. Raise the budget to "
            f"{enough:,} or more, or merge players into groups."
        )
    # Leaving each player out takes no sampling, so it ends at its least budget.
    is_direct = isinstance(estimand, LeaveOneOut) and route in ("direct", "per-draw")
    is_direct &= kind != "random" and not isinstance(solver, SampledDraws)
    is_complete = enumerates or (stopping.budget >= 2**k and not stopping.tolerance)
    is_complete &= route != "guided"
    most = least if is_direct else stopping.most
    least_rows = least_rows or size.draws * (least if stopping.tolerance else most)
    return EvaluationPlan(
        route,
        reason,
        exact=is_direct or (is_complete and kind != "random"),
        budget=stopping.most,
        tolerance=stopping.tolerance,
        min_model_rows=size.rows * least_rows,
        max_model_rows=size.rows * size.draws * most,
        solver=solver,
        estimand=estimand,
        stopping=stopping,
        least_budget=least,
        seed=int(method.seed),
    )


def _repeats_within(budget: int, wanted: int, n: int) -> int:
    """How much of a budget looks for noise."""
    spare = budget - 2**n
    return min(wanted, spare if spare >= LEAST_REPEATS else max(LEAST_REPEATS, budget // 4))


def _takes_one_row_at_a_time(kind: DrawKind, name: str | Estimator) -> bool:
    """Whether the route is an `Estimator`. One that this kind of game lacks is refused."""
    is_sampler = isinstance(name, Estimator) or name in SAMPLERS
    if kind == "random" and is_sampler:
        raise InputError(
            "This game's payoffs are means over random draws, whose noise the "
            f"{getattr(name, 'name', name)!r} estimator would leave out of stderr. Pass "
            f'{argument("estimator", "auto")}, "per-draw" or "enumeration".'
        )
    if kind == "single" and not (is_sampler or name in ("auto", "enumeration")):
        raise InputError(
            f"The {name!r} route is for tables. Choose from 'auto', 'enumeration', "
            f"{listing(SAMPLERS)}."
        )
    return is_sampler or kind == "single"


def _enumerates(size: GameSize, k: int, limit: int | None, method: Method) -> tuple[bool, str]:
    """Whether all coalitions of `k` players are evaluated, and the reason."""
    if method.estimator != "auto":
        return method.estimator == "enumeration", "it was asked for"
    few, budget = FEW_PLAYERS[size.draw_kind], "the budget"
    payoffs = CHEAP_PAYOFFS if method.estimand.order == 1 else CHEAP_INTERACTION_PAYOFFS
    cheap = 2 + payoffs // size.draws  # both ends are known
    if size.interleaves and limit is None and isinstance(method.estimand, Shapley):
        payoffs = min(payoffs, INTERLEAVED_PAYOFFS + INTERLEAVED_PAYOFFS_PER_DRAW * size.draws)
    # A sample grows with 1 / tolerance^2.
    finer = max(1, DEFAULT_TOLERANCE / (method.tolerance or DEFAULT_TOLERANCE)) ** 2
    is_tabled = 0 < size.draws * size.table_cost <= payoffs * finer
    if is_tabled and (limit is None or 2**k <= limit):
        return True, f"the parsed trees give all 2^{k} coalitions at the cost of a sample"
    if _samples_draws(size, limit, method) and 2**k > cheap:
        return False, f"a sample of the {size.draws:,} background rows meets the tolerance sooner"
    if limit is None:
        cheap = max(cheap, 2**few)
        defaults = {"single": size.default_budget, "listed": cheap, "random": 64}
        limit, budget = defaults[size.draw_kind], "the default budget"
    if 2**k > limit:
        return False, f"the 2^{k} coalitions exceed {budget}"
    if method.tolerance and k > few:
        return False, "a tolerance lets a sample stop early"
    return True, f"all 2^{k} coalitions fit in {budget}"


def _samples_draws(size: GameSize, limit: int | None, method: Method) -> bool:
    """Whether a row would take only some of its listed draws."""
    by_default = limit is None and not isinstance(method.estimand, LeaveOneOut)
    tolerance = method.tolerance or DEFAULT_TOLERANCE * by_default
    is_long = size.draws >= LEAST_SAMPLED_DRAWS and size.draws * tolerance**2 >= 1
    return size.shares_draws and is_long and size.active > 0


def _is_guided(
    size: GameSize, n: int, estimand: Estimand, limit: int | None, method: Method
) -> bool:
    """Whether a guide steers the sample. If that is asked for and cannot be, it is refused."""
    is_possible = size.guide_cost > 0 and Guided.supports(estimand, n)
    if method.estimator == "guided":
        if not is_possible:
            raise InputError(
                "The guided route needs a network in torch, Keras or JAX, background rows, a scale "
                "that does not move in steps, and a semivalue such as Shapley's or Banzhaf's. Pass "
                f"{argument('estimator', 'auto')}."
            )
        size.try_guide()
        return True
    if method.estimator != "auto" or not is_possible or isinstance(estimand, LeaveOneOut):
        return False
    tolerance, budget = method.tolerance or DEFAULT_TOLERANCE, limit or inf
    samples_draws = _samples_draws(size, limit, method)
    # Each row reads all the draws once, which only a long sample makes up for.
    is_too_long = samples_draws and size.draws * tolerance**2 > size.live
    # Without a guide, a row takes this many orderings even where far fewer meet the tolerance.
    orderings = 4 * SampledDraws.bands if samples_draws else size.draws
    waste = orderings * (method.tolerance or 0) ** 2
    is_too_few = size.live * (1 + waste) < PLAYERS_PER_GUIDE_COST * size.guide_cost
    if is_too_long or is_too_few or budget < Guided.least_budget(size.active, size.draws):
        return False
    is_only_route = (
        budget < least_budget(estimand, n, size.active) or 2 * size.live * n > MOST_CELLS
    )
    try:
        return size.try_guide() >= LEAST_GUIDE_SHARE * (not is_only_route)
    except ModelError:
        return False


def _by_guide(
    size: GameSize, n: int, estimand: Estimand, table: int | None, limit: int | None, method: Method
) -> _Choice:
    tolerance, least = method.tolerance, Guided.least_budget(size.active, size.draws)
    if limit is None:
        limit, tolerance = _default_listed_budget(size, estimand), tolerance or DEFAULT_TOLERANCE
    stopping = Stopping(min(limit, 2**40), tolerance and float(tolerance))
    least_rows = Guided.least_payoffs(size.active) if tolerance else size.draws * stopping.budget
    check_model_rows(size.rows, least_rows)
    if not tolerance:
        check_sampled(stopping.budget)
    return _Choice("guided", Guided(), stopping, least, least_rows)


def _default_listed_budget(size: GameSize, estimand: Estimand) -> int:
    """Few draws need many orders each, so the cap counts payoffs too."""
    payoffs = max(DEFAULT_LISTED_PAYOFFS, DEFAULT_LISTED_REPLICATES * 2 * size.active)
    return max(32 * (estimand.term_count(size.active) + 1), payoffs // size.draws)


def _by_row(
    size: GameSize, n: int, estimand: Estimand, table: int | None, limit: int | None, method: Method
) -> _Choice:
    """`table` is the number of players to enumerate, or None to sample."""
    tolerance, repeats = method.tolerance and float(method.tolerance), size.repeats
    takes_spare = repeats and (tolerance or method.budget not in (None, "all"))
    settles = size.settles and limit is None and not tolerance and estimand.order == 1
    limit = size.default_budget * (TOLERANCE_CAP if tolerance else 1) if limit is None else limit
    spare = min(max(limit - 2**n, 0), MOST_SAMPLED) if takes_spare else 0
    if table is not None:
        stopping = Stopping(2**n, tolerance if repeats else None, repeats, spare)
        return _Choice("enumeration", Enumeration(), stopping, 2**n)
    stopping, name = Stopping(min(limit, 2**n), tolerance, repeats, spare), method.estimator
    estimator = default_sampler(estimand, n) if name == "auto" else as_sampler(name)
    stopping = replace(stopping, settles=settles and estimator.name == "surrogate")
    estimator = for_stopping(estimator, n, stopping)
    # The direct estimator ends once it has left out each player, and a tolerance may end early.
    needed = min(stopping.budget, size.default_budget if tolerance else MOST_SAMPLED)
    needed = n + 2 if estimator.name == "direct" else needed
    check_cells(max(needed, estimand.term_count(n)), n)
    check_sampled(stopping.budget)
    check_model_rows(size.rows, size.draws * needed)
    least = estimator.bind(n, estimand, int(method.seed)).least_budget
    return _Choice(estimator.name, estimator, stopping, min(least, 2**n))


def _over_listed_draws(
    size: GameSize, n: int, estimand: Estimand, table: int | None, limit: int | None, method: Method
) -> _Choice:
    if table is not None:
        check_model_rows(size.rows, size.draws * 2**table)
        return _Choice("enumeration", PairEnumeration(), Stopping(2**table), 2**table)
    tolerance, terms = method.tolerance, estimand.term_count(size.live)
    least = least_budget(estimand, n, size.active)
    check_cells(2 * terms, n)
    # Whole walks cost so little that they make up for a coarser design over few draws.
    is_walked = size.offers_walks and limit is None and size.active > 0
    is_walked = is_walked and isinstance(choose_design(estimand, n, size.active, least), Walks)
    if is_walked or _samples_draws(size, limit, method):
        tolerance = float(tolerance or DEFAULT_TOLERANCE)
        payoffs = max(DEFAULT_LISTED_PAYOFFS, int(MOST_VARIANCE / tolerance**2) * least)
        stopping = Stopping(min(limit or max(least, 2 + payoffs // size.draws), 2**40), tolerance)
        check_model_rows(size.rows, first_round := 4 * SampledDraws.bands * least)
        return _Choice("per-draw", SampledDraws(), stopping, least, first_round)
    if limit is None:
        limit, tolerance = _default_listed_budget(size, estimand), tolerance or DEFAULT_TOLERANCE
    stopping = Stopping(min(limit, 2**n, 2**40), tolerance and float(tolerance))
    may_end_early = tolerance or isinstance(estimand, LeaveOneOut)
    needed = terms if may_end_early else min(stopping.budget, 2**size.active)
    if size.active > MOST_ENUMERATED:
        check_sampled(needed)
    check_model_rows(size.rows, size.draws * needed)
    return _Choice("per-draw", PerDraw(), stopping, least)


def _over_random_draws(
    size: GameSize, n: int, estimand: Estimand, table: int | None, limit: int | None, method: Method
) -> _Choice:
    tolerance, allowed = method.tolerance, inf if limit is None else (limit - 2) * size.draws
    shape = choose_shape(estimand, n, table is not None, size.points, allowed)
    if limit is None:
        limit = 2 + -(-max(DEFAULT_RANDOM_PAYOFFS, DEFAULT_REPLICATES * shape.cost) // size.draws)
        tolerance = tolerance or DEFAULT_TOLERANCE
    fewest, most = LEAST_REPLICATES * shape.cost, MOST_REPLICATES * shape.cost
    check_model_rows(size.rows, fewest if tolerance else min(limit * size.draws, most))
    stopping = Stopping(min(limit, 2**40), tolerance and float(tolerance))
    route = "enumeration" if shape.enumerated else "per-draw"
    return _Choice(route, SharedDraws(shape), stopping, 2 + -(-fewest // size.draws))


def _in_words(budget: int, repeats: int) -> str:
    less = f", less {repeats} to check the model for noise," if repeats else ""
    return f"{budget + repeats:,}{less}"
