"""Both games at any order, one leaf at a time: each subset of a leaf's slots is a term.

In the interventional game a leaf solves each distinct pattern of its rows once, as `by_pattern`
does. In the path game a leaf is one product, whose terms are formed for a block of rows at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from apportion.estimands.semivalues import TINY
from apportion.exact.trees.by_pair import MARGIN
from apportion.exact.trees.forest import BLOCK, Forest
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.patterns import (
    PatternSummary,
    below_split,
    find_distinct,
    mirrors_last_leaf,
    split_patterns,
)
from apportion.exact.trees.simd import (
    add,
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
from apportion.exact.trees.subsets import Subsets, TermRanks, place_terms
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, inner

VECTOR = 4
# The values of a row's and a reference's patterns are remembered, up to so many slots.
TABLED_SLOTS = 7


class Descent(NamedTuple):
    """What a kernel needs to go down the trees."""

    subsets: Subsets
    ranks: TermRanks
    members: Ints  # (subsets, order) the players of each term of the present path
    positions: Ints  # (subsets,) and its place in the result
    stack: np.ndarray  # (levels + 1, padded rows) the rows' patterns


class PatternLines(NamedTuple):
    """The interventional game's working memory. A line holds a value for each subset."""

    seen: np.ndarray
    distinct: np.ndarray
    line_of_row: np.ndarray
    lines: Floats  # of the distinct patterns
    table: Floats  # (3^slots, subsets) the lines of pairs of patterns; the empty set marks a use
    ternary: Ints  # each pattern's bits, read in base 3
    steps: Ints  # (subsets, 3) for `_add_pair`


@cancellable
@allocates_nothing
def explain_by_subset(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    first: int,
    last: int,
    columns: Floats,
    count: int,
    summary: PatternSummary,
    moments: Floats,
    descent: Descent,
    work: PatternLines,
    out: Floats,
) -> None:
    """Add the values of the summary's leaves for `count` rows to `out` (terms, padded rows).

    `moments` holds a `moment_table` for each size of term.
    """
    subsets, ranks, members, positions, stack = descent
    leaf = 0
    for tree in trees:
        node, top, end = forest.roots[tree], 0, min(last, forest.roots[tree + 1])
        for row in range(stack.shape[1]):
            stack[0, row] = 0
        while node < end:
            if at(forest.right, node):
                place_terms(paths, node, subsets, ranks, members, positions)
                split_patterns(forest, paths, node, columns, stack, top)
                node, top = below_split(forest, node, top, first)
                continue
            slots, leaves = at(paths.slots, node), 1
            if slots and at(forest.value, node) != 0:
                leaves = _leaves_at(forest, paths, node, end)
                terms = at(subsets.starts, slots)
                width = (terms + VECTOR - 1) // VECTOR * VECTOR
                found = find_distinct(stack[top], count, work.seen, work.distinct, work.line_of_row)
                for place in range(0, found * width, VECTOR):
                    store(work.lines, place, filled(0.0, VECTOR))
                for i in range(found):
                    if is_set(cancel):
                        return
                    for side in range(leaves):
                        failed: Any = np.int64(at(work.distinct, i)) ^ side << slots - 1
                        own = leaf + side, slots, at(forest.value, node + side), i * width, width
                        _add_references(failed, own, summary, moments, subsets, work)
                _add_lines(work, count, width, terms, positions, out)
                leaf += leaves
            node, top = node + leaves, top - leaves


@inner
def _leaves_at(forest: Forest, paths: Paths, leaf: int, end: int) -> int:
    """2 where the next node is a leaf that differs only in the last slot, so both go as one."""
    if leaf + 1 == end or at(forest.right, leaf + 1) or at(forest.value, leaf + 1) == 0:
        return 1
    return 2 if mirrors_last_leaf(forest, paths, leaf + 1, 0) else 1


@inner
def _add_references(
    failed: int,
    own: tuple[int, int, float, int, int],
    summary: PatternSummary,
    moments: Floats,
    subsets: Subsets,
    work: PatternLines,
) -> None:
    """Add a leaf's values for one pattern to its line."""
    leaf, slots, value, line, width = own
    lines, table, end = work.lines, work.table, at(summary.starts, leaf + 1)
    for block in range(at(summary.starts, leaf), end, BLOCK):
        hits = disjoint(load(summary.patterns, block, BLOCK), failed)
        hits &= (1 << min(BLOCK, end - block)) - 1
        while hits:
            hit, hits = block + lowest_bit(hits), hits & (hits - 1)
            theirs: Any = np.int64(at(summary.patterns, hit))
            mass = value * at(summary.masses, hit)
            if slots > TABLED_SLOTS:
                _add_pair(failed, theirs, mass, moments, subsets, work.steps, lines, line)
                continue
            code = at(work.ternary, failed) + 2 * at(work.ternary, theirs)
            known = code * table.shape[1]
            if at(table, known) == 0:
                table[code, 0] = 1
                _add_pair(failed, theirs, 1.0, moments, subsets, work.steps, table, known)
            for i in range(0, width, VECTOR):
                more = load(table, known + i, VECTOR) * mass
                store(lines, line + i, load(lines, line + i, VECTOR) + more)


@inner
def _add_pair(
    failed: int,
    theirs: int,
    mass: float,
    moments: Floats,
    subsets: Subsets,
    steps: Ints,
    lines: Floats,
    line: int,
) -> None:
    """One row and one reference reach a leaf if `theirs` are present and `failed` are absent.

    Only subsets of those slots gain. Each follows from its parent's place, moment and sign.
    """
    stride, rest, taken = moments.shape[1], failed | theirs, 0
    table = stride * stride
    steps[0, 1] = (MARGIN + count_bits(theirs)) * stride + MARGIN + count_bits(failed) - table
    steps[0, 0], steps[0, 2] = 0, 1
    while rest:
        slot, rest = lowest_bit(rest), rest & (rest - 1)
        shift, flip = (table - 1, -1) if failed >> slot & 1 else (table - stride, 1)
        for term in range(at(subsets.starts, taken), at(subsets.starts, taken + 1)):
            parent, step = 3 * at(subsets.parent, term), np.uintp(term)
            own = at(subsets.starts, slot) + at(steps, parent)
            moment, sign = at(steps, parent + 1) + shift, at(steps, parent + 2) * flip
            steps[step, 0], steps[step, 1], steps[step, 2] = at(subsets.place, own), moment, sign
            add(lines, line + own, mass * sign * at(moments, moment))
        taken += 1


@inner
def _add_lines(
    work: PatternLines, count: int, width: int, terms: int, positions: Ints, out: Floats
) -> None:
    """Add each row's line to `out`, four rows and four terms at a time."""
    lines, own = work.lines, work.line_of_row
    for first in range(0, terms, VECTOR):
        for row in range(0, count, VECTOR):
            a = load(lines, first + width * np.int64(at(own, row)), VECTOR)
            b = load(lines, first + width * np.int64(at(own, row + 1)), VECTOR)
            c = load(lines, first + width * np.int64(at(own, row + 2)), VECTOR)
            d = load(lines, first + width * np.int64(at(own, row + 3)), VECTOR)
            by_term = transposed((a, b, c, d))
            for i in range(VECTOR):
                if 0 < first + i < terms:
                    place = at(positions, first + i) * out.shape[1] + row
                    store(out, place, load(out, place, VECTOR) + by_term[i])


class LeafProducts(NamedTuple):
    """The path game's rules, and its working memory."""

    points: Ints  # of the rule for each count of slots
    rules: Floats  # (counts of slots, 2, points) their chances and weights
    passes: Floats  # (slots,) the share of the cover that passes each slot's tests
    factors: Floats  # (slots, points, 4) a passing and a failing row's factor, then their ratios
    ratios: Floats  # (points, BLOCK) of one slot: its gap over its factor
    products: Floats  # (subsets that have room, points, BLOCK)


@cancellable
@allocates_nothing
def explain_products(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    descent: Descent,
    work: LeafProducts,
    out: Floats,
) -> None:
    """Add the `trees`' values in the path game to `out` (terms, padded rows)."""
    subsets, ranks, members, positions, stack = descent
    for tree in trees:
        node, top, end = forest.roots[tree], 0, forest.roots[tree + 1]
        for row in range(stack.shape[1]):
            stack[0, row] = 0
        while node < end:
            if at(forest.right, node):
                place_terms(paths, node, subsets, ranks, members, positions)
                split_patterns(forest, paths, node, columns, stack, top)
                node, top = node + 1, top + 1
                continue
            slots, leaves = at(paths.slots, node), 1
            if slots and at(forest.value, node) != 0:
                leaves = _leaves_at(forest, paths, node, end)
                _find_factors(forest, paths, node, leaves, work)
                for row in range(0, stack.shape[1], BLOCK):
                    if is_set(cancel):
                        return
                    _add_products(slots, top, row, descent, work, out)
            node, top = node + leaves, top - leaves


@inner
def _find_factors(forest: Forest, paths: Paths, leaf: int, leaves: int, work: LeafProducts) -> None:
    """The last slot's factor holds the leaf's value, and for a row that fails it the sibling's."""
    slots, node = at(paths.slots, leaf), leaf
    for slot in range(slots):
        work.passes[slot] = 1
    while at(paths.depth, node):
        work.passes[at(paths.slot, at(paths.parent, node))] *= at(forest.share, node)
        node = at(paths.parent, node)
    for slot in range(slots):
        passed = at(forest.value, leaf) if slot == slots - 1 else 1.0
        failed = at(forest.value, leaf + 1) if slot == slots - 1 and leaves == 2 else 0.0
        absent = at(work.passes, slot) * passed + (1 - at(work.passes, slot)) * failed
        for point in range(at(work.points, slots)):
            for fails in range(2):
                gap = (failed if fails else passed) - absent
                factor = absent + work.rules[slots, 0, point] * gap
                factor = factor if factor != 0 else TINY * gap
                work.factors[slot, point, fails] = factor
                work.factors[slot, point, 2 + fails] = gap / factor if gap != 0 else 0.0


@inner
def _add_products(
    slots: int, top: int, row: int, descent: Descent, work: LeafProducts, out: Floats
) -> None:
    """A term's product is that of all the factors, times the ratios of its own slots."""
    subsets, factors, products, ratios = descent.subsets, work.factors, work.products, work.ratios
    points, size = at(work.points, slots), out.shape[1]
    patterns = load(descent.stack, top * size + row, BLOCK)
    for point in range(points):
        whole = filled(work.rules[slots, 1, point], BLOCK)
        for slot in range(slots):
            own, bits = 4 * (slot * factors.shape[1] + point), disjoint(patterns, 1 << slot)
            whole = whole * where(bits, at(factors, own), filled(at(factors, own + 1), BLOCK))
        store(products, point * BLOCK, whole)
    for slot in range(slots):
        bits = disjoint(patterns, 1 << slot)
        for point in range(points):
            own = 4 * (slot * factors.shape[1] + point) + 2
            ratio = where(bits, at(factors, own), filled(at(factors, own + 1), BLOCK))
            store(ratios, point * BLOCK, ratio)
        first = at(subsets.starts, slot)
        for term in range(first, at(subsets.starts, slot + 1)):
            place, own = at(descent.positions, term) * size + row, at(subsets.place, term)
            total = load(out, place, BLOCK)
            for point in range(points):
                earlier = load(products, ((term - first) * points + point) * BLOCK, BLOCK)
                product = earlier * load(ratios, point * BLOCK, BLOCK)
                total = total + product
                if own >= 0 and slot + 1 < slots:
                    store(products, (own * points + point) * BLOCK, product)
            store(out, place, total)
