"""What a surrogate expects of a game before its weights are tuned."""

from typing import NamedTuple

import numpy as np

from apportion.estimators.surrogate.kernels import (
    REACH,
    Kernel,
    ProductKernel,
    WhiteKernel,
    curves,
    extremes,
    walsh,
)
from apportion.estimators.surrogate.parts import EVEN, ODD, GamePart, as_signs
from apportion.estimators.surrogate.pilot import LINK_SPREADS, derivative, fit_link
from apportion.estimators.surrogate.reader import Reader, RidgeFunction
from apportion.game import Floats

LINK_ROWS = 2048
# A link is fitted to the payoffs that then judge it, so it must leave at most this share of the
# linear fit's squared error.
MOST_LEFT_BY_LINK = 0.6


class WeightedKernel(NamedTuple):
    """A kernel and its weight, in units of the variance that a linear fit leaves."""

    kernel: Kernel
    parity: int
    weight: float
    family: str  # shared with its twin of the other parity


Prior = list[WeightedKernel]


def kernels_of(prior: Prior, parities: tuple[int, ...]) -> Prior:
    return [component for component in prior if component.parity in parities]


def weights_of(prior: Prior) -> Floats:
    return np.array([component.weight for component in prior])


def relevance_of(prior: Prior) -> Floats:
    return next(x.kernel.relevance for x in prior if isinstance(x.kernel, ProductKernel))


def relevance_from(strengths: Floats) -> Floats:
    """Each player's expected share in the interactions, given its mean square slope."""
    shares = (strengths + 0.002 * strengths.mean()) ** 0.45
    return shares / shares.sum()


def basic_prior(reader: Reader, score: Floats, strengths: Floats, trust: float) -> Prior:
    """Linear terms with mean squares `trust * strengths`, effects of size, and interactions."""
    n = reader.n
    players, relevance = np.eye(n, dtype=bool), relevance_from(strengths)
    by_size = np.full(n, 1 / n)
    rates = np.array([1.5, 4.0, 10.0, 25.0])
    sizes = RidgeFunction(by_size, rates, 2 * np.exp(-rates))
    # Texts and votes change fastest near the empty and the full coalition.
    ends = extremes(by_size)
    tilt = RidgeFunction(by_size, np.array([2.0]), np.array([0.5]))
    constant = walsh(reader, np.zeros((1, n), dtype=bool), np.ones(1), EVEN)
    linear = walsh(reader, players, np.sqrt(strengths + strengths.mean() / 2 + 1 / n), ODD)
    prior = [
        WeightedKernel(constant, EVEN, 100.0, "level"),
        WeightedKernel(linear, ODD, trust, "linear"),
    ]
    for parity in (ODD, EVEN):
        kernels: dict[str, tuple[Kernel, float]] = {
            "size": (curves(reader, sizes, parity), 0.01),
            "slopes by size": (walsh(reader, players, relevance**0.5, parity, tilt), 0.01),
            "low orders": (ProductKernel(reader, parity, REACH, None, relevance), 0.2),
            "high orders": (ProductKernel(reader, parity, 3 * REACH, None, relevance), 0.3),
            "near the ends": (ProductKernel(reader, parity, 3 * REACH, ends, relevance), 0.02),
            "noise": (WhiteKernel(reader, parity, None), 0.03),
            "noise near the ends": (WhiteKernel(reader, parity, ends), 0.002),
            "noise at extreme scores": (WhiteKernel(reader, parity, extremes(score)), 0.002),
        }
        share = 0.6 if parity == ODD else 1.0  # the odd part starts at order 3, the even at 2
        prior += [WeightedKernel(k, parity, share * w, name) for name, (k, w) in kernels.items()]
    return prior


def link_prior(
    reader: Reader, parts: list[GamePart], leading: Floats, start: Floats, variances: Floats
) -> Prior:
    """Functions of a learnt score, and the first-order effects of an error in its weights.

    `start` holds the linear slopes of the outputs' `leading` mixture.
    """
    if not reader.takes_complex or not np.abs(start).max() > 1e-6:
        return []
    spreads = np.sqrt(variances @ leading**2 + 0.1 * start**2 + 0.01 * np.mean(start**2))
    thinned = [part.thinned(max(LINK_ROWS, 3 * reader.n)) for part in parts]
    single = [part._replace(payoffs=part.payoffs @ leading[:, None]) for part in thinned]
    link, left = fit_link(single, start, spreads)
    if left > MOST_LEFT_BY_LINK:
        return []
    slope = derivative(link)
    steepness = np.sqrt(np.mean(slope.at(as_signs(thinned[0].coalitions)) ** 2)) + 1e-12
    slope = slope._replace(heights=slope.heights / steepness)
    players, scales = np.eye(reader.n, dtype=bool), spreads / np.linalg.norm(spreads)
    prior = []
    for parity, phase in ((ODD, -1j), (EVEN, 1.0)):
        bends = curves(reader, link._replace(heights=phase * LINK_SPREADS), parity)
        prior += [
            WeightedKernel(bends, parity, 3.0, "link"),
            WeightedKernel(walsh(reader, players, scales, parity, slope), parity, 0.3, "score"),
        ]
    return prior
