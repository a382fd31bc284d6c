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
    subkeys,
    uniform,
)
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import inner, kernel


class Neighbourhoods(Design):
    """A centre, then the centre with the players of each live term flipped.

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
        self._terms, self._efficient = estimand.term_index(n), estimand.efficient

    def cost(self, live: Ints) -> Ints:
        return self._halves * (1 + self._terms.count_among(live))

    def lay_out(self, replicates: Replicates) -> ReplicateLayout:
        live, keys = replicates.live, subkeys(replicates.pair_keys, replicates.number)
        starts = starts_of(self.cost(live.sum(1)) + 2)
        shape = self._halves, *self._terms.subterms
        words = _neighbourhoods(live, keys, starts, self._chances, self._quantiles, *shape)
        return ReplicateLayout(words, starts, live)

    def read(self, layout: ReplicateLayout, payoffs: Floats) -> Floats:
        words, starts, live = layout
        values = np.zeros((len(live), 2, len(self._terms), payoffs.shape[1]))
        _differences(words, starts, live, payoffs, self._halves, *self._terms.subterms, values)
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
    sizes: Ints,
    subterms: Ints,
) -> Words:
    n = live.shape[1]
    words = np.zeros((starts[-1], (n + 63) // 64), dtype=np.uint64)
    lines = np.empty(len(sizes) + 1, dtype=np.intp)
    for at in range(len(live)):
        centre = starts[at]
        for half in range(halves):
            chance = chances[(quantiles < abs(half - uniform(keys[at], n))).sum()]
            for player in range(n):
                if live[at, player] and abs(half - uniform(keys[at], player)) < chance:
                    flip(words, centre, player)
            end = _number_lines(live[at], centre, sizes, subterms, lines)
            for term in range(len(sizes)):
                if lines[term] >= 0:
                    last = 1 << (sizes[term] - 1)
                    source = lines[subterms[term, last - 1]]
                    copy_flipped(words, source, lines[term], subterms[term, last])
            centre = end
        for player in range(n):
            if live[at, player]:
                flip(words, centre + 1, player)
    return words


@inner
def _number_lines(live: Flags, centre: int, sizes: Ints, subterms: Ints, lines: Ints) -> int:
    """Set each term's line, or -1 if it is not live; the centre's comes last. Gives the next."""
    lines[-1], line = centre, centre + 1
    for term in range(len(sizes)):
        last = 1 << (sizes[term] - 1)
        is_live = live[subterms[term, last]] and lines[subterms[term, last - 1]] >= 0
        lines[term] = line if is_live else -1
        line += is_live
    return line


@kernel
def _differences(
    words: Words,
    starts: Ints,
    live: Flags,
    payoffs: Floats,
    halves: int,
    sizes: Ints,
    subterms: Ints,
    values: Floats,
) -> None:
    lines = np.empty(len(sizes) + 1, dtype=np.intp)
    for at in range(len(live)):
        centre = starts[at]
        for half in range(halves):
            end = _number_lines(live[at], centre, sizes, subterms, lines)
            for term in range(len(sizes)):
                for subset in range(1, 1 << sizes[term] if lines[term] >= 0 else 0):
                    # A payoff counts negatively if an odd number of the term's players are absent.
                    line, sign = lines[subterms[term, subset]], -1.0
                    for member in range(sizes[term]):
                        sign = sign if holds(words, line, subterms[term, 1 << member]) else -sign
                    for output in range(payoffs.shape[1]):
                        loss = payoffs[centre, output] - payoffs[line, output]
                        values[at, half, term, output] += sign * loss
            centre = end
