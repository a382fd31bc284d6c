"""What a conditional model of the columns takes and gives."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from apportion.data.table import Table
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import inner


class Training(NamedTuple):
    """The background rows that a model of the columns is fitted to."""

    table: Table
    weights: Floats  # positive, adding up to 1
    outcomes: Floats  # (rows, outputs) what the explained model says of each

    @property
    def size(self) -> float:
        """How many equally weighted rows these are worth."""
        return float(1 / (self.weights @ self.weights))

    @property
    def mean(self) -> Floats:
        """The mean outcome (outputs,)."""
        return self.weights @ self.outcomes

    def resampled(self, count: int) -> Ints:
        """`count` rows, each taken in proportion to its weight."""
        return self.weights.cumsum().searchsorted((np.arange(count) + 0.5) / count)

    def sample(self, count: int, seed: int = 0) -> "Training":
        """At most `count` random rows, which keep their weights."""
        if count >= len(self.table):
            return self
        return self.take(np.random.default_rng(seed).choice(len(self.table), count, replace=False))

    def by_outcome(self) -> "Training":
        """So ordered, evenly spread draws give a steady mean, and like noise picks like rows."""
        return self.take(self.outcomes[:, 0].argsort(kind="stable"))

    def take(self, rows: Ints) -> "Training":
        table, weights = self.table.holding(self.table.matrix[rows]), self.weights[rows]
        return Training(table, weights / weights.sum(), self.outcomes[rows])


class ColumnSampler(ABC):
    """Turns standard normal noise into draws, so that coalitions can share their noise."""

    width: int  # of the noise behind one draw
    # The draws taken at once, over which the cost of conditioning on a coalition is spread.
    points = 2
    # The draws that tell two fits apart. Many are needed where a draw jumps as the fit changes.
    refit_points = 64
    # Whether draws are close to linear in the noise, so that matching its moments helps.
    smooth = True
    # Whether they are linear in it, so that zero noise gives the mean.
    linear = False
    # Whether conditioning on a coalition takes no matrix of all pairs of columns.
    is_banded = False
    # Whether a row's draws would depend on the rows drawn with it.
    one_row_at_a_time = False
    # Whether draws given nothing are the background's rows, so that their mean payoff is known.
    keeps_background = False

    @abstractmethod
    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        """Draws (k, r, points, columns) given the `known` (k, columns) of `rows` (k, r, columns).

        `noise` is (k, r, points, width), or (k, 1, points, width) where rows share it. The caller
        does not read the known columns of the result.
        """

    def coded_as(self, rows: Table) -> Self:
        """This sampler for rows that may have levels which the background lacks."""
        return self


def quantiles(rows: Floats, noise: Floats) -> Floats:
    """A level in (0, 1) for each (coalition, row, point)."""
    return np.broadcast_to(ndtr(noise[..., 0]), (*rows.shape[:2], noise.shape[2])).copy()


@inner
def first_reaching(totals: Floats, level: float, first: int, last: int) -> int:
    """The first place from `first` to `last` at which rising totals reach `level`, or `last`."""
    return first + int(np.searchsorted(totals[first:last], level))
