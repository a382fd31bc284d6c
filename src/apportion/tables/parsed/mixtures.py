"""Random mixtures of rows, made twice: from a model's inputs, and from their encoded features."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from apportion.data.cells import Cells, cells_per_row, is_sparse, mixed, row_batches, stacked
from apportion.game import Ints


class Encoded(NamedTuple):
    """Some rows as a model's inputs, and as features."""

    inputs: Cells
    features: Cells


def toss(rng: np.random.Generator, count: int, players: int) -> np.ndarray:
    """`count` lines of a bit for each player."""
    return np.frombuffer(rng.bytes(count * (players // 8 + 1)), np.uint8).reshape(count, -1)


def mixtures(
    ours: Encoded, theirs: Encoded, owners: tuple[Ints, Ints], coins: np.ndarray
) -> Iterator[Encoded]:
    """One for each line of coins, spread over all the rows, in batches."""
    row, other = _pairs(len(coins), ours.inputs, theirs.inputs)
    sides = list(zip(ours, theirs, owners, strict=True))
    width = max(
        cells_per_row(a) + cells_per_row(b) if is_sparse(a) and is_sparse(b) else a.shape[1]
        for a, b, _ in sides
    )
    for span in row_batches(len(coins), width):
        yield Encoded(*(mixed(a[row[span]], b[other[span]], coins[span], o) for a, b, o in sides))


def with_mixtures(ours: Cells, theirs: Cells, owners: Ints, coins: np.ndarray) -> Cells:
    """A few rows, and then their `mixtures`, as inputs or as features."""
    row, other = _pairs(len(coins), ours, theirs)
    return stacked([ours, mixed(ours[row], theirs[other], coins, owners)])


def _pairs(count: int, ours: Cells, theirs: Cells) -> tuple[Ints, Ints]:
    steps = np.arange(count)
    return steps * ours.shape[0] // max(1, count), (steps * 7919 + 1) % theirs.shape[0]
