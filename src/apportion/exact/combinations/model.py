"""Symmetric trees whose statistics combine columns, as a parsed model."""

from typing import Any, Self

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


class CombinationModel(ParsedModel):
    route, kind = "tree", "combination"

    _interventional: InterventionalGame
    _path: PathGame

    def __init__(self, symmetric: SymmetricModel) -> None:
        self._symmetric = symmetric
        self._parts: tuple[Any, ...] = symmetric.trees, symmetric.splits, symmetric.statistics

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        symmetric = self._symmetric.with_values(pick(self._symmetric.trees.values.T).T)
        model = type(self)(symmetric)
        model._interventional = InterventionalGame(symmetric, owners, n)
        model._path = PathGame(symmetric, owners, n)
        return model

    def predict(self, features: Floats) -> Floats:
        return self._symmetric.predict(features)

    def magnitude(self, features: Floats) -> tuple[Floats, int]:
        return self._symmetric.largest.sum(1), self._symmetric.largest.shape[1]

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
        return self._symmetric.means

    def path_notes(self) -> tuple[str, ...]:
        return self._path.notes

    def arrays(self) -> list[np.ndarray]:
        return [array for part in self._parts for array in part]

    def entries(self) -> list[Entry]:
        return [Entry(_TOPIC, row, part._asdict()) for row, part in enumerate(self._parts)]

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        trees, splits, statistics = (journal.at(_TOPIC, row)[0].arrays for row in range(3))
        parts = Trees(**trees), Splits(**splits), Statistics(**statistics)
        return cls(SymmetricModel(*parts, width))
