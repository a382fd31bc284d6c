"""The standard error of a fit's values, from how its refits change the payoffs.

The changes are known on a few coalitions. Kernel interpolation extends them to all, and since its
kernel is a product over players, any estimand of the result has a closed form.
"""

import numpy as np

from apportion.errors import ArchiveError
from apportion.estimands import Estimand
from apportion.estimators.journal import Entry
from apportion.estimators.variance import ratio, widening
from apportion.game import Flags, Floats, coalitions_at

# The number of players in a typical interaction of the changes, before any is seen.
ORDER = 1.0
NUGGET = 1e-6
# Refits keep the choices of the first fit, such as its method, and so miss what those add.
MARGIN = 1.1
CALIBRATION_GAMES = 128


def fit_stderr(refits: Entry, estimand: Estimand) -> Floats:
    """(rows, terms, outputs) for a bound estimand."""
    # (k, players) and (rows, refits, k, outputs)
    coalitions, changes = (
        refits.arrays.get(name, np.empty(0)) for name in ("coalitions", "changes")
    )
    is_whole = (coalitions.ndim, changes.ndim) == (2, 4) and changes.shape[2] == len(coalitions)
    if not (is_whole and changes.size and (coalitions.dtype, changes.dtype) == (bool, np.float32)):
        raise ArchiveError("This result's archive is damaged: its 'refits' entry has wrong arrays.")
    weights, count = _weights(coalitions, estimand), changes.shape[1]
    squares = sum((weights @ changes[:, index]) ** 2 for index in range(count))
    return MARGIN * np.sqrt(squares / count * widening(count - 2))


def _weights(coalitions: Flags, estimand: Estimand) -> Floats:
    """(terms, coalitions): the estimand of the game that interpolates payoffs on these."""
    n = coalitions.shape[1]
    if len(coalitions) == 2**n:
        return estimand.coefficients(coalitions).T
    # The kernel is the covariance of the games prod(1 + e_j s_j), with s_j = +-1 for presence and
    # independent e_j of this variance.
    variance, signs = ORDER / n, np.where(coalitions, 1.0, -1.0)
    agreeing = (n + signs @ signs.T) / 2
    kernel = (1 + variance) ** agreeing * (1 - variance) ** (n - agreeing)
    sections = _of_products(estimand, variance * signs)
    weights = np.linalg.solve(kernel + NUGGET * np.eye(len(kernel)), sections).T
    # Interpolation shrinks the terms that few coalitions bear on, such as pairs. Random games
    # with known values show by how much.
    effects = np.sqrt(variance) * np.random.default_rng(0).choice([-1, 1], (CALIBRATION_GAMES, n))
    payoffs = np.array([(1 + own * signs).prod(1) for own in effects])
    true, found = _of_products(estimand, effects), payoffs @ weights.T
    return weights * np.sqrt(ratio((true**2).sum(0), (found**2).sum(0)))[:, None]


def _of_products(estimand: Estimand, effects: Floats) -> Floats:
    """Values (games, terms) of the games prod(1 + effects_j s_j)."""
    if type(estimand).of_products is not Estimand.of_products:
        return estimand.of_products(1 + effects, 1 - effects)
    # An estimand without that formula is only ever solved by enumeration.
    signs = np.where(coalitions_at(np.arange(2 ** effects.shape[1]), effects.shape[1]), 1.0, -1.0)
    return np.hstack([estimand.of_table((1 + own * signs).prod(1)[:, None]) for own in effects]).T
