"""One replicate: its coalitions, its draws, and the values that their payoffs give."""

import hashlib
from typing import NamedTuple

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.replicates.balanced import GROUP
from apportion.estimators.replicates.base import Design, Replicates
from apportion.estimators.replicates.bits import unpack
from apportion.estimators.replicates.choice import choose_design
from apportion.game import Draws, Floats, RandomGame, coalitions_at

# Fewer replicates give an error bar that says next to nothing.
LEAST_REPLICATES = 4
# Replicates are made smaller until a budget buys this many.
WANTED_REPLICATES = 10
# An enumerated replicate aims at this many draws in all, within these bounds for each coalition.
_ENUMERATED_DRAWS, _FEWEST_POINTS, _MOST_POINTS = 1 << 13, 16, 256


class Shape(NamedTuple):
    """A replicate has parts: one that enumerates, or several that each follow a design."""

    enumerated: bool
    parts: int
    points: int  # the draws behind each payoff
    coalitions: int  # the most in a part, besides the empty and the full one

    @property
    def cost(self) -> int:
        return self.parts * self.points * self.coalitions


def design_for(estimand: Estimand, n: int) -> Design:
    # A replicate here has many parts, so it always affords the antithetic design.
    return choose_design(estimand, n, n, budget=2**n)


def choose_shape(
    game: RandomGame, estimand: Estimand, enumerated: bool, budget: int | None
) -> Shape:
    """The usual shape, or a smaller one where the budget would buy too few of those."""
    n = game.n
    if enumerated:
        points = min(max(_ENUMERATED_DRAWS >> n, _FEWEST_POINTS), _MOST_POINTS)
        shape = Shape(True, 1, points, 2**n - 2)
    else:
        coalitions = int(design_for(estimand, n).cost(np.array([n]))[0])
        shape = Shape(False, GROUP, game.points, coalitions)
    if budget is None:
        return shape
    allowed = (budget - 2) * game.unit
    while shape.cost * WANTED_REPLICATES > allowed and shape.parts * shape.points > 2:
        smaller = "points" if shape.points > 2 else "parts"
        shape = shape._replace(**{smaller: getattr(shape, smaller) // 2})
    if shape.cost * LEAST_REPLICATES > allowed:
        least = 2 + -(-shape.cost * LEAST_REPLICATES // game.unit)
        raise BudgetError(
            f"A budget of {budget:,}, at {game.unit:,} draws each, cannot measure the noise of "
            f"the draws for {n} players. Pass a budget of at least {least:,}, or none."
        )
    return shape


class Replicate:
    def __init__(self, shape: Shape, design: Design | None, n: int, seed: int, number: int) -> None:
        """Without a design, every coalition is taken."""
        self._design = design
        stream, key = np.random.SeedSequence([seed, number]).generate_state(2, np.uint64)
        self.draws = Draws(int(key), shape.parts, shape.points)
        if design is None:
            coalitions, part = coalitions_at(np.arange(1 << n), n), np.zeros(1 << n, dtype=np.intp)
        else:
            parts = np.arange(shape.parts)
            live, streams = np.ones((shape.parts, n), dtype=bool), np.full(shape.parts, stream)
            self._layout = design.lay_out(
                Replicates(live, streams, 0 * parts, 0 * parts + 1, parts)
            )
            coalitions = unpack(self._layout.coalitions, n)
            part = parts.repeat(np.diff(self._layout.starts))
        sizes = coalitions.sum(1)
        self._full, self._inner = sizes == n, (sizes > 0) & (sizes < n)
        self.coalitions, self.part = coalitions[self._inner], part[self._inner]
        content = repr(tuple(self.draws)).encode() + np.packbits(self.coalitions).tobytes()
        # Replicates of one name have the same payoffs, whichever estimand they were made for.
        self.name = hashlib.sha256(content).hexdigest()[:32]

    def values(self, estimand: Estimand, payoffs: Floats, empty: Floats, full: Floats) -> Floats:
        """(rows, terms, outputs) from the payoffs (rows, k, outputs) of `coalitions`."""
        table = np.where(self._full[:, None, None], full, empty)
        table[self._inner] = payoffs.transpose(1, 0, 2)
        games = table.reshape(len(table), -1)
        if self._design is None:
            values = estimand.of_table(games)
        else:
            values = self._design.read(self._layout, games).mean((0, 1))
        return values.reshape(-1, *full.shape).transpose(1, 0, 2)
