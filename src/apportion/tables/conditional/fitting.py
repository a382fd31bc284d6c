"""A rule's conditional model, fitted once to a background, and the games that it gives rows.

v(empty) is the mean payoff under that model, like every other v(S). Were it the background's own,
the gap between the two would be credited to the players, even to a coin flip.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from apportion.data.background import BLOCK_ROWS, Background, Gaussian
from apportion.data.cells import dense
from apportion.data.table import Table
from apportion.errors import ModelError, argument
from apportion.estimators.journal import Entry
from apportion.game import Flags, Floats, Ints
from apportion.tables.absence import Rule
from apportion.tables.conditional.autoregression import AutoregressiveSampler, series_grid
from apportion.tables.conditional.base import ColumnSampler, Training
from apportion.tables.conditional.causal import ChainSampler
from apportion.tables.conditional.comparison import LEAST_ROWS, compare
from apportion.tables.conditional.games import ConditionalGame, DrawnGame, Formula, FormulaGame
from apportion.tables.conditional.methods import UNBOUNDED_METHODS, Fitted, MethodFitter
from apportion.tables.conditional.misfit import better_method
from apportion.tables.conditional.mixture import MixtureSampler
from apportion.tables.conditional.normal import GaussianSampler, MarginalSampler, Normal
from apportion.tables.conditional.notes import BackgroundSummary
from apportion.tables.conditional.refits import Refits
from apportion.tables.conditional.regression import MaskedRegression
from apportion.tables.conditional.rules import Autoregressive, Causal, Conditional, MethodOption
from apportion.tables.conditional.scored import ScoredBackground
from apportion.tables.games import ScoredRows
from apportion.tables.layout import Layout
from apportion.tables.parsed.links import through_parsed
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scorer import Scorer


class ConditionalFit:
    """`model` is the fitted model. `parameters` and `details` go in the manifest."""

    def __init__(self, rule: Rule, background: Background, layout: Layout, scorer: Scorer) -> None:
        self.scored = ScoredBackground(background, layout, scorer)
        self._draws = BLOCK_ROWS if isinstance(background, Gaussian) else len(background.table)
        self._chain = None
        if isinstance(rule, Causal):
            self._chain = rule.groups(layout), rule.confounded
        self.parameters: dict[str, Any] = rule.parameters()
        self.details: dict[str, Any] = {}
        self._warnings: tuple[str, ...] = ()
        # A known population has neither of these, since nothing is fitted.
        self._summary: BackgroundSummary | None = None
        self._refits: Refits | None = None

        method = rule.method if isinstance(rule, Conditional | Causal) else None
        if isinstance(rule, Autoregressive):
            self._fit_series(rule)
        elif isinstance(background, Gaussian) and method in (None, "auto", "gaussian"):
            normal = Normal(background.mean, background.cov)
            self.model = self._chained((GaussianSampler if method else MarginalSampler)(normal))
            self.parameters |= {"method": "gaussian"} if method else {}
        else:
            assert method is not None
            self._fit(method)

    def game(self, rows: ScoredRows, route: ExactRoute | None) -> ConditionalGame:
        """A route scores draws in the parsed model."""
        (table, _, scorer, scores), fitted = rows, self.model
        if isinstance(fitted, MaskedRegression):

            def regressed(row: Ints, known: Flags) -> Floats:
                truth = None if scorer.truth is None else scorer.truth[row]
                return self.scored.payoffs(fitted.means(table.matrix[row], known), truth)

            return FormulaGame(rows, self.scored.mean_payoffs(scorer.truth, len(table)), regressed)
        score = _scoring(rows, route)
        if route and route.name == "linear" and fitted.linear and scorer.scale.is_raw:
            slopes = _linear_slopes(self.scored.table, table, score, route.parsed.precision)
            if slopes is not None:
                formula = _at_the_mean(fitted, table.matrix, scores, slopes)
                base = formula(np.zeros(1, np.intp), np.zeros((1, len(slopes)), dtype=bool))
                return FormulaGame(rows, base.repeat(len(table), 0), formula)

        def payoffs_of(matrix: Floats, owners: Ints) -> Floats:
            try:
                return scorer.payoffs(score(matrix), owners)
            except ModelError as error:
                if self.parameters.get("method") not in UNBOUNDED_METHODS:
                    raise
                raise ModelError(
                    f"{error} It was given normal draws, which can be negative, fractional or out "
                    f"of range. {argument('sampler', 'copula', python='The copula method')} draws "
                    "only values that a column has."
                ) from error

        is_known = fitted.keeps_background
        base_values = self.scored.mean_payoffs(scorer.truth, len(table)) if is_known else None
        return DrawnGame(rows, base_values, fitted, payoffs_of, self._draws)

    def notes(self, rows: Table) -> tuple[str, ...]:
        return self._summary.notes_on(rows) if self._summary else ()

    def refits(self, rows: Table, truth: Floats | None) -> tuple[Entry | None, tuple[str, ...]]:
        """What `fit_stderr` is computed from, and the warnings. `truth` is for the loss scale."""
        if self._summary is None:
            return None, ()
        if self._refits is not None:
            with suppress(*self._tolerated):
                return self._refits.changes(rows, truth), self._warnings
        return None, ("the error of the fit is not measured",)

    def _fit(self, method: MethodOption) -> None:
        scored = self.scored
        self._summary = BackgroundSummary(scored.table, scored.layout.columns)
        fitter = MethodFitter(scored.training, scored.layout.owner)
        suited = [m for m in fitter.suited_methods() if not (self._chain and m == "surrogate")]
        is_named = isinstance(method, str) and method != "auto"
        if method == "auto":
            method = self.parameters["method"] = self._choose(suited, fitter)
        fitted = fitter.fit(method, scored.targets if method == "surrogate" else None)
        self.model = self._chained(fitted)
        self.parameters |= fitter.choices(fitted)
        if is_named and (better := better_method(str(method), suited, fitter, scored)):
            self._warnings = (f"{method} fits far worse than {better}",)

        def refit(part: Training) -> Fitted:
            if isinstance(fitted, MixtureSampler):
                return self._chained(fitted.refitted(part))
            # A user's sampler may keep its fit in itself, so only copies are fitted again.
            return self._chained(fitter.fit(deepcopy(method), part))

        # Such a sampler need not allow copying, or work on a part of the background.
        self._tolerated = () if isinstance(method, str) else (Exception,)
        if len(scored.table) > 1 and getattr(method, "refit", True):
            with suppress(*self._tolerated):
                self._refits = Refits(self.model, refit, scored)

    def _fit_series(self, rule: Autoregressive) -> None:
        scored, grid = self.scored, series_grid(self.scored.layout, rule.axis)
        self._summary = BackgroundSummary(scored.table, scored.layout.columns)
        self.model = fitted = AutoregressiveSampler(scored.training, grid, rule.lags)
        self.parameters["lags"], self._tolerated = fitted.lags, ()
        if len(scored.table) > 1:
            refit = partial(AutoregressiveSampler, grid=grid, lags=fitted.lags)
            self._refits = Refits(fitted, refit, scored)

    def _choose(self, methods: list[str], fitter: MethodFitter) -> str:
        scores = []
        if len(methods) > 1 and len(self.scored.table) >= LEAST_ROWS:
            scores = compare(fitter.simplest_first(methods), fitter, self.scored.outcomes)
        self.details["comparison"] = [score._asdict() for score in scores]
        return next((score.method for score in scores if score.chosen), methods[0])

    def _chained(self, fitted: Fitted) -> Fitted:
        if self._chain is None:
            return fitted
        assert isinstance(fitted, ColumnSampler)
        return ChainSampler(fitted, *self._chain)


def _linear_slopes(
    background: Table, rows: Table, score: Callable[[Floats], Floats], precision: float
) -> Floats | None:
    """(columns, outputs), unless a pipeline bends the columns before its linear model."""
    matrix = np.vstack([background.matrix, rows.matrix])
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


def _scoring(rows: ScoredRows, route: ExactRoute | None) -> Callable[[Floats], Floats]:
    """The function from whole rows to their scores."""
    table, layout, scorer, scores = rows
    if route is None:
        return lambda matrix: scorer.scores(table.holding(matrix).select(layout.taken))
    of_features = through_parsed(route, table, scorer, scores).score

    def score(matrix: Floats) -> Floats:
        inputs = route.model.native(table.holding(matrix).select(layout.taken))
        return of_features(np.ascontiguousarray(dense(route.encode(inputs))))

    return score


def _at_the_mean(sampler: ColumnSampler, rows: Floats, scores: Floats, slopes: Floats) -> Formula:
    """A linear model's mean is its value at the mean draw, which is the draw without noise."""

    def formula(row: Ints, known: Flags) -> Floats:
        still = np.zeros((len(row), 1, 1, sampler.width))
        means = sampler.draw(rows[row, None], known, still)[:, 0, 0]
        return scores[row] + np.where(known, 0, means - rows[row]) @ slopes

    return formula
