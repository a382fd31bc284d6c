"""A background with a model of its columns, fitted once, and the games that it gives rows.

v(empty) is the background's mean payoff, as in the interventional game: it needs no model of the
columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from apportion.game import Ends, Flags, Floats, Ints
from apportion.tables.absence import Rule
from apportion.tables.conditional.base import Sampler, Training
from apportion.tables.conditional.causal import ChainSampler
from apportion.tables.conditional.cautions import Cautions
from apportion.tables.conditional.comparison import LEAST_ROWS, Score, compare
from apportion.tables.conditional.games import DrawnGame, FormulaGame
from apportion.tables.conditional.methods import fit_method, suited_methods
from apportion.tables.conditional.normal import GaussianSampler, MarginalSampler, Normal
from apportion.tables.conditional.rules import Causal, Conditional, MethodOption
from apportion.tables.conditional.surrogate import Surrogate
from apportion.tables.data.background import BLOCK_ROWS, BLOCKS, Background, Gaussian
from apportion.tables.data.table import Table
from apportion.tables.exact import ExactRoute
from apportion.tables.layout import Layout
from apportion.tables.links import through_parsed
from apportion.tables.scorer import Scorer


class Scored:
    """A background, and what the model says of its rows."""

    def __init__(self, background: Background, layout: Layout, scorer: Scorer) -> None:
        # A loss differs by explained row, so fits see the scores that it is made from.
        self._layout, self._scorer = layout, replace(scorer, truth=None)
        rows = np.flatnonzero(background.weights)
        self._table = background.table.holding(background.table.matrix[rows])
        self.scores = scorer.scores(self._table.select(layout.taken))
        outcomes = self._scorer.payoffs(self.scores, rows)
        self.training = Training(self._table, background.weights[rows], outcomes)

    def compare(self, methods: Sequence[MethodOption]) -> list[Score]:
        return compare(methods, self.training, self._layout.owner, self._outcomes)

    def _outcomes(self, matrix: Floats) -> Floats:
        scores = self._scorer.scores(self._table.holding(matrix).select(self._layout.taken))
        return self._scorer.payoffs(scores, np.arange(len(matrix)))


class Population:
    def __init__(self, rule: Rule, background: Background, layout: Layout, scorer: Scorer) -> None:
        self._layout, self._known = layout, isinstance(background, Gaussian)
        self._unit = BLOCK_ROWS if self._known else len(background.table)
        groups = rule.groups(layout) if isinstance(rule, Causal) else None
        self._scored = Scored(background, layout, scorer)
        self._cautions = Cautions(self._scored.training.table, layout.columns)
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
        ends = self._ends(scorer, scores)
        if isinstance(fitted, Surrogate):
            formula = self._regressed(fitted, rows, scorer)
            return FormulaGame(rows, layout, scorer, scores, formula, ends.empty)
        score = _scoring(rows, layout, scorer, scores, route)
        if route and route.name == "linear" and fitted.linear and scorer.scale.is_raw:
            slopes = self._slopes(rows, score, route.parsed.precision)
            if slopes is not None:
                formula = _at_the_mean(fitted, rows.matrix, scores, slopes)
                return FormulaGame(rows, layout, scorer, scores, formula, ends.empty)

        def pay(matrix: Floats, owners: Ints) -> Floats:
            return scorer.payoffs(score(matrix), owners)

        return DrawnGame(rows, layout, fitted, pay, ends, self._unit)

    def notes(self, rows: Table) -> tuple[str, ...]:
        regressed = ("The values are those of a fitted regression, whose error is not in stderr.",)
        return self._cautions.about(rows) + regressed * isinstance(self._fitted, Surrogate)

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

    def _ends(self, scorer: Scorer, scores: Floats) -> Ends:
        training = self._scored.training

        def summary(payoffs: Floats) -> Floats:
            mean = training.weights @ payoffs
            if not self._known:
                return np.array([mean, 0 * mean])
            blocks = payoffs.reshape(BLOCKS, BLOCK_ROWS, -1).mean(1)
            return np.array([mean, blocks.std(0, ddof=1) / np.sqrt(BLOCKS)])

        if scorer.truth is None:
            summaries = summary(training.outcomes)[None].repeat(len(scores), axis=0)
        else:
            truths, which = np.unique(scorer.truth, axis=0, return_inverse=True)
            summaries = np.array([summary(self._payoffs(scorer, y)) for y in truths])[which.ravel()]
        full = scorer.payoffs(scores, np.arange(len(scores)))
        return Ends(summaries[:, 0].copy(), summaries[:, 1].copy(), full)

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
        matrix = np.vstack([self._scored.training.table.matrix, rows.matrix])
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
        return of_features(np.ascontiguousarray(model.guarded(route.parsed.encode, inputs)))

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
