"""The explanation under audit, and the means to play its variants on samples of stated size."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from apportion.auditing.populations import sample_of
from apportion.errors import InputError, listing
from apportion.estimands import Estimand, Shapley
from apportion.game import Floats, Ints
from apportion.tables.absence import Absence, Interventional, Rule
from apportion.tables.conditional.rules import Causal, Conditional
from apportion.tables.data.background import Background
from apportion.tables.data.containers import container_of
from apportion.tables.data.table import Table
from apportion.tables.explainer import explain
from apportion.tables.layout import Groups, background_columns, lay_out
from apportion.tables.models import adapt
from apportion.tables.result import TableExplanation
from apportion.tables.scales import ScaleOption, as_scale
from apportion.tables.scorer import Scorer
from apportion.tables.setting import scorer_for

MOST_COLUMNS = 500
# A sampled row costs in proportion to its columns, so by default wide tables get fewer rows.
SAMPLED_CELLS, FEWEST_SAMPLED_ROWS = 1600, 20


@dataclass(frozen=True)
class Limits:
    """The arguments of `audit` that have these names."""

    max_rows: int
    max_background: int
    sampled_rows: int | None
    sampled_background: int

    def __post_init__(self) -> None:
        for name in (limit.name for limit in fields(self)):
            value = getattr(self, name)
            automatic = value is None and name == "sampled_rows"
            if not (automatic or (isinstance(value, Integral) and int(value) > 0)):
                raise InputError(f"{name} must be a positive integer, not {value!r}.")


@dataclass(frozen=True)
class Game:
    """What the audit varies, one member at a time."""

    absence: Rule | Absence
    scale: ScaleOption
    groups: Groups | None
    estimand: Estimand

    @property
    def takes_background(self) -> bool:
        uses = not isinstance(self.absence, Rule) or self.absence.needs_background
        return uses or self.scale == "rank"

    @property
    def visits_background(self) -> bool:
        """Whether each payoff, where it comes from model calls, reads every background row."""
        return isinstance(self.absence, Interventional) or not isinstance(self.absence, Rule)


class Study:
    def __init__(
        self,
        model: Any,
        rows: Any,
        background: Background,
        game: Game,
        limits: Limits,
        *,
        target: object,
        y: Any,
        top: int,
        tolerance: float,
        seed: int,
    ) -> None:
        self.model, self.adapted, self.background = model, adapt(model), background
        self.limits, self.top, self.tolerance, self.seed = limits, top, tolerance, seed
        self._target, self._y = target, None if y is None else np.atleast_1d(np.asarray(y))
        self._given, self._table = container_of(rows)[1], Table.read(rows, "rows")
        self._check(game)
        self.layout = lay_out(self.adapted, self._table, background.table, game.groups)
        self.large = sample_of(background, limits.max_background, seed)
        self.small = sample_of(self.large, limits.sampled_background, seed)
        # These two share one coding, in which the audit takes its own statistics.
        self.population = self.aligned(self.large)
        self.rows = self._table.coded_like(self.population.table)
        self.game = replace(game, absence=self.by_columns(game.absence))
        # A loss needs outcomes, which only the rows have, so populations are scored without it.
        self.score_scale = "raw" if game.scale == "loss" else game.scale
        self._scorer = self._one_output_scorer()

        count = max(FEWEST_SAMPLED_ROWS, SAMPLED_CELLS // len(self.layout.columns))
        self.sampled_rows = min(limits.sampled_rows or count, limits.max_rows)
        order = np.random.default_rng([seed, 0]).permutation(len(self.rows))
        self.few, self.many = np.sort(order[: self.sampled_rows]), np.sort(order[: limits.max_rows])
        self._closed: list[tuple[Game, bool]] = []

    @cached_property
    def reference(self) -> TableExplanation:
        return self.explain(self.game, self.audited)

    @cached_property
    def audited(self) -> Ints:
        """The positions of the reference's rows."""
        return self.many if self.is_closed(self.game) else self.few

    @cached_property
    def labels(self) -> np.ndarray:
        """The index of the reference's rows, or their positions among all that were passed."""
        return self.reference.index if self.rows.container.name == "pandas" else self.audited

    @property
    def score_game(self) -> Game:
        """The game whose values add up to a row's score, and credit only what the model uses."""
        return Game(Interventional(), self.score_scale, self.game.groups, Shapley())

    @property
    def score_name(self) -> str:
        return self._scorer.scale.name

    def explain(
        self, game: Game, positions: Ints, background: Background | None = None
    ) -> TableExplanation:
        """`game` on some of the rows, by default against the sample that it can afford."""
        y = self._y[positions] if self._y is not None and game.scale == "loss" else None
        if self.rows.container.name == "pandas":
            rows = self._given.iloc[positions]
        else:
            rows = self._table.holding(self._table.matrix[positions]).native()
        return self.play(game, rows, background or self.affordable(game, self.background), y)

    def play(
        self, game: Game, rows: Any, background: Background, y: Any = None
    ) -> TableExplanation:
        follows_y = y is not None and self.adapted.classes
        return explain(
            self.model,
            rows,
            background=background if game.takes_background else None,
            absence=game.absence,
            scale=game.scale,
            target=None if follows_y else self._target,
            y=y,
            groups=game.groups,
            estimand=game.estimand,
            tolerance=self.tolerance,
            seed=self.seed,
        )

    def is_closed(self, game: Game) -> bool:
        """Whether `game` has a route whose cost does not grow with the number of coalitions."""
        if isinstance(game.absence, Rule) and game.absence.is_drawn:
            return False
        if not any(game == known for known, _ in self._closed):
            route = self.explain(game, self.few[:1], self.small).manifest.estimator
            self._closed.append((game, route in ("tree", "linear")))
        return next(closed for known, closed in self._closed if known == game)

    def affordable(self, game: Game, background: Background) -> Background:
        large = sample_of(background, self.limits.max_background, self.seed)
        if game.visits_background and not self.is_closed(game):
            return sample_of(large, self.limits.sampled_background, self.seed)
        return large

    def aligned(self, background: Background) -> Background:
        columns = background_columns(background.table, self._table, self.layout, self.adapted)
        return background.aligned(columns, self._table)

    def scores(self, table: Table) -> Floats:
        """The audited output on each row of a table that has the rows' columns."""
        scores = self._scorer.scores(table.select(self.layout.taken))
        return self._scorer.payoffs(scores, np.arange(len(table)))[:, 0]

    def by_columns(self, absence: Rule | Absence) -> Rule | Absence:
        """A causal order that names only columns, and so holds under any grouping."""
        if not isinstance(absence, Causal):
            return absence
        columns = np.array(self.layout.columns, dtype=object)
        order = [columns[stage].tolist() for stage in absence.groups(self.layout)]
        return Causal(order, absence.confounded, absence.method)

    @cached_property
    def pinned(self) -> Game:
        """The audited game with the method that "auto" chose, so that no variant picks another."""
        absence, chosen = self.game.absence, self.reference.manifest.absence_parameters
        if isinstance(absence, Conditional) and absence.method == "auto":
            absence = Conditional(chosen["method"])
        elif isinstance(absence, Causal) and absence.method == "auto":
            absence = Causal(absence.order, absence.confounded, chosen["method"])
        return replace(self.game, absence=absence)

    def _check(self, game: Game) -> None:
        if (width := len(self._table.columns)) > MOST_COLUMNS:
            raise InputError(
                f"An audit takes at most {MOST_COLUMNS} columns, and the rows have {width:,}. "
                "Pass a Pipeline with the columns as they were before encoding."
            )
        if (self._y is None) == (game.scale == "loss"):
            raise InputError('y and scale="loss" go together. Pass both, or neither.')
        if self._y is not None and len(self._y) != len(self._table):
            raise InputError(
                f"y has {len(self._y):,} entries for {len(self._table):,} rows. Give one per row."
            )

    def _one_output_scorer(self) -> Scorer:
        scale, first = as_scale(self.score_scale, self.adapted), self.rows.matrix[:1]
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
                "An audit follows one output, and the model has several. Pass a target, one of "
                f"{listing(scorer.outputs.labels)}."
            )
        return scorer
