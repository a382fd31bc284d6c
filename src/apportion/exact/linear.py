"""A linear model's game is additive: a player is worth its terms on the row, less their mean."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from apportion.data.cells import Cells, cells_per_row, is_sparse, over_rows, row_batches, stacked
from apportion.estimands import Cardinal, Estimand, RandomOrder
from apportion.estimators.journal import Entry, Journal
from apportion.exact.base import ParsedModel, Pick
from apportion.exact.checks import require_finite
from apportion.exact.references import References
from apportion.game import Floats, Ints


class LinearModel(ParsedModel):
    """A weighted sum of features for each output.

    Parameters
    ----------
    weights : array of shape (features, outputs)
        The coefficients.

    Examples
    --------
    >>> import numpy as np
    >>> from apportion.models import LinearModel
    >>> LinearModel([[2.0], [-1.0]]).predict(np.array([[3.0, 1.0]]))
    array([[5.]])
    """

    route = kind = "linear"
    is_additive = True

    _owners: Ints
    _n: int

    def __init__(self, weights: ArrayLike) -> None:
        self.weights = np.asarray(weights, dtype=np.float64)

    def weighted(self, matrix: Floats) -> Self:
        return type(self)(self.weights @ matrix)

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        model = type(self)(pick(self.weights))
        require_finite("coefficients", model.weights, len(owners), None)
        model._owners, model._n = owners, n
        return model

    def predict(self, features: Cells) -> Floats:
        return features @ self.weights

    def magnitude(self, features: Cells) -> tuple[Floats, int]:
        def sizes(span: slice) -> Floats:
            return abs(features[span]) @ np.abs(self.weights)

        parts = over_rows(sizes, features.shape[0], cells_per_row(features))
        return stacked(parts), len(self.weights)

    def supports(self, estimand: Estimand, is_path: bool) -> bool:
        return pays_own_worth(estimand) and not is_path

    def explain(self, rows: Cells, references: References | None, estimand: Estimand) -> Floats:
        assert references is not None
        means = references.means(references.cells, rows.shape[0] if references.matches else 1)
        return as_values(_worth(rows, means, self.weights, self._owners, self._n), estimand)

    def arrays(self) -> list[np.ndarray]:
        return [self.weights]

    def entries(self) -> list[Entry]:
        return [Entry("coefficients", 0, {"weights": self.weights})]

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        return cls(**journal.at("coefficients")[0].arrays)


def pays_own_worth(estimand: Estimand) -> bool:
    """Whether, in an additive game, it gives each player what that player adds."""
    return isinstance(estimand, Cardinal | RandomOrder)


def as_values(worth: Floats, estimand: Estimand) -> Floats:
    """Each player's worth, then a zero for each interaction."""
    interactions = estimand.term_count(worth.shape[1]) - worth.shape[1]
    return np.pad(worth, ((0, 0), (0, interactions), (0, 0))) if interactions else worth


def _worth(features: Cells, means: Floats, weights: Floats, owners: Ints, n: int) -> Floats:
    """(rows, players, outputs). `means` has one line for all rows, or one for each."""
    worth = np.empty((features.shape[0], n, weights.shape[1]))
    if np.array_equal(owners, np.arange(n)) and not is_sparse(features):

        def fill(span: slice) -> None:
            gaps = features[span] - np.broadcast_to(means, features.shape)[span]
            np.add(gaps[..., None] * weights, 0.0, out=worth[span])  # which turns -0.0 into 0.0

        over_rows(fill, *features.shape)
        return worth
    for output, own in enumerate(weights.T):
        terms = csr_array((own, owners, np.arange(len(own) + 1)), (len(own), n))
        if is_sparse(features):
            worth[..., output] = -(means @ terms)
            stored = (features @ terms).tocoo()
            worth[stored.row, stored.col, output] += stored.data
        else:
            for span in row_batches(len(features), len(owners)):
                gaps = features[span] - np.broadcast_to(means, features.shape)[span]
                worth[span, :, output] = gaps @ terms
    return worth
