"""Symmetric trees whose statistics combine columns, as a parsed model."""

from typing import Self

import numpy as np

from apportion.estimands import Diagonal, Estimand
from apportion.estimators.journal import Entry, Journal
from apportion.exact.base import ParsedModel, Pick
from apportion.exact.combinations.interventional import InterventionalGame
from apportion.exact.combinations.path import PathGame
from apportion.exact.combinations.statistics import Statistics
from apportion.exact.combinations.symmetric import Splits, SymmetricModel, Trees
from apportion.exact.references import References
from apportion.game import Floats, Ints

_TOPIC = "symmetric-trees"


class CombinationModel(SymmetricModel, ParsedModel):
    route, kind = "tree", "combination"

    _interventional: InterventionalGame
    _path: PathGame

    def weighted(self, matrix: Floats) -> Self:
        trees = self.trees._replace(values=matrix.T @ self.trees.values)
        return type(self)(trees, self.splits, self.statistics, self.width)

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        trees = self.trees._replace(values=pick(self.trees.values.T).T)
        model = type(self)(trees, self.splits, self.statistics, self.width)
        model._interventional = InterventionalGame(model, owners, n)
        model._path = PathGame(model, owners, n)
        return model

    def magnitude(self, features: Floats) -> tuple[Floats, int]:
        return self.largest.sum(1), self.largest.shape[1]

    def supports(self, estimand: Estimand, is_path: bool) -> bool:
        return (self._path if is_path else self._interventional).supports(estimand)

    @property
    def is_cheap(self) -> bool:
        return self._interventional.is_cheap

    def explain(self, rows: Floats, references: References | None, estimand: Estimand) -> Floats:
        assert isinstance(estimand, Diagonal)
        if references is None:
            return self._path.values(rows, estimand)
        return self._interventional.values(rows, references, estimand)

    def path_means(self) -> Floats:
        return self.means

    def path_notes(self) -> tuple[str, ...]:
        return self._path.notes

    def arrays(self) -> list[np.ndarray]:
        return [*self.trees, *self.splits, *self.statistics]

    def entries(self) -> list[Entry]:
        parts = self.trees._asdict(), self.splits._asdict(), self.statistics._asdict()
        return [Entry(_TOPIC, row, arrays) for row, arrays in enumerate(parts)]

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        trees, splits, statistics = (journal.at(_TOPIC, row)[0].arrays for row in range(3))
        return cls(Trees(**trees), Splits(**splits), Statistics(**statistics), width)
