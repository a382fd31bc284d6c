"""The scores of all the mixtures of a row and a reference, at about a nanosecond each.

Few leaves can be reached by any mixture of a pair. Each adds its value where some players are
present and some others absent, which is a short sum of products of presences. The table of those
products' coefficients, summed over subsets, is the table of scores.
"""

from typing import NamedTuple, Self

import numpy as np

from apportion.exact.logistic import padded
from apportion.exact.trees.leaf_masks import STRIDE, MaskTable, intersect, mask_of
from apportion.exact.trees.simd import (
    aligned,
    at,
    count_bits,
    disjoint,
    load,
    lowest_bit,
    put,
    store,
)
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, kernel

MOST_PLAYERS = 16
# The coalitions of the first three players make one vector, which is the shortest table.
FIRST_PLAYERS, _VECTOR = 3, 8
# By the first players that must be present and absent: which of a vector's coalitions agree.
_present, _absent, _coalition = np.indices((_VECTOR,) * 3)
_AGREES = 1.0 * ((_coalition & _present == _present) & (_coalition & _absent == 0))


class PairTables(NamedTuple):
    """Pairs whose tables lie one after another. Bit i of a place is a pair's ith live player."""

    row: Ints
    draw: Ints
    live: Ints  # a bit for each of the game's players that can matter
    starts: Ints  # (pairs + 1,)

    @classmethod
    def of(cls, row: Ints, draw: Ints, live: Ints) -> Self:
        return cls(row, draw, live, np.append(0, table_lengths(live).cumsum()))

    def scores(
        self,
        tables: list[list[MaskTable]],
        intercept: Floats,
        rows: tuple[Floats, Floats],
        bits: Ints,
    ) -> Floats:
        """(forests, padded places). `rows` are ours and theirs; `bits` are the players' own."""
        scores = aligned(len(tables) * padded(self.starts[-1])).reshape(len(tables), -1)
        for out, own, constant in zip(scores, tables, intercept, strict=True):
            out.reshape(-1, _VECTOR)[self.starts[:-1] // _VECTOR] = constant
            for table in own:
                work = aligned((2 * MOST_PLAYERS + 1) * table.masks.shape[1], np.uint64)
                _add_leaves(table, *rows, self, bits, _AGREES, work, out)
            _sum_subsets(self.starts, out)
        return scores

    def add_to(self, table: Floats, weights: Floats, payoffs: Floats) -> None:
        """Add their weighted `payoffs` (places,) to a table of all the players, at least three."""
        _add_to_table(self, weights, payoffs, np.empty(_VECTOR, np.intp), np.empty(_VECTOR), table)


def table_lengths(live: Ints) -> Ints:
    return np.maximum(1 << np.bitwise_count(live).astype(np.intp), _VECTOR)


@cancellable
@allocates_nothing
def _add_leaves(
    cancel: Flags,
    table: MaskTable,
    ours: Floats,
    theirs: Floats,
    pairs: PairTables,
    bits: Ints,
    agrees: Floats,
    work: np.ndarray,
    out: Floats,
) -> None:
    """`work` holds the mask of the reachable leaves and then, word by word, each live player's mask
    in the reference and in the row."""
    masks, width = table.masks, table.masks.shape[1]
    everything, sides = (len(masks) - 1) * width, 2 * MOST_PLAYERS
    for pair in range(len(pairs.row)):
        if is_set(cancel):
            return
        x, z = at(pairs.row, pair) * ours.shape[1], at(pairs.draw, pair) * theirs.shape[1]
        live, start, seen = at(pairs.live, pair), at(pairs.starts, pair), 0
        intersect(masks, everything, masks, everything, work, 0, width)
        for feature in range(len(table.features)):
            absent = mask_of(table, feature, at(theirs, z + at(table.features, feature)))
            present = mask_of(table, feature, at(ours, x + at(table.features, feature)))
            bit = at(bits, at(table.owners, feature)) & live
            if absent == present or bit == 0:
                intersect(work, 0, masks, absent, work, 0, width)
                continue
            player = count_bits(live & (bit - 1))
            stale, seen = np.uint64((seen >> player & 1) - 1), seen | 1 << player
            for word in range(width):
                cell = width + word * sides + player
                one = (at(work, cell) | stale) & at(masks, absent + word)
                other = (at(work, cell + MOST_PLAYERS) | stale) & at(masks, present + word)
                put(work, cell, one)
                put(work, cell + MOST_PLAYERS, other)
                put(work, word, at(work, word) & (one | other))
        for word in range(width):
            leaves = at(work, word) & at(table.leaves, word)
            in_theirs = load(work, width + word * sides, MOST_PLAYERS)
            in_ours = load(work, width + word * sides + MOST_PLAYERS, MOST_PLAYERS)
            while leaves:
                value, rest = at(table.values, word * STRIDE + lowest_bit(leaves)), leaves
                leaves &= leaves - np.uint64(1)
                # A player must be present where the reference rules the leaf out, and the reverse.
                needed = disjoint(in_theirs, rest ^ leaves) & seen
                barred = disjoint(in_ours, rest ^ leaves) & seen
                gain = load(
                    agrees, (needed % _VECTOR * _VECTOR + barred % _VECTOR) * _VECTOR, _VECTOR
                )
                needed, barred = needed & -_VECTOR, barred & -_VECTOR
                subset = barred
                while True:
                    cell, sign = start + (needed | subset), 1 - 2 * (count_bits(subset) & 1)
                    store(out, cell, load(out, cell, _VECTOR) + gain * (sign * value))
                    if subset == 0:
                        break
                    subset = (subset - 1) & barred


@kernel
@allocates_nothing
def _sum_subsets(starts: Ints, tables: Floats) -> None:
    """Over all but the first players, two at a time where there are two."""
    for pair in range(len(starts) - 1):
        start, end, step = at(starts, pair), at(starts, pair + 1), _VECTOR
        while 4 * step <= end - start:
            for first in range(start, end, 4 * step):
                for a in range(first, first + step, _VECTOR):
                    b, c, d = a + step, a + 2 * step, a + 3 * step
                    low, high = load(tables, a, _VECTOR), load(tables, c, _VECTOR)
                    both = low + load(tables, b, _VECTOR)
                    store(tables, b, both)
                    store(tables, c, low + high)
                    store(tables, d, both + high + load(tables, d, _VECTOR))
            step *= 4
        for a in range(start, end - step, _VECTOR):
            store(tables, a + step, load(tables, a, _VECTOR) + load(tables, a + step, _VECTOR))


@kernel
@allocates_nothing
def _add_to_table(
    pairs: PairTables, weights: Floats, payoffs: Floats, places: Ints, vector: Floats, table: Floats
) -> None:
    """A payoff stands for all the coalitions that differ from its own in idle players."""
    for pair in range(len(pairs.row)):
        live, source, count = at(pairs.live, pair), at(pairs.starts, pair), 1
        put(places, 0, 0)
        for player in range(FIRST_PLAYERS):
            step = count * (live >> player & 1)
            for place in range(1 << player):
                put(places, place + (1 << player), at(places, place) + step)
            count += step
        live, idle, present = live & -_VECTOR, (len(table) - _VECTOR) & ~live, 0
        while True:
            if count == _VECTOR:
                share = load(payoffs, source, _VECTOR) * at(weights, pair)
            else:
                for place in range(_VECTOR):
                    put(vector, place, at(payoffs, source + at(places, place)))
                share = load(vector, 0, _VECTOR) * at(weights, pair)
            subset = idle
            while True:
                store(table, present | subset, load(table, present | subset, _VECTOR) + share)
                if subset == 0:
                    break
                subset = (subset - 1) & idle
            present, source = (present - live) & live, source + count
            if present == 0:
                break
