"""An ordering's mean gains over all the places that a pair's leading players could take in it.

Under a link, most of an ordering's error comes from where the few players that move the score most
happen to stand. So only the order of the others is kept. A grid holds the score of each step along
that order with each coalition of the leading players, to which a reachable leaf adds its value
over one stretch of steps. Each interleaving is a path through the grid.
"""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import beta, comb

from apportion.exact.logistic import padded
from apportion.exact.trees.leaf_masks import MaskTable
from apportion.exact.trees.pair_tables import failed_players, list_reached
from apportion.exact.trees.simd import (
    add,
    aligned,
    at,
    count_bits,
    filled,
    load,
    lowest_bit,
    put,
    store,
)
from apportion.game import Floats, Ints, WalkOutline
from apportion.parallel.compiled import allocates_nothing, inner, kernel

MOST_INTERLEAVED, LEADING = 32, 4
# A step of a grid has an entry for each coalition of the leading players.
_WIDTH, _MOST_STEPS = 1 << LEADING, MOST_INTERLEAVED - LEADING + 1
# By the leading players that must be present and absent: the coalitions that agree.
_present, _absent, _coalition = np.indices((_WIDTH,) * 3)
_AGREES = aligned(_WIDTH**3)
_AGREES[:] = np.ravel((_coalition & _present == _present) & (_coalition & _absent == 0))
# Where a word holds the leading players, between the others' places from the start and the end.
_LEADING_BIT = MOST_INTERLEAVED - LEADING
_BITS_OF_BYTE = 1.0 * (np.arange(256)[:, None] >> np.arange(8) & 1)
_HALVED: Floats = np.float64(0.5) ** np.arange(MOST_INTERLEAVED + 1)
# A hash has 11 bits.
_SLOTS = 1 << 11


class Leaves(NamedTuple):
    """Those of all forests, in words of 64."""

    starts: Ints  # (forests + 1,) the word at which each forest begins
    nonzero: Ints  # (words,)
    values: Floats  # (words * 64,)
    intercept: Floats  # (forests,)

    @classmethod
    def of(cls, masks: list[list[MaskTable]], intercept: Floats) -> Self:
        starts = np.cumsum([0, *(sum(len(table.leaves) for table in own) for own in masks)])
        tables = [table for own in masks for table in own]
        nonzero = np.concatenate([table.leaves for table in tables]).view(np.intp)
        values = np.concatenate([table.values[:, :64] for table in tables]).ravel()
        return cls(starts, nonzero, values, np.array(intercept, np.float64))


def failures_of(masks: list[list[MaskTable]], rows: Floats, n: int) -> np.ndarray:
    """(rows, leaves) as `failed_players`, where bit i is player i."""
    bits = 1 << np.arange(n)
    parts = [failed_players(table, rows, bits, np.uint32) for own in masks for table in own]
    return np.hstack(parts) if parts[1:] else parts[0]


class Grids(NamedTuple):
    """Two for each of some lines: along an ordering and along its reverse."""

    row: Ints
    draw: Ints
    live: Ints  # a bit for each player
    orders: Ints  # (lines, n) the live players in turn
    starts: Ints  # (lines + 1,)
    leading: Ints  # (lines,) a bit for each leading player, which `scores` sets

    @classmethod
    def in_parts(
        cls, row: Ints, draw: Ints, walks: WalkOutline, entries: int
    ) -> list[tuple[slice, Self]]:
        """The grids of these walks. A part has at most so many entries, and those of one line."""
        orders, sizes = np.ascontiguousarray(walks.orders[:, 0]), np.diff(walks.starts) // 2 - 1
        is_read = np.arange(orders.shape[1]) < sizes[:, None]
        live = (is_read << np.where(is_read, orders, 0)).sum(1)
        starts = np.append(0, (2 * _WIDTH * (np.maximum(sizes - LEADING, 0) + 1)).cumsum())
        cuts = np.flatnonzero(np.diff(starts[:-1] // entries, prepend=-1, append=-1)).tolist()
        lines = np.array(row), np.array(draw), live, orders
        return [
            (
                own := slice(a, b),
                cls(*(x[own] for x in lines), starts[a : b + 1] - starts[a], live[own].copy()),  # type: ignore[call-arg]
            )
            for a, b in pairwise(cuts)
        ]

    def scores(self, leaves: Leaves, ours: np.ndarray, theirs: np.ndarray, work: "Work") -> Floats:
        """(forests, places), from the `failures_of` the rows and of the references."""
        forests = len(leaves.intercept)
        out = work.scores[: forests * padded(self.starts[-1])].reshape(forests, -1)
        out[:, self.starts[-1] :] = 0
        _score(self, leaves, ours, theirs, work, _AGREES, _BITS_OF_BYTE, _HALVED, out)
        return out

    def read(self, payoffs: Floats, starts: Ints, walked: Floats, gains: Floats) -> None:
        """Put each line's two walks into `walked` at its start, and add to `gains` (lines, n)."""
        _read(self, payoffs, _chances(), np.empty(2 * _WIDTH), starts, walked, gains)


class Work(NamedTuple):
    """One thread's memory."""

    scores: Floats
    reached: Ints
    slots: np.ndarray  # a hash table of positions in `keys`
    keys: Ints  # of a rule: the players that must be present, and above them those that are absent
    sums: Floats  # of a rule: the value of its leaves
    bounds: Ints  # (forests + 1,) where each forest's rules begin
    effects: Floats  # (2, players) in one forest, and the sum of their squares
    images: Ints  # (players,) the bits that stand for each
    mapping: Ints  # (4, 256) the union of the images of each byte of players
    changes: Floats  # (2, steps + 1, width) from each step of the grids to the next

    @classmethod
    def of(cls, leaves: Leaves, entries: int) -> Self:
        count, forests = len(leaves.values) + 8, len(leaves.intercept)
        return cls(
            aligned(forests * padded(entries + 2 * _WIDTH * _MOST_STEPS)),
            np.empty(count, np.intp),
            np.zeros(_SLOTS, np.int32),
            np.zeros(count, np.intp),
            np.empty(count),
            np.zeros(forests + 1, np.intp),
            np.empty((2, MOST_INTERLEAVED)),
            np.empty(MOST_INTERLEAVED, np.intp),
            np.zeros((4, 256), np.intp),
            aligned(2 * (_MOST_STEPS + 1) * _WIDTH),
        )


@cache
def _chances() -> Floats:
    """(others, step, 2, width) the chance that an interleaving passes an entry and that one given
    player then comes next, or has just come."""
    others, step, came, coalition = np.ogrid[:_MOST_STEPS, :_MOST_STEPS, :2, :_WIDTH]
    before = step + np.bitwise_count(coalition) - came
    after = others + LEADING - 1 - before
    chances = comb(others, step) * beta(before.clip(0) + 1, after.clip(0) + 1)
    return np.where((before >= 0) & (after >= 0), chances, 0)


@inner
def _merge_leaves(
    leaves: Leaves, forest: int, ours: Any, x: int, theirs: Any, z: int, work: Work
) -> None:
    """Make one rule of the reachable leaves that ask the same. A collision only repeats a rule."""
    first = count = at(work.bounds, forest)
    words = at(leaves.starts, forest), at(leaves.starts, forest + 1)
    for place in range(list_reached(leaves.nonzero, words, ours, x, theirs, z, work.reached)):
        leaf = at(work.reached, place)
        key = np.intp(at(theirs, z + leaf)) | np.intp(at(ours, x + leaf)) << 32
        slot = key * 0x2545F4914F6CDD1D >> 53 & _SLOTS - 1
        rule = np.intp(at(work.slots, slot))
        is_new = (rule < first) | (rule >= count) | (at(work.keys, rule) != key)
        rule += (count - rule) * is_new
        put(work.sums, count, 0.0)
        put(work.slots, slot, rule)
        put(work.keys, rule, key)
        add(work.sums, rule, at(leaves.values, leaf))
        count += is_new
    put(work.bounds, forest + 1, count)


@inner
def _leading(live: int, work: Work, bits_of_byte: Floats, halved: Floats) -> int:
    """The live players with the largest Banzhaf values on the raw scale."""
    effects, squares = work.effects, MOST_INTERLEAVED
    store(effects, squares, filled(0.0, MOST_INTERLEAVED))
    for forest in range(len(work.bounds) - 1):
        store(effects, 0, filled(0.0, MOST_INTERLEAVED))
        for rule in range(at(work.bounds, forest), at(work.bounds, forest + 1)):
            key = at(work.keys, rule)
            share = at(work.sums, rule) * at(halved, count_bits(key))
            for bit in range(0, len(work.images), 8):
                signs = load(bits_of_byte, (key >> 32 + bit & 255) * 8, 8) * -1.0
                signs = signs + load(bits_of_byte, (key >> bit & 255) * 8, 8)
                store(effects, bit, signs * share + load(effects, bit, 8))
        own = load(effects, 0, MOST_INTERLEAVED)
        store(effects, squares, own * own + load(effects, squares, MOST_INTERLEAVED))
    left = live
    for _ in range(min(LEADING, count_bits(live))):
        best, rest = lowest_bit(left), left
        while rest:
            player, rest = lowest_bit(rest), rest & rest - 1
            best = player if at(effects, squares + player) > at(effects, squares + best) else best
        left ^= 1 << best
    return live ^ left


@inner
def _map_images(work: Work, n: int) -> None:
    for player in range(n):
        first, size, image = (player >> 3) * 256, 1 << (player & 7), at(work.images, player)
        for place in range(first, first + size):
            put(work.mapping, place + size, at(work.mapping, place) | image)


@inner
def _image(mapping: Ints, players: int) -> int:
    low = at(mapping, players & 255) | at(mapping, 256 + (players >> 8 & 255))
    return low | at(mapping, 512 + (players >> 16 & 255)) | at(mapping, 768 + (players >> 24 & 255))


@inner
def _add_stretch(
    changes: Floats, cell: int, others: int, needed: int, barred: int, gain: Any
) -> None:
    """From the last of the `needed` places, which count from the end, to the first `barred` one."""
    first = others - lowest_bit(needed | 1 << others)
    end = cell + max(first, lowest_bit(barred | 1 << others) + 1) * _WIDTH
    store(changes, cell + first * _WIDTH, load(changes, cell + first * _WIDTH, _WIDTH) + gain)
    store(changes, end, gain * -1.0 + load(changes, end, _WIDTH))


@kernel
@allocates_nothing
def _score(
    grids: Grids,
    leaves: Leaves,
    ours: np.ndarray,
    theirs: np.ndarray,
    work: Work,
    agrees: Floats,
    bits_of_byte: Floats,
    halved: Floats,
    out: Floats,
) -> None:
    n, forests, changes, row, draw, leading = (
        grids.orders.shape[1],
        len(out),
        work.changes,
        -1,
        0,
        0,
    )
    for line in range(len(grids.row)):
        live = at(grids.live, line)
        if at(grids.row, line) != row or at(grids.draw, line) != draw:
            row, draw, size = at(grids.row, line), at(grids.draw, line), ours.shape[1]
            for forest in range(forests):
                _merge_leaves(leaves, forest, ours, row * size, theirs, draw * size, work)
            leading = _leading(live, work, bits_of_byte, halved)
        put(grids.leading, line, leading)

        others, place = count_bits(live ^ leading), 0
        for step in range(count_bits(live)):
            player = at(grids.orders, line * n + step)
            leads, rank = leading >> player & 1, count_bits(leading & (1 << player) - 1)
            places = 1 << place | 1 << 31 + others - place
            put(work.images, player, 1 << _LEADING_BIT + rank if leads else places)
            place += 1 - leads
        _map_images(work, n)

        length = (others + 1) * _WIDTH
        for forest in range(forests):
            for cell in range(0, 2 * (length + _WIDTH), _WIDTH):
                store(changes, cell, filled(0.0, _WIDTH))
            for rule in range(at(work.bounds, forest), at(work.bounds, forest + 1)):
                key = at(work.keys, rule)
                needed, barred = _image(work.mapping, key), _image(work.mapping, key >> 32)
                case = needed >> _LEADING_BIT & _WIDTH - 1, barred >> _LEADING_BIT & _WIDTH - 1
                gain = load(agrees, (case[0] * _WIDTH + case[1]) * _WIDTH, _WIDTH)
                gain = gain * at(work.sums, rule)
                _add_stretch(changes, 0, others, needed >> 32, barred, gain)
                _add_stretch(changes, length + _WIDTH, others, needed, barred >> 32, gain)
            for half in range(2):
                source = half * (length + _WIDTH)
                start = forest * out.shape[1] + at(grids.starts, line) + half * length
                total = filled(at(leaves.intercept, forest), _WIDTH)
                for step in range(0, length, _WIDTH):
                    total = total + load(changes, source + step, _WIDTH)
                    store(out, start + step, total)


@kernel
@allocates_nothing
def _read(
    grids: Grids,
    payoffs: Floats,
    chances: Floats,
    sums: Floats,
    starts: Ints,
    walked: Floats,
    gains: Floats,
) -> None:
    """`sums` holds weighted payoffs by the leading players' coalition: those that an interleaving
    leaves by a given player, and then those that it arrives at."""
    n = grids.orders.shape[1]
    for line in range(len(grids.row)):
        leading, size = at(grids.leading, line), count_bits(at(grids.live, line))
        others, empty = size - count_bits(leading), at(payoffs, at(grids.starts, line))
        leaving = arriving = filled(0.0, _WIDTH)
        for half in range(2):
            start = at(grids.starts, line) + half * (others + 1) * _WIDTH
            first, place, coalition, player, left = starts[line] + half * (size + 1), 0, 0, 0, 0.0
            for step in range(size + 1):
                put(walked, first + step, at(payoffs, start + place * _WIDTH + coalition))
                if step == 0 or not leading >> player & 1:
                    weights = (others * _MOST_STEPS + place) * 2 * _WIDTH
                    own = load(payoffs, start + place * _WIDTH, _WIDTH) + -empty
                    out = own * load(chances, weights, _WIDTH)
                    into = own * load(chances, weights + _WIDTH, _WIDTH)
                    leaving, arriving = leaving + out, arriving + into
                    store(sums, 0, out * (others - place))
                    store(sums, _WIDTH, into * place)
                    gain, left = -left, 0.0
                    for lane in range(_WIDTH):
                        gain, left = gain + at(sums, _WIDTH + lane), left + at(sums, lane)
                    add(gains, line * n + player, gain / 2)
                if step < size:
                    player = at(grids.orders, line * n + (size - 1 - step if half else step))
                    leads = leading >> player & 1
                    coalition |= leads << count_bits(leading & (1 << player) - 1)
                    place += 1 - leads
        store(sums, 0, leaving)
        store(sums, _WIDTH, arriving)
        for bit in range(count_bits(leading)):
            gain = 0.0
            for rest in range(_WIDTH // 2):
                without = rest + (rest & -(1 << bit))
                gain += at(sums, _WIDTH + without + (1 << bit)) - at(sums, without)
            add(gains, line * n + lowest_bit(leading), gain / 2)
            leading &= leading - 1
