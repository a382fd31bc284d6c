"""A posterior's values, with variances that allow for its prior being wrong.

The posterior variance is right on average for games drawn from the prior. A real game is not one
of those, and the prior was tuned to the very payoffs that judge it. So the variance is scaled by
how far the payoffs departed from the prior, in several senses.

The shares below were fitted to the errors on `FAMILIAR` in benchmarks/games.py.
benchmarks/surrogate_coverage.py measures the result, on other families too.
"""

import numpy as np

from apportion.estimators.surrogate.posterior import Posterior, Reading
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.surrogate.tuning import JITTER
from apportion.game import Floats

# How many residuals the prior's own scale is worth.
PRIOR_ROWS = 4
# Shares in the variance's scale: of the residuals, their tails, the later payoffs' effect on the
# term and on its peers, and the term's own size.
RESIDUALS, TAILS, OWN_MOVES, PEERS_MOVES, SIZE = 0.65, 4.5, 0.35, 0.45, 0.7
# Shares of variances that are added: the peers' mean, the jitter's, and a rare effect's.
PEERS, ROUNDING, RARE = 0.07, 4.0, 0.4
TINY = 1e-300


def with_bars(
    reader: Reader, posterior: Posterior, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The values and their variances, each (terms, outputs)."""
    count, n = posterior.signs.shape
    reading = posterior.read(rng)
    variances, leverage = reading.variances[:, None], reading.leverage[:, None]
    residuals, spreads = posterior.left_out()
    squares = (residuals / spreads[:, None]) ** 2
    # The first n residuals mostly repeat each other, and a few cannot overrule the prior.
    spare = max(count - n, 0)
    surprise = (spare * squares.mean(0) + PRIOR_ROWS) / (spare + PRIOR_ROWS)
    # Where a few residuals hold most of the squares, the next may be larger still.
    concentration = ((squares / (squares.sum(0) + TINY)) ** 2).sum(0)
    scale = surprise * (RESIDUALS + TAILS * concentration)
    scale = scale + _later_moves(reading, n) + SIZE * _held_back(reading)
    # A player whom the prior takes for idle may only not have shown its interactions yet.
    floor = PEERS * among_peers(variances, n)
    # The jitter smooths over detail as noise would, which limits the fit of a very smooth game.
    floor = floor + ROUNDING * JITTER * posterior.mean_variance * leverage
    # An effect that needs many players at once shows at the ends. If the design keeps away from
    # them, it may also hold for a share of coalitions just too small to be met: one in `count`.
    rare = 0.0 if reader.weighs_ends else RARE * residuals[0] ** 2 * leverage / count
    return reading.values, scale * variances + surprise * floor + rare


def among_peers(numbers: Floats, n: int) -> Floats:
    """(terms, ...) the mean over the n players for a player, and over the pairs for a pair."""
    kinds = [kind for kind in (numbers[:n], numbers[n:]) if len(kind)]
    return np.concatenate([np.broadcast_to(kind.mean(0), kind.shape) for kind in kinds])


def _later_moves(reading: Reading, n: int) -> Floats:
    """How far the later payoffs moved each value, over what was expected before each came.

    The design chose them as the least known, so they test the prior where the errors are.
    """
    later = slice((len(reading.gains) + n) // 2, None)
    squares = reading.gains[later].T ** 2
    moves, expected = squares @ reading.innovations[later] ** 2, squares.sum(1)[:, None] + TINY
    of_peers = among_peers(moves, n) / among_peers(expected, n)
    return OWN_MOVES * moves / expected + PEERS_MOVES * of_peers


def _held_back(reading: Reading) -> Floats:
    """A value's square over what was expected, times the share of its variance that is left.

    A term that comes out large although the prior pulls it to zero is likely larger still.
    """
    explained = np.einsum("ij,ij->j", reading.gains, reading.gains)[:, None] + TINY
    left = reading.variances[:, None]
    return reading.values**2 / explained * (left / (left + explained))
