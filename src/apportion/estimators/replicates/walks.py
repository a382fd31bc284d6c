"""Designs that flip the live players one by one, so that each payoff serves two differences."""

from functools import cache

import numpy as np

from apportion.estimands import RandomOrder, Semivalue
from apportion.estimators.replicates.balanced import balanced_group
from apportion.estimators.replicates.base import (
    INDEPENDENT,
    Design,
    ReplicateLayout,
    Replicates,
    starts_of,
)
from apportion.estimators.replicates.bits import (
    Words,
    copy_flipped,
    flip,
    holds,
    list_live,
    subkey,
    subkeys,
    uniform,
)
from apportion.game import Flags, Floats, Ints, WalkOutline
from apportion.parallel.compiled import kernel

# Reweighted orderings must be worth this many plain ones to give an honest error bar.
LEAST_EFFECTIVE = 20
# Orders are drawn from an estimand in runs of about this many cells.
_RUN_CELLS = 1 << 12


class Walks(Design):
    """Two walks from a coalition to its complement. `players` (replicates, 2, n) are the steps."""

    # The chance that a live player is in the first coalition.
    start_chance = 0.0

    def cost(self, live: Ints) -> Ints:
        return 2 * np.maximum(live - 1, 0)

    def orders(self, replicates: Replicates) -> Ints:
        """The live players in the order of each walk; what follows them is not read."""
        live, keys = replicates.live, replicates.pair_keys
        sizes, orders = live.sum(1), np.empty((len(live), 2, live.shape[1]), dtype=np.intp)
        for size in np.unique(sizes).tolist():
            chosen = np.flatnonzero(sizes == size)
            _order(live, keys, replicates.number, chosen, self.places(size), orders)
        return orders

    def places(self, live: int) -> Ints:
        """Rearrangements (members, live) of a random ordering, which successive replicates take."""
        return np.arange(live)[None]

    def outline(self, replicates: Replicates) -> WalkOutline:
        """The replicates without a list of their coalitions."""
        live, keys = replicates.live, subkeys(~replicates.pair_keys, replicates.number)
        firsts = _firsts(np.ascontiguousarray(live), keys, self.start_chance)
        orders = np.ascontiguousarray(self.orders(replicates))
        return WalkOutline(firsts, starts_of(2 * live.sum(1) + 2), orders)

    def lay_out(self, replicates: Replicates) -> ReplicateLayout:
        outline = self.outline(replicates)
        return ReplicateLayout(_walk(*outline), outline.starts, outline.orders)

    def read(self, layout: ReplicateLayout, payoffs: Floats) -> Floats:
        words, starts, orders = layout
        return self.gains(WalkOutline(words[starts[:-1]], starts, orders), payoffs)

    def gains(self, outline: WalkOutline, payoffs: Floats) -> Floats:
        """As `read`."""
        return _gains(*outline, payoffs)


class BalancedOrderings(Walks):
    """For Shapley values: an ordering and its reverse, balanced against the earlier ones."""

    def places(self, live: int) -> Ints:
        return balanced_group(live).places

    def group_variances(self, live: int) -> Floats:
        return balanced_group(live).variances


class Reweighted(BalancedOrderings):
    """A player is equally likely at each step of an ordering; a semivalue weighs the steps."""

    def __init__(self, estimand: Semivalue) -> None:
        self._weights = cache(lambda k: k * estimand.size_chances(k - 1) if k else np.ones(1))

    def efficiency(self, live: Ints) -> Floats:
        return np.array([1 / np.mean(self._weights(k) ** 2) for k in live.tolist()])

    def group_variances(self, live: int) -> Floats:
        # The groups are balanced for triples, not for steps.
        return INDEPENDENT

    def gains(self, outline: WalkOutline, payoffs: Floats) -> Floats:
        gains, sizes = super().gains(outline, payoffs), np.diff(outline.starts) // 2 - 1
        for k in np.unique(sizes).tolist():
            chosen = np.flatnonzero(sizes == k)[:, None]
            for half in range(2):
                players = outline.orders[chosen[:, 0], half, :k]
                gains[chosen, half, players] *= self._weights(k)[:, None]
        return gains


class DrawnOrderings(Walks):
    """For any random-order value: one of its own orders, and the opposite one."""

    def __init__(self, estimand: RandomOrder) -> None:
        self._estimand = estimand

    def orders(self, replicates: Replicates) -> Ints:
        live = replicates.live
        n = live.shape[1]
        length = max(1, _RUN_CELLS // n)
        run, line = np.divmod(replicates.number * replicates.draws + replicates.place, length)
        keys, run = np.unique(subkeys(replicates.stream, run), return_inverse=True)
        orders = np.empty(live.shape, dtype=np.intp)
        for index, key in enumerate(keys):
            chosen = run == index
            drawn = self._estimand.orders(np.random.default_rng(key), length, n)
            orders[chosen] = drawn[line[chosen]]
        both = np.stack([orders, self._estimand.opposite(orders)], axis=1)
        dead = ~np.take_along_axis(live[:, None], both, axis=2)
        return np.take_along_axis(both, dead.argsort(2, kind="stable"), axis=2)


class UniformWalks(Walks):
    """For Banzhaf values: the walks start at a uniform coalition, so each step is taken at one."""

    start_chance = 0.5

    def cost(self, live: Ints) -> Ints:
        return 2 * live


@kernel
def _order(
    live: Flags, keys: Words, numbers: Ints, chosen: Ints, places: Ints, orders: Ints
) -> None:
    members, k = places.shape
    players = np.empty(live.shape[1], dtype=np.intp)
    for at in chosen:
        list_live(live, at, players)
        key = subkey(keys[at], numbers[at] // members)
        for last in range(k - 1, -1, -1):
            pick = int(uniform(key, last) * (last + 1))
            place = places[numbers[at] % members, last]
            orders[at, 0, place] = orders[at, 1, k - 1 - place] = players[pick]
            players[pick] = players[last]


@kernel
def _firsts(live: Flags, keys: Words, chance: float) -> Words:
    words = np.zeros((len(live), (live.shape[1] + 63) // 64), dtype=np.uint64)
    for at in range(len(live) if chance else 0):
        for player in range(live.shape[1]):
            if live[at, player] and uniform(keys[at], player) < chance:
                flip(words, at, player)
    return words


@kernel
def _walk(firsts: Words, starts: Ints, orders: Ints) -> Words:
    words = np.empty((starts[-1], firsts.shape[1]), dtype=np.uint64)
    for at in range(len(orders)):
        k = (starts[at + 1] - starts[at]) // 2 - 1
        for half in range(2):
            first = starts[at] + half * (k + 1)
            for word in range(firsts.shape[1]):
                words[first, word] = firsts[at, word]
            for step in range(k):
                copy_flipped(words, first + step, first + step + 1, orders[at, half, step])
    return words


@kernel
def _gains(firsts: Words, starts: Ints, orders: Ints, payoffs: Floats) -> Floats:
    gains = np.zeros((len(orders), 2, orders.shape[2], payoffs.shape[1]))
    for at in range(len(orders)):
        k = (starts[at + 1] - starts[at]) // 2 - 1
        for half in range(2):
            for step in range(k):
                before, player = starts[at] + half * (k + 1) + step, orders[at, half, step]
                sign = -1.0 if holds(firsts, at, player) else 1.0
                for output in range(payoffs.shape[1]):
                    gain = payoffs[before + 1, output] - payoffs[before, output]
                    gains[at, half, player, output] = sign * gain
    return gains
