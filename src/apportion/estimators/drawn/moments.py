"""The running mean and spread of each row's replicates.

A replicate measures its gains from its own draws of the empty coalition, so a player who changes
no draw gains exactly nothing. Those draws miss the base value by a gap whose mean is zero. It must
be handed back for the values to add up, and any shares of it leave them unbiased. They follow the
terms' own noise, which is where the gap came from.
"""

from typing import NamedTuple

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.base import Solution
from apportion.estimators.drawn.replicate import Replicate, ReplicateShape, shared_payoffs
from apportion.estimators.store import Store
from apportion.estimators.variance import ratio, widening
from apportion.game import BATCH_CELLS, Floats, Ints


class Ends(NamedTuple):
    """The payoffs (rows, outputs) of the empty and of the full coalition."""

    empty: Floats
    empty_stderr: Floats
    full: Floats


class RowMoments:
    def __init__(
        self, estimand: Estimand, n: int, shape: ReplicateShape, ends: Ends, ids: Ints
    ) -> None:
        """`ids` are the store's numbers of the rows. Elsewhere `rows` are positions among them."""
        self._estimand, self._shape, self.ends, self._ids = estimand, shape, ends, ids
        rows, outputs = ends.full.shape
        self.count, self.spread = np.zeros(rows, dtype=np.intp), np.zeros(rows)
        # After the terms comes the empty payoff. `_products` are the deviations times its own.
        sums = np.zeros((3, rows, estimand.term_count(n) + 1, outputs))
        self._mean, self._squares, self._products = sums
        self._empty_weights = estimand.coefficients(np.zeros((1, n), dtype=bool)).T
        self._summands = estimand.summands(n)

    def add(self, replicate: Replicate, rows: Ints, store: Store) -> None:
        width = (len(replicate.part) + 2) * self._mean.shape[2] * self._shape.points
        step = max(1, BATCH_CELLS // 4 // width)
        for start in range(0, len(rows), step):
            at = rows[start : start + step]
            full = self.ends.full[at]
            payoffs = np.empty((len(at), 0, full.shape[1]))  # a lone player's game draws none
            if len(replicate.part):
                request = replicate.words, replicate.part, replicate.draws
                payoffs = shared_payoffs(store, self._ids[at], *request)
            values = replicate.values(self._estimand, payoffs, full)
            self.count[at] += 1
            change = values - self._mean[at]
            self._mean[at] += change / self.count[at, None, None]
            rest = values - self._mean[at]
            self._squares[at] += change * rest
            self._products[at] += change * rest[:, -1:]
            reach = np.abs(payoffs - full[:, None]).max((1, 2), initial=0)
            self.spread[at] = np.maximum(self.spread[at], reach)

    def estimates(self, rows: Ints) -> tuple[Floats, Floats]:
        """The values and their standard errors (rows, terms, outputs)."""
        mean, squares, count = self._mean[rows], self._squares[rows], self.count[rows, None, None]
        noise = np.sqrt(squares[:, :-1].clip(0))
        # The terms that divide the payoff share their part of the gap among themselves.
        groups = slice(self._summands), slice(self._summands, None)
        shares = np.hstack([_shares(noise[:, own], self._empty_weights[own]) for own in groups])
        values = mean[:, :-1] + shares * (self.ends.empty[rows, None] - mean[:, -1:])
        left = squares[:, :-1] - shares * (2 * self._products[rows, :-1] - shares * squares[:, -1:])
        # `widening` adds two degrees of freedom to the count - 1 that there are.
        sampled = left.clip(0) / (count * (count - 1)) * widening(count - 3)
        # A term that has been calm may still jump, about once in as many draws as it has had.
        floor = sampled.max(1, keepdims=True) / (count * self._shape.parts * self._shape.points)
        base = shares * self.ends.empty_stderr[rows, None]
        return values, np.hypot(np.sqrt(np.maximum(sampled, floor)), base)

    def solution(self, unit: int, spent: int, converged: bool) -> Solution:
        """`spent` draws went to the base value, beyond its unit of budget."""
        shape, ends = self._shape, self.ends
        values, stderr = self.estimates(np.arange(len(self.count)))
        # A lone player's game has nothing between its ends to draw.
        exact = not shape.cost and not ends.empty_stderr.any()
        name = "enumeration" if shape.enumerated else "per-draw"
        used = 2 + -(-(spent + int(self.count.max()) * shape.cost) // unit)
        return Solution(
            name, values, None if exact else stderr, ends.empty, ends.full, used, converged
        )


def _shares(noise: Floats, weights: Floats) -> Floats:
    total = noise.sum(1, keepdims=True)
    return np.where(total > 0, weights.sum() * ratio(noise, total), weights)
