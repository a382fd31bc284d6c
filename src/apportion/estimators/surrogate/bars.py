"""A posterior's values, with variances that allow for its prior being wrong.

The posterior variance is right on average for games drawn from the prior. A real game is not one
of those, and the prior was tuned to the very payoffs that judge it. So the variance is scaled by
how far the payoffs departed from the prior, in several senses.

The shares below were fitted to the errors on `FAMILIAR` in benchmarks/studies/games.py.
benchmarks/studies/surrogate_coverage.py measures the result, on other families too.
"""

import numpy as np

from apportion.estimators.surrogate.covariance import JITTER
from apportion.estimators.surrogate.posterior import Posterior, ValueUpdates
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Floats

# How many residuals the prior's own scale is worth.
PRIOR_ROWS = 4
# Shares in the variance's scale: of the residuals, their tails, the later payoffs' effect on the
# term and on its peers, and the term's own size.
RESIDUALS, TAILS, OWN_MOVES, PEERS_MOVES, SIZE = 0.65, 4.5, 0.35, 0.45, 0.7
# Shares of variances that are added: the peers' mean, the jitter's, and a rare effect's.
PEERS, ROUNDING, RARE = 0.07, 4.0, 0.2
TINY = 1e-300


def with_bars(
    reader: Reader, posterior: Posterior, rng: np.random.Generator, share: float = 1.0
) -> tuple[Floats, Floats]:
    """The values and their variances, each (terms, outputs)."""
    count, n = posterior.signs.shape
    updates = posterior.read(rng, share)
    variances, leverage = updates.variances[:, None], updates.leverage[:, None]
    residuals, spreads = posterior.left_out()
    squares = (residuals / spreads[:, None]) ** 2
    # The first n residuals mostly repeat each other, and a few cannot overrule the prior.
    spare = max(count - n, 0)
    dispersion = (spare * squares.mean(0) + PRIOR_ROWS) / (spare + PRIOR_ROWS)
    # Where a few residuals hold most of the squares, the next may be larger still.
    concentration = ((squares / (squares.sum(0) + TINY)) ** 2).sum(0)
    scale = dispersion * (RESIDUALS + TAILS * concentration)
    scale = scale + _later_moves(updates, n) + SIZE * _shrinkage(updates)
    # A player whom the prior takes for idle may only not have shown its interactions yet.
    floor = PEERS * among_peers(variances, n)
    # The jitter smooths over detail as noise would, which limits the fit of a very smooth game.
    floor = floor + ROUNDING * JITTER * posterior.mean_variance * leverage
    # An effect that needs many players at once shows at the ends. If the design keeps away from
    # them, it may also hold for a share of coalitions just too small to be met: one in `count`.
    rare = 0.0 if reader.weighs_ends else RARE * residuals[0] ** 2 * leverage / count
    return updates.values, scale * variances + dispersion * floor + rare


def among_peers(numbers: Floats, n: int) -> Floats:
    """(terms, ...) the mean over the n players for a player, and over the pairs for a pair."""
    kinds = [kind for kind in (numbers[:n], numbers[n:]) if len(kind)]
    return np.concatenate([np.broadcast_to(kind.mean(0), kind.shape) for kind in kinds])


def _later_moves(updates: ValueUpdates, n: int) -> Floats:
    """How far the later payoffs moved each value, over what was expected before each came.

    The design chose them as the least known, so they test the prior where the errors are.
    """
    later = slice((len(updates.gains) + n) // 2, None)
    squares = updates.gains[later].T ** 2
    moves, expected = squares @ updates.innovations[later] ** 2, squares.sum(1)[:, None] + TINY
    of_peers = among_peers(moves, n) / among_peers(expected, n)
    return OWN_MOVES * moves / expected + PEERS_MOVES * of_peers


def _shrinkage(updates: ValueUpdates) -> Floats:
    """A value's square over what was expected, times the share of its variance that is left.

    A term that comes out large although the prior pulls it to zero is likely larger still.
    """
    explained = np.einsum("ij,ij->j", updates.gains, updates.gains)[:, None] + TINY
    left = updates.variances[:, None]
    return updates.values**2 / explained * (left / (left + explained))
