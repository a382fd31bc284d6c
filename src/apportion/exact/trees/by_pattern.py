"""The interventional game, one leaf at a time for all rows.

A row that fails the slots A and a reference that fails the slots B reach the leaf together only if
A and B are disjoint, and then just when B is present and A is absent. A leaf solves each distinct A
once, into a line of values. Leaves that share their terms are bundled, so that a row adds up its
lines in registers.
"""

from typing import Any

import numpy as np

from apportion.exact.trees.by_pair import MARGIN
from apportion.exact.trees.forest import BLOCK, Forest
from apportion.exact.trees.lanes import (
    aligned,
    at,
    count_bits,
    disjoint,
    filled,
    load,
    lowest_bit,
    store,
    transposed,
    where,
)
from apportion.exact.trees.paths import Paths, pair_term
from apportion.exact.trees.patterns import (
    HASH_SIZE,
    MOST_SLOTS,
    NO_END,
    Summary,
    all_occur,
    below_split,
    find_distinct,
    mirrors_last_leaf,
    split_patterns,
)
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import inner

# Below this many rows, hardly any two share a pattern, and each is solved on its own.
_FEW_ROWS = 16
_BUNDLE_LEAVES = 32
# The floats of a bundle's lines that stay in cache.
_BUNDLE_FLOATS = 16384
_LANES = 8
_SLOT_LANES = 16


@cancellable
def explain_by_pattern(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    count: int,
    summary: Summary,
    moments: Floats,
    pairs: bool,
    out: Floats,
    first: int = 0,
    last: int = NO_END,
) -> None:
    """Add the values of the summary's leaves for `count` rows to `out` (terms, padded rows)."""
    size, dtype, most = columns.shape[1], summary.patterns.dtype, len(moments) - MARGIN
    most_terms = most * (most + 1) // 2 if pairs else most
    widest = _bundle_width(most_terms, len(out))
    stack = aligned((paths.levels + 1) * size, dtype).reshape(-1, size)
    slot_players, terms = np.empty(MOST_SLOTS, np.intp), np.empty(most_terms, np.intp)
    line = aligned(most_terms + _SLOT_LANES, np.float64)
    square = aligned((most + 1) * MOST_SLOTS, np.float64).reshape(-1, MOST_SLOTS)
    bundling = count >= _FEW_ROWS
    seen, distinct = np.zeros(HASH_SIZE * bundling, np.uint32), np.empty(size, dtype)
    lines = aligned((_BUNDLE_FLOATS + size * widest) * bundling, np.float64)
    positions, firsts = (
        np.zeros((_BUNDLE_LEAVES, size), np.uint16),
        np.empty(_BUNDLE_LEAVES, np.intp),
    )
    lane_of, term_in = np.zeros(len(out), np.intp) - 1, np.empty(widest, np.intp)
    lanes = np.empty(most_terms, np.intp)
    leaf = bundled = used = width = filled_to = found = 0
    scratch = summary, moments, pairs, square, line

    for tree in trees:
        following, top = forest.roots[tree], 0
        stack[0] = 0
        while following < min(last, forest.roots[tree + 1]):
            node = following
            if at(forest.right, node):
                slot_players[at(paths.slot, node)] = at(paths.player, node)
                split_patterns(forest, paths, node, columns, stack, top)
                following, top = below_split(forest, node, top, first)
                continue
            following, top = node + 1, top - 1
            value, slots = at(forest.value, node), at(paths.slots, node)
            if value == 0 or slots == 0:
                continue
            if is_set(cancel):
                return
            leaf += 1
            term_count = _list_terms(slot_players, slots, pairs, paths.players, terms)
            if not bundling:
                for row in range(count):
                    if _solve(at(stack, (top + 1) * size + row), slots, leaf, scratch):
                        for i in range(term_count):
                            out[np.uintp(at(terms, i)), row] += value * at(line, i)
                continue

            if mirrors_last_leaf(forest, paths, node, first):
                for i in range(found):
                    distinct[i] ^= np.uint64(1) << np.uint64(slots - 1)
            else:
                fresh = 0
                for i in range(term_count):
                    fresh += at(lane_of, at(terms, i)) < 0
                if used + fresh > width or bundled == _BUNDLE_LEAVES or filled_to > _BUNDLE_FLOATS:
                    _add_bundle(lines, positions, firsts, bundled, width, term_in, used, out)
                    for lane in range(used):
                        lane_of[term_in[lane]] = -1
                    bundled = used = filled_to = 0
                    width = _bundle_width(term_count, len(out))
                for i in range(term_count):
                    if lane_of[terms[i]] < 0:
                        lane_of[terms[i]], term_in[used] = used, terms[i]
                        used += 1
                    lanes[i] = lane_of[terms[i]]
                found = _lines_needed(
                    stack[top + 1], count, slots, seen, distinct, positions[bundled]
                )
                for place in range(filled_to, filled_to + found * width, _LANES):
                    store(lines, place, filled(0.0, _LANES))
                firsts[bundled], bundled, filled_to = (
                    filled_to,
                    bundled + 1,
                    filled_to + found * width,
                )
            for i in range(found):
                if i & 63 == 63 and is_set(cancel):  # one leaf can take seconds
                    return
                if _solve(at(distinct, i), slots, leaf, scratch):
                    own = filled_to - (found - i) * width
                    for j in range(term_count):
                        lines[np.uintp(own + at(lanes, j))] += value * at(line, j)
    _add_bundle(lines, positions, firsts, bundled, width, term_in, used, out)


@inner
def _lines_needed(
    patterns: np.ndarray,
    count: int,
    slots: int,
    seen: np.ndarray,
    distinct: np.ndarray,
    positions: np.ndarray,
) -> int:
    """List the patterns to solve, and each padded row's position among them."""
    if not all_occur(slots, count):
        positions[count:] = 0
        return find_distinct(patterns, count, seen, distinct, positions)
    for pattern in range(1 << slots):
        distinct[pattern] = pattern
    for row in range(len(patterns)):
        positions[row] = patterns[row]
    return 1 << slots


@inner
def _bundle_width(leaf_terms: int, all_terms: int) -> int:
    """Room for a leaf's terms and for some of its neighbours', in whole vectors."""
    return (min(all_terms, 4 * leaf_terms // 3) + _LANES - 1) // _LANES * _LANES


@inner
def _list_terms(slot_players: Ints, slots: int, pairs: bool, players: int, terms: Ints) -> int:
    count = slots
    for i in range(slots):
        terms[i] = slot_players[i]
        for j in range(i if pairs else 0):
            terms[count] = pair_term(slot_players[i], slot_players[j], players)
            count += 1
    return count


@inner
def _solve(
    failed: int, slots: int, leaf: int, scratch: tuple[Summary, Floats, bool, Floats, Floats]
) -> bool:
    """Fill `line` with a unit leaf's values for one pattern; false if no reference reaches it."""
    summary, moments, pairs, square, line = scratch
    start, end = at(summary.starts, leaf - 1), at(summary.starts, leaf)
    wide, stride = np.uint64(failed), len(moments)
    corner = MARGIN * stride + MARGIN + count_bits(failed)
    for shift in range(0, slots, _SLOT_LANES):
        gained, across = filled(0.0, _SLOT_LANES), filled(0.0, _SLOT_LANES)
        lost = both_lost = reached = 0.0
        for i in range(slots if pairs else 0):
            store(square, i * MOST_SLOTS + shift, filled(0.0, _SLOT_LANES))
        for block in range(start, end, BLOCK):
            hits = disjoint(load(summary.patterns, block, BLOCK), failed)
            hits &= (1 << min(BLOCK, end - block)) - 1
            while hits:
                hit, hits = block + lowest_bit(hits), hits & (hits - 1)
                theirs, mass = np.uint64(at(summary.patterns, hit)), at(summary.masses, hit)
                moment, bits = corner + count_bits(theirs) * stride, theirs >> np.uint64(shift)
                gained = where(bits, gained + mass * at(moments, moment - stride), gained)
                lost += mass * at(moments, moment - 1)
                reached = 1.0
                if pairs:
                    across = where(bits, across + mass * at(moments, moment - stride - 1), across)
                    both_lost += mass * at(moments, moment - 2)
                    together = where(
                        bits, mass * at(moments, moment - 2 * stride), filled(0.0, _SLOT_LANES)
                    )
                    while theirs:
                        place = lowest_bit(theirs) * MOST_SLOTS + shift
                        store(square, place, load(square, place, _SLOT_LANES) + together)
                        theirs &= theirs - np.uint64(1)
        if not reached:
            return False
        bits = wide >> np.uint64(shift)
        store(line, shift, where(bits, -lost, gained))
        if pairs:
            with_failed = where(bits, both_lost, across * -1.0)
            store(square, slots * MOST_SLOTS + shift, with_failed)
    count = slots
    for i in range(slots if pairs else 0):
        i_failed = wide >> np.uint64(i) & np.uint64(1)
        for j in range(i):
            j_failed = wide >> np.uint64(j) & np.uint64(1)
            line[count] = (
                square[slots, j] if i_failed else square[slots, i] if j_failed else square[i, j]
            )
            count += 1
    return True


@inner
def _add_bundle(
    lines: Floats,
    positions: np.ndarray,
    firsts: Ints,
    bundled: int,
    width: int,
    term_in: Ints,
    used: int,
    out: Floats,
) -> None:
    """Add each row's line of each bundled leaf to `out`, eight rows and terms at a time."""
    size = out.shape[1]
    for lane in range(0, used, _LANES):
        for row in range(0, size, _LANES):
            a = b = c = d = e = f = g = h = filled(0.0, _LANES)
            for leaf in range(bundled):
                on = lines, at(firsts, leaf) + lane, width, positions, leaf * size + row
                a, b, c, d = a + _line(on, 0), b + _line(on, 1), c + _line(on, 2), d + _line(on, 3)
                e, f, g, h = e + _line(on, 4), f + _line(on, 5), g + _line(on, 6), h + _line(on, 7)
            by_term = transposed((a, b, c, d, e, f, g, h))
            for i in range(_LANES):
                if lane + i < used:
                    place = at(term_in, lane + i) * size + row
                    store(out, place, load(out, place, _LANES) + by_term[i])


@inner
def _line(on: tuple[Floats, int, int, np.ndarray, int], row: int) -> Any:
    lines, first, width, positions, place = on
    return load(lines, first + width * np.int64(at(positions, place + row)), _LANES)
