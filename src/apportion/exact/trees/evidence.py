"""Parsed trees with the rows that they are asked about: enough for any semivalue or interaction."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from apportion.core.manifest import Manifest
from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.exact.trees.ensemble import Ensemble
from apportion.exact.trees.forest import Forest
from apportion.exact.trees.query import Query
from apportion.exact.trees.soundness import require, soundly_stored
from apportion.exact.trees.well_formed import has_chances
from apportion.game import Floats


@dataclass(frozen=True, eq=False)
class ParsedTrees(ABC):
    kind: ClassVar[str]

    query: Query

    @abstractmethod
    def supports(self, estimand: Estimand) -> bool: ...

    @abstractmethod
    def compute(self, estimand: Estimand) -> Solution: ...

    @abstractmethod
    def predict(self, features: Floats) -> Floats:
        """The trees' sums (rows, outputs), without the model's offset."""

    @abstractmethod
    def entries(self) -> list[Entry]: ...

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        if estimator not in (None, "auto", "tree") or not self.supports(estimand):
            raise BudgetError(
                "This result keeps parsed trees, which give semivalues and pairwise interactions "
                f"by the tree route. For {estimand.name} by {estimator or 'another route'}, call "
                "ap.explain again with a background."
            )
        with soundly_stored("trees"):
            require(self.query.n == len(manifest.players), "they are for other players")
        return self.compute(estimand)

    def confirmed(self, path_means: Floats, largest: Floats) -> Self:
        """The trees must give the stored gap between each row's prediction and its base value.

        The arguments hold, per output, the mean by training cover and the sum of largest leaves.
        """
        _, _, rows, references, base_value, prediction = self.query
        require(len(largest) == prediction.shape[1], "outputs are missing")
        means = path_means
        if references is not None:
            means = references.means(self.predict(references.matrix), len(rows))
        error = np.abs(self.predict(rows) - means - (prediction - base_value))
        size = np.abs(base_value) + np.abs(prediction) + largest
        require((error <= 1e-9 * size).all(), "they do not give the stored predictions")
        return self


@dataclass(frozen=True, eq=False)
class TreeEvidence(ParsedTrees):
    kind: ClassVar[str] = "tree"

    ensembles: list[Ensemble]  # one per output

    def supports(self, estimand: Estimand) -> bool:
        return isinstance(estimand, Diagonal)

    def compute(self, estimand: Estimand) -> Solution:
        assert isinstance(estimand, Diagonal)
        _, n, rows, references, base_value, prediction = self.query
        values = np.zeros((len(rows), estimand.term_count(n), len(self.ensembles)))
        for output, ensemble in enumerate(self.ensembles):
            ensemble.explain(rows, references, estimand, values[..., output], n)
        return Solution("tree", values, None, base_value, prediction)

    def predict(self, features: Floats) -> Floats:
        return np.stack([ensemble.predict(features) for ensemble in self.ensembles], axis=1)

    def entries(self) -> list[Entry]:
        forests = (Entry("forest", o, e.forest._asdict()) for o, e in enumerate(self.ensembles))
        return [Entry("tree-game", 0, self.query.arrays()), *forests]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        with soundly_stored("trees"):
            query = Query.from_arrays(journal.at("tree-game")[0].arrays)
            forests = [Forest(**journal.at("forest", o)[0].arrays) for o in journal.rows("forest")]
            ensembles = [Ensemble(forest, query.owners, 1 / len(forests)) for forest in forests]
            if query.references is None:
                require(all(map(has_chances, forests)), "the shares are not chances")
            paths = [ensemble.paths for ensemble in ensembles]
            means, largest = np.reshape([(p.mean.sum(), p.largest.sum()) for p in paths], (-1, 2)).T
            return cls(query, ensembles).confirmed(means, largest)
