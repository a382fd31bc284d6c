"""The scores along walks from one mixture of two rows to its complement.

Of the many steps of a long walk, few move it to another leaf of a tree. So a whole stretch of steps
goes down the tree at once, and is cut where a split's player changes within it. That takes many
branches, so a short walk is scored from masks of the leaves instead: a step's mask is that of the
players who have changed, and of those who have yet to.
"""

from collections.abc import Sequence

import numpy as np

from apportion.estimators.replicates.bits import holds
from apportion.exact.trees.forest import Forest, goes_left
from apportion.exact.trees.leaf_masks import MASK_VECTOR, MaskTable, leaf_value, mask_of
from apportion.exact.trees.simd import add, aligned, at, load, put, store
from apportion.game import Floats, Ints, WalkOutline
from apportion.parallel.compiled import allocates_nothing, kernel


def scores_by_descent(
    forests: Sequence[Forest], owners: Ints, ours: Floats, theirs: Floats, walks: WalkOutline
) -> Floats:
    """Each forest's score (coalitions, forests). `ours` and `theirs` have a row for each pair."""
    scores, n = np.zeros((len(forests), walks.starts[-1])), walks.orders.shape[2]
    steps, stack = np.zeros(n, np.intp), np.empty((n + 1, 2), np.intp)
    for forest, out in zip(forests, scores, strict=True):
        _descend(forest, owners, ours, theirs, walks, steps, stack, out)
    return scores.T


def scores_by_masks(
    tables: list[list[MaskTable]], ours: Floats, theirs: Floats, walks: WalkOutline
) -> Floats:
    """The same from each forest's tables."""
    scores, n = np.zeros((len(tables), walks.starts[-1])), walks.orders.shape[2]
    sides, steps = (aligned(count * MASK_VECTOR, np.uint64) for count in (2 * n, n + 1))
    for out, own in zip(scores, tables, strict=True):
        for table in own:
            masks = np.empty((len(table.features), 3), np.intp)
            _add_by_masks(table, ours, theirs, walks, masks, sides, steps, out)
    return scores.T


@kernel
@allocates_nothing
def _add_by_masks(
    table: MaskTable,
    ours: Floats,
    theirs: Floats,
    walks: WalkOutline,
    masks: Ints,
    sides: np.ndarray,
    steps: np.ndarray,
    out: Floats,
) -> None:
    """`masks` holds each feature's mask before and after its change, and its player's place in
    `sides`. Features that change come first. `sides` and `steps` hold a vector of leaves for each
    player before and after, and for each step."""
    size, width, orders = MASK_VECTOR, table.masks.shape[1], walks.orders
    for pair in range(len(ours)):
        length = (walks.starts[pair + 1] - walks.starts[pair]) >> 1
        changing, fixed = 0, len(masks)
        for feature in range(len(masks)):
            cell, player = pair * ours.shape[1] + table.features[feature], table.owners[feature]
            before = mask_of(table, feature, at(theirs, cell))
            after = mask_of(table, feature, at(ours, cell))
            if holds(walks.firsts, pair, player):
                before, after = after, before
            fixed -= before == after
            place = fixed if before == after else changing
            changing += before != after
            masks[place, 0], masks[place, 1], masks[place, 2] = before, after, 2 * size * player
        for word in range(0, width, size):
            everything = common = load(table.masks, (len(table.masks) - 1) * width + word, size)
            for place in range(fixed, len(masks)):
                common = common & load(table.masks, at(masks, 3 * place) + word, size)
            for step in range(length - 1):
                side = 2 * size * at(orders, 2 * pair * orders.shape[2] + step)
                store(sides, side, everything)
                store(sides, side + size, everything)
            for place in range(changing):
                for later in range(2):
                    side = at(masks, 3 * place + 2) + later * size
                    mask = load(table.masks, at(masks, 3 * place + later) + word, size)
                    store(sides, side, load(sides, side, size) & mask)
            for half in range(2):
                order, first = (
                    (2 * pair + half) * orders.shape[2],
                    walks.starts[pair] + half * length,
                )
                unchanged, changed = common, everything
                for step in range(length - 1, 0, -1):
                    store(steps, step * size, unchanged)
                    unchanged = unchanged & load(
                        sides, 2 * size * at(orders, order + step - 1), size
                    )
                store(steps, 0, unchanged)
                for step in range(1, length):
                    changed = changed & load(
                        sides, (2 * at(orders, order + step - 1) + 1) * size, size
                    )
                    store(steps, step * size, load(steps, step * size, size) & changed)
                for step in range(half, length - half):  # the walks share their ends
                    a = b = 0.0
                    for own in range(0, size, 2):
                        a += leaf_value(table, steps, step * size - word, word + own)
                        b += leaf_value(table, steps, step * size - word, word + own + 1)
                    add(out, first + step, a + b)
        first = walks.starts[pair]
        out[first + length], out[first + 2 * length - 1] = out[first], out[first + length - 1]


@kernel
@allocates_nothing
def _descend(
    forest: Forest,
    owners: Ints,
    ours: Floats,
    theirs: Floats,
    walks: WalkOutline,
    steps: Ints,
    stack: Ints,
    out: Floats,
) -> None:
    """`steps` says where each player has changed. The `stack` holds nodes, and their ends."""
    for walk in range(2 * len(ours)):
        pair, half = walk >> 1, walk & 1
        length = (walks.starts[pair + 1] - walks.starts[pair]) >> 1
        first, cells = walks.starts[pair] + half * length, pair * ours.shape[1]
        for step in range(1, length):
            put(steps, walks.orders[pair, half, step - 1], step)
        for tree in range(len(forest.roots) - 1):
            node, low, high, top = at(forest.roots, tree), 0, length, 0
            while True:
                right = at(forest.right, node)
                if right == 0:
                    add(out, first + low, at(forest.value, node))
                    if top == 0:
                        break
                    add(out, first + high, -at(forest.value, node))
                    top -= 1
                    node, low, high = at(stack, 2 * top), high, at(stack, 2 * top + 1)
                    continue
                feature = at(forest.feature, node)
                before = goes_left(forest, node, at(theirs, cells + feature))
                if before != goes_left(forest, node, at(ours, cells + feature)):
                    step = at(steps, at(owners, feature))
                    before ^= holds(walks.firsts, pair, at(owners, feature)) ^ (step <= low)
                    if low < step < high:
                        put(stack, 2 * top, right if before else node + 1)
                        put(stack, 2 * top + 1, high)
                        high, top = step, top + 1
                node = node + 1 if before else right
        for place in range(first + 1, first + length):
            add(out, place, at(out, place - 1))
