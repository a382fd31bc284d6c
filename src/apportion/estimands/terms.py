"""Which sets of players a result has values for, and where each stands."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from math import comb
from typing import Self, TypeVar

import numpy as np

from apportion.game import Flags, Ints

T = TypeVar("T")


@dataclass(frozen=True)
class TermIndex:
    """The sets of up to `order` of `n` players: by size, and in lexicographic order within one."""

    n: int
    order: int

    @classmethod
    def of_length(cls, n: int, terms: int) -> Self:
        """The index of the lowest order that has at least so many terms, if any has."""
        return cls(n, next((k for k in range(1, n) if len(cls(n, k)) >= terms), n))

    def __len__(self) -> int:
        return sum(comb(self.n, size) for size in range(1, self.order + 1))

    def labels(self, players: Sequence[T]) -> tuple[tuple[T, ...], ...]:
        return tuple(chain(*(combinations(players, size) for size in range(1, self.order + 1))))

    def members(self) -> Iterator[Ints]:
        """For each size, the players (terms, size) of its terms."""
        terms = np.arange(self.n)[:, None]
        yield terms
        for _ in range(1, min(self.order, self.n)):
            earlier, last = np.nonzero(terms[:, -1:] < np.arange(self.n))
            terms = np.column_stack([terms[earlier], last])
            yield terms

    def positions(self, members: Ints) -> Ints:
        """Where terms (..., size) stand. Each lists its players in rising order."""
        size = members.shape[-1]
        later = sum(_comb(self.n - 1 - members[..., i], size - i) for i in range(size))
        return len(TermIndex(self.n, size)) - 1 - later  # type: ignore[return-value]

    def among(self, players: Ints) -> Ints:
        """Where the terms of some players (..., k), in rising order, stand."""
        if self.order == 1:
            return players
        own = TermIndex(players.shape[-1], self.order).members()
        return np.concatenate([self.positions(players[..., terms]) for terms in own], axis=-1)

    def count_among(self, players: Ints) -> Ints:
        """How many terms so many players have."""
        return sum(_comb(players, size) for size in range(1, self.order + 1))  # type: ignore[return-value]

    @cached_property
    def subterms(self) -> tuple[Ints, Ints]:
        """Each term's size, and where (terms, 2^order) each subset of it stands.

        Bit i of a subset's number stands for the term's player i. The empty one is at -1.
        """
        sizes, subterms = np.empty(len(self), np.intp), np.full((len(self), 1 << self.order), -1)
        for members in self.members():
            terms, size = self.positions(members), members.shape[1]
            sizes[terms] = size
            for subset in range(1, 1 << size):
                chosen = [member for member in range(size) if subset >> member & 1]
                subterms[terms, subset] = self.positions(members[:, chosen])
        return sizes, subterms

    def within(self, coalitions: Flags) -> Flags:
        """(k, terms) whether each coalition holds all the players of each term."""
        parts = [coalitions[:, terms].all(2) for terms in self.members()]
        return np.ascontiguousarray(np.hstack(parts))


def _comb(n: Ints, k: int) -> Ints:
    count = n
    for taken in range(1, k):
        count = count * (n - taken) // (taken + 1)
    return count
