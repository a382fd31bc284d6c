"""What a design takes and gives.

A design turns a key into a replicate: coalitions whose payoffs give an unbiased estimate of one
pair's values. It knows nothing of games, budgets or journals.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from apportion.estimators.replicates.balanced import GROUP
from apportion.estimators.replicates.bits import Words, subkeys
from apportion.game import Flags, Floats, Ints

# The variances of sums of 0 to GROUP replicates of which nothing cancels.
INDEPENDENT = np.arange(GROUP + 1.0)


class Replicates(NamedTuple):
    """Requests for replicates. The same request always gives the same coalitions."""

    live: Flags  # (k, n)
    stream: Words  # (k,) the key of the pair's row
    place: Ints  # (k,) the pair's place among those of its row
    draws: Ints  # (k,) how many pairs that row has
    number: Ints  # (k,) which of the pair's replicates, from 0

    @classmethod
    def of_one_game(cls, n: int, stream: int, numbers: range) -> Self:
        """Those of a single pair, in which every player is live."""
        count = len(numbers)
        live, place = np.ones((count, n), dtype=bool), np.zeros(count, dtype=np.intp)
        return cls(live, np.full(count, stream, np.uint64), place, place + 1, np.array(numbers))

    @property
    def pair_keys(self) -> Words:
        return subkeys(self.stream, self.place)


class ReplicateLayout(NamedTuple):
    coalitions: Words  # those of replicate i are starts[i] to starts[i + 1]; they may repeat
    starts: Ints
    players: np.ndarray  # the live players of each replicate, arranged as its design needs them


class Design(ABC):
    # Whether one replicate gives the values without error.
    exact = False

    @abstractmethod
    def cost(self, live: Ints) -> Ints:
        """The most payoffs, besides both ends, of a replicate with this many live players."""

    @abstractmethod
    def lay_out(self, replicates: Replicates) -> ReplicateLayout: ...

    @abstractmethod
    def read(self, layout: ReplicateLayout, payoffs: Floats) -> Floats:
        """Estimates (replicates, 2, terms, outputs) from each replicate's antithetic halves."""

    def group_variances(self, live: int) -> Floats:
        """The variance of the sum of 0 to GROUP successive replicates, where one has variance 1."""
        return INDEPENDENT


def starts_of(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)])
