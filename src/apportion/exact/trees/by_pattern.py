"""The interventional game, one leaf at a time for all rows.

A row that fails the slots A and a reference that fails the slots B reach the leaf together only if
A and B are disjoint, and then just when B is present and A is absent. A leaf solves each distinct A
once, into a line of values. Leaves that share their terms are grouped, so that a row adds up its
lines in registers.
"""

from typing import Any, NamedTuple

import numpy as np

from apportion.exact.trees.by_pair import MARGIN
from apportion.exact.trees.forest import BLOCK, EVERY_ROW, Forest, stacked_tables
from apportion.exact.trees.leaves import LeafVectors, has_outputs_of_last, repeat_line, repeat_terms
from apportion.exact.trees.paths import Paths, pair_term
from apportion.exact.trees.patterns import (
    HASH_SIZE,
    MOST_SLOTS,
    PatternSummary,
    all_occur,
    below_split,
    clear,
    find_distinct,
    mirrors_last_leaf,
    split_patterns,
)
from apportion.exact.trees.simd import (
    add,
    aligned,
    at,
    count_bits,
    disjoint,
    filled,
    load,
    lowest_bit,
    put,
    store,
    transposed,
    where,
)
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, inner

# Below this many rows, hardly any two share a pattern, and each is solved on its own.
_FEW_ROWS = 16
_GROUP_LEAVES = 32
# The floats of a group's lines that stay in cache.
_GROUP_FLOATS = 16384
# The length of a SIMD vector of terms, and of one of slots.
_VECTOR, _SLOT_VECTOR = 8, 16


class _LeafGroup(NamedTuple):
    """Leaves whose lines have one layout, which gives each of their terms an offset."""

    lines: Floats
    positions: np.ndarray  # (leaves, padded rows) of each row's line among its leaf's
    firsts: Ints  # where each leaf's lines start
    offset_of: Ints  # each term, or -1
    term_in: Ints  # each offset


def explain_by_pattern(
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
    vectors: LeafVectors | None = None,
) -> None:
    """Add the values of the summary's leaves for `count` rows to `out` (terms, padded rows).

    `out` may also be `stacked_tables`.
    """
    out, stride = stacked_tables(out)
    size, dtype, most = columns.shape[1], summary.patterns.dtype, len(moments) - MARGIN
    most_terms = (most * (most + 1) // 2 if pairs else most) * (vectors.outputs if vectors else 1)
    widest, grouping = _group_width(most_terms, len(out)), count >= _FEW_ROWS
    group = _LeafGroup(
        aligned((_GROUP_FLOATS + size * widest) * grouping),
        np.zeros((_GROUP_LEAVES, size), np.uint16),
        np.empty(_GROUP_LEAVES, np.intp),
        np.full(len(out), -1),
        np.empty(widest, np.intp),
    )
    stack, line = aligned((paths.levels + 1) * size, dtype), aligned(most_terms + _SLOT_VECTOR)
    terms, offsets = np.empty((2, most_terms), np.intp)
    of_leaf = np.empty(MOST_SLOTS, np.intp), terms, offsets
    hashing = np.zeros(HASH_SIZE * grouping, np.uint32), np.empty(size, dtype)
    # Numba leaves out the code for pairs, and for vectors, where these are None.
    square = aligned((most + 1) * MOST_SLOTS) if pairs else None
    scratch = group, stack.reshape(-1, size), line, of_leaf, hashing, square, vectors
    _explain(
        forest, paths, trees, columns, count, summary, moments, out, stride, first, last, *scratch
    )


@cancellable
@allocates_nothing
def _explain(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    count: int,
    summary: PatternSummary,
    moments: Floats,
    out: Floats,
    stride: int,
    first: int,
    last: int,
    group: _LeafGroup,
    stack: np.ndarray,
    line: Floats,
    of_leaf: tuple[Ints, Ints, Ints],
    hashing: tuple[np.ndarray, np.ndarray],
    square: Floats | None,
    vectors: LeafVectors | None,
) -> None:
    lines, positions, firsts, offset_of, term_in = group
    (slot_players, terms, offsets), (seen, distinct) = of_leaf, hashing
    size, grouping = columns.shape[1], count >= _FEW_ROWS
    leaf = grouped = used = width = filled_to = found = 0
    for place in range(len(trees)):
        following, top = at(forest.roots, at(trees, place)), 0
        end = at(forest.roots, at(trees, place) + 1)
        clear(stack, size)
        while following < end and following < last:
            node = following
            if at(forest.right, node):
                put(slot_players, at(paths.slot, node), at(paths.player, node))
                split_patterns(forest, paths, node, columns, stack, top)
                following, top = below_split(forest, node, top, first)
                continue
            following, top = node + 1, top - 1
            value, slots = at(forest.value, node), at(paths.slots, node)
            if value == 0 or slots == 0:
                continue
            leaf, patterns = leaf + 1, stack[top + 1]
            term_count = solved = _list_terms(
                slot_players, slots, square, paths.players, place * stride, terms
            )
            if vectors is not None:
                term_count = repeat_terms(vectors, node, terms, solved)
            if not grouping:
                found = count
            elif mirrors_last_leaf(forest, paths, node, first) and has_outputs_of_last(
                vectors, node
            ):
                for i in range(found):
                    put(distinct, i, at(distinct, i) ^ 1 << slots - 1)
            else:
                fresh = 0
                for i in range(term_count):
                    fresh += at(offset_of, at(terms, i)) < 0
                if used + fresh > width or grouped == _GROUP_LEAVES or filled_to > _GROUP_FLOATS:
                    _add_group(group, grouped, width, used, out)
                    grouped = used = filled_to = 0
                    width = _compiled_group_width(term_count, len(out))
                for i in range(term_count):
                    term = at(terms, i)
                    if at(offset_of, term) < 0:
                        put(offset_of, term, used)
                        put(term_in, used, term)
                        used += 1
                    put(offsets, i, at(offset_of, term))
                found = _lines_needed(patterns, count, slots, seen, distinct, positions[grouped])
                for cell in range(filled_to, filled_to + found * width, _VECTOR):
                    store(lines, cell, filled(0.0, _VECTOR))
                put(firsts, grouped, filled_to)
                grouped, filled_to = grouped + 1, filled_to + found * width
            for i in range(found):
                if i & 63 == 0 and is_set(cancel):  # one leaf can take seconds
                    return
                failed = at(distinct, i) if grouping else at(patterns, i)
                if not _solve(failed, slots, leaf, summary, moments, square, line):
                    continue
                if vectors is not None:
                    repeat_line(vectors, node, line, solved)
                own = filled_to - (found - i) * width
                for j in range(term_count):
                    if grouping:
                        add(lines, own + at(offsets, j), value * at(line, j))
                    else:
                        add(out, at(terms, j) * size + i, value * at(line, j))
    _add_group(group, grouped, width, used, out)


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
        for row in range(count, len(patterns)):
            put(positions, row, 0)
        return find_distinct(patterns, count, seen, distinct, positions)
    for pattern in range(1 << slots):
        put(distinct, pattern, pattern)
    for row in range(len(patterns)):
        put(positions, row, at(patterns, row))
    return 1 << slots


def _group_width(leaf_terms: int, all_terms: int) -> int:
    """Space for a leaf's terms and for some of its neighbours', in whole vectors."""
    roomy = 4 * leaf_terms // 3
    return (roomy if roomy < all_terms else all_terms) + _VECTOR - 1 & -_VECTOR


_compiled_group_width = inner(_group_width)


@inner
def _list_terms(
    slot_players: Ints, slots: int, square: Floats | None, players: int, base: int, terms: Ints
) -> int:
    count = slots
    for i in range(slots):
        put(terms, i, base + at(slot_players, i))
        if square is not None:
            for j in range(i):
                put(
                    terms,
                    count,
                    base + pair_term(at(slot_players, i), at(slot_players, j), players),
                )
                count += 1
    return count


@inner
def _solve(
    failed: int,
    slots: int,
    leaf: int,
    summary: PatternSummary,
    moments: Floats,
    square: Floats | None,
    line: Floats,
) -> bool:
    """Fill `line` with a unit leaf's values for one pattern; false if no reference reaches it."""
    start, end = at(summary.starts, leaf - 1), at(summary.starts, leaf)
    wide, stride = np.uint64(failed), len(moments)
    corner = MARGIN * stride + MARGIN + count_bits(failed)
    for shift in range(0, slots, _SLOT_VECTOR):
        gained, across = filled(0.0, _SLOT_VECTOR), filled(0.0, _SLOT_VECTOR)
        lost = both_lost = reached = 0.0
        if square is not None:
            for i in range(slots):
                store(square, i * MOST_SLOTS + shift, filled(0.0, _SLOT_VECTOR))
        for block in range(start, end, BLOCK):
            hits = disjoint(load(summary.patterns, block, BLOCK), failed)
            hits &= EVERY_ROW if end - block > BLOCK else (1 << end - block) - 1
            while hits:
                hit, hits = block + lowest_bit(hits), hits & (hits - 1)
                theirs, mass = np.uint64(at(summary.patterns, hit)), at(summary.masses, hit)
                moment, bits = corner + count_bits(theirs) * stride, theirs >> np.uint64(shift)
                gained = where(bits, gained + mass * at(moments, moment - stride), gained)
                lost += mass * at(moments, moment - 1)
                reached = 1.0
                if square is not None:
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
        if square is not None:
            with_failed = where(bits, both_lost, across * -1.0)
            store(square, slots * MOST_SLOTS + shift, with_failed)
    if square is not None:
        count = slots
        for i in range(slots):
            i_failed = wide >> np.uint64(i) & np.uint64(1)
            for j in range(i):
                j_failed = wide >> np.uint64(j) & np.uint64(1)
                above = slots if i_failed or j_failed else i
                beside = i if j_failed and not i_failed else j
                put(line, count, at(square, above * MOST_SLOTS + beside))
                count += 1
    return True


@inner
def _add_group(group: _LeafGroup, grouped: int, width: int, used: int, out: Floats) -> None:
    """Add each row's line of each leaf to `out`, eight rows and terms at a time, and empty it."""
    lines, positions, firsts, offset_of, term_in = group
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
    for offset in range(used):
        put(offset_of, at(term_in, offset), -1)


@inner
def _line(on: tuple[Floats, int, int, np.ndarray, int], row: int) -> Any:
    lines, first, width, positions, place = on
    return load(lines, first + width * np.int64(at(positions, place + row)), _VECTOR)
