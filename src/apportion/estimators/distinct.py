"""Distinct coalitions in the order in which they came, with a hash table to find them by."""

import numpy as np
from numpy.typing import NDArray

from apportion.estimators.replicates.bits import Words, scramble
from apportion.game import Ints
from apportion.parallel.compiled import inner, kernel


class Distinct:
    def __init__(self, n: int) -> None:
        self._count = 0
        self._words = np.empty((0, (n + 63) // 64), np.uint64)
        self._slots = np.zeros(1, np.int32)  # open addressing; 0 is free, i + 1 is coalition i

    def __len__(self) -> int:
        return self._count

    @property
    def words(self) -> Words:
        return self._words[: self._count]

    def find(self, coalitions: Words) -> Ints:
        """The position of each coalition, or -1."""
        return _find(coalitions, self._words, self._slots)

    def add(self, coalitions: Words) -> tuple[Ints, Ints]:
        """Append the new ones. Gives each one's position, and the lines that were new."""
        if self._count + len(coalitions) > len(self._words):
            earlier, size = self.words, 2 << (self._count + len(coalitions)).bit_length()
            self._words = np.empty((size, earlier.shape[1]), np.uint64)
            self._slots = np.zeros(2 * size, np.int32)
            _add(earlier, self._words, self._slots, 0)
        positions, new = _add(coalitions, self._words, self._slots, self._count)
        self._count += len(new)
        return positions, new


@inner
def _slot(coalitions: Words, line: int, words: Words, slots: NDArray[np.int32]) -> int:
    """The slot that holds a coalition, or the free one where it belongs."""
    key, mask = np.uint64(0), len(slots) - 1
    for word in range(words.shape[1]):
        key = scramble(key ^ coalitions[line, word])
    slot = np.intp(key & np.uint64(mask))
    while slots[slot]:
        differences = np.uint64(0)
        for word in range(words.shape[1]):
            differences |= words[slots[slot] - 1, word] ^ coalitions[line, word]
        if not differences:
            break
        slot = (slot + 1) & mask
    return slot  # type: ignore[return-value]


@kernel
def _find(coalitions: Words, words: Words, slots: NDArray[np.int32]) -> Ints:
    found = np.empty(len(coalitions), np.intp)
    for line in range(len(coalitions)):
        found[line] = slots[_slot(coalitions, line, words, slots)] - 1
    return found


@kernel
def _add(
    coalitions: Words, words: Words, slots: NDArray[np.int32], count: int
) -> tuple[Ints, Ints]:
    positions = np.empty(len(coalitions), np.intp)
    new, added = np.empty_like(positions), 0
    for line in range(len(coalitions)):
        slot = _slot(coalitions, line, words, slots)
        if not slots[slot]:
            for word in range(words.shape[1]):
                words[count + added, word] = coalitions[line, word]
            new[added] = line
            added += 1
            slots[slot] = count + added
        positions[line] = slots[slot] - 1
    return positions, new[:added]
