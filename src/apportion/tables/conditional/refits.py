"""How much the payoffs change when the conditional model is fitted to part of the background.

A fit to m of the n rows differs from the fit to all of them with n / m - 1 times the variance of
the latter (the delete-d jackknife). Every fit draws with the same noise, and the draws are scored
by an approximation of the explained model, so this makes no model call.
"""

from collections.abc import Callable

import numpy as np

from apportion.data.noise import normal_draws
from apportion.data.table import Table
from apportion.estimators.journal import Entry
from apportion.game import Draws, Flags, Floats
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.games import drawn_means
from apportion.tables.conditional.methods import Fitted
from apportion.tables.conditional.regression import MaskedRegression
from apportion.tables.conditional.scored import ScoredBackground

# The regression is slow to fit, so it has fewer refits, and wider error bars.
REFITS, REGRESSION_REFITS = 8, 4
# A refit takes a quarter of the rows, within these bounds, and never more than half.
FEWEST_ROWS, MOST_ROWS = 500, 4096
# The coalitions that are compared, for each player and in all.
COALITIONS_PER_PLAYER, MOST_COALITIONS = 8, 1024
# The changes are scaled up for what the approximation leaves out, to at most this share.
MOST_UNEXPLAINED = 0.75


class Refits:
    def __init__(
        self, fitted: Fitted, refit: Callable[[Training], Fitted], background: ScoredBackground
    ) -> None:
        """`refit` fits the method of `fitted` to some rows. The background needs two or more."""
        targets, count = background.targets, len(background.table)
        taken = min(count // 2, int(np.clip(count // 4, FEWEST_ROWS, MOST_ROWS)))
        seeds = range(REGRESSION_REFITS if isinstance(fitted, MaskedRegression) else REFITS)
        self._fits = [fitted, *(refit(targets.sample(taken, seed)) for seed in seeds)]
        self._background, self._layout = background, background.layout
        self._coalitions = _coalitions(len(self._layout.players))
        self._scale = np.sqrt(taken / (count - taken))
        if not isinstance(fitted, MaskedRegression):
            self._scale /= np.sqrt(
                1 - min(self._background.approximation.unexplained.mean(), MOST_UNEXPLAINED)
            )

    def changes(self, rows: Table, truth: Floats | None) -> Entry:
        """Each refit's payoffs less the fit's own, scaled to the size of the fit's error."""
        # Once every column that the model reads is present, no fit has anything to predict.
        undecided = (self._layout.active & ~self._coalitions).any(1)
        known = self._coalitions[undecided][:, self._layout.owner]
        payoffs = (
            self._background.payoffs(
                self._means(fit, rows, known), None if truth is None else truth[:, None]
            )
            for fit in self._fits
        )
        own = next(payoffs)
        changes = np.zeros(
            (len(rows), len(self._fits) - 1, len(undecided), own.shape[2]), dtype=np.float32
        )
        for index, theirs in enumerate(payoffs):
            changes[:, index, undecided] = self._scale * (theirs - own)
        return Entry("refits", 0, {"coalitions": self._coalitions, "changes": changes})

    def _means(self, fit: Fitted, rows: Table, known: Flags) -> Floats:
        """(rows, coalitions, targets)"""
        if isinstance(fit, MaskedRegression):
            return fit.crossed_means(rows.matrix, known)
        draws = Draws(0, len(known), fit.refit_points)
        noise = normal_draws(draws, fit.width, matched=False)
        return drawn_means(
            fit.coded_as(rows),
            rows.matrix,
            known,
            noise,
            lambda drawn, _: self._background.approximate_targets(drawn),
        )


def _coalitions(n: int) -> Flags:
    """Distinct coalitions and their complements: none, each single player, then random ones."""
    rng, count = (
        np.random.default_rng(0),
        max(n, min(COALITIONS_PER_PLAYER * n, MOST_COALITIONS) // 2),
    )
    sizes = rng.integers(1, n + 1, (4 * count, 1))
    half = np.vstack(
        [
            np.zeros(n, dtype=bool),
            np.eye(n, dtype=bool),
            rng.random((4 * count, n)).argsort(1) < sizes,
        ]
    )
    half ^= half[:, :1]  # of each pair, the one without the first player
    half = half[np.sort(np.unique(half, axis=0, return_index=True)[1])[: count + 1]]
    return np.vstack([half, ~half])
