"""The values and errors of rows whose draws are sampled in rounds.

A round is an unbiased estimate of a row's values over all of its draws. It has two lines in each
stratum, and their difference measures the noise of draws and of coalitions together.
"""

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.base import Solution
from apportion.estimators.per_draw.sample import FLAT_NOTE, NAME, is_stepped
from apportion.estimators.per_draw.shard import Shard
from apportion.estimators.replicates.tally import Rows
from apportion.estimators.variance import ratio, widening
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import kernel

# A larger round has finer strata, so its worth grows faster than its size.
_WORTH_POWER = 1.25
# A row stops at the first variance that is small enough, which tends to be an underestimate.
_STOPPING_ALLOWANCE = 1.1
# What interleaving leaves of a variance comes from rarer events, so it allows for more unseen ones.
_INTERLEAVED_JUMPS = 4


class Rounds:
    """Sums over the lines so far. `rows` are positions among `ids`."""

    def __init__(
        self, estimand: Estimand, active: Flags, ids: Ints, base: Floats, interleaved: bool
    ) -> None:
        """`base` (rows, outputs) is the base value over all draws."""
        self._estimand, self._n, self.ids, self._base = estimand, len(active), ids, base
        self._jumps = _INTERLEAVED_JUMPS if interleaved else 1
        self._possible = estimand.term_index(self._n).within(active[None])[..., None]
        self._full, self._empty = np.zeros((2, *base.shape))
        # Of each term: the values, their variances, and the squares of those.
        self._sums = np.zeros((3, len(ids), self._possible.shape[1], base.shape[1]))
        self._weight, self._squared_weight, self.spread, self.used = np.zeros((4, len(ids)))
        self.lines = np.zeros(len(ids), dtype=np.intp)
        self._stepped = np.zeros(len(ids), dtype=bool)
        self._live_lines = np.zeros((len(ids), self._n))
        self._takes_all_draws, self._draws = interleaved, 1

    def begin(self, shard: Shard) -> Floats:
        """Enter a round of some rows, and return the weight of each of its lines."""
        runs = Rows(shard.row)
        rows = self.ids.searchsorted(runs.ids)
        weight = shard.weight * runs.repeat(runs.sizes**_WORTH_POWER)
        if not self.lines.any():
            self._stepped[rows] = is_stepped(shard, runs)[runs.first]
        self._full[rows] = shard.full[runs.first]
        self._empty[rows] += runs.total(weight[:, None] * shard.empty)
        self._weight[rows] += runs.total(weight)
        self._squared_weight[rows] += runs.total(weight**2)
        self.lines[rows] += runs.sizes
        self._live_lines[rows] += np.add.reduceat(shard.live, runs.first, dtype=np.intp)
        self._draws = int(shard.draws[0])
        return weight

    def add(self, row: Ints, weight: Floats, values: Floats, spread: Floats, used: Ints) -> Floats:
        """Take the estimates of some of a round's lines; return each stratum's variance."""
        rows = self.ids.searchsorted(row)
        np.maximum.at(self.spread, rows, spread)
        self.used += np.bincount(rows, used, len(self.ids))
        return _add_strata(rows, weight, np.ascontiguousarray(values), self._sums)

    def estimates(self) -> tuple[Floats, Floats]:
        """The values and their standard errors (rows, terms, outputs)."""
        (values, variances, squares), total = self._sums, self._weight[:, None, None]
        # Where a few strata make most of a variance, it has few degrees of freedom.
        freedom = np.maximum(2 * ratio(variances**2, squares) - 1, 1)
        variances = variances * widening(freedom) * _STOPPING_ALLOWANCE
        # A term that has been calm may still jump, about once in as many lines as it has had.
        guess = np.abs(self._base).max(1, initial=1)  # equal payoffs give no scale
        step = np.where(self.spread > 0, self.spread * self._stepped, guess) / 2
        unseen = (step**2 * self._squared_weight)[:, None, None]
        jump = np.maximum(self._jumps * variances.max(1, keepdims=True), unseen)
        jump = (jump + self._rarely_live()) / self.lines[:, None, None]
        values, stderr = values / total, np.sqrt(variances + jump * self._possible) / total
        if self._estimand.efficient:
            # The sample's base value misses the true one by a gap whose mean is zero. Any shares of
            # it leave the values unbiased, so they follow the noise, which is where it came from.
            summed = slice(self._estimand.summands(self._n))
            noise, gap = stderr[:, summed] ** 2, self._empty / total[:, 0] - self._base
            values[:, summed] += gap[:, None] * ratio(noise, noise.sum(1, keepdims=True))
        return values, stderr

    def _rarely_live(self) -> Floats:
        """(rows, terms, 1) the squared jump of a player on which few sampled draws differ.

        Such as a rare flag, it may move the payoff by half its range in a draw that was left out.
        """
        jumps, lines = np.zeros((*self._sums.shape[1:3], 1)), self.lines[:, None]
        if not self._takes_all_draws:
            shares = (1 / (1 + self._live_lines) - 1 / (1 + lines)) * np.exp(-lines / self._draws)
            jumps[:, : self._n, 0] = shares * (self.spread**2 / 4 * self._squared_weight)[:, None]
        return jumps

    def solution(self, draws: int, converged: bool = True) -> Solution:
        used, notes = 2 + int(np.ceil(self.used.max() / draws)), (FLAT_NOTE,) * (0 in self.spread)
        numbers = *self.estimates(), self._base, self._full
        return Solution(NAME, *numbers, used, converged, notes, draws=int(self.lines.max()))


@kernel
def _add_strata(rows: Ints, weight: Floats, values: Floats, sums: Floats) -> Floats:
    variances = np.zeros(len(rows) // 2)
    for line in range(0, len(rows), 2):
        for term in range(values.shape[1]):
            for output in range(values.shape[2]):
                one, other = values[line, term, output], values[line + 1, term, output]
                variance = (weight[line] * (one - other)) ** 2
                sums[0, rows[line], term, output] += weight[line] * (one + other)
                sums[1, rows[line], term, output] += variance
                sums[2, rows[line], term, output] += variance**2
                variances[line // 2] += (one - other) ** 2 / 2
    return variances
