"""The interventional game, one leaf at a time for all rows.

A row that fails the slots A and a reference that fails the slots B reach the leaf together only if
A and B are disjoint, and then just when B is present and A is absent. A leaf solves each distinct A
once, into a line of values. Leaves that share their terms are grouped, so that a row adds up its
lines in registers.
"""

from typing import Any

import numpy as np

from apportion.exact.trees.by_pair import MARGIN
from apportion.exact.trees.forest import BLOCK, Forest
from apportion.exact.trees.paths import Paths, pair_term
from apportion.exact.trees.patterns import (
    HASH_SIZE,
    MOST_SLOTS,
    PatternSummary,
    all_occur,
    below_split,
    find_distinct,
    mirrors_last_leaf,
    split_patterns,
)
from apportion.exact.trees.simd import (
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
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import inner

# Below this many rows, hardly any two share a pattern, and each is solved on its own.
_FEW_ROWS = 16
_GROUP_LEAVES = 32
# The floats of a group's lines that stay in cache.
_GROUP_FLOATS = 16384
# The length of a SIMD vector of terms, and of one of slots.
_VECTOR, _SLOT_VECTOR = 8, 16


@cancellable
def explain_by_pattern(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    count: int,
    summary: PatternSummary,
    moments: Floats,
    pairs: bool,
    out: Floats,
    first: int,
    last: int,
) -> None:
    """Add the values of the summary's leaves for `count` rows to `out` (terms, padded rows)."""
    size, dtype, most = columns.shape[1], summary.patterns.dtype, len(moments) - MARGIN
    most_terms = most * (most + 1) // 2 if pairs else most
    widest = _group_width(most_terms, len(out))
    stack = aligned((paths.levels + 1) * size, dtype).reshape(-1, size)
    slot_players, terms = np.empty(MOST_SLOTS, np.intp), np.empty(most_terms, np.intp)
    line = aligned(most_terms + _SLOT_VECTOR, np.float64)
    square = aligned((most + 1) * MOST_SLOTS, np.float64).reshape(-1, MOST_SLOTS)
    grouping = count >= _FEW_ROWS
    seen, distinct = np.zeros(HASH_SIZE * grouping, np.uint32), np.empty(size, dtype)
    lines = aligned((_GROUP_FLOATS + size * widest) * grouping, np.float64)
    positions = np.zeros((_GROUP_LEAVES, size), np.uint16)
    firsts = np.empty(_GROUP_LEAVES, np.intp)
    offset_of, term_in = np.zeros(len(out), np.intp) - 1, np.empty(widest, np.intp)
    offsets = np.empty(most_terms, np.intp)
    leaf = grouped = used = width = filled_to = found = 0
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
            if not grouping:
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
                    fresh += at(offset_of, at(terms, i)) < 0
                if used + fresh > width or grouped == _GROUP_LEAVES or filled_to > _GROUP_FLOATS:
                    _add_group(lines, positions, firsts, grouped, width, term_in, used, out)
                    for offset in range(used):
                        offset_of[term_in[offset]] = -1
                    grouped = used = filled_to = 0
                    width = _group_width(term_count, len(out))
                for i in range(term_count):
                    if offset_of[terms[i]] < 0:
                        offset_of[terms[i]], term_in[used] = used, terms[i]
                        used += 1
                    offsets[i] = offset_of[terms[i]]
                found = _lines_needed(
                    stack[top + 1], count, slots, seen, distinct, positions[grouped]
                )
                for place in range(filled_to, filled_to + found * width, _VECTOR):
                    store(lines, place, filled(0.0, _VECTOR))
                firsts[grouped] = filled_to
                grouped, filled_to = grouped + 1, filled_to + found * width
            for i in range(found):
                if i & 63 == 63 and is_set(cancel):  # one leaf can take seconds
                    return
                if _solve(at(distinct, i), slots, leaf, scratch):
                    own = filled_to - (found - i) * width
                    for j in range(term_count):
                        lines[np.uintp(own + at(offsets, j))] += value * at(line, j)
    _add_group(lines, positions, firsts, grouped, width, term_in, used, out)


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
def _group_width(leaf_terms: int, all_terms: int) -> int:
    """Space for a leaf's terms and for some of its neighbours', in whole vectors."""
    return (min(all_terms, 4 * leaf_terms // 3) + _VECTOR - 1) // _VECTOR * _VECTOR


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
    failed: int, slots: int, leaf: int, scratch: tuple[PatternSummary, Floats, bool, Floats, Floats]
) -> bool:
    """Fill `line` with a unit leaf's values for one pattern; false if no reference reaches it."""
    summary, moments, pairs, square, line = scratch
    start, end = at(summary.starts, leaf - 1), at(summary.starts, leaf)
    wide, stride = np.uint64(failed), len(moments)
    corner = MARGIN * stride + MARGIN + count_bits(failed)
    for shift in range(0, slots, _SLOT_VECTOR):
        gained, across = filled(0.0, _SLOT_VECTOR), filled(0.0, _SLOT_VECTOR)
        lost = both_lost = reached = 0.0
        for i in range(slots if pairs else 0):
            store(square, i * MOST_SLOTS + shift, filled(0.0, _SLOT_VECTOR))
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
                        bits, mass * at(moments, moment - 2 * stride), filled(0.0, _SLOT_VECTOR)
                    )
                    while theirs:
                        place = lowest_bit(theirs) * MOST_SLOTS + shift
                        store(square, place, load(square, place, _SLOT_VECTOR) + together)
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
def _add_group(
    lines: Floats,
    positions: np.ndarray,
    firsts: Ints,
    grouped: int,
    width: int,
    term_in: Ints,
    used: int,
    out: Floats,
) -> None:
    """Add each row's line of each grouped leaf to `out`, eight rows and terms at a time."""
    size = out.shape[1]
    for offset in range(0, used, _VECTOR):
        for row in range(0, size, _VECTOR):
            a = b = c = d = e = f = g = h = filled(0.0, _VECTOR)
            for leaf in range(grouped):
                on = lines, at(firsts, leaf) + offset, width, positions, leaf * size + row
                a, b, c, d = a + _line(on, 0), b + _line(on, 1), c + _line(on, 2), d + _line(on, 3)
                e, f, g, h = e + _line(on, 4), f + _line(on, 5), g + _line(on, 6), h + _line(on, 7)
            by_term = transposed((a, b, c, d, e, f, g, h))
            for i in range(_VECTOR):
                if offset + i < used:
                    place = at(term_in, offset + i) * size + row
                    store(out, place, load(out, place, _VECTOR) + by_term[i])


@inner
def _line(on: tuple[Floats, int, int, np.ndarray, int], row: int) -> Any:
    lines, first, width, positions, place = on
    return load(lines, first + width * np.int64(at(positions, place + row)), _VECTOR)
