"""The route through trees whose splits each test one player."""

from functools import cached_property

import numpy as np

from apportion.core.manifest import fingerprint
from apportion.estimands import Diagonal, Estimand
from apportion.exact.references import Matches
from apportion.exact.trees.ensemble import Ensemble
from apportion.exact.trees.evidence import TreeEvidence
from apportion.exact.trees.well_formed import has_chances
from apportion.game import Floats
from apportion.models.base import Model, Parsed, Unreadable
from apportion.tables.layout import Layout
from apportion.tables.parsed.route import ExactRoute, damage_explained
from apportion.tables.scales import Outputs


class TreeRoute(ExactRoute):
    name = "tree"

    def __init__(self, model: Model, parsed: Parsed, outputs: Outputs, layout: Layout) -> None:
        super().__init__(model, parsed, outputs, layout)
        assert isinstance(parsed.terms, list)
        forests = [parsed.terms[column] for column in outputs.columns]
        if outputs.negated:
            forests = [forest._replace(value=-forest.value) for forest in forests]
        with damage_explained():
            self.ensembles = [Ensemble(forest, self.owners, 1 / len(forests)) for forest in forests]
        self.fingerprint = fingerprint(self.offsets, *(a for f in forests for a in f))
        self._allowed = self._rounding_of_trees(e.paths.largest for e in self.ensembles)

    def supports(self, estimand: Estimand) -> bool:
        return isinstance(estimand, Diagonal)

    @cached_property
    def _has_chances(self) -> bool:
        return all(has_chances(ensemble.forest) for ensemble in self.ensembles)

    def scores(self, features: Floats) -> Floats:
        totals = np.stack([ensemble.predict(features) for ensemble in self.ensembles], axis=1)
        return totals + self.offsets

    def _rounding(self, features: Floats) -> Floats:
        return self._allowed

    def _evidence(
        self, features: Floats, prediction: Floats, matches: Matches | None
    ) -> TreeEvidence:
        if self.references is None and not self._has_chances:
            raise Unreadable("the training covers of its nodes are not weights")
        means = np.array([ensemble.paths.mean.sum() for ensemble in self.ensembles])
        return TreeEvidence(self._query(features, prediction, matches, means), self.ensembles)
