"""A forest as its players see it. Splits on one player along a path share a slot."""

from typing import NamedTuple

import numpy as np

from apportion.estimands.base import pair_position
from apportion.exact.trees.forest import Forest
from apportion.exact.trees.simd import at, put
from apportion.game import Floats, Ints
from apportion.parallel.compiled import allocates_nothing, inner, kernel

# The chance that a row or its reference, or both, take a given side of a split; for cost estimates.
_REACH = 0.68


class Paths(NamedTuple):
    player: Ints  # of a split
    slot: Ints  # of a split: how many other players were tested before its player first was
    slots: Ints  # the players tested above a node
    earlier: Ints  # of a split: the node that the last split on its player led to, or -1
    depth: Ints
    parent: Ints
    # Per tree:
    most_slots: Ints
    visits: Floats  # about how many nodes a row and one reference reach
    mean: Floats  # by training cover
    largest: Floats  # leaf, in absolute value
    # For the forest:
    players: int
    levels: int


def trace_paths(forest: Forest, owners: Ints, players: int) -> Paths:
    """`owners` holds each feature's player."""
    # Leaves, and a forest without splits, read the entry past the last feature.
    player = np.append(owners, 0)[forest.feature]
    slot, slots, earlier, depth, parent = np.zeros((5, len(player)), np.intp)
    of_nodes = slot, slots, earlier, depth, parent
    cover, roots = np.ones(len(player)), forest.roots[:-1]
    _trace(forest.right, forest.share, player, *of_nodes, cover, np.full(max(1, players), -1))
    levels = int(depth.max(initial=0)) + 1
    of_trees = (
        np.maximum.reduceat(slots, roots),
        np.add.reduceat((_REACH ** np.arange(levels))[depth], roots),
        np.add.reduceat(cover * forest.value, roots),
        np.maximum.reduceat(np.abs(forest.value), roots),
    )
    return Paths._make((player, *of_nodes, *of_trees, players, levels))


@kernel
@allocates_nothing
def _trace(
    right: Ints,
    share: Floats,
    player: Ints,
    slot: Ints,
    slots: Ints,
    earlier: Ints,
    depth: Ints,
    parent: Ints,
    cover: Floats,
    latest: Ints,
) -> None:
    """Fill the arrays from `slot` on. `latest` holds the node that a player's last split led to."""
    for node in range(len(right)):
        if at(depth, node):
            put(latest, at(player, at(parent, node)), node)
            put(cover, node, at(cover, at(parent, node)) * at(share, node))
        if at(right, node):
            before = at(latest, at(player, node))
            put(earlier, node, before)
            put(slot, node, at(slots, node) if before < 0 else at(slot, at(parent, before)))
            for child in (node + 1, at(right, node)):
                put(parent, child, node)
                put(depth, child, at(depth, node) + 1)
                put(slots, child, at(slots, node) + (before < 0))
            continue
        while at(depth, node) and node == at(right, at(parent, node)):
            node = at(parent, node)
            put(latest, at(player, node), at(earlier, node))


_pair_position = inner(pair_position)


@inner
def pair_term(first: int, second: int, players: int) -> int:
    return _pair_position(min(first, second), max(first, second), players)
