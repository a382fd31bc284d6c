"""Solving an averaged game: which estimator runs, and with what budget."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import ClassVar

from apportion.core.evidence import Journaled, refit
from apportion.core.limits import Size, check_cells, check_model_rows, check_sampled
from apportion.core.manifest import Manifest
from apportion.core.method import Method
from apportion.core.plain import Plan, plan_game, too_small_to_enumerate
from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand, LeaveOneOut
from apportion.estimators.averaged import TABLES, RowGame, enumerate_rows, joined, refit_tables
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.journal import Journal
from apportion.estimators.ledger import TOPIC, Ledger
from apportion.estimators.per_draw import refit_draws, sample_draws
from apportion.estimators.plain import MOST_ENUMERATED, check_enumerable
from apportion.estimators.samplers import SAMPLERS
from apportion.estimators.spreading import by_rows
from apportion.game import AveragedGame, Label

# With no budget or tolerance, a row is enumerated if that takes at most this many payoffs,
CHEAP_PAYOFFS = 1 << 18
# and is otherwise sampled to this tolerance.
DEFAULT_TOLERANCE = 0.02
# A game this small costs less to enumerate than the least sample does.
FEW_PLAYERS = 5


def plan_averaged(size: Size, players: tuple[Label, ...], method: Method) -> Plan:
    """Choose the estimator and the budget, and refuse what cannot finish."""
    plan = _choose(size, players, method)
    needed = plan.stopping.budget
    if plan.estimator != "enumeration":
        least = plan.estimand.term_count(size.live)
        may_end_early = plan.stopping.tolerance or isinstance(plan.estimand, LeaveOneOut)
        needed = least if may_end_early else min(needed, 2**size.active)
        check_cells(2 * least, len(players))
        if size.active > MOST_ENUMERATED:
            check_sampled(needed)
    check_model_rows(size.rows, size.draws * needed)
    return plan


def _choose(size: Size, players: tuple[Label, ...], method: Method) -> Plan:
    name, tolerance = method.estimator, method.tolerance
    if name in SAMPLERS:
        return plan_game(players, method, default_budget=max(512, 8 * len(players)))
    estimand, limit = method.estimand.bind(players), method.coalition_limit(len(players))
    n = size.active if isinstance(estimand, Diagonal) else len(players)
    if limit is None:
        affordable = n <= FEW_PLAYERS or (not tolerance and size.draws * 2**n <= CHEAP_PAYOFFS)
    else:
        affordable = 2**n <= limit and (n <= FEW_PLAYERS or not tolerance)
    if name == "enumeration" and limit is not None and limit < 2**n:
        raise too_small_to_enumerate(n, limit)
    if name == "enumeration" or (name == "auto" and affordable):
        check_enumerable(n)
        return Plan(estimand, "enumeration", Stopping(2**n), int(method.seed))
    if limit is None:
        # Few draws need many orders each, so the cap counts payoffs too.
        limit = max(32 * (estimand.term_count(n) + 1), 16 * CHEAP_PAYOFFS // size.draws)
        tolerance = tolerance or DEFAULT_TOLERANCE
    return Plan(
        estimand,
        "per-draw",
        Stopping(min(limit, 2 ** len(players), 2**40), tolerance and float(tolerance)),
        int(method.seed),
    )


def run_averaged(
    plan: Plan, game: AveragedGame, journal: Journal, executor: Executor | None
) -> Solution:
    if plan.estimator == "enumeration":
        return enumerate_rows(game, plan.estimand, journal, executor)
    if plan.estimator == "per-draw":
        return sample_draws(game, plan.estimand, plan.stopping, plan.seed, journal, executor)
    if executor:
        # Making it refuses another game's archive, before any block adds to that.
        Ledger(RowGame(game, 0), journal)
    solve = partial(_run_each_row, plan)
    return joined(by_rows(solve, game, journal, executor, lambda rows: journal.among(rows, TOPIC)))


def _run_each_row(
    plan: Plan,
    game: AveragedGame,
    rows: range,
    journal: Journal,
    advance: Callable[[float], object],
) -> Solution:
    def on_paid(coalitions: int) -> None:
        advance(coalitions / plan.stopping.budget)

    return joined([plan.run_row(RowGame(game, row), journal, row, on_paid) for row in rows])


class AveragedEvidence(Journaled):
    kind: ClassVar[str] = "averaged"

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        journal, made_by = self.whole_journal(), manifest.estimator
        name = made_by if estimator in (None, "auto") else estimator
        # A sampler that saw every coalition of each row is labelled as enumeration.
        rows, tables = journal.rows(TOPIC), [journal.at(TABLES, r)[0] for r in journal.rows(TABLES)]
        tabled = sum(len(entry.arrays["payoffs"]) for entry in tables)
        if made_by in SAMPLERS or (made_by == "enumeration" and tabled < len(rows)):
            return joined([refit(journal, row, estimand, name, manifest) for row in rows])
        if made_by == "enumeration" and name not in ("tree", "linear"):
            return refit_tables(journal, estimand)
        if name == made_by == "per-draw":
            return refit_draws(journal, len(manifest.players), estimand, manifest.seed)
        raise BudgetError(
            f"The {name!r} route cannot work from the evaluations of {made_by!r}. "
            f"Run again with estimator={name!r}."
        )
