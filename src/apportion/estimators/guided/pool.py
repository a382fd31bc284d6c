"""Some rows with the draws that they may sample, and the entries that keep them."""

from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from apportion.estimators.entries import GUIDED_PAIRS, GUIDED_ROWS
from apportion.estimators.journal import Entry
from apportion.estimators.replicates.bits import Words
from apportion.estimators.variance import ratio
from apportion.game import Flags, Floats, Game, Ints


class PoolRows(NamedTuple):
    row: Ints
    seed: Words
    draws: Ints  # how many the row has
    empty: Floats  # (rows, outputs)
    full: Floats  # (rows, outputs)
    live: Flags  # (rows, n) in any of its pairs
    mean_steps: Floats  # (rows, n)


class PoolPairs(NamedTuple):
    """Sorted by row. An archive keeps only those that were sampled."""

    row: Ints
    draw: Ints
    weight: Floats
    steps: np.ndarray  # (pairs, n) in single precision; a player's mean square is 1 in each row


class Pool(NamedTuple):
    rows: PoolRows
    pairs: PoolPairs

    @classmethod
    def of(cls, game: Game, ids: Ints) -> Self:
        pairs = game.pairs(ids)
        bounds = np.append(pairs.row.searchsorted(ids), len(pairs.row))
        spans = [slice(*ends) for ends in pairwise(bounds)]

        def mean(by_pair: Floats) -> Floats:
            return np.array([np.einsum("p,pi->i", pairs.weight[s], by_pair[s]) for s in spans])

        steps = game.steps(pairs)
        units = ratio(1, np.sqrt(mean(steps**2)))
        scaled = np.empty(steps.shape, np.float32)
        for span, unit in zip(spans, units, strict=True):
            np.multiply(steps[span], unit, out=scaled[span])
        names, ends = (ids, game.seeds(ids), np.diff(bounds)), map(mean, game.ends(pairs))
        rows = PoolRows._make((*names, *ends, units > 0, mean(steps) * units))
        return cls(rows, PoolPairs(pairs.row, pairs.draw, pairs.weight, scaled))

    @classmethod
    def stored(cls, rows: Entry, pairs: Entry) -> Self:
        return cls(
            PoolRows._make(rows.arrays[name] for name in PoolRows._fields),
            PoolPairs._make(pairs.arrays[name] for name in PoolPairs._fields),
        )

    def entries(self, sampled: Flags, rounds: Ints, run: dict[str, Any]) -> list[Entry]:
        first, pairs = int(self.rows.row[0]), self.pairs._asdict()
        return [
            Entry(GUIDED_PAIRS, first, {name: pairs[name][sampled] for name in pairs}, [run]),
            Entry(GUIDED_ROWS, first, self.rows._asdict() | {"rounds": rounds}, [run]),
        ]
