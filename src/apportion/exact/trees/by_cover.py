"""The path game: an absent player's splits are averaged by training cover.

With each player present with chance t, a leaf pays its value times one factor per slot,
t a + (1 - t) b, where a says whether the row passes the slot's tests and b is their cover. The
derivative for a player is that product times r = (a - b) / (t a + (1 - t) b). Products go down the
tree and their sums come back up, and each edge adds its sum times the change in r that it makes.
"""

import numpy as np

from apportion.exact.trees.forest import (
    BLOCK,
    EVERY_ROW,
    Forest,
    block_goes_left,
    largest_tree,
    stacked_tables,
    tile_step,
    tile_steps,
    zeros,
)
from apportion.exact.trees.paths import Paths, pair_term
from apportion.exact.trees.simd import at, filled, load, store, where
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing, inner

# Chances of exactly 0 or 1 are moved in by this, far below rounding error, so that r stays finite.
_EDGE = 1e-30
# An edge's constants at each chance: its factor for a row that passes all of the slot's tests so
# far, or fails first here; the weighted change in r in those cases; and r for a row that passes.
_PASS, _FAIL, _PASS_CHANGE, _FAIL_CHANGE, _RATIO, _CONSTANTS = range(6)


def explain_by_cover(
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    chances: Floats,
    weights: Floats,
    pairs: bool,
    out: Floats,
) -> None:
    """Add the `trees`' values to `out` (terms, padded rows), or to `stacked_tables`."""
    nodes, width = largest_tree(forest, trees), len(chances) * BLOCK
    rule = np.maximum(chances, _EDGE), np.maximum(1 - chances, _EDGE), np.array(weights)
    by_node = np.empty(nodes * len(chances) * _CONSTANTS), np.empty(nodes)
    products, sums = zeros((2, paths.levels * width))
    products[:width] = 1
    by_level = tuple(np.empty((4, paths.levels), np.intp))
    scratch, (out, stride) = (by_node, products, sums, by_level), stacked_tables(out)
    _explain(forest, paths, trees, columns, rule, pairs, out, stride, *scratch)


@cancellable
@allocates_nothing
def _explain(
    cancel: Flags,
    forest: Forest,
    paths: Paths,
    trees: Ints,
    columns: Floats,
    rule: tuple[Floats, Floats, Floats],
    pairs: bool,
    out: Floats,
    stride: int,
    by_node: tuple[Floats, Floats],
    products: Floats,
    sums: Floats,
    by_level: tuple[Ints, ...],
) -> None:
    """Each level has the product down to its node, the sum below it, and rows as bits."""
    (present, absent, weights), (constants, covers) = rule, by_node
    points, width = len(present), len(present) * BLOCK
    # `latest` holds, for each slot, the node that its last split led to.
    left, passed, passing, latest = by_level
    for step in range(tile_steps(trees, columns)):
        tree, start, stop = tile_step(trees, columns, step)
        root, end, base = forest.roots[tree], forest.roots[tree + 1], step % len(trees) * stride
        _set_constants(forest, paths, root, end, present, absent, weights, covers, constants)
        for row in range(start, stop, BLOCK):
            left[0] = block_goes_left(forest, root, columns, row) if end > root + 1 else 0
            for node in range(root + 1, end):
                level, parent = at(paths.depth, node), at(paths.parent, node)
                earlier = at(paths.earlier, parent)
                was = EVERY_ROW if earlier < 0 else at(passing, at(paths.depth, earlier))
                now = was & (at(left, level - 1) if node == parent + 1 else ~at(left, level - 1))
                passed[level], passing[level], latest[at(paths.slot, parent)] = was, now, node
                is_split, share = at(forest.right, node) > 0, filled(at(forest.share, node), BLOCK)
                target, scale = (products, 1.0) if is_split else (sums, at(forest.value, node))
                for q in range(points):
                    own = ((node - root) * points + q) * _CONSTANTS
                    failing = where(was, at(constants, own + _FAIL), share)
                    factor = where(now, at(constants, own + _PASS), failing)
                    above = load(products, (level - 1) * width + q * BLOCK, BLOCK)
                    store(target, level * width + q * BLOCK, above * factor * scale)
                if is_split:
                    left[level] = block_goes_left(forest, node, columns, row)
                    continue

                if is_set(cancel):
                    return
                while node > root:  # this leaf may complete several subtrees
                    level, parent = at(paths.depth, node), at(paths.parent, node)
                    was, now, first = at(passed, level), at(passing, level), node == parent + 1
                    total = filled(0.0, BLOCK)
                    for q in range(points):
                        own = ((node - root) * points + q) * _CONSTANTS
                        place = level * width + q * BLOCK
                        below = load(sums, place, BLOCK)
                        total = total + below * _change(constants, own, now)
                        both = below if first else below + load(sums, place - width, BLOCK)
                        store(sums, place - width, both)
                    _add(out, base + at(paths.player, parent), row, was, total)
                    for slot in range(at(paths.slots, node) if pairs else 0):
                        other = latest[slot]
                        if other == node:
                            continue
                        total, passes = filled(0.0, BLOCK), passing[paths.depth[other]]
                        for q in range(points):
                            own = ((node - root) * points + q) * _CONSTANTS
                            theirs = ((other - root) * points + q) * _CONSTANTS
                            failing = filled(-1 / absent[q], BLOCK)
                            ratio = where(passes, at(constants, theirs + _RATIO), failing)
                            below = load(sums, level * width + q * BLOCK, BLOCK)
                            total = total + below * _change(constants, own, now) * ratio
                        partner = paths.player[paths.parent[other]]
                        term = pair_term(paths.player[parent], partner, paths.players)
                        _add(out, base + term, row, was, total)
                    if first:
                        break
                    node, latest[at(paths.slot, parent)] = parent, at(paths.earlier, parent)


@inner
def _change(constants: Floats, own: int, passing: int) -> Floats:
    failing = filled(at(constants, own + _FAIL_CHANGE), BLOCK)
    return where(passing, at(constants, own + _PASS_CHANGE), failing)


@inner
def _add(out: Floats, term: int, row: int, rows: int, amount: Floats) -> None:
    """Rows that had failed the slot before keep their r, and so get nothing."""
    current = load(out, term * out.shape[1] + row, BLOCK)
    store(out, term * out.shape[1] + row, where(rows, current + amount, current))


@inner
def _set_constants(
    forest: Forest,
    paths: Paths,
    root: int,
    end: int,
    present: Floats,
    absent: Floats,
    weights: Floats,
    covers: Floats,
    constants: Floats,
) -> None:
    for node in range(root + 1, end):
        earlier = at(paths.earlier, at(paths.parent, node))
        before = 1.0 if earlier < 0 else at(covers, earlier - root)
        cover = covers[np.uintp(node - root)] = before * at(forest.share, node)
        for q in range(len(present)):
            t, s, weight = at(present, q), at(absent, q), at(weights, q)
            old, new = t + s * before, t + s * cover
            shared = 1 / (old * new * s)  # one division serves for all three
            inverse, ratio = shared * new * s, (1 - cover) * shared * old * s
            own = ((node - root) * len(present) + q) * _CONSTANTS
            constants[np.uintp(own + _PASS)] = new * inverse
            constants[np.uintp(own + _FAIL)] = s * cover * inverse
            constants[np.uintp(own + _PASS_CHANGE)] = weight * (ratio - (1 - before) * inverse)
            constants[np.uintp(own + _FAIL_CHANGE)] = -weight * shared * new
            constants[np.uintp(own + _RATIO)] = ratio
