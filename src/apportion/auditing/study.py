"""The explanation under audit, and the means to play its variants on samples of stated size."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np

from apportion.auditing.populations import sample_of
from apportion.core.method import Method
from apportion.core.plan import Plan
from apportion.data.background import BLOCK_ROWS, Background
from apportion.data.containers import container_of
from apportion.data.labels import by_index
from apportion.data.table import Table
from apportion.errors import InputError, argument, listing
from apportion.estimands import Estimand, Shapley
from apportion.game import Flags, Floats, Ints
from apportion.models import adapt
from apportion.models.offsets import OffsetAdapter, OffsetOption
from apportion.tables.absence import Interventional, Rule
from apportion.tables.conditional.rules import Causal, Conditional
from apportion.tables.explainer import Explainer
from apportion.tables.layout import Groups, background_columns, lay_out
from apportion.tables.reasons import Direction
from apportion.tables.result import TableExplanation
from apportion.tables.scales import Decision, ScaleOption, as_scale
from apportion.tables.scorer import Scorer
from apportion.tables.setting import scorer_for

MOST_COLUMNS = 500
# By default a closed form explains every row, up to these sizes.
MOST_ROWS, MOST_CELLS = 100_000, 10_000_000
# By default anything but a closed form uses this many background rows.
MODELLED_ROWS = 10_000
# A sampled row costs in proportion to its columns, so by default wide tables get fewer rows.
SAMPLED_CELLS, FEWEST_SAMPLED_ROWS = 1600, 20
# A row's draws at a tolerance of 0.1: enough for ten replicates of the usual shape.
DRAWS_PER_COLUMN, FEWEST_DRAWS = 1300, 40_000


@dataclass(frozen=True)
class Limits:
    """The arguments of `audit` that have these names."""

    max_rows: int | None
    max_background: int | None
    sampled_rows: int | None
    sampled_background: int

    def __post_init__(self) -> None:
        for name in (limit.name for limit in fields(self)):
            value = getattr(self, name)
            automatic = value is None and name != "sampled_background"
            if not (automatic or (isinstance(value, Integral) and int(value) > 0)):
                raise InputError(f"{argument(name)} must be a positive integer, not {value!r}.")


@dataclass(frozen=True)
class GameOptions:
    """What the audit varies, one member at a time."""

    absence: Rule
    scale: ScaleOption
    groups: Groups | None
    estimand: Estimand

    @property
    def takes_background(self) -> bool:
        return self.absence.takes_background or self.scale == "rank"

    @property
    def visits_background(self) -> bool:
        """Whether each payoff, where it comes from model calls, reads every background row."""
        return self.absence.averages_background or self.absence.is_custom


class Study:
    def __init__(
        self,
        model: Any,
        rows: Any,
        background: Background,
        game: GameOptions,
        limits: Limits,
        *,
        target: object,
        y: Any,
        offset: OffsetOption | None,
        top: int,
        method: Method,
        direction: Direction | None,
        cutoff: float | None,
    ) -> None:
        assert method.tolerance is not None
        seed = method.seed
        self.running: dict[str, Any] = {
            "seed": seed,
            "executor": method.executor,
            "threads": method.threads,
        }
        self.model, self.adapted, self.background = model, adapt(model), background
        if offset is not None:
            self.running["offset"], self.adapted = offset, OffsetAdapter(self.adapted, offset)
        self.limits, self.top, self.tolerance, self.seed = limits, top, method.tolerance, seed
        self._target, self._y = (
            target,
            None if y is None else np.atleast_1d(np.asarray(by_index(y, rows, "y"))),
        )
        self._given, self._table = container_of(rows)[1], Table.read(rows, "rows")
        if not getattr(self._table.container, "is_table", True):
            raise InputError(
                "An audit needs a table of rows and columns, and these are arrays of other shapes. "
                "Use ap.explain, and ap.compare to set games side by side."
            )
        self._check(game)
        self.layout = lay_out(self.adapted, self._table, background.table, game.groups)
        self.large = sample_of(background, limits.max_background or MODELLED_ROWS, seed)
        self.small = sample_of(self.large, limits.sampled_background, seed)
        # These two share one coding, in which the audit takes its own statistics.
        self.population = self.aligned(self.large)
        self.rows = self._table.coded_like(self.population.table)
        # A loss needs outcomes, which only the rows have, so populations are scored without it.
        score_scale = "raw" if game.scale == "loss" else game.scale
        self._scorer = self._one_output_scorer(score_scale)

        self.direction, self.cutoff = direction, cutoff
        self.refused, self.cutoff_score = self._refusals(game.scale)
        # Reasons are sent for refusals, so with a cutoff only those rows' reasons count.
        self.notified = self.refused if self.refused.any() else ~self.refused
        self.row_kind = "refused row" if self.refused.any() else "row"

        width = len(self.layout.columns)
        self.most_rows = limits.max_rows or min(MOST_ROWS, MOST_CELLS // width)
        count = max(FEWEST_SAMPLED_ROWS, SAMPLED_CELLS // width)
        self.sampled_rows = min(limits.sampled_rows or count, self.most_rows)
        order = np.random.default_rng([seed, 0]).permutation(len(self.rows))
        self.few = np.sort(order[self.notified[order]][: self.sampled_rows])
        self.many = np.union1d(
            self.few, order[~np.isin(order, self.few)][: self.most_rows - len(self.few)]
        )
        self._routes: list[tuple[GameOptions, str]] = []
        # Its values add up to a row's score, and credit only what the model uses.
        self.score_game = GameOptions(Interventional(), score_scale, game.groups, Shapley())
        self.game = replace(game, absence=self.resolved(game.absence))

    @cached_property
    def reference(self) -> TableExplanation:
        return self.explain(self.game, self.audited)

    @cached_property
    def audited(self) -> Ints:
        """The positions of the reference's rows."""
        return self.many if self.is_closed(self.game) else self.few

    @cached_property
    def labels(self) -> list[Any]:
        """The index of the reference's rows, or their positions among all that were passed."""
        is_pandas = self.rows.container.name == "pandas"
        return (self.reference.index if is_pandas else self.audited).tolist()

    @property
    def score_name(self) -> str:
        return self._scorer.scale.name

    def explain(
        self, game: GameOptions, positions: Ints, background: Background | None = None
    ) -> TableExplanation:
        """`game` on some of the rows, by default against the sample that it can afford."""
        y = self._y[positions] if self._y is not None and game.scale == "loss" else None
        background = background or self.affordable(game, self.background)
        return self.play(game, self._native(positions), background, y)

    def play(
        self, game: GameOptions, rows: Any, background: Background, y: Any = None
    ) -> TableExplanation:
        budget = self.budget(game.absence, rows.shape[1], background)
        return self._explainer(game, background, y, budget)(rows, y=y)

    def is_closed(self, game: GameOptions) -> bool:
        """Whether `game` has a route whose cost does not grow with the number of coalitions."""
        return not game.absence.is_drawn and self._route(game) in ("tree", "linear")

    def affordable(self, game: GameOptions, background: Background) -> Background:
        most = self.limits.max_background
        if self.is_closed(game):
            return sample_of(background, most, self.seed) if most else background
        large = sample_of(background, most or MODELLED_ROWS, self.seed)
        if game.visits_background:
            return sample_of(large, self.limits.sampled_background, self.seed)
        return large

    def aligned(self, background: Background) -> Background:
        columns = background_columns(background, self._table, self.layout, self.adapted)
        return background.aligned(columns, self._table)

    def scores(self, table: Table) -> Floats:
        """The audited output on each row of a table that has the rows' columns."""
        scores = self._scorer.scores(table.select(self.layout.taken))
        return self._scorer.payoffs(scores, np.arange(len(table)))[:, 0]

    @cached_property
    def row_scores(self) -> Floats:
        return self.scores(self.rows)

    def score_values(self, positions: Ints) -> tuple[Floats, TableExplanation]:
        """The values of `score_game` for some rows, in order, and the result that holds them."""
        own, wanted = self.game, self.score_game
        is_same = (
            replace(own, absence=wanted.absence) == wanted
            and own.absence.name == wanted.absence.name
        )
        if is_same and not own.absence.is_custom and len(self.audited) == len(self.rows):
            return self.reference.values[positions], self.reference
        result = self.explain(wanted, positions)
        return result.values, result

    def resolved(self, absence: Rule) -> Rule:
        """The rule in a form that no variant changes.

        It has the method that "auto" picks, and a causal order names columns in place of groups.
        """
        if not isinstance(absence, Conditional | Causal):
            return absence
        method = absence.method
        if method == "auto":
            plan = self._plan(replace(self.score_game, absence=absence), self.large)
            method = plan.absence_parameters["method"]
        if isinstance(absence, Conditional):
            return Conditional(method)
        columns = np.array(self.layout.columns, dtype=object)
        order = [columns[stage].tolist() for stage in absence.groups(self.layout)]
        return Causal(order, absence.confounded, method)

    def budget(self, absence: Rule, width: int, background: Background) -> int | None:
        """A cap on a row's draws, as a few hard rows could take most of the audit's time."""
        if not isinstance(absence, Conditional | Causal) or absence.method == "surrogate":
            return None
        if absence.method == "gaussian" and self._route(self.score_game) == "linear":
            return None  # a closed form, which makes no draws
        draws = max(FEWEST_DRAWS, DRAWS_PER_COLUMN * width) * max(1, 0.1 / self.tolerance) ** 2
        unit = BLOCK_ROWS if background.is_distribution else len(background.table)
        return 2 + ceil(draws / unit)

    def _route(self, game: GameOptions) -> str:
        for known, route in self._routes:
            if known == game:
                return route
        self._routes.append((game, self._plan(game, self.small).route))
        return self._routes[-1][1]

    def _plan(self, game: GameOptions, background: Background) -> Plan:
        first = self.few[:1]
        y = self._y[first] if self._y is not None and game.scale == "loss" else None
        return self._explainer(game, background, y).plan(self._native(first), y=y)

    def _refusals(self, scale: ScaleOption) -> tuple[Flags, str]:
        """The rows that the cutoff refuses, and the name of the score that it is compared with."""
        if self.cutoff is None:
            return np.zeros(len(self.rows), dtype=bool), ""
        if callable(scale):  # such as a scorecard's points, which may run against the probability
            scores, name = self.row_scores, "score"
        else:
            scorer = self._one_output_scorer(Decision(self.cutoff))
            scores = scorer.scores(self.rows.select(self.layout.taken))[:, 0]
            name = scorer.scale.parameters["of"]
        if name == "probability" and not 0 < self.cutoff < 1:
            raise InputError(
                f"{argument('cutoff')} is compared with the model's probability, so it must lie "
                f"between 0 and 1, not be {self.cutoff!r}."
            )
        return (scores >= self.cutoff) == (self.direction == "up"), name

    def _native(self, positions: Ints) -> Any:
        if self.rows.container.name == "pandas":
            return self._given.iloc[positions]
        return self._table.holding(self._table.matrix[positions]).native()

    def _explainer(
        self, game: GameOptions, background: Background, y: Any, budget: int | None = None
    ) -> Explainer:
        follows_y = y is not None and self.adapted.classes
        return Explainer(
            self.model,
            background=background if game.takes_background else None,
            absence=game.absence,
            scale=game.scale,
            target=None if follows_y else self._target,
            groups=game.groups,
            estimand=game.estimand,
            budget=budget,
            tolerance=self.tolerance,
            **self.running,
        )

    def _check(self, game: GameOptions) -> None:
        if (width := len(self._table.columns)) > MOST_COLUMNS:
            raise InputError(
                f"An audit takes at most {MOST_COLUMNS} columns, and the rows have {width:,}. "
                "Pass a Pipeline with the columns as they were before encoding."
            )
        if (self._y is None) == (game.scale == "loss"):
            raise InputError(
                f"{argument('y', python='y')} and {argument('scale', 'loss')} go together. "
                "Pass both, or neither."
            )
        if self._y is not None and len(self._y) != len(self._table):
            raise InputError(
                f"y has {len(self._y):,} entries for {len(self._table):,} rows. Give one per row."
            )

    def _one_output_scorer(self, option: ScaleOption) -> Scorer:
        scale, first = as_scale(option, self.adapted), self.rows.matrix[:1]
        scorer, scores = scorer_for(
            self.adapted,
            scale,
            self._target,
            self.layout,
            self.population,
            self.rows.holding(first),
        )
        if scores.shape[1] > 1:
            raise InputError(
                "An audit follows one output, and the model has several. Pass "
                f"{argument('target', python='a target')}, one of {listing(scorer.outputs.labels)}."
            )
        return scorer
