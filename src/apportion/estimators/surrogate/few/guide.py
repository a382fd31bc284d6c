"""A game's guide: its guesses (n, outputs) at what each player adds, and the design they allow."""

import numpy as np

from apportion.estimators.entries import GUIDES, holds_means, row_batch
from apportion.estimators.settling import LEADING, scales
from apportion.estimators.store import Store
from apportion.game import Flags, Floats

# So many unsuspected players stay eligible. In a bare prompt, any sentence of the right form helps.
LEAST_OTHERS = 10


def ask_guide(store: Store) -> Floats | None:
    """The guide of a plain game, from the journal or else from the game."""
    game = store.game
    if game.guide_cost and game.draw_kind == "single" and not store.journal.at(GUIDES):
        store.evaluate(row_batch(0, np.ones((1, game.n), dtype=bool))._replace(guided=True))
    return stored_guide(store)


def stored_guide(store: Store) -> Floats | None:
    for entry in filter(holds_means, store.journal.at(GUIDES)):
        guide = entry.arrays["payoffs"][0].reshape(1 + store.game.n, -1)[1:]
        if guide.any():
            return guide.astype(np.float64)
    return None


def thinned(
    coalitions: Flags, guide: Floats, suspects: Floats, spent: int, rng: np.random.Generator
) -> Flags:
    """The coalitions without most of the players that neither guide nor fit suspects.

    A short prompt costs less, and leaves less to explain. Fewer are dropped as calls are `spent`,
    and none from two calls per player on.
    """
    n, outputs = guide.shape
    sizes = _sizes(guide)
    favoured = min(4 + 2 * min(outputs, spent) + spent // 4, int(np.count_nonzero(sizes)))
    kept = np.maximum((sizes / np.sort(sizes)[-favoured]) ** 4, 2 * suspects)
    others = max(spent / 2, LEAST_OTHERS)
    return coalitions & (rng.random(coalitions.shape) < np.maximum(kept, others / n))


def the_rest(guide: Floats, suspects: Floats, rng: np.random.Generator) -> Flags:
    """Two halves of the players that lead in neither guide nor fit.

    A second copy of a leader's fact shows only where the leader is absent.
    """
    half = rng.permutation(len(guide)) % 2 == 0
    return np.array([half, ~half]) & (_sizes(guide) < LEADING) & (suspects < 0.5)


def _sizes(guide: Floats) -> Floats:
    return (np.abs(guide) / scales(guide)).max(1)
