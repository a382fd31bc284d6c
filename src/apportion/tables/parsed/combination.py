"""The tree route for symmetric trees whose statistics combine columns."""

from apportion.core.manifest import fingerprint
from apportion.estimands import Estimand
from apportion.exact.combinations.evidence import CombinationEvidence
from apportion.exact.combinations.interventional import InterventionalGame
from apportion.exact.combinations.path import PathGame
from apportion.exact.combinations.symmetric import SymmetricModel
from apportion.exact.references import Matches
from apportion.game import Floats
from apportion.models.base import Model, Parsed
from apportion.tables.layout import Layout
from apportion.tables.parsed.route import ExactRoute
from apportion.tables.scales import Outputs


class CombinationRoute(ExactRoute):
    name = "tree"

    def __init__(self, model: Model, parsed: Parsed, outputs: Outputs, layout: Layout) -> None:
        super().__init__(model, parsed, outputs, layout)
        assert isinstance(parsed.terms, SymmetricModel)
        self.symmetric = parsed.terms.with_values(outputs.pick(parsed.terms.trees.values.T).T)
        trees, splits = self.symmetric.trees, self.symmetric.splits
        self.fingerprint = fingerprint(self.offsets, *trees, *splits, *self.symmetric.statistics)
        self.game = InterventionalGame(self.symmetric, self.owners, len(layout.players))
        self.path = PathGame(self.symmetric, self.owners, len(layout.players))
        self._allowed = self._rounding_of_trees(self.symmetric.largest)

    def supports(self, estimand: Estimand) -> bool:
        return self.game.supports(estimand)

    def scores(self, features: Floats) -> Floats:
        return self.symmetric.predict(features) + self.offsets

    def _rounding(self, features: Floats) -> Floats:
        return self._allowed

    def _evidence(
        self, features: Floats, prediction: Floats, matches: Matches | None
    ) -> CombinationEvidence:
        query = self._query(features, prediction, matches, self.symmetric.means)
        return CombinationEvidence(query, self.path if self.references is None else self.game)
