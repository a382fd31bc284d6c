"""The pairs that are sampled together: those of a few rows, or some of one row's many."""

from typing import NamedTuple, Self

import numpy as np

from apportion.estimators.replicates.bits import (
    Words,
    as_octets,
    from_octets,
    pack,
    subkeys,
    unpack,
)
from apportion.estimators.replicates.tally import Rows
from apportion.game import Flags, Floats, Ints


class Shard(NamedTuple):
    """Pairs, sorted by row."""

    row: Ints
    draw: Ints
    place: Ints  # in a fixed shuffle of its row's pairs; the design knows the pair by it
    draws: Ints  # how many pairs its row has, in all shards
    seed: Words  # the game's key of its row
    weight: Floats
    live: Flags  # (pairs, n)
    empty: Floats  # (pairs, outputs)
    full: Floats  # (pairs, outputs)

    def take(self, pairs: Ints | Flags | slice) -> Self:
        return type(self)._make(array[pairs] for array in self)

    def streams(self, seed: int) -> Words:
        """The key of each pair's row in a run with this seed."""
        count = len(self.row)
        return subkeys(subkeys(self.seed, np.full(count, seed)), np.zeros(count, int))

    def arrays(self) -> dict[str, np.ndarray]:
        """As an archive stores it."""
        return self._asdict() | {"live": as_octets(pack(self.live), self.live.shape[1])}

    @classmethod
    def stored(cls, arrays: dict[str, np.ndarray], n: int) -> Self:
        arrays = arrays | {"live": unpack(from_octets(arrays["live"]), n)}
        return cls._make(arrays[name] for name in cls._fields)


def evenly_spread(numbers: Ints) -> Floats:
    """Points in [0, 1), of which any run of successive ones is close to evenly spaced."""
    return numbers * (np.sqrt(5) - 1) / 2 % 1


def shuffled_places(row: Ints) -> Ints:
    """Places such that any range of them is a fair sample of even a sorted background."""
    rows = Rows(row)
    within = np.arange(len(row)) - rows.repeat(rows.first)
    places = np.empty_like(within)
    places[np.lexsort((evenly_spread(within), row))] = within
    return places
