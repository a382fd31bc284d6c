"""The payoffs of some pairs, each paid for once.

A payoff is found by a 64-bit hash of its pair and coalition, so it takes the same room for any
number of players. For up to 64 players, two coalitions of a pair never share a hash.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from apportion.estimators.replicates.bits import Words, scramble, subkey
from apportion.game import BATCH_CELLS, Flags, Floats, Ints
from apportion.parallel.compiled import kernel

# Takes the pair (k,) of each coalition (k, words), and returns payoffs (k, outputs).
Payer = Callable[[Ints, Words], Floats]


def batch_length(n: int) -> int:
    """The most payoffs to ask for at once."""
    return max(1, min(1 << 15, BATCH_CELLS // max(n, 1)))


class Store:
    def __init__(self, pairs: int, outputs: int, pay: Payer) -> None:
        self.outputs, self._pay = outputs, pay
        self.used = np.zeros(pairs, dtype=np.intp)  # distinct payoffs asked for, by pair
        self._bounds = np.tile([np.inf, -np.inf], (pairs, outputs, 1))
        self._count = 0
        self._slots = np.empty(0, dtype=np.int32)  # open addressing; 0 is free, i + 1 is item i
        self._hashes = np.empty(0, dtype=np.uint64)
        self._payoffs = np.empty((0, outputs))
        self._asked = np.empty(0, dtype=bool)

    @property
    def spread(self) -> Floats:
        """(pairs,) the range of the payoffs asked for."""
        return np.maximum(self._bounds[..., 1] - self._bounds[..., 0], 0).max(1)

    def remember(self, pairs: Ints, starts: Ints, coalitions: Words, payoffs: Floats) -> None:
        """Keep payoffs that are known already. Those of `pairs[i]` begin at `starts[i]`."""
        items, _, _ = self._locate(pairs, starts, coalitions)
        self._payoffs[items] = payoffs

    def payoffs(self, pairs: Ints, starts: Ints, coalitions: Words) -> Floats:
        """The payoffs (k, outputs), paying for those that are new."""
        items, owners, new = self._locate(pairs, starts, coalitions)
        if len(new):
            self._payoffs[self._count - len(new) : self._count] = self._pay(owners, new)
        return _gather(pairs, starts, items, self._payoffs, self._asked, self.used, self._bounds)

    def _locate(self, pairs: Ints, starts: Ints, coalitions: Words) -> tuple[Ints, Ints, Words]:
        if self._count + len(coalitions) > len(self._hashes):
            room = 1 << (2 * (self._count + len(coalitions))).bit_length()
            self._hashes, self._payoffs, self._asked = (
                _with_room(array[: self._count], room)
                for array in (self._hashes, self._payoffs, self._asked)
            )
            self._slots = _slots_for(self._hashes[: self._count], 2 * room)
        found = _locate(pairs, starts, coalitions, self._slots, self._hashes, self._count)
        self._count += len(found[1])
        return found


def _with_room(array: np.ndarray, room: int) -> np.ndarray:
    larger = np.zeros((room, *array.shape[1:]), dtype=array.dtype)
    larger[: len(array)] = array
    return larger


@kernel
def _slots_for(hashes: Words, size: int) -> NDArray[np.int32]:
    slots = np.zeros(size, dtype=np.int32)
    for item in range(len(hashes)):
        slot = np.intp(hashes[item] & np.uint64(size - 1))
        while slots[slot]:
            slot = (slot + 1) & (size - 1)
        slots[slot] = item + 1
    return slots


@kernel
def _locate(
    pairs: Ints, starts: Ints, words: Words, slots: NDArray[np.int32], hashes: Words, count: int
) -> tuple[Ints, Ints, Words]:
    """The item of each coalition; then the pairs and coalitions that became new items."""
    items, owners = np.empty(len(words), dtype=np.intp), np.empty(len(words), dtype=np.intp)
    new, added, mask = np.empty_like(words), 0, len(slots) - 1
    for at in range(len(pairs)):
        salt = subkey(np.uint64(0), pairs[at])
        for line in range(starts[at], starts[at + 1]):
            key = salt
            for word in range(words.shape[1]):
                key = scramble(key ^ words[line, word])
            slot = np.intp(key & np.uint64(mask))
            while slots[slot] and hashes[slots[slot] - 1] != key:
                slot = (slot + 1) & mask
            if not slots[slot]:
                hashes[count + added], owners[added] = key, pairs[at]
                for word in range(words.shape[1]):
                    new[added, word] = words[line, word]
                added += 1
                slots[slot] = count + added
            items[line] = slots[slot] - 1
    return items, owners[:added], new[:added]


@kernel
def _gather(
    pairs: Ints, starts: Ints, items: Ints, known: Floats, asked: Flags, used: Ints, bounds: Floats
) -> Floats:
    payoffs = np.empty((len(items), known.shape[1]))
    for at in range(len(pairs)):
        pair, lines = pairs[at], range(starts[at], starts[at + 1])
        for line in lines:
            used[pair] += not asked[items[line]]
            asked[items[line]] = True
        for output in range(known.shape[1]):
            low, high = bounds[pair, output, 0], bounds[pair, output, 1]
            for line in lines:
                payoff = payoffs[line, output] = known[items[line], output]
                low, high = min(low, payoff), max(high, payoff)
            bounds[pair, output, 0], bounds[pair, output, 1] = low, high
    return payoffs
