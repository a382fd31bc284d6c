"""Coalitions packed into words, and random numbers that are a function of a key."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from apportion.game import Flags, Ints
from apportion.parallel.compiled import inner, kernel

Words: TypeAlias = NDArray[np.uint64]


def as_octets(words: Words, n: int) -> NDArray[np.uint8]:
    """A copy. `take` makes one of short rows three times as fast as a slice does."""
    return words.view(np.uint8).take(np.arange((n + 7) // 8), axis=1)


def from_octets(octets: NDArray[np.uint8]) -> Words:
    words = np.zeros((len(octets), (octets.shape[1] + 7) // 8), dtype=np.uint64)
    words.view(np.uint8)[:, : octets.shape[1]] = octets
    return words


def pack(coalitions: Flags) -> Words:
    """Words (k, ceil(n / 64)) in which player i is bit i."""
    return from_octets(np.packbits(coalitions, axis=1, bitorder="little"))


def unpack(words: Words, n: int) -> Flags:
    return np.unpackbits(words.view(np.uint8), axis=1, count=n, bitorder="little").view(np.bool_)


@inner
def holds(words: Words, at: int, player: int) -> bool:
    return words[at, player >> 6] >> np.uint64(player & 63) & np.uint64(1) != 0


@inner
def flip(words: Words, at: int, player: int) -> None:
    words[at, player >> 6] ^= np.uint64(1) << np.uint64(player & 63)


@inner
def copy_flipped(words: Words, source: int, at: int, player: int) -> None:
    for word in range(words.shape[1]):
        words[at, word] = words[source, word]
    flip(words, at, player)


@inner
def scramble(x: np.uint64) -> np.uint64:
    """The output function of the SplitMix64 generator: a bijection that mixes all bits."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@inner
def subkey(key: np.uint64, number: int) -> np.uint64:
    return scramble(key + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


@inner
def uniform(key: np.uint64, number: int) -> float:
    """The key's `number`th number, strictly between 0 and 1."""
    return (np.float64(subkey(key, number) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def subkeys(keys: Words, numbers: NDArray[np.integer]) -> Words:
    result = np.empty_like(keys)
    for at in range(len(keys)):
        result[at] = subkey(keys[at], numbers[at])
    return result


@inner
def list_live(live: Flags, at: int, players: NDArray[np.intp]) -> int:
    """Write the live players of line `at` to the front of `players`, and count them."""
    count = 0
    for player in range(live.shape[1]):
        if live[at, player]:
            players[count] = player
            count += 1
    return count


@kernel
def mix(ours: Ints, theirs: Ints, row: Ints, draw: Ints, words: Words, owners: Ints) -> Ints:
    """Each line's cells from our `row` where their owner is present, and else from their `draw`.

    It takes the numbers' bits as integers, since a branch on a coalition would be mispredicted.
    """
    mixed = np.empty((len(row), len(owners)), ours.dtype)
    for i in range(len(row)):
        x, z, first = np.uintp(row[i]), np.uintp(draw[i]), words[i, 0]
        for column in range(len(owners)):
            player = np.uint64(owners[column])
            word = words[i, player >> np.uint64(6)] if words.shape[1] > 1 else first
            kept = -np.int64(word >> (player & np.uint64(63)) & np.uint64(1))
            mixed[i, column] = ours[x, column] & kept | theirs[z, column] & ~kept
    return mixed
