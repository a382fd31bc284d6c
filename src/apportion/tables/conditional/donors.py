"""What the samplers share that take each draw from a background row."""

import numpy as np
from scipy.special import ndtr

from apportion.game import Floats
from apportion.parallel.compiled import inner
from apportion.tables.conditional.base import Training


def by_outcome(training: Training) -> Training:
    """In this order, evenly spread draws give a steady mean, and like noise picks like rows."""
    return training.take(training.outcomes[:, 0].argsort(kind="stable"))


def quantiles(rows: Floats, noise: Floats) -> Floats:
    """A level in (0, 1) for each (coalition, row, point)."""
    return np.broadcast_to(ndtr(noise[..., 0]), (*rows.shape[:2], noise.shape[2])).copy()


@inner
def first_reaching(totals: Floats, level: float, first: int, last: int) -> int:
    """The first place from `first` to `last` at which rising totals reach `level`, or `last`."""
    while first < last:
        middle = (first + last) // 2
        if totals[middle] < level:
            first = middle + 1
        else:
            last = middle
    return first
