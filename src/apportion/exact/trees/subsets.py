"""The terms of a path: the subsets of its slots, and where each stands in a result.

Subsets are listed by their last slot, so the terms of a node are the first of those of every node
below it, and one list serves all paths.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from apportion.estimands.terms import TermIndex, binomials
from apportion.exact.trees.forest import Forest
from apportion.exact.trees.paths import Paths
from apportion.exact.trees.simd import at
from apportion.game import Ints
from apportion.parallel.compiled import inner


class Subsets(NamedTuple):
    """The empty set, and then for each slot, every earlier set that has room, with that slot."""

    starts: Ints  # of the sets whose last slot is this, then the end
    parent: Ints  # the set without its last slot
    size: Ints
    place: Ints  # among the sets that have room; -1 for a full one


@lru_cache(8)
def subsets_of(slots: int, order: int) -> Subsets:
    starts, parent, size = [1], np.zeros(1, np.intp), np.zeros(1, np.intp)
    for _ in range(slots):
        extended = np.flatnonzero(size < order)
        parent, size = np.append(parent, extended), np.append(size, size[extended] + 1)
        starts.append(len(size))
    place = np.where(size < order, (size < order).cumsum() - 1, -1)
    return Subsets(np.array(starts), parent, size, place)


class TermRanks(NamedTuple):
    """A `TermIndex`, as kernels take it."""

    players: Ints  # the result's number for each of the forest's players
    last_ranks: Ints  # of each size
    later: Ints  # (order + 1, n) how many sets of each size the players after each one have
    kept: Ints  # empty if all terms are kept

    @classmethod
    def of(cls, terms: TermIndex, players: Ints) -> "TermRanks":
        sizes, after = range(terms.sizes.stop), np.arange(terms.n)[::-1]
        last_ranks = np.array([TermIndex(terms.n, size).count - 1 for size in sizes])
        kept = np.empty(0, np.intp) if terms.kept is None else terms.kept.copy()
        return cls(players, last_ranks, np.array([binomials(after, size) for size in sizes]), kept)


@inner
def place_terms(
    paths: Paths, node: int, subsets: Subsets, ranks: TermRanks, members: Ints, positions: Ints
) -> None:
    """Fill in the sorted `members` and the `positions` of the terms that a split's player ends."""
    slot, player = at(paths.slot, node), at(ranks.players, at(paths.player, node))
    if at(paths.earlier, node) >= 0:
        return
    order, n = members.shape[1], ranks.later.shape[1]
    for term in range(at(subsets.starts, slot), at(subsets.starts, slot + 1)):
        size, parent, carried = at(subsets.size, term), at(subsets.parent, term), player
        rank = at(ranks.last_ranks, size)
        for i in range(size):
            other = at(members, parent * order + i) if i + 1 < size else n
            member, carried = (other, carried) if other < carried else (carried, other)
            members[np.uintp(term), np.uintp(i)] = member
            rank -= at(ranks.later, (size - i) * n + member)
        low, high = 0 if len(ranks.kept) else rank, len(ranks.kept) - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if at(ranks.kept, middle) < rank else (low, middle)
        positions[np.uintp(term)] = low


def players_on_paths(forest: Forest, paths: Paths) -> Iterator[Ints]:
    """For each count of slots, the sorted players (leaves, slots) above such leaves."""
    # A left leaf has the players of the leaves to its right, or fewer.
    leaves = forest.right[(forest.right > 0) & (forest.right[forest.right] == 0)]
    for slots in np.unique(paths.slots[leaves]).tolist()[::-1]:
        node = leaves[paths.slots[leaves] == slots]
        players, leaf = np.empty((len(node), slots), np.intp), np.arange(len(node))
        while len(node):
            node = paths.parent[node]
            players[leaf, paths.slot[node]] = paths.player[node]
            node, leaf = node[paths.depth[node] > 0], leaf[paths.depth[node] > 0]
        yield np.unique(np.sort(players), axis=0)
