"""The payoffs that a shard's sample asks for: how many are distinct, and their range."""

from math import inf

import numpy as np

from apportion.estimators.per_draw.shard import Shard
from apportion.estimators.replicates.bits import Words, pack
from apportion.estimators.store import Cache, Store
from apportion.game import Batch, Draws, Flags, Floats, Ints
from apportion.parallel.compiled import kernel
from apportion.parallel.progress import scaled


class PairPayoffs:
    def __init__(
        self, store: Store, shard: Shard, key: Draws | None = None, budget: float = inf
    ) -> None:
        self._shard, self._cache = shard, Cache(store, shard.row, shard.draw, key)
        self._advance = scaled(store.advance, shard.weight.sum())
        self._budget, self._done = budget, 0.0
        count, self.outputs = shard.empty.shape
        self.used = np.zeros(count, dtype=np.intp)  # distinct payoffs asked for, by pair
        self._bounds = np.tile([np.inf, -np.inf], (count, self.outputs, 1))
        self._asked = np.zeros(0, dtype=bool)  # by position in the cache
        pairs, starts, full = np.arange(count), np.arange(count + 1), pack(shard.live)
        self.payoffs(pairs, starts, full, shard.full)
        self.payoffs(pairs, starts, np.zeros_like(full), shard.empty)

    @property
    def spread(self) -> Floats:
        """(pairs,) the range of the payoffs asked for."""
        return np.maximum(self._bounds[..., 1] - self._bounds[..., 0], 0).max(1)

    def payoffs(
        self, pairs: Ints, starts: Ints, coalitions: Words, known: Floats | None = None
    ) -> Floats:
        """(k, outputs). The coalitions of `pairs[i]` begin at `starts[i]`."""
        shard, cache, counts = self._shard, self._cache, np.diff(starts)
        row, draw = shard.row[pairs].repeat(counts), shard.draw[pairs].repeat(counts)
        positions = cache.keep(Batch(row, draw, coalitions, shard.live.shape[1]), known)
        if more := len(cache.values) - len(self._asked):
            self._asked = np.append(self._asked, np.zeros(more, dtype=bool))
        found = _gather(
            pairs, starts, positions, cache.values, self._asked, self.used, self._bounds
        )
        self.reached(self.used.mean() / self._budget)
        return found

    def reached(self, share: float) -> None:
        """Report that at least this share of the shard's work is done."""
        if (more := min(share, 1) - self._done) > 0:
            self._advance(more)
            self._done += more


@kernel
def _gather(
    pairs: Ints, starts: Ints, items: Ints, known: Floats, asked: Flags, used: Ints, bounds: Floats
) -> Floats:
    payoffs = np.empty((len(items), known.shape[1]))
    for at in range(len(pairs)):
        pair, lines = pairs[at], range(starts[at], starts[at + 1])
        for line in lines:
            used[pair] += not asked[items[line]]
            asked[items[line]] = True
        for output in range(known.shape[1]):
            low, high = bounds[pair, output, 0], bounds[pair, output, 1]
            for line in lines:
                payoff = payoffs[line, output] = known[items[line], output]
                low, high = min(low, payoff), max(high, payoff)
            bounds[pair, output, 0], bounds[pair, output, 1] = low, high
    return payoffs
