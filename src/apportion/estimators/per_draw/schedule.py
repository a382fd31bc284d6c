"""How many replicates each pair gets.

Each row has one level of effort, and each pair's count grows with it by Neyman's rule: in
proportion to weight x sqrt(variance / cost). Counts never fall as the level rises, so a larger
budget or a tighter tolerance extends a sample. Spending counts a replicate at its full cost,
though coalitions that repeat are free.
"""

from typing import NamedTuple

import numpy as np

from apportion.estimators.enumeration import MOST_ENUMERATED
from apportion.estimators.per_draw.sample import Sample
from apportion.estimators.per_draw.shard import evenly_spread
from apportion.estimators.replicates.tally import variance_of_mean
from apportion.game import Floats, Ints
from apportion.parallel.compiled import inner, kernel

# Pairs with this many live players are enumerated from the start, where the budget allows.
FEW_PLAYERS = 4
# A tolerance is first tested at this many repeats of a row. Where its payoff moves in steps, most
# repeats agree, so it takes more.
LEAST_REPEATS, LEAST_STEPPED_REPEATS = 20, 200
# Enumerating removes all of a pair's error, which is worth this multiple of its sample's cost.
_ENUMERATION_WORTH = 1.5
_NEVER = 1 << 40


class Costs(NamedTuple):
    """By pair."""

    replicate: Ints
    table: Ints  # the cost of enumerating
    last: Ints  # the count at which the pair is enumerated instead

    @classmethod
    def of(cls, live: Ints, replicate: Ints, budget: int) -> "Costs":
        small = live <= MOST_ENUMERATED
        table = np.where(small, np.maximum((1 << small * live) - 2, 0), _NEVER)
        last = np.ceil(table / (_ENUMERATION_WORTH * np.maximum(replicate, 1))).astype(np.intp)
        last = np.maximum(np.where(live <= FEW_PLAYERS, 1, last), 1 + (table + 2 > budget))
        return cls(replicate, table, np.where(small, last, _NEVER))


class Schedule:
    def __init__(self, sample: Sample, costs: Costs, budget: int) -> None:
        """`sample` has one replicate of each pair."""
        rows, place, groups = sample.rows, sample.shard.place, sample.tally.groups
        self._bounds = np.append(rows.first, len(place))
        repeats = np.where(sample.stepped[rows.first], LEAST_STEPPED_REPEATS, LEAST_REPEATS)
        self._allowances: Floats = (budget - 2) * rows.sizes.astype(np.float64)
        self._repeats: Ints = repeats
        variance = sample.shard.weight**2 * _expected_variances(sample)
        pace = np.sqrt(variance / np.maximum(costs.replicate, 1))
        pace /= rows.repeat(np.maximum(rows.most(pace), np.finfo(float).tiny))
        self._pairs = (*costs, np.maximum(pace, 1e-6), evenly_spread(place), variance, groups)
        self._levels = np.zeros(len(rows.ids))
        self.counts = np.ones(len(place), dtype=np.intp)
        self.spent = np.zeros(len(rows.ids), dtype=bool)  # the row can get no more

    def advance(self, chosen: Ints, variance_shares: Floats) -> None:
        """Raise the chosen rows' counts until about these shares of their variances are left.

        A share of 1 asks for the minimum sample, and one of 0 for all that the budget allows.
        """
        state = self._levels, self.counts, self.spent
        rows = self._bounds, self._allowances, self._repeats
        _advance(chosen, variance_shares, *rows, self._pairs, *state)


def _expected_variances(sample: Sample) -> Floats:
    """Each pair's roughness, drawn towards the mean of its row's pairs of as many live players.

    A pair whose first replicate sets its count has a slight bias. Unlike noise, that does not
    shrink over many draws, so the more draws there are, the less say that replicate has.
    Where the payoff moves in steps it has none: a replicate that met a step would be the only one
    to be diluted, which shrinks every value. Whether the pair's ends differ is used instead.
    """
    shard, roughness = sample.shard, sample.tally.roughness()
    crosses = sample.stepped & (shard.empty != shard.full).any(1)
    kinds = (2 * shard.row + crosses) * (shard.live.shape[1] + 1) + sample.sizes
    _, kind = np.unique(kinds, return_inverse=True)
    usual = (np.bincount(kind, roughness) / np.bincount(kind))[kind]
    say = np.where(sample.stepped, 0, np.minimum(0.5, np.sqrt(12 / shard.draws)))
    return usual * (roughness / usual) ** say


@inner
def _tried(level: float, start: int, end: int, pairs: tuple, counts: Ints) -> tuple:
    """Set the counts of one row; return their cost, variance and number of repeats."""
    replicate, table, last, pace, offset, variance, groups = pairs
    cost, left, repeats = 0.0, 0.0, 0
    for pair in range(start, end):
        due = level * pace[pair]
        # Pairs that are not due a second replicate still get a chance of one, to measure variance.
        count = counts[pair] = int(min(1 + max(due - 1, due / 4) + offset[pair], last[pair]))
        repeats += count - 1
        if count == last[pair]:
            cost += table[pair]
        else:
            cost += count * replicate[pair]
            left += variance[pair] * variance_of_mean(groups, pair, count)
    return cost, left, repeats


@kernel
def _advance(
    chosen: Ints,
    shares: Floats,
    bounds: Ints,
    allowances: Floats,
    least_repeats: Ints,
    pairs: tuple,
    levels: Floats,
    counts: Ints,
    spent: np.ndarray,
) -> None:
    for at, row in enumerate(chosen):
        start, end = bounds[row], bounds[row + 1]
        goal = shares[at] * _tried(levels[row], start, end, pairs, counts)[1]
        # Double the level until it is enough or too costly, then bisect.
        low, high, level = levels[row], np.inf, max(2 * levels[row], 1.0)
        for _ in range(80):
            cost, left, repeats = _tried(level, start, end, pairs, counts)
            too_costly = cost > allowances[row]
            if too_costly or left == 0 or (left <= goal and repeats >= least_repeats[row]):
                high, spent[row] = level, too_costly
            else:
                low = level
            if high - low <= (1e-6 if spent[row] else 1e-3) * level:
                break
            level = 2 * level if high == np.inf else (low + high) / 2
        levels[row] = low if spent[row] or high == np.inf else high
        spent[row] |= _tried(levels[row], start, end, pairs, counts)[1] == 0
