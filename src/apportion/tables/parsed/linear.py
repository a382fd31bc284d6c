"""A linear model's game is additive: a player is worth its terms on the row, less their mean."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from apportion.core.manifest import Manifest, fingerprint
from apportion.data.cells import (
    Cells,
    cells_per_row,
    is_sparse,
    over_rows,
    row_batches,
    stacked,
)
from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand, RandomOrder
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.exact.references import Matches
from apportion.exact.trees.soundness import require, require_finite, soundly_stored
from apportion.game import Floats, Ints
from apportion.models.base import Model, Parsed
from apportion.tables.layout import Layout
from apportion.tables.parsed.route import ExactRoute, damage_explained
from apportion.tables.scales import Outputs


def pays_own_worth(estimand: Estimand) -> bool:
    """Whether, in an additive game, it gives each player what that player adds."""
    return isinstance(estimand, Diagonal | RandomOrder)


def worth_of(features: Cells, means: Floats, weights: Floats, owners: Ints, n: int) -> Floats:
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


@dataclass(frozen=True, eq=False)
class LinearEvidence:
    kind: ClassVar[str] = "linear"

    worth: Floats  # (rows, players, outputs)
    base_value: Floats
    prediction: Floats

    def compute(self, estimand: Estimand) -> Solution:
        n = self.worth.shape[1]
        pairs = estimand.term_count(n) - n
        values = np.pad(self.worth, ((0, 0), (0, pairs), (0, 0))) if pairs else self.worth
        return Solution("linear", values, None, self.base_value, self.prediction)

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        if estimator not in (None, "auto", "linear") or not pays_own_worth(estimand):
            raise BudgetError(
                f"This result keeps a linear model's terms, and no evaluations. For "
                f"{estimand.name} by {estimator or 'another route'}, call ap.explain again."
            )
        with soundly_stored("linear terms"):
            require(self.worth.shape[1] == len(manifest.players), "they are for other players")
        return self.compute(estimand)

    def entries(self) -> list[Entry]:
        return [Entry("linear-game", 0, dict(vars(self)))]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        with soundly_stored("linear terms"):
            evidence = cls(**journal.at("linear-game")[0].arrays)
            require_finite("worth", evidence.worth, None, None, None)
            rows, _, outputs = evidence.worth.shape
            for end in (evidence.base_value, evidence.prediction):
                require_finite("base_value or prediction", end, rows, outputs)
        return evidence


class LinearRoute(ExactRoute):
    name = "linear"

    def __init__(self, model: Model, parsed: Parsed, outputs: Outputs, layout: Layout) -> None:
        super().__init__(model, parsed, outputs, layout)
        self.weights = outputs.pick(np.asarray(parsed.terms))
        with damage_explained():
            require_finite("coefficients", self.weights, len(self.owners), None)
        self.fingerprint = fingerprint(self.offsets, self.weights)

    def supports(self, estimand: Estimand) -> bool:
        return pays_own_worth(estimand)

    def scores(self, features: Cells) -> Floats:
        return features @ self.weights + self.offsets

    def _rounding(self, features: Cells) -> Floats:
        def sizes(span: slice) -> Floats:
            return abs(features[span]) @ np.abs(self.weights)

        parts = over_rows(sizes, features.shape[0], cells_per_row(features))
        size = stacked(parts) + np.abs(self.offsets) + self._link_rounding
        return size * (4 + np.sqrt(len(self.weights)))

    def _evidence(
        self, features: Cells, prediction: Floats, matches: Matches | None
    ) -> LinearEvidence:
        rows, n = features.shape[0], len(self.layout.players)
        means = self._means(self.reference_features, rows if matches else 1, matches)
        worth = worth_of(features, means, self.weights, self.owners, n)
        return LinearEvidence(worth, self._means(self.reference_scores, rows, matches), prediction)
