"""Drawing the empty coalition's payoff, where a game does not know it.

It has a sample of its own, so that rows keep one base value however soon each of them stops.
"""

import numpy as np

from apportion.estimators.base import Stopping
from apportion.estimators.drawn.replicate import shared_payoffs
from apportion.estimators.replicates.bits import pack
from apportion.estimators.store import Store
from apportion.estimators.variance import widening
from apportion.game import Draws, Floats, Game

# The sample is this many independent blocks, each of at most this many draws.
BLOCKS, MOST_POINTS = 8, 1 << 15
# It takes one unit of the budget, or this share if that is more.
BUDGET_SHARE = 1 / 16
# Its error need not be below this share of what a tolerance allows to values of the usual size.
TOLERANCE_SHARE = 0.1
# However loose the tolerance, a block has this many draws if the budget allows.
USEFUL_POINTS = 128


def base_value_draws(game: Game, stopping: Stopping) -> int:
    """The size of the sample, or 0 where the game knows its base value."""
    if game.knows_base_value:
        return 0
    points = game.draws * max(1, stopping.budget * BUDGET_SHARE) / BLOCKS
    if stopping.tolerance:
        # Each of n values takes about 1 / n of the error, so their norm takes 1 / sqrt(n) of it.
        allowed = max(TOLERANCE_SHARE * stopping.tolerance, 1e-6)
        points = min(points, max(allowed**-2 / game.n / BLOCKS, USEFUL_POINTS))
    return BLOCKS << int(np.log2(np.clip(points, 2, MOST_POINTS)))


def drawn_base_value(store: Store, draws: int, seed: int) -> tuple[Floats, Floats]:
    """Each row's base value (rows, outputs), and its standard error."""
    game, part = store.game, np.zeros(1, dtype=np.intp)
    request = np.arange(game.rows), pack(np.zeros((1, game.n), dtype=bool)), part
    keys = np.random.SeedSequence(seed, spawn_key=[0]).generate_state(BLOCKS, np.uint64).tolist()
    blocks = (Draws(key, 1, draws // BLOCKS) for key in keys)
    means = np.array([shared_payoffs(store, *request, block)[:, 0] for block in blocks])
    variance = means.var(0, ddof=1) / BLOCKS * widening(BLOCKS - 3)
    # Blocks that happen to agree do not make the mean exact.
    return means.mean(0), np.maximum(np.sqrt(variance), np.finfo(float).tiny)
