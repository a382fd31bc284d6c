"""Which sets of players a result has values for, and where each stands."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations
from math import comb
from typing import Self, TypeVar

import numpy as np

from apportion.errors import BudgetError
from apportion.game import Flags, Floats, Ints

T = TypeVar("T")

# Past so many terms, a closed form keeps only those that can differ from zero.
MOST_DENSE_PAIRS, MOST_DENSE_TERMS = 1 << 24, 1 << 16
# Most terms of a result above pairs, or of one that keeps only some. Each has a label in memory.
MOST_TERMS = 1 << 22
# Ranks, and the steps of their computation, must fit in 64 bits.
MOST_RANKS = 1 << 57


@dataclass(frozen=True)
class TermIndex:
    """The sets of up to `order` of `n` players: by size, and in lexicographic order within one.

    A set's rank is its place among them all. If only some are `kept`, those are their ranks in
    rising order. They include each player, and every subset of a kept set.
    """

    n: int
    order: int
    kept: Ints | None = field(default=None, compare=False)

    @classmethod
    def of_length(cls, n: int, terms: int) -> Self:
        """The index of the lowest order that has at least so many terms, if any has."""
        return cls(n, next((k for k in range(1, n) if cls(n, k).count >= terms), n))

    @property
    def sizes(self) -> range:
        return range(1, min(self.order, self.n) + 1)

    @property
    def count(self) -> int:
        """Like `len`, which fails past 2^63."""
        return self._ranks_to(self.order) if self.kept is None else len(self.kept)

    def __len__(self) -> int:
        return self.count

    @property
    def is_long(self) -> bool:
        """Whether the terms are too many to keep those that are known to be zero."""
        most = MOST_DENSE_PAIRS if self.order == 2 else MOST_DENSE_TERMS
        return self.order > 1 and self._ranks_to(self.order) > most

    def _ranks_to(self, size: int) -> int:
        return sum(comb(self.n, own) for own in range(1, min(size, self.n) + 1))

    def up_to(self, size: int) -> Self:
        """The terms of at most `size` players, which come first."""
        if self.kept is None or size < 2:
            return type(self)(self.n, size)
        return type(self)(self.n, size, self.kept[: self.kept.searchsorted(self._ranks_to(size))])

    def span(self, size: int) -> slice:
        """Where the terms of `size` players stand."""
        return slice(len(self.up_to(size - 1)), len(self.up_to(size)))

    def keeping(self, groups: Iterable[Ints]) -> Self:
        """Only each player, and the subsets of groups (count, k) of players in rising order."""
        self._check_count(self.count, MOST_RANKS, "have")
        kept = np.arange(self.n)
        for players in groups:
            each = TermIndex(players.shape[1], self.order).count
            self._check_count(each, MOST_TERMS, "keep at least")
            step = MOST_TERMS // max(1, each)
            for start in range(0, len(players) if each else 0, step):
                ranks = np.sort(np.append(kept, self.among(players[start : start + step])))
                kept = ranks[np.diff(ranks, prepend=-1) > 0]
                self._check_count(len(kept), MOST_TERMS, "keep at least")
        return replace(self, kept=kept)

    @classmethod
    def union(cls, indices: Sequence[Self | None]) -> Self | None:
        """Of results with the same players and order. None stands for all terms."""
        partial = [index for index in indices if index is not None]
        if not partial:
            return None
        ranks = [index.kept for index in partial if index.kept is not None]
        kept = np.unique(np.concatenate(ranks)) if len(ranks) == len(indices) else None
        whole = replace(partial[0], kept=kept)
        whole.check_count()
        return whole

    def spread(self, values: Floats, own: Self | None) -> Floats:
        """`values` (rows, the `own` terms, ...) over these terms, with zero for the others."""
        if own is None or own.kept is None or len(own) == len(self):
            return values
        spread = np.zeros((len(values), len(self), *values.shape[2:]))
        spread[:, own.kept if self.kept is None else self.kept.searchsorted(own.kept)] = values
        return spread

    def check_count(self) -> None:
        if self.order > 2:
            self._check_count(self.count, MOST_TERMS, "have")

    def _check_count(self, count: int, most: int, verb: str) -> None:
        if count > most:
            raise BudgetError(
                f"Interactions of order {self.order} among {self.n:,} players would {verb} "
                f"{count:,} terms, and the limit is {most:,}. Lower the order, or merge players "
                "into groups."
            )

    def labels(self, players: Sequence[T]) -> tuple[tuple[T, ...], ...]:
        if self.kept is None:
            return tuple(chain(*(combinations(players, size) for size in self.sizes)))
        names = np.fromiter(players, object, len(players))
        return tuple(chain(*(zip(*names[terms.T], strict=True) for terms in self.members())))

    def members(self) -> Iterator[Ints]:
        """For each size, the players (terms, size) of its terms."""
        terms = np.arange(self.n)[:, None]
        yield terms
        for size in self.sizes[1:]:
            if self.kept is None:
                earlier, last = np.nonzero(terms[:, -1:] < np.arange(self.n))
                terms = np.column_stack([terms[earlier], last])
            else:
                terms = self._members_of(self.kept[self.span(size)], size)
            yield terms

    def _members_of(self, ranks: Ints, size: int) -> Ints:
        members, later = np.empty((len(ranks), size), np.intp), self._ranks_to(size) - 1 - ranks
        for i in range(size):
            counts = binomials(np.arange(self.n), size - i)
            above = counts.searchsorted(later, "right") - 1
            members[:, i], later = self.n - 1 - above, later - counts[above]
        return members

    def positions(self, members: Ints) -> Ints:
        """Where terms (..., size) stand. Each lists its players in rising order."""
        size = members.shape[-1]
        later = sum(binomials(self.n - 1 - members[..., i], size - i) for i in range(size))
        ranks = np.asarray(self._ranks_to(size) - 1 - later)
        return ranks if self.kept is None else self.kept.searchsorted(ranks)

    def among(self, players: Ints) -> Ints:
        """Where the terms of some players (..., k), in rising order, stand."""
        if self.order == 1:
            return players
        own = TermIndex(players.shape[-1], self.order).members()
        return np.concatenate([self.positions(players[..., terms]) for terms in own], axis=-1)

    def count_among(self, players: Ints) -> Ints:
        """How many terms so many players have."""
        return sum(binomials(players, size) for size in self.sizes)  # type: ignore[return-value]

    @cached_property
    def subterms(self) -> tuple[Ints, Ints]:
        """Each term's size, and where (terms, 2^order) each subset of it stands.

        Bit i of a subset's number stands for the term's player i. The empty one is at -1.
        """
        sizes = np.empty(len(self), np.intp)
        subterms = np.full((len(self), 1 << self.sizes[-1]), -1)
        for members in self.members():
            terms, size = self.positions(members), members.shape[1]
            sizes[terms] = size
            for subset in range(1, 1 << size):
                chosen = [member for member in range(size) if subset >> member & 1]
                subterms[terms, subset] = self.positions(members[:, chosen])
        return sizes, subterms

    def by_player(self, values: Floats) -> Floats:
        """(rows, players, ...) from (rows, terms, ...), each term divided evenly among its own."""
        from scipy.sparse import csc_array

        members = list(self.members())
        sizes = np.repeat(self.sizes, list(map(len, members)))
        players = np.concatenate(members, axis=None)
        cells = 1 / sizes.repeat(sizes), players, np.append(0, sizes.cumsum())
        by_term = values.swapaxes(0, 1)
        totals = csc_array(cells, (self.n, len(self))) @ by_term.reshape(len(self), -1)
        return totals.reshape(self.n, *by_term.shape[1:]).swapaxes(0, 1)

    def within(self, coalitions: Flags) -> Flags:
        """(k, terms) whether each coalition holds all the players of each term."""
        parts = [coalitions[:, terms].all(2) for terms in self.members()]
        return np.ascontiguousarray(np.hstack(parts))


def binomials(n: Ints, k: int) -> Ints:
    count = n
    for taken in range(1, k):
        count = count * (n - taken) // (taken + 1)
    return count
