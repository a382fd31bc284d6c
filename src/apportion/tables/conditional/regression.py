"""One regression of the model's outcome on rows with random players masked.

Least squares makes it estimate the mean outcome given whatever is left, so it needs no draws.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from apportion.data.cells import row_batches
from apportion.game import Flags, Floats, Ints
from apportion.parallel.threads import capped
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.bins import Bins

# Each row is masked this many times, or fewer where that would pass the total; always once.
MASKS_PER_ROW, MASKED_ROWS = 16, 60_000


def random_masks(rng: np.random.Generator, count: int, owner: Ints) -> Flags:
    """The columns of coalitions of 1 to n - 1 players, all sizes alike, as Shapley weighs them."""
    n = int(owner.max()) + 1
    sizes = rng.integers(1, max(n, 2), (count, 1))
    return (rng.random((count, n)).argsort(1) < sizes)[:, owner]


class MaskedRegression:
    def __init__(self, training: Training, owner: Ints) -> None:
        """`owner` is the player of each column."""
        matrix = training.table.matrix
        self._bins, self._mean = Bins(training.table), training.mean
        finite = np.where(np.isfinite(matrix), matrix, 0)
        self._low, self._high = finite.min(0), finite.max(0)
        masks = min(MASKS_PER_ROW, -(-MASKED_ROWS // len(matrix)))
        row = training.resampled(masks * len(matrix))
        known = random_masks(np.random.default_rng(0), len(row), owner)
        features = self._masked(matrix[row], known)
        # A leaf must span many rows, and not just the masked copies of one.
        least = int(len(row) / np.sqrt(training.size))
        settings = {"max_iter": 120, "min_samples_leaf": least, "early_stopping": False}
        # Its threads meet at every split, which takes many times longer if a core is busy.
        with capped(1 if len(row) <= 2 * MASKED_ROWS else None):
            self._regressions = [
                HistGradientBoostingRegressor(
                    categorical_features=self._bins.is_category, random_state=0, **settings
                ).fit(features, outcome[row])
                for outcome in training.outcomes.T
            ]

    def means(self, rows: Floats, known: Flags) -> Floats:
        """The mean outcomes (k, outputs) given the `known` (k, columns) of each of `rows`."""
        features = self._masked(rows, known)
        means = np.stack([regression.predict(features) for regression in self._regressions], axis=1)
        return np.where(known.any(1, keepdims=True), means, self._mean)

    def crossed_means(self, rows: Floats, known: Flags) -> Floats:
        """(rows, k, outputs) for every row with every line of `known` (k, columns)."""
        parts = (
            self.means(block.repeat(len(known), axis=0), np.tile(known, (len(block), 1)))
            for block in (rows[span] for span in row_batches(len(rows), known.size))
        )
        return np.concatenate(list(parts)).reshape(len(rows), len(known), -1)

    def _masked(self, rows: Floats, known: Flags) -> Floats:
        """NaN stands for an absent column, so a missing number goes below all others."""
        below = self._low - 1 - (self._high - self._low)
        numbers = np.where(np.isnan(rows), below, rows.clip(self._low, self._high))
        values = np.where(self._bins.is_category, self._bins.of(rows), numbers)
        return np.where(known, values, np.nan)
