"""A background with the explained model's output on each of its rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from apportion.data.background import Background
from apportion.game import Floats
from apportion.tables.conditional.approximation import Approximation
from apportion.tables.conditional.base import Training
from apportion.tables.layout import Layout
from apportion.tables.own_output import agree
from apportion.tables.scorer import Scorer


class ScoredBackground:
    """The model is called on the background only when its outputs are first needed."""

    def __init__(self, background: Background, layout: Layout, scorer: Scorer) -> None:
        # A loss differs by explained row, so fits see the scores that it is made from.
        self.layout, self._scorer = layout, replace(scorer, truth=None)
        self._is_loss = scorer.truth is not None
        self._is_squared = self._is_loss and not scorer.model.classes
        rows = np.flatnonzero(background.weights)
        self.table = background.table.holding(background.table.matrix[rows])
        self._weights = background.weights[rows]

    def is_outdated(self) -> bool:
        """Whether the model has changed since a fit used its scores."""
        if "scores" not in vars(self):
            return False
        return not agree(self._scorer.scores(self.table.select(self.layout.taken)), self.scores)

    def outcomes(self, matrix: Floats) -> Floats:
        """The model's outputs on whole rows, on the scale unless that is the loss."""
        scores = self._scorer.scores(self.table.holding(matrix).select(self.layout.taken))
        return self._scorer.payoffs(scores, np.arange(len(matrix)))

    @cached_property
    def scores(self) -> Floats:
        return self._scorer.scores(self.table.select(self.layout.taken))

    @cached_property
    def training(self) -> Training:
        outcomes = self._scorer.payoffs(self.scores, np.arange(len(self.table)))
        return Training(self.table, self._weights, outcomes)

    @cached_property
    def targets(self) -> Training:
        """`training`, with outcomes whose conditional means give the payoffs of any row.

        For a log loss, these are the losses against each class. For a squared loss, they are the
        scores and their squared distances from the mean score.
        """
        training, scores = self.training, self.training.outcomes
        if not self._is_loss:
            return training
        if self._is_squared:
            return training._replace(outcomes=self._with_squares(scores))
        first = np.zeros(len(scores), np.intp)
        scorers = (replace(self._scorer, truth=np.array([[c]])) for c in range(scores.shape[1]))
        return training._replace(outcomes=np.hstack([s.payoffs(scores, first) for s in scorers]))

    @cached_property
    def approximation(self) -> Approximation:
        return Approximation(self.training if self._is_squared else self.targets, self.layout.read)

    def approximate_targets(self, matrix: Floats) -> Floats:
        """The targets of whole rows, roughly and with no model call."""
        outcomes = self.approximation(matrix)
        return self._with_squares(outcomes) if self._is_squared else outcomes

    def payoffs(self, means: Floats, truth: Floats | None) -> Floats:
        """The payoffs that follow from `means` of the targets, given the rows' true outcomes."""
        if truth is None:
            return means
        if not self._is_squared:
            return np.take_along_axis(means, truth.astype(np.intp), axis=-1)
        mean, squares = np.split(means, 2, axis=-1)
        return (squares - (mean - self.training.mean) ** 2).clip(0) + (mean - truth) ** 2

    def mean_payoffs(self, truth: Floats | None, count: int) -> Floats:
        """The background's mean payoff (rows, outputs) for each of `count` explained rows."""
        return self.payoffs(np.tile(self.targets.mean, (count, 1)), truth)

    def _with_squares(self, scores: Floats) -> Floats:
        return np.hstack([scores, (scores - self.training.mean) ** 2])
