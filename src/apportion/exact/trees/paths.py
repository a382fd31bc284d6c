"""A forest as its players see it. Splits on one player along a path share a slot."""

from typing import NamedTuple

import numpy as np

from apportion.estimands.base import pair_position
from apportion.exact.trees.forest import Forest
from apportion.game import Floats, Ints
from apportion.parallel.compiled import inner, kernel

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
    paths = Paths._make((player, *_trace(forest, player, max(1, players)), players, 0))
    return paths._replace(levels=int(paths.depth.max(initial=0)) + 1)


@kernel
def _trace(forest: Forest, player: Ints, players: int) -> tuple:
    size, trees = len(player), len(forest.roots) - 1
    slot, slots, depth = np.zeros(size, np.intp), np.zeros(size, np.intp), np.zeros(size, np.intp)
    earlier, parent = np.zeros(size, np.intp), np.zeros(size, np.intp)
    most_slots, visits = np.zeros(trees, np.intp), np.zeros(trees)
    mean, largest = np.zeros(trees), np.zeros(trees)
    latest = np.zeros(players, np.intp) - 1  # per player, the node that its last split led to
    reach, cover = np.empty(size), np.empty(size)
    for tree in range(trees):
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
    return slot, slots, earlier, depth, parent, most_slots, visits, mean, largest


_pair_position = inner(pair_position)


@inner
def pair_term(first: int, second: int, players: int) -> int:
    return _pair_position(min(first, second), max(first, second), players)
