"""Standard normal draws whose errors cancel: quasi-random, antithetic and moment-matched."""

import numpy as np
from scipy.special import ndtri

from apportion.game import Draws, Floats

# Matching moments biases a mean by about the square of the error that it removes. With this many
# points for each dimension, that is lost in the error that remains.
MATCHED_POINTS = 16


def normal_draws(draws: Draws, width: int, matched: bool = True) -> Floats:
    """(parts, points, width). The second half of each part mirrors the first."""
    rng, count = np.random.default_rng(draws.key), draws.parts * draws.points // 2
    if count >= 4 * width:
        from scipy.stats.qmc import Sobol

        grid = Sobol(width, bits=30, seed=rng).random_base2((count - 1).bit_length())[:count]
        half = ndtri(grid + 2.0**-31)
    else:
        # So few Sobol points repeat across dimensions. These and their mirrors fill each stratum.
        strata = rng.random((count, width)).argsort(0) + 1 - rng.random((count, width))
        half = ndtri(strata / (2 * count)) * rng.choice([-1.0, 1.0], (count, width))
    if matched and 2 * count >= MATCHED_POINTS * width:
        spreads, axes = np.linalg.eigh(half.T @ half / count)
        half = half @ (axes / np.sqrt(spreads)) @ axes.T
    half = half.reshape(draws.parts, -1, width)
    return np.concatenate([half, -half], axis=1)


def square_root(cov: Floats) -> Floats:
    """R with R'R = cov, which may be singular. Each column follows its own draw most closely."""
    scale = np.sqrt(cov.diagonal())
    spreads, axes = np.linalg.eigh(cov / np.outer(*2 * [np.where(scale > 0, scale, 1)]))
    return (axes * np.sqrt(np.where(spreads > 1e-13, spreads, 0))) @ axes.T * scale
