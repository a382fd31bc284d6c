"""A background with a model of its columns, fitted once, and the games that it gives rows.

v(empty) is the mean payoff under that model, like every other v(S). Were it the background's own,
the gap between the two would be credited to the players, even to a coin flip.
"""

from collections.abc import Callable

import numpy as np

from apportion.data.background import BLOCK_ROWS, Background, Gaussian
from apportion.data.cells import dense
from apportion.data.table import Table
from apportion.errors import ModelError, argument
from apportion.game import Flags, Floats, Ints
from apportion.tables.absence import Rule
from apportion.tables.conditional.base import ColumnSampler
from apportion.tables.conditional.fitting import ConditionalFit
from apportion.tables.conditional.games import DrawnGame, FormulaGame
from apportion.tables.conditional.methods import UNBOUNDED_METHODS
from apportion.tables.conditional.regression import MaskedRegression
from apportion.tables.conditional.scored import ScoredBackground
from apportion.tables.layout import Layout
from apportion.tables.parsed.links import through_parsed
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scorer import Scorer


class Population:
    def __init__(self, rule: Rule, background: Background, layout: Layout, scorer: Scorer) -> None:
        self._layout = layout
        self._unit = BLOCK_ROWS if isinstance(background, Gaussian) else len(background.table)
        self.scored = ScoredBackground(background, layout, scorer)
        self.fit = ConditionalFit(rule, background, self.scored)

    def game(
        self, rows: Table, scorer: Scorer, scores: Floats, route: ExactRoute | None
    ) -> DrawnGame | FormulaGame:
        """`scores` are the scorer's on `rows`. A route scores draws in the parsed model."""
        layout, fitted = self._layout, self.fit.model
        if isinstance(fitted, MaskedRegression):
            formula = self._regressed(fitted, rows, scorer)
            empty = self.scored.mean_payoffs(scorer.truth, len(rows))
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
                if self.fit.parameters.get("method") not in UNBOUNDED_METHODS:
                    raise
                raise ModelError(
                    f"{error} It was given normal draws, which can be negative, fractional or out "
                    f"of range. {argument('sampler', 'copula', python='The copula method')} draws "
                    "only values that a column has."
                ) from error

        is_known = fitted.keeps_background
        base_values = self.scored.mean_payoffs(scorer.truth, len(rows)) if is_known else None
        return DrawnGame(rows, layout, scorer, scores, fitted, pay, base_values, self._unit)

    def _regressed(
        self, regression: MaskedRegression, rows: Table, scorer: Scorer
    ) -> Callable[[Ints, Flags], Floats]:
        def formula(row: Ints, known: Flags) -> Floats:
            truth = None if scorer.truth is None else scorer.truth[row]
            return self.scored.payoffs(regression.means(rows.matrix[row], known), truth)

        return formula

    def _slopes(
        self, rows: Table, score: Callable[[Floats], Floats], precision: float
    ) -> Floats | None:
        """(columns, outputs), unless a pipeline bends the columns before its linear model."""
        matrix = np.vstack([self.scored.table.matrix, rows.matrix])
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


def _scoring(
    rows: Table, layout: Layout, scorer: Scorer, scores: Floats, route: ExactRoute | None
) -> Callable[[Floats], Floats]:
    """The function from whole rows to their scores."""
    if route is None:
        return lambda matrix: scorer.scores(rows.holding(matrix).select(layout.taken))
    of_features = through_parsed(route, rows, scorer, scores).score

    def score(matrix: Floats) -> Floats:
        inputs = route.model.native(rows.holding(matrix).select(layout.taken))
        return of_features(np.ascontiguousarray(dense(route.encode(inputs))))

    return score


def _at_the_mean(
    sampler: ColumnSampler, rows: Floats, scores: Floats, slopes: Floats
) -> Callable[[Ints, Flags], Floats]:
    """A linear model's mean is its value at the mean draw, which is the draw without noise."""

    def formula(row: Ints, known: Flags) -> Floats:
        still = np.zeros((len(row), 1, 1, sampler.width))
        means = sampler.draw(rows[row, None], known, still)[:, 0, 0]
        return scores[row] + np.where(known, 0, means - rows[row]) @ slopes

    return formula
