"""Trying a game's guide on a few coalitions, before a run relies on it."""

import numpy as np

from apportion.errors import ModelError
from apportion.estimators.guided.rounds import flip_each
from apportion.estimators.journal import Journal
from apportion.estimators.replicates.bits import pack
from apportion.estimators.store import Store
from apportion.estimators.variance import ratio
from apportion.game import Batch, Floats, Game, Pairs

_ROWS, _FLIPS = 4, 3
# The coalitions of the first step, and of a second one if the first is short of a clear share.
_COALITIONS, _CLEAR_SHARE = (16, 48), 0.6


def guide_share(game: Game) -> float:
    """The share of the squared marginal contributions that the guide accounts for, from 0 to 1.

    Raises a ModelError if the guide fails, or comes with other payoffs than the game's own.
    """
    rng, store, products = np.random.default_rng(0), Store(game, Journal()), np.zeros((2, 2))
    pairs = game.pairs(np.unique(np.arange(_ROWS) * game.rows // _ROWS))
    for count in _COALITIONS:
        found = _guides_and_marginals(store, pairs, count, rng)
        products += found @ found.T
        share = float(ratio(max(products[0, 1], 0) ** 2, products[0, 0] * products[1, 1]))
        if share >= _CLEAR_SHARE or not products[0, 0]:
            break
    return share


def _guides_and_marginals(
    store: Store, pairs: Pairs, count: int, rng: np.random.Generator
) -> Floats:
    """(2, flips x outputs), weighted so that their products stand for those of all players."""
    n, lines = store.game.n, np.sort(rng.choice(np.flatnonzero(pairs.weight), count))
    present = rng.random((count, n)) < rng.random((count, 1))
    batch = Batch(pairs.row[lines], pairs.draw[lines], pack(present), n)
    found = store.evaluate(batch._replace(guided=True)).reshape(count, 1 + n, -1)
    # Half of the flips go by the guide, so that the players that matter are among them.
    sizes = np.abs(found[:, 1:]).sum(2)
    sizes = ratio(sizes, sizes.mean(1, keepdims=True)) + pairs.live[lines] + 1e-9
    players = (rng.exponential(size=sizes.shape) / sizes).argsort(1)[:, :_FLIPS].ravel()
    line = np.arange(count).repeat(len(players) // count)
    both = batch.take(np.append(np.arange(count), line))
    signs = flip_each(both.words[count:], players)[:, None]
    payoffs, flipped = np.split(store.evaluate(both), [count])
    # A library may take other kernels while it records gradients, and they round differently.
    if np.abs(payoffs - found[:, 0]).max() > 2e-3 * np.ptp(payoffs) + 1e-5 * np.abs(payoffs).max():
        raise ModelError("The model gives other outputs while gradients are recorded.")
    weights = (pairs.live[lines] / np.sqrt(sizes))[line, players, None]
    return (weights * [found[line, 1 + players], signs * (flipped - payoffs[line])]).reshape(2, -1)
