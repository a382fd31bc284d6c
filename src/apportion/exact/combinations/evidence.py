"""Symmetric trees with combinations, and the rows that they are asked about."""

from dataclasses import dataclass
from typing import ClassVar, Self

from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.exact.combinations.interventional import InterventionalGame
from apportion.exact.combinations.path import PathGame
from apportion.exact.combinations.statistics import Statistics
from apportion.exact.combinations.symmetric import Splits, SymmetricModel, Trees
from apportion.exact.trees.evidence import ParsedTrees
from apportion.exact.trees.query import Query
from apportion.exact.trees.soundness import soundly_stored
from apportion.game import Floats

_GAME, _MODEL = "combination-game", "symmetric-trees"


@dataclass(frozen=True, eq=False)
class CombinationEvidence(ParsedTrees):
    kind: ClassVar[str] = "combination"

    game: InterventionalGame | PathGame

    def supports(self, estimand: Estimand) -> bool:
        return self.game.supports(estimand)

    def compute(self, estimand: Estimand) -> Solution:
        assert isinstance(estimand, Diagonal)
        _, _, rows, references, base_value, prediction = self.query
        if isinstance(self.game, PathGame):
            values, notes = self.game.values(rows, estimand), self.game.notes
        else:
            assert references is not None
            values, notes = self.game.values(rows, references, estimand), ()
        return Solution("tree", values, None, base_value, prediction, notes=notes)

    def predict(self, features: Floats) -> Floats:
        return self.game.model.predict(features)

    def entries(self) -> list[Entry]:
        model = self.game.model
        parts = model.trees._asdict(), model.splits._asdict(), model.statistics._asdict()
        return [
            Entry(_GAME, 0, self.query.arrays()),
            *(Entry(_MODEL, i, part) for i, part in enumerate(parts)),
        ]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        with soundly_stored("trees"):
            query = Query.from_arrays(journal.at(_GAME)[0].arrays)
            trees, splits, statistics = (journal.at(_MODEL, part)[0].arrays for part in range(3))
            parts = Trees(**trees), Splits(**splits), Statistics(**statistics)
            model = SymmetricModel(*parts, len(query.owners))
            kind = PathGame if query.references is None else InterventionalGame
            evidence = cls(query, kind(model, query.owners, query.n))
            return evidence.confirmed(model.means, model.largest.sum(1))
