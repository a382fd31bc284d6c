"""The scores of all the mixtures of a row and a reference, at about a nanosecond each.

A row fails some of the players on a leaf's path. Mixtures reach the leaf only if the row and the
reference fail no player in common, which is so for few leaves. Each of those adds its value where
some players are present and some others absent, which is a short sum of products of presences. The
table of those products' coefficients, summed over subsets, is the table of scores.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from apportion.exact.logistic import padded
from apportion.exact.trees.leaf_masks import STRIDE, MaskTable, mask_of
from apportion.exact.trees.simd import (
    aligned,
    at,
    count_bits,
    disjoint,
    load,
    lowest_bit,
    put,
    store,
    where,
)
from apportion.game import Floats, Ints
from apportion.parallel.compiled import allocates_nothing, inner, kernel

MOST_PLAYERS = 16
# The coalitions of the first three players make one vector, so they count as live in every pair.
FIRST_PLAYERS, VECTOR = 3, 8
# With so many idle players, repeating a pair's payoffs is still quicker than finding coefficients.
_MOST_REPEATED = 2
# By a sign, and the first players that must be present and absent: the coalitions that agree.
_sign, _present, _absent, _coalition = np.indices((2, *(VECTOR,) * 3))
_AGREES = (1.0 - 2 * _sign) * ((_coalition & _present == _present) & (_coalition & _absent == 0))
# By a mask and a number of seven bits: those of its bits that are in the mask, moved together.
_mask, _number, _bit = np.ogrid[:128, :128, :7]
_moved = ((_mask & _number) >> _bit & 1) << np.bitwise_count(_mask & ((1 << _bit) - 1))
_EXTRACTED = _moved.sum(2).astype(np.uint8)


def failed_players(
    table: MaskTable, rows: Floats, bits: Ints, kind: type = np.uint16
) -> np.ndarray:
    """(rows, leaves) the `bits` of the players on which each row misses each leaf."""
    failed = aligned(len(rows) * 64 * table.masks.shape[1], kind).reshape(len(rows), -1)
    # A feature of no player is the same in all rows.
    own = np.where(bits, bits, -1)[table.owners]
    _mark_failed(table, np.ascontiguousarray(rows), own, np.empty_like(own), failed)
    return failed


class PairTables(NamedTuple):
    """A row's pairs, with one table after another. Bit i of a place is the ith live player."""

    draw: Ints
    live: Ints  # a bit for each player that can matter, and for the first three
    starts: Ints  # (pairs + 1,)

    @classmethod
    def of(cls, draw: Ints, live: Ints) -> Self:
        starts = np.zeros(len(live) + 1, np.intp)
        table_lengths(live).cumsum(out=starts[1:])
        return cls(draw, live | VECTOR - 1, starts)

    def scores(
        self, forests: list[list["Failures"]], intercept: Floats, row: int, room: Floats
    ) -> Floats:
        """(forests, padded places) in `room`, since new memory is slow and not in cache."""
        scores = room[: len(forests) * padded(self.starts[-1])].reshape(len(forests), -1)
        scores.view(np.uint8).fill(0)
        for out, forest, constant in zip(scores, forests, intercept, strict=True):
            out.reshape(-1, VECTOR)[self.starts[:-1] // VECTOR] = constant
            for table, ours, theirs in forest:
                work = np.empty((2, ours.shape[1] + VECTOR), np.intp)
                leaves = table.leaves.view(np.intp), table.values, ours[row], theirs
                _add_leaves(*leaves, *self, _EXTRACTED, _AGREES, work, out)
            sum_subsets(self.starts, 1.0, out)
        return scores

    def set_ends(self, live: Ints, empty: Floats, full: Floats, payoffs: Floats) -> None:
        """`live` is without the first players that are idle."""
        _set_ends(live, self.starts, empty, full, payoffs)

    def add_to(self, sums: Floats, weights: Floats, payoffs: Floats) -> None:
        """Add their weighted `payoffs` (places,), which are lost, to two tables of all the players.

        The first holds payoffs, which a pair repeats for each coalition of its idle players. A pair
        with many of those adds coefficients to the second, which needs `sum_subsets` in the end.
        """
        _scatter(self.live, self.starts, weights, payoffs, sums)


class Failures(NamedTuple):
    """Some trees, and their `failed_players` for some rows and for some references."""

    table: MaskTable
    ours: np.ndarray
    theirs: np.ndarray


def table_lengths(live: Ints) -> Ints:
    return 1 << np.bitwise_count(live | VECTOR - 1).astype(np.intp)


@kernel
@allocates_nothing
def _mark_failed(
    table: MaskTable, rows: Floats, bits: Ints, masks: Ints, failed: np.ndarray
) -> None:
    width = table.masks.shape[1]
    for row in range(len(rows)):
        for feature in range(len(bits)):
            x = at(rows, row * rows.shape[1] + at(table.features, feature))
            put(masks, feature, mask_of(table, feature, x))
        for word in range(width):
            players = load(failed, (row * width + word) * 64, 64)
            for feature in range(len(bits)):
                passed = at(table.masks, at(masks, feature) + word)
                players = where(passed, players, players | at(bits, feature))
            store(failed, (row * width + word) * 64, players)


@inner
def list_reached(
    leaves: Ints, words: tuple[int, int], ours: Any, x: int, theirs: Any, z: int, out: Ints
) -> int:
    """The `leaves` in some words whose failures, from `x` and from `z` on, share no player."""
    count = 0
    for word in range(words[0], words[1]):
        common = load(ours, x + 64 * word, 64), load(theirs, z + 64 * word, 64)
        reached = disjoint(common[0], common[1]) & at(leaves, word)
        place, count = count, count + count_bits(reached)
        while True:
            for step in range(6):
                put(out, place + step, 64 * word + lowest_bit(reached))
                reached &= reached - 1
            place += 6
            if reached == 0:
                break
    return count


@inner
def _among(extracted: np.ndarray, live: int, players: Any) -> int:
    """The place in a pair's table of the coalition of these players, without the first ones."""
    low, high = live >> 3 & 127, live >> 10
    above = np.intp(at(extracted, high * 128 + (players >> 10))) << count_bits(low)
    return (above | np.intp(at(extracted, low * 128 + (players >> 3 & 127)))) * VECTOR


@kernel
@allocates_nothing
def _add_leaves(
    leaves: Ints,
    values: Floats,
    ours: np.ndarray,
    theirs: np.ndarray,
    draws: Ints,
    lives: Ints,
    starts: Ints,
    extracted: np.ndarray,
    agrees: Floats,
    work: Ints,
    out: Floats,
) -> None:
    """`work` lists the reachable leaves, and then a key for each. Its fields of 16 bits hold the
    players that must be present and absent, a subset of the latter, and the first players' case.

    Every leaf takes the same steps, since a branch on its players would be mispredicted.
    """
    keys = work.shape[1]
    for pair in range(len(draws)):
        first, live = at(draws, pair) * len(ours), at(lives, pair)
        count = list_reached(leaves, (0, len(leaves)), ours, 0, theirs, first, work)
        for place in range(count):
            leaf = at(work, place)
            # A player must be present where the reference fails it, and the reverse.
            needed, barred = np.intp(at(theirs, first + leaf)), np.intp(at(ours, leaf))
            key = _among(extracted, live, needed) | _among(extracted, live, barred) * 0x100010000
            put(work, keys + place, key | ((needed & 7) * VECTOR + (barred & 7)) << 48)
            put(work, place, leaf + (leaf >> 6) * (STRIDE - 64))
        start = at(starts, pair)
        while count:
            kept = 0
            for place in range(count):
                leaf, key = at(work, place), at(work, keys + place)
                subset = key >> 32 & 0xFFFF
                cell, case = (
                    start + (key & 0xFFFF | subset),
                    key >> 48 | count_bits(subset) % 2 << 6,
                )
                gain = load(agrees, case * VECTOR, VECTOR) * at(values, leaf)
                store(out, cell, load(out, cell, VECTOR) + gain)
                following = (subset - 1) & key >> 16 & 0xFFFF
                put(work, kept, leaf)
                put(work, keys + kept, key ^ (subset ^ following) << 32)
                kept += subset != 0
            count = kept


@inner
def _sum_subsets(tables: Floats, start: int, end: int, sign: float) -> None:
    """Three players at a time, as far as there are three."""
    step = VECTOR
    while 8 * step <= end - start:
        for first in range(start, end, 8 * step):
            for a in range(first, first + step, 4):
                p, q = load(tables, a, 4), load(tables, a + 2 * step, 4)
                r, s = load(tables, a + 4 * step, 4), load(tables, a + 6 * step, 4)
                t = p * sign + load(tables, a + step, 4)
                u = q * sign + load(tables, a + 3 * step, 4)
                v = r * sign + load(tables, a + 5 * step, 4)
                w = s * sign + load(tables, a + 7 * step, 4)
                q, u, s, w = p * sign + q, t * sign + u, r * sign + s, v * sign + w
                store(tables, a + step, t)
                store(tables, a + 2 * step, q)
                store(tables, a + 3 * step, u)
                store(tables, a + 4 * step, p * sign + r)
                store(tables, a + 5 * step, t * sign + v)
                store(tables, a + 6 * step, q * sign + s)
                store(tables, a + 7 * step, u * sign + w)
        step *= 8
    while step < end - start:
        for first in range(start, end, 2 * step):
            for a in range(first, first + step, VECTOR):
                both = load(tables, a, VECTOR) * sign + load(tables, a + step, VECTOR)
                store(tables, a + step, both)
        step *= 2


@kernel
@allocates_nothing
def sum_subsets(starts: Ints, sign: float, tables: Floats) -> None:
    """Over all but the first players. A sign of -1 undoes it."""
    for pair in range(len(starts) - 1):
        _sum_subsets(tables, at(starts, pair), at(starts, pair + 1), sign)


@kernel
@allocates_nothing
def _set_ends(lives: Ints, starts: Ints, empty: Floats, full: Floats, tables: Floats) -> None:
    """Each end has a place for every coalition of those first players that are idle."""
    for pair in range(len(lives)):
        for idle in range(VECTOR):
            if idle & at(lives, pair) == 0:
                put(tables, at(starts, pair) + idle, at(empty, pair))
                put(tables, at(starts, pair + 1) - 1 - idle, at(full, pair))


@kernel
@allocates_nothing
def _scatter(lives: Ints, starts: Ints, weights: Floats, tables: Floats, out: Floats) -> None:
    size = out.shape[1]
    for pair in range(len(lives)):
        start, end, weight = at(starts, pair), at(starts, pair + 1), at(weights, pair)
        live, present, first = at(lives, pair) & -VECTOR, 0, 0
        idle = size - VECTOR - live
        if count_bits(idle) > _MOST_REPEATED:
            _sum_subsets(tables, start, end, -1.0)
            idle, first = 0, size
        while True:
            for source in range(start, end, VECTOR):
                cell = first + present
                store(out, cell, load(tables, source, VECTOR) * weight + load(out, cell, VECTOR))
                present = (present - live) & live
            if first & idle == idle:
                break
            first = (first - idle) & idle
