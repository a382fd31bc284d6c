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
from apportion.parallel.progress import tracked
from apportion.tables.conditional.base import ColumnSampler, Training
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
        self._fitted = fitted
        self._refits = [refit(targets.sample(taken, seed)) for seed in tracked(seeds, "refits")]
        self._background, self._layout = background, background.layout
        self._coalitions = _coalitions(len(self._layout.players))
        is_drawn = isinstance(fitted, ColumnSampler)
        unexplained = background.approximation.unexplained.mean() if is_drawn else 0
        self._scale = np.sqrt(taken / (count - taken) / (1 - min(unexplained, MOST_UNEXPLAINED)))

    def changes(self, rows: Table, truth: Floats | None) -> Entry:
        """Each refit's payoffs less the fit's own, scaled to the size of the fit's error."""
        # Once every column that the model reads is present, no fit has anything to predict.
        undecided = np.count_nonzero(self._layout.active & ~self._coalitions, axis=1) > 0
        undecided[0] = True  # the empty coalition, even if the model reads nothing
        known = self._coalitions[undecided][:, self._layout.owner]
        own = self._payoffs(self._fitted, rows, known, truth)
        shape = len(rows), len(self._refits), len(undecided), own.shape[2]
        changes = np.zeros(shape, dtype=np.float32)
        for index, refit in enumerate(tracked(self._refits, "refits compared")):
            theirs = self._payoffs(refit, rows, known, truth)
            changes[:, index, undecided] = self._scale * (theirs - own)
        return Entry("refits", 0, {"coalitions": self._coalitions, "changes": changes})

    def _payoffs(self, fit: Fitted, rows: Table, known: Flags, truth: Floats | None) -> Floats:
        """(rows, coalitions, outputs)"""
        if isinstance(fit, MaskedRegression):
            means = fit.crossed_means(rows.matrix, known)
        else:
            noise = normal_draws(Draws(0, len(known), fit.refit_points), fit.width, matched=False)
            targets, sampler = self._background.approximate_targets, fit.coded_as(rows)
            means = drawn_means(sampler, rows.matrix, known, noise, lambda drawn, _: targets(drawn))
        return self._background.payoffs(means, None if truth is None else truth[:, None])


def _coalitions(n: int) -> Flags:
    """Distinct coalitions and their complements: the empty one, single players, random ones."""
    pairs = max(n, min(COALITIONS_PER_PLAYER * n, MOST_COALITIONS) // 2)
    rng = np.random.default_rng(0)
    random = rng.random((4 * pairs, n)).argsort(1) < rng.integers(1, n + 1, (4 * pairs, 1))
    half = np.vstack([np.zeros(n, dtype=bool), np.eye(n, dtype=bool), random])
    half ^= half[:, :1].copy()  # of each pair, the one without the first player
    half = half[np.sort(np.unique(half, axis=0, return_index=True)[1])[: pairs + 1]]
    return np.vstack([half, ~half])
