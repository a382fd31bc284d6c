"""The replicates of one plain game: the design of the permutation and stratified samplers."""

from collections.abc import Iterator

import numpy as np

from apportion.estimators.base import Evaluations
from apportion.estimators.replicates.base import Design, ReplicateLayout, Replicates
from apportion.estimators.replicates.bits import unpack
from apportion.game import BATCH_CELLS, Flags, Floats, Ints

# Sampling ends once coalitions have been asked for this many times each, on average.
_MOST_REPEATS = 32


class Marginals:
    def __init__(self, design: Design, n: int, seed: int) -> None:
        self.design, self._n, self._seed = design, n, seed
        self._length = 2 + int(design.cost(np.array([n]))[0])
        self._most = max(1, BATCH_CELLS // (n * self._length))  # replicates at once

    def batches(self, seen: Evaluations) -> Iterator[Flags]:
        return (unpack(self._layout(part).coalitions, self._n) for part in self._rounds(seen))

    def estimates(self, seen: Evaluations) -> Iterator[Floats]:
        """As `Design.read`, for the replicates before the first that `seen` does not hold whole."""
        for layout, found, whole in self._looked_up(seen):
            yield self.design.read(layout, seen.payoffs[found])[:whole]

    def held(self, seen: Evaluations) -> Evaluations | None:
        """What `seen` holds of this design, or None if that is less than one replicate."""
        is_own, replicates = np.arange(len(seen)) < 2, 0
        for layout, found, whole in self._looked_up(seen):
            found = found[: layout.starts[: whole + 2][-1]]
            is_own[found[found >= 0]], replicates = True, replicates + whole
        own = Evaluations(self._n)
        own.add(seen.coalitions[is_own], seen.payoffs[is_own])
        return own if replicates else None

    def _looked_up(self, seen: Evaluations) -> Iterator[tuple[ReplicateLayout, Ints, int]]:
        """Layouts, their coalitions' positions in `seen`, and how many replicates are whole."""
        numbers = range(max(part.stop for part in self._rounds(seen)))
        step = min(2 + len(seen) // self._length, self._most)
        for start in numbers[::step]:
            layout = self._layout(numbers[start : start + step])
            found = seen.find(unpack(layout.coalitions, self._n))
            is_whole = np.minimum.reduceat(found, layout.starts[:-1]) >= 0
            yield layout, found, int(np.cumprod(is_whole).sum())
            if not is_whole.all():
                return

    def _rounds(self, seen: Evaluations) -> Iterator[range]:
        """The numbers of the replicates, an eighth more at a time."""
        yield (part := range(1))
        while not self.design.exact and part.stop * self._length < _MOST_REPEATS * len(seen):
            yield (part := range(part.stop, part.stop + min(1 + part.stop // 8, self._most)))

    def _layout(self, numbers: range) -> ReplicateLayout:
        return self.design.lay_out(Replicates.of_one_game(self._n, self._seed, numbers))
