"""The sample of a pool's rows, which grows in rounds.

Each row has a level, which is about its number of replicates. A draw gets its weight's share of
them, rounded at random. Every choice follows from the seed and from the row's earlier payoffs, so
a finished run is read again by making the same choices.
"""

from typing import Any

import numpy as np

from apportion.estimands import Semivalue, Shapley
from apportion.estimators.base import Stopping
from apportion.estimators.guided.pool import Pool
from apportion.estimators.guided.rounds import (
    Flips,
    Round,
    choose_flips,
    flip_chances,
    flip_each,
    opposite_coalitions,
)
from apportion.estimators.guided.sums import GuidedSums
from apportion.estimators.per_draw.shard import evenly_spread
from apportion.estimators.replicates.base import starts_of
from apportion.estimators.replicates.bits import subkeys, unpack
from apportion.estimators.store import Cache, Store
from apportion.estimators.variance import ratio
from apportion.game import BATCH_CELLS, Batch, Floats, Ints

LEAST_REPLICATES = 12
# The players that a replicate flips: in the first round, and later at least.
FIRST_FLIPS, LEAST_FLIPS = 4, 2
# At this tolerance the first round flips every player once, to find any that the guide misses.
SCREENING_TOLERANCE = 0.05
# A budget without a tolerance starts as this tolerance does.
_FINE_TOLERANCE = 0.02
# The mean reach of steps whose mean square is 1.
_USUAL_REACH = 0.8
# How much a round may raise a level.
_LEAST_GROWTH, _MOST_GROWTH = 1.06, 4.0
# A level rises by less than the excess asks for, since that is rough, and falls as draws run out.
_GROWTH_POWER = 0.65
# A row's squared error is within the tolerance by this many of its standard deviations.
_MARGIN = 0.4
# Each player's error counts as at least this share of the mean one.
_ERROR_FLOOR = 0.2


class GuidedSample:
    def __init__(
        self,
        store: Store,
        pool: Pool,
        run: dict[str, Any],
        estimand: Semivalue,
        is_reweighted: bool = False,
    ) -> None:
        """If it `is_reweighted`, the run samples for Shapley values and reads `estimand` too."""
        self.pool, self.stopping = pool, Stopping(run["budget"], run["tolerance"])
        self._sampled_for: Semivalue = Shapley() if is_reweighted else estimand
        self._estimand, self._guide_cost = estimand, run["guide_cost"]
        (rows, pairs), (count, self._n) = pool, pool.rows.live.shape
        self._payoffs, self._guides = Cache(store, rows.row), Cache(store, rows.row, guided=True)
        self._row = rows.row.searchsorted(pairs.row)
        self._bounds = starts_of(np.bincount(self._row, minlength=count))
        self._streams = subkeys(rows.seed, np.full(count, run["seed"]))
        self._offsets = (evenly_spread(pairs.draw) + (self._streams / 2.0**64)[self._row]) % 1
        # Each player's flips may exceed the sum of its chances by one.
        self._allowance = (run["budget"] - 2.0) * rows.draws - 2 * rows.live.sum(1)

        self.counts = np.zeros(len(self._row), dtype=np.intp)  # of each pair's replicates
        self.rounds, self.replicates, self._flips = np.zeros((3, count), dtype=np.intp)
        self.spread, self._levels = np.zeros((2, count))
        self.is_spent = np.zeros(count, dtype=bool)
        self.values, self.variances = np.zeros((2, count, self._n, rows.full.shape[1]))
        self._omitted = np.zeros((count, self._n))
        self._sums = GuidedSums(pool)
        self._reweighted = GuidedSums(pool) if is_reweighted else None

    @property
    def used(self) -> Ints:
        """(rows,) the lines that were evaluated."""
        return 2 * (self.replicates + self._flips)

    def excess(self) -> Floats:
        """(rows,) the squared error over what the tolerance allows; 0 where either is unknown.

        Small rounds end right at the limit. Where a few players hold most of the variance, the true
        error would then often be well past it, so those rows keep a wider margin.
        """
        size = np.maximum(np.linalg.norm(self.values, axis=(1, 2)), 1e-2 * self.spread)
        by_player = self.variances.sum(2)
        error = by_player.sum(1) + _MARGIN * np.sqrt(2) * np.linalg.norm(by_player, axis=1)
        return ratio(error, ((self.stopping.tolerance or 0) * size) ** 2)

    def grow(self, wanted: Ints) -> None:
        """Add a round to as many of these rows as one batch holds."""
        most = max(LEAST_REPLICATES, BATCH_CELLS // 8 // self.values[0].size)
        rise = np.minimum(self._rises(), most)
        wanted = wanted[: max(1, rise[wanted].cumsum().searchsorted(most))]
        levels = self._levels + rise
        due = levels[self._row] * self.pool.pairs.weight + self._offsets
        more = due.astype(np.intp) - self.counts
        flips = (self._allowance - self.used) / 2 - np.add.reduceat(more, self._bounds[:-1])
        self.is_spent[wanted] = (flips[wanted] <= 0) | (rise[wanted] < 1)
        wanted = wanted[~self.is_spent[wanted]]
        if (more := more * np.isin(self._row, wanted)).any():
            self._add(more, flips)
        self._levels[wanted] = levels[wanted]
        self.rounds[wanted] += 1
        found = self._estimate(self._sums, wanted, self._sampled_for)
        self.values[wanted], self.variances[wanted] = found

    def result(self) -> tuple[Floats, Floats]:
        """The estimand's values and variances."""
        if self._reweighted is None:
            return self.values, self.variances
        return self._estimate(self._reweighted, np.arange(len(self.rounds)), self._estimand)

    def _estimate(self, sums: GuidedSums, rows: Ints, estimand: Semivalue) -> tuple[Floats, Floats]:
        chances = np.minimum(self._levels[self._row] * self.pool.pairs.weight, 1)
        pairs = self._bounds, self.counts, chances
        return sums.estimate(rows, pairs, self._omitted, estimand.efficient)

    def _rises(self) -> Floats:
        """(rows,) of the level, in the next round."""
        excess, is_new = self.excess(), self.rounds == 0
        growth = np.where(excess > 0, excess**_GROWTH_POWER, np.inf).clip(
            _LEAST_GROWTH, _MOST_GROWTH
        )
        first = max(LEAST_REPLICATES, 1 / (self.stopping.tolerance or _FINE_TOLERANCE))
        wanted = np.where(is_new, first, np.maximum((growth - 1) * self._levels, 2))
        each = np.where(is_new, FIRST_FLIPS, np.maximum(ratio(self._flips, self.replicates), 1))
        return np.minimum(wanted, (self._allowance - self.used) / (2 + 2 * each))

    def _add(self, more: Ints, most_flips: Floats) -> None:
        """Evaluate `more` replicates of each pair."""
        (rows, pairs), n = self.pool, self._n
        pair = np.arange(len(more)).repeat(more)
        row, draw = self._row[pair], pairs.draw[pair]
        number = np.arange(len(pair)) + (self.counts - starts_of(more)[:-1])[pair]
        keys = subkeys(subkeys(self._streams[row], draw), number)
        words = opposite_coalitions(keys, self._sampled_for, n)
        batch = Batch(rows.row[row].repeat(2), draw.repeat(2), words, n)
        found = self._guides.payoffs(batch._replace(guided=True)).reshape(len(pair), 2, 1 + n, -1)
        payoffs, guides = found[:, :, 0].astype(np.float64), found[:, :, 1:]
        round_ = Round(row, pair, pairs.steps[pair], _mean_of_halves(guides))
        self._sums.add_guides(round_)

        chances, keys = self._chances(round_, most_flips), subkeys(~self._streams, self.rounds)
        flips = choose_flips(round_, chances, keys, self._omitted)
        marginals = self._marginals(batch, payoffs, flips)
        self._sums.add_flips(round_, flips, _mean_of_halves(marginals))
        if self._reweighted:
            # For Shapley values, every number of other players is as likely to be present.
            present = unpack(words, n).reshape(-1, 2, n, 1)
            others = present.sum(2, keepdims=True) - present
            weights = n * self._estimand.size_chances(n - 1)[others]
            round_ = round_._replace(guides=_mean_of_halves(weights * guides))
            marginals *= weights[flips.replicate, :, flips.player]
            self._reweighted.add_guides(round_)
            self._reweighted.add_flips(round_, flips, _mean_of_halves(marginals))

        self.counts += more
        self.replicates += np.bincount(row, minlength=len(rows.row))
        self._flips += np.bincount(row[flips.replicate], minlength=len(rows.row))
        np.maximum.at(self.spread, row, np.abs(payoffs - rows.full[row, None]).max((1, 2)))

    def _chances(self, round_: Round, most_flips: Floats) -> Floats:
        """(replicates, n) of a flip.

        Variance times cost is least where a chance is the guide's error, times the root of the
        guide's cost over its variance. So a useless guide has every player flipped.
        """
        row, count, is_new = round_.row, len(most_flips), self.rounds == 0
        replicates = np.bincount(row, minlength=count)
        errors = np.sqrt(self._sums.squared_errors().sum(1))
        errors += _ERROR_FLOOR * errors.mean(1, keepdims=True)
        # Most of the variance lies between draws, and is gone once all of them are sampled.
        covered = np.minimum((self.replicates + replicates) / self.pool.rows.draws, 1)
        variances = self._sums.guide_variances() * (1.2 - 0.8 * covered)
        best = np.sqrt(self._guide_cost / np.maximum(variances, 1e-200))
        fewest = ratio(np.where(is_new, FIRST_FLIPS, LEAST_FLIPS), _USUAL_REACH * errors.sum(1))
        rates = errors * np.maximum(best * ~is_new, fewest)[:, None]
        screening = SCREENING_TOLERANCE / (self.stopping.tolerance or _FINE_TOLERANCE)
        least = np.where(is_new, ratio(screening, replicates), 0.1 / self._n)
        chances = flip_chances(round_, rates, least)
        expected = np.bincount(row, chances.sum(1), count)
        if (expected > most_flips)[row].any():
            chances *= np.minimum(1, ratio(most_flips, expected))[row, None]
        return chances

    def _marginals(self, batch: Batch, payoffs: Floats, flips: Flips) -> Floats:
        """(flips, 2, outputs) in both halves."""
        before = payoffs[flips.replicate]
        if not len(before):
            return before
        flipped = batch.take((2 * flips.replicate[:, None] + np.arange(2)).ravel())
        signs = flip_each(flipped.words, flips.player.repeat(2)).reshape(-1, 2, 1)
        return signs * (self._payoffs.payoffs(flipped).reshape(before.shape) - before)


def _mean_of_halves(halves: Floats) -> Floats:
    both = np.add(halves[:, 0], halves[:, 1], dtype=np.float64)
    return np.multiply(both, 0.5, out=both)
