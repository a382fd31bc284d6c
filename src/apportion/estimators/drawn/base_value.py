"""Drawing the empty coalition's payoff, where a game gives it an infinite standard error.

It has a sample of its own, so that rows keep one base value however soon each of them stops.
"""

import numpy as np

from apportion.estimators.base import Stopping
from apportion.estimators.drawn.store import Request, Store
from apportion.estimators.variance import widening
from apportion.game import Draws, Ends, RandomGame

# The sample is this many independent blocks, each of at most this many draws.
BLOCKS, MOST_POINTS = 8, 1 << 15
# It takes one unit of the budget, or this share if that is more.
BUDGET_SHARE = 1 / 16
# Its error need not be below this share of what a tolerance allows to values of the usual size.
TOLERANCE_SHARE = 0.1
# However loose the tolerance, a block has this many draws if the budget allows.
USEFUL_POINTS = 128


def base_value_draws(game: RandomGame, stopping: Stopping) -> int:
    """The size of the sample, or 0 where the game knows its base value."""
    if np.isfinite(game.ends().empty_stderr).all():
        return 0
    points = game.unit * max(1, stopping.budget * BUDGET_SHARE) / BLOCKS
    if stopping.tolerance:
        # Each of n values takes about 1 / n of the error, so their norm takes 1 / sqrt(n) of it.
        allowed = max(TOLERANCE_SHARE * stopping.tolerance, 1e-6)
        points = min(points, max(allowed**-2 / game.n / BLOCKS, USEFUL_POINTS))
    return BLOCKS << int(np.log2(np.clip(points, 2, MOST_POINTS)))


def drawn_ends(game: RandomGame, draws: int, seed: int, store: Store) -> Ends:
    ends = game.ends()
    points, rows = draws // BLOCKS, np.arange(len(ends.full))
    nobody, part = np.zeros((1, game.n), dtype=bool), np.zeros(1, dtype=np.intp)
    keys = np.random.SeedSequence(seed, spawn_key=[0]).generate_state(BLOCKS, np.uint64)
    means = np.empty((BLOCKS, *ends.full.shape))
    for block, key in enumerate(keys.tolist()):
        for at, payoffs in store.payoffs(Request(nobody, Draws(key, 1, points), part), rows):
            means[block, at] = payoffs[:, 0]
    variance = means.var(0, ddof=1) / BLOCKS * widening(BLOCKS - 3)
    # Blocks that happen to agree do not make the mean exact.
    stderr = np.maximum(np.sqrt(variance), np.finfo(float).tiny)
    return Ends(means.mean(0), stderr, ends.full)
