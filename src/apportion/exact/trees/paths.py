"""A forest as its players see it. Splits on one player along a path share a slot."""

from typing import NamedTuple

import numpy as np

from apportion.estimands.base import pair_position
from apportion.exact.trees.forest import Forest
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
    of_nodes, trees = np.zeros((5, len(player)), np.intp), len(forest.roots) - 1
    paths = Paths(player, *of_nodes, np.zeros(trees, np.intp), *np.zeros((3, trees)), players, 0)
    _trace(forest, paths, np.full(max(1, players), -1), *np.empty((2, len(player))))
    return paths._replace(levels=int(paths.depth.max(initial=0)) + 1)


@kernel
@allocates_nothing
def _trace(forest: Forest, paths: Paths, latest: Ints, reach: Floats, cover: Floats) -> None:
    """Fill `paths`. `latest` holds, for each player, the node that its last split led to."""
    player, slot, slots, earlier, depth, parent, most_slots, visits, mean, largest, _, _ = paths
    for tree in range(len(most_slots)):
        root = forest.roots[tree]
        reach[root] = cover[root] = 1.0
        for node in range(root, forest.roots[tree + 1]):
            if node > root:
                latest[player[parent[node]]] = node
                reach[node] = reach[parent[node]] * _REACH
                cover[node] = cover[parent[node]] * forest.share[node]
            visits[tree] += reach[node]
            if forest.right[node]:
                before = earlier[node] = latest[player[node]]
                slot[node] = slots[node] if before < 0 else slot[parent[before]]
                for child in (node + 1, forest.right[node]):
                    parent[child], depth[child] = node, depth[node] + 1
                    slots[child] = slots[node] + (before < 0)
                continue
            most_slots[tree] = max(most_slots[tree], slots[node])
            mean[tree] += cover[node] * forest.value[node]
            largest[tree] = max(largest[tree], abs(forest.value[node]))
            while node > root and node == forest.right[parent[node]]:
                node = parent[node]
                latest[player[node]] = earlier[node]


_pair_position = inner(pair_position)


@inner
def pair_term(first: int, second: int, players: int) -> int:
    return _pair_position(min(first, second), max(first, second), players)
