"""The planner's answer: what a user reads of it, and what runs it."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, replace
from typing import Any

from apportion.core.evidence import StoredEvaluations
from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.journal import Journal
from apportion.estimators.resuming import check_same_game
from apportion.estimators.store import Solver, Store
from apportion.game import Game
from apportion.parallel.progress import progress


@dataclass(frozen=True)
class Plan:
    """How rows would be explained. `Explainer.plan` makes one, and it prints as a sentence.

    Attributes
    ----------
    route : str
        The estimator that would run, as the result's `manifest.estimator` names it.
    reason : str
        Why that route was chosen.
    exact : bool
        Whether the values are sure to have no sampling error.
    budget : int or None
        The most coalitions for each row; None for a closed form.
    tolerance : float or None
        The precision at which a row stops sooner.
    min_model_rows, max_model_rows : int
        About how many rows the model is given if every row stops at once, and if none stops early.
        Columns on which a row equals a background row, and an archive's payoffs, lower both.
        A closed form calls the model only to check the parsed one.
    notes : tuple of str
        Why a parsed model is not used, where there is one.
    absence_parameters : dict
        Those of the absence rule, with the conditional method that "auto" chose.

    Examples
    --------
    >>> import numpy as np, apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(50, 4))
    >>> plan = ap.Explainer(lambda rows: rows.prod(axis=1), background=X).plan(X[:10])
    >>> plan.route, plan.exact, plan.max_model_rows
    ('enumeration', True, 8000)
    """

    route: str
    reason: str
    exact: bool = True
    budget: int | None = None
    tolerance: float | None = None
    min_model_rows: int = 0
    max_model_rows: int = 0
    notes: tuple[str, ...] = ()
    absence_parameters: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        costs = dict.fromkeys(f"{rows:,}" for rows in (self.min_model_rows, self.max_model_rows))
        precision = f"sampled to a tolerance of {self.tolerance:g}" if self.tolerance else "sampled"
        parts = f"route: {self.route}, because {self.reason}", "exact" if self.exact else precision
        summary = " | ".join([*parts, f"about {' to '.join(costs)} model rows"])
        return "\n".join([summary, *self.notes])


@dataclass(frozen=True, kw_only=True)
class EvaluationPlan(Plan):
    """A plan to evaluate a game, with every choice made."""

    solver: Solver = field(repr=False)
    estimand: Estimand = field(repr=False)  # bound to the players
    stopping: Stopping = field(repr=False)
    least_budget: int = field(repr=False)
    seed: int = field(repr=False)

    def run(self, game: Game, journal: Journal, executor: Executor | None = None) -> Solution:
        """What `journal` holds is checked against the game, and is not evaluated again."""
        store = Store(game, journal, executor)
        check_same_game(store, self.stopping.repeats)
        is_plain = game.draw_kind == "single"
        each, unit = (self.stopping.most, "coalitions") if is_plain else (1, "rows")
        with progress(each * game.rows, unit) as bar:
            store.advance = lambda rows: bar.update(each * rows)
            return self.solver.run(store, self.estimand, self.stopping, self.seed)

    def summary(self, notes: tuple[str, ...]) -> Plan:
        shared = {own.name: getattr(self, own.name) for own in fields(Plan)}
        return replace(Plan(**shared), notes=notes)

    def evidence(self, journal: Journal) -> StoredEvaluations:
        return StoredEvaluations(journal, self.solver.evidence_kind)

    def manifest_fields(self) -> dict[str, Any]:
        return {"budget": self.budget, "tolerance": self.tolerance, "seed": self.seed}
