"""The logistic function, vectorised. A call of exp takes longer than a score in a pair's table."""

from math import factorial

import numpy as np

from apportion.exact.trees.simd import at, at_most, filled, load, put, store, where
from apportion.game import Floats
from apportion.parallel.compiled import allocates_nothing, kernel

# The input's length must be a multiple of this.
LOGISTIC_BLOCK = 32
# exp(x) is taken as exp(x / 2^_SQUARINGS), from its series, squared that often.
_SQUARINGS, _SERIES = 7, tuple(1 / factorial(degree) for degree in range(7, -1, -1))


def padded(count: int) -> int:
    return -(-count // LOGISTIC_BLOCK) * LOGISTIC_BLOCK


def both_classes(log_odds: Floats) -> Floats:
    """The probabilities (k, 2) from the second class's log-odds (k, 1)."""
    both = np.empty((2, padded(len(log_odds))))
    both[1, len(log_odds) :] = 0
    both[1, : len(log_odds)] = log_odds[:, 0]
    logistic_in_place(both[1], 1.0)
    np.subtract(1, both[1], out=both[0])
    return both.T[: len(log_odds)]


@kernel
@allocates_nothing
def logistic_in_place(scores: Floats, sign: float) -> None:
    """Of `sign` times each score, to within 1e-13."""
    for start in range(0, len(scores), LOGISTIC_BLOCK):
        x = load(scores, start, LOGISTIC_BLOCK) * (-sign / 2**_SQUARINGS)
        x = where(at_most(x, -1.0), -1.0, x)  # further down the series would rise again
        odds = filled(_SERIES[0], LOGISTIC_BLOCK)
        for degree in range(1, len(_SERIES)):
            odds = odds * x + _SERIES[degree]
        for _ in range(_SQUARINGS):
            odds = odds * odds
        store(scores, start, odds + 1.0)
    for place in range(len(scores)):
        put(scores, place, 1 / at(scores, place))
