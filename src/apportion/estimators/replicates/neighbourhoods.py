"""The design for every semivalue and interaction index: a random coalition and its neighbours."""

import numpy as np

from apportion.errors import InputError, argument
from apportion.estimands import Diagonal
from apportion.estimators.replicates.base import Design, ReplicateLayout, Replicates, starts_of
from apportion.estimators.replicates.bits import (
    Words,
    copy_flipped,
    flip,
    holds,
    list_live,
    subkeys,
    uniform,
)
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import kernel


class Neighbourhoods(Design):
    """A centre, then the centre with each live player flipped, then with each two flipped.

    The centre holds each player with a chance drawn from the estimand's rule. An antithetic one
    adds the opposite centre. The empty and the full coalition come last.
    """

    def __init__(self, estimand: Diagonal, n: int, antithetic: bool) -> None:
        chances, weights = estimand.checked_rule(n)
        if (weights < 0).any():
            raise InputError(
                f"The rule of {estimand.name!r} has negative weights, so it cannot be sampled. "
                f"Give it a rule without them, or pass {argument('budget', 'all')}."
            )
        self._chances, self._quantiles = np.sort(chances), weights[chances.argsort()].cumsum()[:-1]
        self.exact = len(chances) == 1 and chances[0] in (0, 1)
        self._halves = 2 if antithetic and not self.exact else 1
        self._order, self._efficient = estimand.order, estimand.efficient
        self._terms = estimand.term_count(n)

    def cost(self, live: Ints) -> Ints:
        return self._halves * (1 + live + (self._order - 1) * live * (live - 1) // 2)

    def lay_out(self, replicates: Replicates) -> ReplicateLayout:
        live, keys = replicates.live, subkeys(replicates.pair_keys, replicates.number)
        starts = starts_of(self.cost(live.sum(1)) + 2)
        shape = self._halves, self._order
        words = _neighbourhoods(live, keys, starts, self._chances, self._quantiles, *shape)
        return ReplicateLayout(words, starts, live)

    def read(self, layout: ReplicateLayout, payoffs: Floats) -> Floats:
        words, starts, live = layout
        values = np.zeros((len(live), 2, self._terms, payoffs.shape[1]))
        _differences(words, starts, live, payoffs, self._halves, self._order, values)
        values[:, 1] = values[:, self._halves - 1]
        if self._efficient:
            # The gap has mean zero, so sharing it out adds no bias.
            singles, share = values[:, :, : live.shape[1]], live / live.sum(1, keepdims=True)
            total = payoffs[starts[1:] - 1] - payoffs[starts[1:] - 2]
            singles += (total[:, None] - singles.sum(2))[:, :, None] * share[:, None, :, None]
        return values


@kernel
def _neighbourhoods(
    live: Flags,
    keys: Words,
    starts: Ints,
    chances: Floats,
    quantiles: Floats,
    halves: int,
    order: int,
) -> Words:
    n = live.shape[1]
    words = np.zeros((starts[-1], (n + 63) // 64), dtype=np.uint64)
    players = np.empty(n, dtype=np.intp)
    for at in range(len(live)):
        k, centre = list_live(live, at, players), starts[at]
        for half in range(halves):
            chance = chances[(quantiles < abs(half - uniform(keys[at], n))).sum()]
            for player in players[:k]:
                if abs(half - uniform(keys[at], player)) < chance:
                    flip(words, centre, player)
            line = centre + 1 + k
            for i in range(k):
                copy_flipped(words, centre, centre + 1 + i, players[i])
                for j in range(i + 1, k if order == 2 else 0):
                    copy_flipped(words, centre + 1 + i, line, players[j])
                    line += 1
            centre = line
        for player in players[:k]:
            flip(words, centre + 1, player)
    return words


@kernel
def _differences(
    words: Words,
    starts: Ints,
    live: Flags,
    payoffs: Floats,
    halves: int,
    order: int,
    values: Floats,
) -> None:
    n = live.shape[1]
    players = np.empty(n, dtype=np.intp)
    for at in range(len(live)):
        k, centre = list_live(live, at, players), starts[at]
        for half in range(halves):
            line = centre + 1 + k
            for i in range(k):
                a = players[i]
                sign = -1.0 if holds(words, centre, a) else 1.0
                for output in range(payoffs.shape[1]):
                    gain = payoffs[centre + 1 + i, output] - payoffs[centre, output]
                    values[at, half, a, output] = sign * gain
                for j in range(i + 1, k if order == 2 else 0):
                    b = players[j]
                    term = n + a * (2 * n - a - 1) // 2 + b - a - 1
                    other_sign = -1.0 if holds(words, centre, b) else 1.0
                    for output in range(payoffs.shape[1]):
                        gain = sign * (payoffs[line, output] - payoffs[centre + 1 + j, output])
                        change = gain - values[at, half, a, output]
                        values[at, half, term, output] = other_sign * change
                    line += 1
            centre = line
