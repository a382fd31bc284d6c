"""Arithmetic that the samplers' error bars share."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from apportion.game import Floats


def widening(freedom: ArrayLike) -> Floats:
    """The factor on a variance that makes +-1.96 standard errors a 95% Student interval.

    Two degrees of freedom are added, for the pooled guess that steadies each such variance.
    """
    return (stdtrit(np.add(freedom, 2), 0.975) / ndtri(0.975)) ** 2


def small_sample_share(repeats: ArrayLike) -> Floats:
    """A few repeats can agree by chance: this share of the squared values counts as variance."""
    return np.where(np.less(repeats, 12), 2 * 0.3 ** np.asarray(repeats), 0)


def log_binomials(n: int) -> Floats:
    """The logarithm of C(n, k), for k from 0 to n."""
    return np.append(0.0, np.log(np.arange(n, 0, -1) / np.arange(1, n + 1)).cumsum())


def ratio(above: ArrayLike, below: ArrayLike) -> Floats:
    """The quotient, or zero where there is nothing to divide by."""
    return np.divide(above, np.where(np.greater(below, 0), below, np.inf))
