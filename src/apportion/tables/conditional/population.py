"""A background with a model of its columns, fitted once, and the games that it gives rows.

v(empty) is the mean payoff under that model, like every other v(S). Were it the background's own,
the gap between the two would be credited to the players, even to a coin flip.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from apportion.data.background import BLOCK_ROWS, Background, Gaussian
from apportion.data.cells import dense
from apportion.data.table import Table
from apportion.errors import ModelError
from apportion.game import Ends, Flags, Floats, Ints
from apportion.tables.absence import Rule
from apportion.tables.conditional.base import Sampler, Training
from apportion.tables.conditional.causal import ChainSampler
from apportion.tables.conditional.cautions import Cautions
from apportion.tables.conditional.comparison import LEAST_ROWS, Score, compare
from apportion.tables.conditional.games import DrawnGame, FormulaGame
from apportion.tables.conditional.methods import UNBOUNDED_METHODS, fit_method, suited_methods
from apportion.tables.conditional.normal import GaussianSampler, MarginalSampler, Normal
from apportion.tables.conditional.rules import Causal, Conditional, MethodOption
from apportion.tables.conditional.surrogate import Surrogate
from apportion.tables.layout import Layout
from apportion.tables.parsed.links import through_parsed
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scorer import Scorer


class Scored:
    """A background, and what the model says of its rows once that is asked for."""

    def __init__(self, background: Background, layout: Layout, scorer: Scorer) -> None:
        # A loss differs by explained row, so fits see the scores that it is made from.
        self._layout, self._scorer = layout, replace(scorer, truth=None)
        rows = np.flatnonzero(background.weights)
        self.table = background.table.holding(background.table.matrix[rows])
        self._weights = background.weights[rows]

    @cached_property
    def scores(self) -> Floats:
        return self._scorer.scores(self.table.select(self._layout.taken))

    @cached_property
    def training(self) -> Training:
        outcomes = self._scorer.payoffs(self.scores, np.arange(len(self.table)))
        return Training(self.table, self._weights, outcomes)

    def compare(self, methods: Sequence[MethodOption]) -> list[Score]:
        return compare(methods, self.training, self._layout.owner, self._outcomes)

    def _outcomes(self, matrix: Floats) -> Floats:
        scores = self._scorer.scores(self.table.holding(matrix).select(self._layout.taken))
        return self._scorer.payoffs(scores, np.arange(len(matrix)))


class Population:
    def __init__(self, rule: Rule, background: Background, layout: Layout, scorer: Scorer) -> None:
        self._layout = layout
        self._unit = BLOCK_ROWS if isinstance(background, Gaussian) else len(background.table)
        groups = rule.groups(layout) if isinstance(rule, Causal) else None
        self._scored = Scored(background, layout, scorer)
        # A known population holds at any distance, so only a fit gives cause for caution.
        self._cautions: Cautions | None = None
        # For the manifest.
        self.parameters: dict[str, Any] = rule.parameters()
        self.details: dict[str, Any] = {}
        self._fitted = self._fit(rule, background, scorer)
        if isinstance(rule, Causal):
            assert isinstance(self._fitted, Sampler) and groups is not None
            self._fitted = ChainSampler(self._fitted, groups, rule.confounded)

    def game(
        self, rows: Table, scorer: Scorer, scores: Floats, route: ExactRoute | None
    ) -> DrawnGame | FormulaGame:
        """`scores` are the scorer's on `rows`. A route scores draws in the parsed model."""
        layout, fitted = self._layout, self._fitted
        if isinstance(fitted, Surrogate):
            formula = self._regressed(fitted, rows, scorer)
            empty = self._background_means(scorer, len(rows))
            return FormulaGame(rows, layout, scorer, scores, formula, empty)
        score = _scoring(rows, layout, scorer, scores, route)
        if route and route.name == "linear" and fitted.linear and scorer.scale.is_raw:
            slopes = self._slopes(rows, score, route.parsed.precision)
            if slopes is not None:
                formula = _at_the_mean(fitted, rows.matrix, scores, slopes)
                base = formula(np.zeros(1, np.intp), np.zeros((1, len(slopes)), dtype=bool))
                return FormulaGame(rows, layout, scorer, scores, formula, base.repeat(len(rows), 0))

        def pay(matrix: Floats, owners: Ints) -> Floats:
            try:
                return scorer.payoffs(score(matrix), owners)
            except ModelError as error:
                if self.parameters.get("method") not in UNBOUNDED_METHODS:
                    raise
                raise ModelError(
                    f"{error} It was given normal draws, which can be negative, fractional or out "
                    'of range. ap.Conditional("copula") draws only values that a column has.'
                ) from error

        full = scorer.payoffs(scores, np.arange(len(rows)))
        if fitted.keeps_background:
            ends = Ends(self._background_means(scorer, len(rows)), np.zeros_like(full), full)
        else:
            ends = Ends(np.zeros_like(full), np.full_like(full, np.inf), full)  # to be drawn
        truth = np.zeros(len(rows)) if scorer.truth is None else scorer.truth
        kinds = np.unique(truth, axis=0, return_inverse=True)[1].ravel()
        return DrawnGame(rows, layout, fitted, pay, kinds, ends, self._unit)

    def notes(self, rows: Table) -> tuple[str, ...]:
        regressed = ("The values are those of a fitted regression, whose error is not in stderr.",)
        cautions = self._cautions.about(rows) if self._cautions else ()
        return cautions + regressed * isinstance(self._fitted, Surrogate)

    def _fit(self, rule: Rule, background: Background, scorer: Scorer) -> Sampler | Surrogate:
        method = rule.method if isinstance(rule, Conditional | Causal) else None
        if isinstance(background, Gaussian) and method in (None, "auto", "gaussian"):
            normal = Normal(background.mean, background.cov)
            if method is None:
                return MarginalSampler(normal)
            self.parameters["method"] = "gaussian"
            return GaussianSampler(normal)
        assert method is not None
        training = self._scored.training
        self._cautions = Cautions(training.table, self._layout.columns)
        if method == "auto":
            method = self.parameters["method"] = self._choose(isinstance(rule, Causal))
        if method == "surrogate" and _is_squared_loss(scorer):
            squares = (training.outcomes - training.weights @ training.outcomes) ** 2
            training = training._replace(outcomes=np.hstack([training.outcomes, squares]))
        elif method == "surrogate" and scorer.truth is not None:
            classes = range(training.outcomes.shape[1])
            losses = [self._payoffs(scorer, np.array([float(c)])) for c in classes]
            training = training._replace(outcomes=np.hstack(losses))
        fitted, choices = fit_method(method, training, self._layout.owner)
        self.parameters |= choices
        return fitted

    def _choose(self, needs_draws: bool) -> str:
        training = self._scored.training
        methods = [m for m in suited_methods(training) if not (needs_draws and m == "surrogate")]
        if len(methods) == 1 or len(training.table) < LEAST_ROWS:
            self.details["comparison"] = []
            return methods[0]
        scores = self._scored.compare(methods)
        self.details["comparison"] = [score._asdict() for score in scores]
        return next(score.method for score in scores if score.chosen)

    def _payoffs(self, scorer: Scorer, truth: Floats) -> Floats:
        """The loss of each background row against one true outcome."""
        scores = self._scored.scores
        return replace(scorer, truth=truth[None]).payoffs(scores, np.zeros(len(scores), np.intp))

    def _background_means(self, scorer: Scorer, count: int) -> Floats:
        """The background's mean payoff (rows, outputs) for each of `count` explained rows."""
        training = self._scored.training
        if scorer.truth is None:
            return np.tile(training.weights @ training.outcomes, (count, 1))
        truths, which = np.unique(scorer.truth, axis=0, return_inverse=True)
        means = [training.weights @ self._payoffs(scorer, y) for y in truths]
        return np.array(means)[which.ravel()]

    def _regressed(
        self, surrogate: Surrogate, rows: Table, scorer: Scorer
    ) -> Callable[[Ints, Flags], Floats]:
        training, truth = self._scored.training, scorer.truth
        centre = training.weights @ training.outcomes

        def formula(row: Ints, known: Flags) -> Floats:
            means = surrogate.means(rows.matrix[row], known)
            if truth is None:
                return means
            if not _is_squared_loss(scorer):
                return np.take_along_axis(means, truth[row].astype(np.intp), axis=1)
            mean, squares = np.hsplit(means, 2)
            return (squares - (mean - centre) ** 2).clip(0) + (mean - truth[row]) ** 2

        return formula

    def _slopes(
        self, rows: Table, score: Callable[[Floats], Floats], precision: float
    ) -> Floats | None:
        """(columns, outputs), unless a pipeline bends the columns before its linear model."""
        matrix = np.vstack([self._scored.table.matrix, rows.matrix])
        if not np.isfinite(matrix).all():
            return None
        centre, reach = matrix.mean(0), np.where(np.ptp(matrix, axis=0), np.ptp(matrix, axis=0), 1)
        level = score(centre[None])
        slopes = (score(centre + np.diag(reach)) - level) / reach[:, None]
        # Draws go beyond the data, so the probes do too.
        wide = centre + reach * np.random.default_rng(0).standard_normal((256, len(reach)))
        probes = np.vstack([wide, matrix[:: 1 + len(matrix) // 1024]])
        gaps = score(probes) - level - (probes - centre) @ slopes
        size = np.abs(level) + (np.abs(centre) + reach) @ np.abs(slopes)
        return slopes if (np.abs(gaps) <= 32 * precision * size).all() else None


def _is_squared_loss(scorer: Scorer) -> bool:
    return scorer.truth is not None and not scorer.model.classes


def _scoring(
    rows: Table, layout: Layout, scorer: Scorer, scores: Floats, route: ExactRoute | None
) -> Callable[[Floats], Floats]:
    """The function from whole rows to their scores."""
    if route is None:
        return lambda matrix: scorer.scores(rows.holding(matrix).select(layout.taken))
    of_features, model = through_parsed(route, rows, scorer, scores).score, route.model

    def score(matrix: Floats) -> Floats:
        inputs = model.native(rows.holding(matrix).select(layout.taken))
        return of_features(np.ascontiguousarray(dense(model.guarded(route.parsed.encode, inputs))))

    return score


def _at_the_mean(
    sampler: Sampler, rows: Floats, scores: Floats, slopes: Floats
) -> Callable[[Ints, Flags], Floats]:
    """A linear model's mean is its value at the mean draw, which is the draw without noise."""

    def formula(row: Ints, known: Flags) -> Floats:
        still = np.zeros((len(row), 1, 1, sampler.width))
        means = sampler.draw(rows[row, None], known, still)[:, 0, 0]
        return scores[row] + np.where(known, 0, means - rows[row]) @ slopes

    return formula
