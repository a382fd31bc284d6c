"""The coalitions of a round's replicates, and the players that are flipped in them."""

from typing import NamedTuple

import numpy as np

from apportion.estimands import Semivalue, Shapley
from apportion.estimators.replicates.bits import Words, flip, holds, uniform
from apportion.game import Floats, Ints
from apportion.parallel.compiled import allocates_nothing, inner, kernel


class Round(NamedTuple):
    """Replicates, sorted by pair."""

    row: Ints  # positions in the pool
    pair: Ints
    steps: np.ndarray  # (replicates, n)
    guides: Floats  # (replicates, n, outputs) the mean of both halves


class Flips(NamedTuple):
    """Sorted by replicate, and then by player."""

    replicate: Ints
    player: Ints
    chance: Floats


def opposite_coalitions(keys: Words, estimand: Semivalue, n: int) -> Words:
    """Two for each key. Each is drawn as the semivalue asks, and they share as little as can be."""
    presence = np.abs([0, 1] - (keys / 2.0**64)[:, None])
    if not isinstance(estimand, Shapley):
        chances, weights = estimand.checked_rule(n)
        presence = chances[weights.cumsum()[:-1].searchsorted(presence)]
    words = np.zeros((2 * len(keys), (n + 63) // 64), dtype=np.uint64)
    _draw(keys, presence, n, words)
    return words


def flip_each(words: Words, players: Ints) -> Floats:
    """Flip one player of each coalition. The sign that is returned is 1 where it joins."""
    signs = np.empty(len(players))
    _flip_each(words, players, signs)
    return signs


def flip_chances(round_: Round, rates: Floats, least: Floats) -> Floats:
    """(replicates, n) from `rates` (rows, n) at a reach of 1, and the `least` (rows,) chances."""
    chances = np.empty(round_.steps.shape)
    _flip_chances(round_.row, round_.steps, rates, least, chances)
    return chances


def choose_flips(round_: Round, chances: Floats, keys: Words, omitted: Floats) -> Flips:
    """A player is flipped whenever the sum of its chances, from a random start, passes an integer.

    So it gets as many flips as its chances add up to, give or take one. `omitted` (rows, n) gains
    the variance of leaving out the others, for a guide whose error is 1 at a reach of 1.
    """
    n, cells = chances.shape[1], np.empty(chances.size + 1, dtype=np.intp)
    cells = cells[: _choose(round_.row, round_.steps, chances, keys, np.empty(n), omitted, cells)]
    replicate, player = np.divmod(cells, n)
    return Flips(replicate, player, chances.ravel()[cells])


@inner
def reach(step: float) -> float:
    """How a guide's error grows with a player's step. Even a small step may cross a jump."""
    size = abs(np.float64(step))
    return (size > 0) * (0.15 + size * np.sqrt(size))


@kernel
@allocates_nothing
def _draw(keys: Words, presence: Floats, n: int, words: Words) -> None:
    for at in range(len(keys)):
        for word in range(words.shape[1]):
            one = other = np.uint64(0)
            for bit in range(min(64, n - 64 * word)):
                u = uniform(keys[at], 64 * word + bit)
                one |= np.uint64(u < presence[at, 0]) << np.uint64(bit)
                other |= np.uint64(1 - u < presence[at, 1]) << np.uint64(bit)
            words[2 * at, word], words[2 * at + 1, word] = one, other


@kernel
@allocates_nothing
def _flip_each(words: Words, players: Ints, signs: Floats) -> None:
    for at in range(len(players)):
        signs[at] = 1 - 2 * holds(words, at, players[at])
        flip(words, at, players[at])


@kernel
@allocates_nothing
def _flip_chances(
    row: Ints, steps: np.ndarray, rates: Floats, least: Floats, chances: Floats
) -> None:
    for at in range(len(row)):
        own = row[at]
        for i in range(steps.shape[1]):
            chance = max(rates[own, i] * reach(steps[at, i]), least[own])
            chances[at, i] = (steps[at, i] != 0) * min(chance, 1.0)


@kernel
@allocates_nothing
def _choose(
    row: Ints,
    steps: np.ndarray,
    chances: Floats,
    keys: Words,
    sums: Floats,
    omitted: Floats,
    cells: Ints,
) -> int:
    n, count = len(sums), 0
    for at in range(len(row)):
        own = row[at]
        if at == 0 or own != row[at - 1]:
            for i in range(n):
                sums[i] = uniform(keys[own], i)
        for i in range(n):
            sums[i] += chances[at, i]
            omitted[own, i] += (1 / max(chances[at, i], 1e-30) - 1) * reach(steps[at, i]) ** 2
        for i in range(n):
            if sums[i] >= 1:
                sums[i] -= 1
                cells[count] = at * n + i
                count += 1
    return count
