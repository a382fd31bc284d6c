"""A cheap, smooth approximation of the explained model, from its outputs on the background.

It stands in for the model where only the size of an error is wanted, so that this costs no model
call. It is a ridge regression on each column, hinges of each column, and some products of two.
"""

import numpy as np

from apportion.game import Flags, Floats
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.bins import Bins

MOST_ROWS, MOST_PRODUCTS = 8192, 24
# Hinges and products level off beyond this many standard deviations.
REACH = 3.0
RIDGE = 1e-3


class Approximation:
    def __init__(self, training: Training, read: Flags) -> None:
        """`read` flags the columns that the model takes."""
        training = training.sample(MOST_ROWS)
        self._read = np.flatnonzero(read)
        table, weights = training.table.select(self._read), training.weights
        self._mean = training.mean
        centred = training.outcomes - self._mean
        # A level is coded by its mean outcome, along the outcomes' first principal axis.
        first = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
        self._bins, self._codes = Bins(table), {}
        for j in np.flatnonzero(self._bins.is_category).tolist():
            bins, size = self._bins.of_column(j, table.matrix[:, j]), self._bins.sizes[j]
            counts = np.bincount(bins, weights, size) + 1 / training.size
            self._codes[j] = np.bincount(bins, weights * first, size) / counts

        coded = self._coded(training.table.matrix)
        finite = np.ma.masked_invalid(coded)
        self._centre, spread = finite.mean(0).filled(0), finite.std(0).filled(0)
        self._spread = np.where(spread > 1e-12 * np.abs(self._centre), spread, np.inf)
        self._has_gaps = ~np.isfinite(coded).all(0)
        self._pairs = np.zeros((2, 0), dtype=np.intp)
        residuals = self._regress(coded, centred, weights)
        # The products that the additive fit most lacks.
        scores = self._scores(coded).clip(-REACH, REACH)
        lacking = sum(((scores.T * (weights * own)) @ scores) ** 2 for own in residuals.T)
        pairs = np.array(np.triu_indices(len(self._read), 1))
        self._pairs = pairs[:, np.argsort(-np.asarray(lacking)[*pairs])[:MOST_PRODUCTS]]
        residuals = self._regress(coded, centred, weights)
        # (outputs,) the share of each outcome's variance that this leaves out.
        self.unexplained = (weights @ residuals**2) / (weights @ centred**2).clip(1e-300)

    def __call__(self, rows: Floats) -> Floats:
        """Outcomes (rows, outputs) of whole rows."""
        return self._mean + self._features(self._coded(rows)).T @ self._slopes

    def _regress(self, coded: Floats, centred: Floats, weights: Floats) -> Floats:
        """Fit the slopes, and return the residuals."""
        features = self._features(coded)
        # Only the nonlinear terms are shrunk, so that a linear model is reproduced.
        ridge = np.where(np.arange(len(features)) > len(self._read), RIDGE, RIDGE**2)
        if len(features) > len(coded):  # the same fit, from the smaller system
            scaled = features / ridge[:, None]
            gram = features.T @ scaled + np.diag(1 / weights)
            self._slopes = scaled @ np.linalg.solve(gram, centred)
        else:
            gram = (features * weights) @ features.T + np.diag(ridge)
            self._slopes = np.linalg.solve(gram, (features * weights) @ centred)
        return centred - features.T @ self._slopes

    def _coded(self, rows: Floats) -> Floats:
        coded = rows[:, self._read]
        for j, codes in self._codes.items():
            coded[:, j] = codes[self._bins.of_column(j, coded[:, j])]
        return coded

    def _scores(self, coded: Floats) -> Floats:
        return (np.where(np.isfinite(coded), coded, self._centre) - self._centre) / self._spread

    def _features(self, coded: Floats) -> Floats:
        """(features, rows)"""
        scores = np.ascontiguousarray(self._scores(coded).T)
        bounded = scores.clip(-REACH, REACH)
        hinges = np.abs(bounded), np.maximum(bounded, 1), np.minimum(bounded, -1)
        gaps = ~np.isfinite(coded[:, self._has_gaps].T)
        products = bounded[self._pairs[0]] * bounded[self._pairs[1]]
        return np.vstack([np.ones(len(coded)), scores, *hinges, gaps, products])
