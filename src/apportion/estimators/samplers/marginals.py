"""The replicates of one plain game: the design of the permutation and stratified samplers."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.estimators.replicates.base import Design, ReplicateLayout, Replicates
from apportion.estimators.replicates.bits import unpack
from apportion.game import BATCH_CELLS, Flags, Floats

# Sampling ends once coalitions have been asked for this many times each, on average.
_MOST_REPEATS = 32


class Marginals:
    def __init__(self, design: Design, n: int, seed: int) -> None:
        self.design, self._n, self._seed = design, n, seed
        self._length = 2 + int(design.cost(np.array([n]))[0])

    def batches(self, seen: Evaluations) -> Iterator[Flags]:
        return (unpack(layout.coalitions, self._n) for layout in self._layouts(seen))

    def estimates(self, seen: Evaluations) -> Iterator[Floats]:
        """As `Design.read`, for the replicates before the first that `seen` does not hold whole."""
        for layout in self._layouts(seen):
            found = seen.find(unpack(layout.coalitions, self._n))
            whole = np.minimum.reduceat(found, layout.starts[:-1]) >= 0
            if count := int(np.cumprod(whole).sum()):
                yield self.design.read(layout, seen.payoffs[found])[:count]
            if not whole.all():
                return

    def began(self, seen: Evaluations) -> bool:
        """Whether `seen` holds the first replicate."""
        return next(self.estimates(seen), None) is not None

    def _layouts(self, seen: Evaluations) -> Iterator[ReplicateLayout]:
        done, most = 0, max(1, BATCH_CELLS // (self._n * self._length))
        while done == 0 or (
            not self.design.exact and done * self._length < _MOST_REPEATS * len(seen)
        ):
            count = min(1 + done // 8, most)
            live, zeros = np.ones((count, self._n), dtype=bool), np.zeros(count, dtype=np.intp)
            stream, numbers = np.full(count, self._seed, dtype=np.uint64), done + np.arange(count)
            yield self.design.lay_out(Replicates(live, stream, zeros, zeros + 1, numbers))
            done += count
