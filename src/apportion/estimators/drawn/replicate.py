"""One replicate: its coalitions, its draws, and the values that their payoffs give."""

from typing import NamedTuple

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.replicates.balanced import GROUP
from apportion.estimators.replicates.base import Design, Replicates
from apportion.estimators.replicates.bits import Words, pack, unpack
from apportion.estimators.replicates.choice import choose_design
from apportion.estimators.store import Cache, Store
from apportion.game import Batch, Draws, Floats, Ints, coalitions_at

# Fewer replicates give an error bar that says next to nothing.
LEAST_REPLICATES = 4
# Replicates are made smaller until a budget buys this many.
WANTED_REPLICATES = 10
# An enumerated replicate aims at this many draws in all, within these bounds for each coalition.
_ENUMERATED_DRAWS, _FEWEST_POINTS, _MOST_POINTS = 1 << 13, 16, 256


class ReplicateShape(NamedTuple):
    """A replicate has parts: one that enumerates, or several that each follow a design."""

    enumerated: bool
    parts: int
    points: int  # the draws behind each payoff
    coalitions: int  # the most that a part draws payoffs for

    @property
    def cost(self) -> int:
        return self.parts * self.points * self.coalitions


def design_for(estimand: Estimand, n: int) -> Design:
    # A replicate here has many parts, so it always affords the antithetic design.
    return choose_design(estimand, n, n, budget=2**n)


def choose_shape(
    estimand: Estimand, n: int, enumerated: bool, points: int, allowed: float
) -> ReplicateShape:
    """The usual shape, or a smaller one where the `allowed` draws would buy too few of those."""
    if enumerated:
        points = min(max(_ENUMERATED_DRAWS >> n, _FEWEST_POINTS), _MOST_POINTS)
        shape = ReplicateShape(True, 1, points, 2**n - 1 if n > 1 else 0)
    else:
        coalitions = 1 + int(design_for(estimand, n).cost(np.array([n]))[0])
        shape = ReplicateShape(False, GROUP, points, coalitions)
    while shape.cost * WANTED_REPLICATES > allowed and shape.parts * shape.points > 2:
        smaller = "points" if shape.points > 2 else "parts"
        shape = shape._replace(**{smaller: getattr(shape, smaller) // 2})
    return shape


def shared_payoffs(store: Store, rows: Ints, words: Words, part: Ints, draws: Draws) -> Floats:
    """Payoffs (rows, k, outputs) of k coalitions, each from its part of the draws."""
    lines = rows.repeat(len(part)), np.tile(part, len(rows)), np.tile(words, (len(rows), 1))
    payoffs = Cache(store, rows, key=draws).payoffs(Batch(*lines, store.game.n, draws))
    return payoffs.reshape(len(rows), len(part), -1)


class Replicate:
    """Every coalition, or those of a design's parts. Each part's empty one comes first."""

    def __init__(
        self, shape: ReplicateShape, design: Design | None, n: int, seed: int, number: int
    ) -> None:
        self._design = design
        stream, key = np.random.SeedSequence([seed, number]).generate_state(2, np.uint64)
        self.draws = Draws(int(key), shape.parts, shape.points)
        if design is None:
            coalitions = coalitions_at(np.arange(shape.coalitions), n)
            self.part = np.zeros(len(coalitions), dtype=np.intp)
        else:
            parts = np.arange(shape.parts)
            self._layout = design.lay_out(Replicates.of_one_game(n, stream, range(shape.parts)))
            laid = unpack(self._layout.coalitions, n)
            part, sizes = parts.repeat(np.diff(self._layout.starts)), laid.sum(1)
            inner = (sizes > 0) & (sizes < n)
            coalitions = np.vstack([np.zeros((shape.parts, n), dtype=bool), laid[inner]])
            self.part = np.append(parts, part[inner])
            # Where each of the layout's payoffs is found. The full coalition's comes last.
            self._sources = np.where(sizes == n, -1, part)
            self._sources[inner] = np.arange(shape.parts, len(coalitions))
        self.words = pack(coalitions)

    def values(self, estimand: Estimand, payoffs: Floats, full: Floats) -> Floats:
        """(rows, terms + 1, outputs) from the payoffs: the values, then the empty payoff."""
        drawn = payoffs.transpose(1, 0, 2).reshape(-1, full.size)
        if not len(drawn):
            drawn = np.zeros((1, full.size))  # a lone player is handed the whole base value later
        table = np.vstack([drawn, full.ravel()])
        if self._design is None:
            values = estimand.of_table(table)
        else:
            values = self._design.read(self._layout, table[self._sources]).mean((0, 1))
        values = np.vstack([values, drawn[: self.draws.parts].mean(0)])
        return values.reshape(-1, *full.shape).transpose(1, 0, 2)
