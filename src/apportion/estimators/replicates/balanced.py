"""Groups of orderings whose errors cancel.

An ordering and its reverse are exact for interactions of two players. Of an interaction of three,
they credit the outer players and miss the middle one. So a group of orderings is good if every
triple has each of its players in the middle equally often. A group is fixed for each number of
players, and is applied to a random ordering: each of its members is then uniformly random.
"""

from functools import cache
from math import comb
from typing import NamedTuple

import numpy as np

from apportion.estimators.replicates.bits import uniform
from apportion.game import Floats, Ints
from apportion.parallel.compiled import inner, kernel

GROUP = 8
# The search takes cubic time. Above this many players, a group is four independent couples.
MOST_SEARCHED = 24
# Interactions of five and more players cancel less well, so error bars count on only this share
# of what cancels for triples.
TRUSTED_SHARE = 0.7
_SWEEPS = 8


class Group(NamedTuple):
    places: Ints  # (members, k) where each player stands in each member
    variances: Floats  # (GROUP + 1,) of the sum of the first r orderings, where one has variance 1


@cache
def balanced_group(k: int) -> Group:
    if 3 <= k <= MOST_SEARCHED:
        places = _search(k)
        same_middle = _same_middle(places) / comb(k, 3)
    else:
        # Cutting an ordering in half and swapping the halves moves the middle of most triples.
        places = np.stack([np.arange(k), (np.arange(k) + k // 2) % max(k, 1)])
        kept = (comb(k // 2, 3) + comb(k - k // 2, 3)) / max(comb(k, 3), 1)
        same_middle = 1 / 3 + np.kron(np.eye(GROUP // 2), np.full((2, 2), kept - 1 / 3))
    correlation = TRUSTED_SHARE * (3 * same_middle - 1) / 2
    np.fill_diagonal(correlation, 1)
    return Group(places, np.array([correlation[:r, :r].sum() for r in range(GROUP + 1)]))


@inner
def _middle(places: Ints, member: int, a: int, b: int, c: int) -> int:
    """0, 1 or 2, as a, b or c stands between the others."""
    x, y, z = places[member, a], places[member, b], places[member, c]
    return ((x < y) == (y < z)) + 2 * ((x < z) == (z < y))


@kernel
def _same_middle(places: Ints) -> Floats:
    """For each two members, the number of triples that have the same middle in both."""
    counts = np.zeros((GROUP, GROUP))
    middles = np.empty(GROUP, dtype=np.intp)
    for a in range(places.shape[1]):
        for b in range(a):
            for c in range(b):
                for member in range(GROUP):
                    middles[member] = _middle(places, member, a, b, c)
                for member in range(GROUP):
                    for other in range(GROUP):
                        counts[member, other] += middles[member] == middles[other]
    return counts


@kernel
def _search(k: int) -> Ints:
    """Move each player of each member to its best place, with noise that fades."""
    places = np.empty((GROUP, k), dtype=np.intp)
    for member in range(GROUP):
        for player in range(k):
            places[member, player] = (player + member * k // 2) % k
    steps, draws = np.empty(k), 0
    for sweep in range(_SWEEPS):
        noise = 0.1 * k * max(0.0, 1 - sweep / (_SWEEPS - 2))
        for member in range(2, GROUP):
            for player in range(k):
                for other in range(k):
                    places[member, other] -= places[member, other] > places[member, player]
                _cost_steps(places, member, player, steps)
                best, least, cost = 0, np.inf, 0.0
                for place in range(k):
                    cost, draws = cost + steps[place], draws + 1
                    noisy = cost + noise * uniform(np.uint64(k), draws)
                    if noisy < least:
                        best, least = place, noisy
                for other in range(k):
                    places[member, other] += places[member, other] >= best
                places[member, player] = best
    return places


@inner
def _cost_steps(places: Ints, member: int, a: int, steps: Floats) -> None:
    """How the count of shared middles changes as player `a` moves on to each place."""
    steps[:] = 0
    for other in range(GROUP):
        # Many pairs stop before the end of a group, so its early members matter most.
        weight = 0.0 if other == member else 4 / max(other, member) ** 1.5
        for b in range(len(steps)):
            for c in range(len(steps)):
                if b != a and c != a and places[member, b] < places[member, c]:
                    middle = _middle(places, other, a, b, c)
                    steps[places[member, b] + 1] += weight * ((middle == 0) - (middle == 1))
                    steps[places[member, c] + 1] += weight * ((middle == 2) - (middle == 0))
