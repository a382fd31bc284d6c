"""The growing sample of one shard, and the totals of the rows over their shards."""

from collections.abc import Iterator

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.base import Solution
from apportion.estimators.per_draw.enumerated import enumerate_pairs
from apportion.estimators.per_draw.payoffs import PairPayoffs
from apportion.estimators.per_draw.shard import Shard
from apportion.estimators.replicates.base import INDEPENDENT, Design, Replicates, starts_of
from apportion.estimators.replicates.tally import Rows, Tally
from apportion.estimators.variance import ratio
from apportion.game import BATCH_CELLS, Flags, Floats, Ints, batch_length

NAME = "per-draw"
# The chance that two draws have the same score, above which a payoff is taken to move in steps.
STEPPED_TIES = 0.2
FLAT_NOTE = (
    "In some rows every payoff seen was equal, so the values are 0. Their errors allow for an "
    "unseen step of 1, or of the payoff's size if that is larger. A larger budget may find one."
)


class Sample:
    def __init__(
        self, shard: Shard, estimand: Estimand, design: Design, seed: int, known: PairPayoffs
    ) -> None:
        self.shard, self.rows, self.design, self.known = shard, Rows(shard.row), design, known
        self._estimand = estimand
        self.sizes = shard.live.sum(1)
        count, outputs = shard.empty.shape
        self.enumerated = np.zeros(count, dtype=bool)
        self._streams = shard.streams(seed)

        sizes, kinds = np.unique(self.sizes, return_inverse=True)
        groups = np.array([design.group_variances(size) for size in sizes.tolist()])[kinds]
        self.stepped = is_stepped(shard, self.rows)
        # Many players share in a step, so only cancellation that is measured counts.
        groups[self.stepped] = INDEPENDENT
        self._live = estimand.term_index(shard.live.shape[1]).within(shard.live)
        self.tally = Tally(self.rows, shard.weight, self._live, groups, outputs)

    def leverage(self) -> Floats:
        """(rows, terms) how far a value may move for each unit of a step that no repeat has shown.

        That is the most weight that half a replicate has. A step that the repeats could miss once
        may occur samples / repeats times in the whole sample.
        """
        rows, count, sampled = self.rows, self.tally.count, ~self.tally.exact
        samples, repeats = rows.total(sampled * count), rows.total(sampled * (count - 1))
        weights = ratio(sampled * self.shard.weight, 2 * count)[:, None] * self._live
        return np.sqrt(samples / np.maximum(repeats, 1))[:, None] * rows.most(weights)

    def grow(self, counts: Ints, enumerated: Flags) -> None:
        """Enumerate the pairs so marked, and bring the others to these counts of replicates."""
        shard, tally = self.shard, self.tally
        if len(pairs := np.flatnonzero(enumerated & ~tally.exact)):
            values = enumerate_pairs(self._estimand, self.known, pairs, shard.live[pairs])
            tally.settle(pairs, values)
            self.enumerated[pairs] = True
        for pairs, replicates in self.requests(np.where(tally.exact, 0, counts - tally.count)):
            layout = self.design.lay_out(replicates)
            payoffs = self.known.payoffs(pairs, layout.starts, layout.coalitions)
            tally.add(pairs, self.design.read(layout, payoffs))
        tally.exact |= self.design.exact

    def requests(self, more: Ints) -> Iterator[tuple[Ints, Replicates]]:
        """`more` replicates of each pair, in batches of bounded size."""
        shard, length = self.shard, batch_length(self.shard.live.shape[1])
        pairs = np.repeat(np.arange(len(more)), more)
        numbers = np.arange(len(pairs)) + (self.tally.count - starts_of(more)[:-1])[pairs]
        least_cost = 1 + length * self.tally.mean[0].size // BATCH_CELLS
        batch = starts_of(np.maximum(self.design.cost(self.sizes), least_cost)[pairs]) // length
        cuts = np.flatnonzero(np.diff(batch[:-1])) + 1
        for at, number in zip(np.split(pairs, cuts), np.split(numbers, cuts), strict=True):
            if len(at):
                names = self._streams[at], shard.place[at], shard.draws[at]
                yield at, Replicates(shard.live[at], *names, number)


class Totals:
    """Sums over the shards that are done, by row."""

    def __init__(self, block: range, terms: int, outputs: int) -> None:
        self._block, rows = block, len(block)
        self.values, self.variances = np.zeros((2, rows, terms, outputs))
        self.weight, self.spread, self._used = np.zeros((3, rows))
        # The part of `variances` that allows for an unseen step, and the leverage behind it.
        self._unseen, self._leverage = np.zeros((2, rows, terms))
        self.exact = np.ones(rows, dtype=bool)
        self._empty, self._full = np.zeros((2, rows, outputs))

    def places(self, sample: Sample) -> Ints:
        """Where the sample's rows stand in the block."""
        return sample.rows.ids - self._block.start

    def with_sample(self, sample: Sample) -> tuple[Floats, Floats, Floats, Floats]:
        """The values, variances, weights and spreads of the sample's rows, were it added now."""
        ids = self.places(sample)
        spread, _, unseen = self._allowance(sample)
        change = sample.tally.variances() + (unseen - self._unseen[ids])[..., None]
        return (
            self.values[ids] + sample.tally.values(),
            np.maximum(self.variances[ids] + change, 0),
            self.weight[ids] + sample.rows.total(sample.shard.weight),
            spread,
        )

    def _allowance(self, sample: Sample) -> tuple[Floats, Floats, Floats]:
        """The spread, leverage and allowance of each row. One allowance serves all its shards."""
        rows, ids = sample.rows, self.places(sample)
        spread = np.maximum(self.spread[ids], rows.most(sample.known.spread))
        # Equal payoffs give no scale. That of a decision is 1.
        guess = np.abs(sample.shard.empty[rows.first]).max(1, initial=1)
        step = np.where(spread > 0, spread * sample.stepped[rows.first], guess)
        leverage = np.maximum(self._leverage[ids], sample.leverage())
        return spread, leverage, (step[:, None] * leverage) ** 2

    def add(self, sample: Sample) -> None:
        rows, shard, ids = sample.rows, sample.shard, self.places(sample)
        sums = self.with_sample(sample)
        _, self._leverage[ids], self._unseen[ids] = self._allowance(sample)
        self.values[ids], self.variances[ids], self.weight[ids], self.spread[ids] = sums
        self.exact[ids] &= ~rows.most(~sample.tally.exact)
        self._used[ids] += rows.total(np.maximum(sample.known.used, 2)) / shard.draws[rows.first]
        for total, payoffs in ((self._empty, shard.empty), (self._full, shard.full)):
            total[ids] += rows.total(shard.weight[:, None] * payoffs)

    def solution(self, converged: bool = True) -> Solution:
        stderr = None if self.exact.all() else np.sqrt(self.variances)
        used = int(np.ceil(self._used.max().round(6)))
        notes = (FLAT_NOTE,) * bool((~self.exact & (self.spread == 0)).any())
        return Solution(NAME, self.values, stderr, self._empty, self._full, used, converged, notes)


def is_stepped(shard: Shard, rows: Rows) -> Flags:
    """(pairs,) whether the row's payoff moves in steps, as a decision's does.

    Two of its draws then often tie. A background that merely repeats its rows has few ties.
    """
    scores = shard.empty[np.lexsort((shard.empty[:, 0], shard.row)), 0]
    new = np.diff(scores, prepend=np.nan) != 0
    new[rows.first] = True
    ties = rows.total(np.arange(len(new)) - np.flatnonzero(new)[new.cumsum() - 1])
    return rows.repeat(2 * ties > STEPPED_TIES * rows.sizes * (rows.sizes - 1))
