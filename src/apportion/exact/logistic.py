"""The logistic function, vectorised. A call of exp takes longer than a score in a pair's table."""

from collections.abc import Callable
from math import factorial

import numpy as np

from apportion.exact.trees.simd import at_most, filled, load, store, where
from apportion.game import Floats
from apportion.parallel.compiled import allocates_nothing, kernel

# The input's length must be a multiple of this.
LOGISTIC_BLOCK = 32
# exp(x) is taken as exp(x / 2^_SQUARINGS), from its series, squared that often.
_SQUARINGS, _SERIES = 7, tuple(1 / factorial(degree) for degree in range(7, -1, -1))


def padded(count: int) -> int:
    return -(-count // LOGISTIC_BLOCK) * LOGISTIC_BLOCK


def logistic(scores: Floats) -> Floats:
    """Of the first line of `scores` (1, padded), which it overwrites."""
    logistic_in_place(scores[0], 1.0, 0.0)
    return scores[0]


def both_classes(raw: Floats, chance: Callable[[Floats], Floats] = logistic) -> Floats:
    """The probabilities (k, 2) from raw scores (k, any). `chance` is as `Link.chance`."""
    lines = np.empty((raw.shape[1] + 1, padded(len(raw))))
    lines[1:, len(raw) :] = 0
    lines[1:, : len(raw)] = raw.T
    np.subtract(1, chance(lines[1:]), out=lines[0])
    return lines[:2, : len(raw)].T


@kernel
@allocates_nothing
def logistic_in_place(scores: Floats, slope: float, offset: float) -> None:
    """Of `slope` times each score plus `offset`, to within 1e-13."""
    for start in range(0, len(scores), LOGISTIC_BLOCK):
        x = load(scores, start, LOGISTIC_BLOCK) * (-slope / 2**_SQUARINGS) + -offset / 2**_SQUARINGS
        x = where(at_most(x, -1.0), -1.0, x)  # further down the series would rise again
        odds = filled(_SERIES[0], LOGISTIC_BLOCK)
        for degree in range(1, len(_SERIES)):
            odds = odds * x + _SERIES[degree]
        for _ in range(_SQUARINGS):
            odds = odds * odds
        store(scores, start, filled(1.0, LOGISTIC_BLOCK) / (odds + 1.0))
