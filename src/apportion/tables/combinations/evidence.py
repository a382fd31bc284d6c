"""Symmetric trees with combinations, and the rows that they are asked about."""

from dataclasses import dataclass
from operator import itemgetter
from typing import ClassVar, Self

import numpy as np

from apportion.errors import ArchiveError, BudgetError
from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.game import Floats
from apportion.solving.manifest import Manifest
from apportion.tables.combinations.interventional import InterventionalGame
from apportion.tables.combinations.path import PathGame
from apportion.tables.combinations.statistics import Statistics
from apportion.tables.combinations.symmetric import Splits, SymmetricModel, Trees, require
from apportion.tables.trees.ensemble import Replacements

_GAME, _MODEL = "combination-game", "symmetric-trees"
_MATCHES = ("match_row", "match_reference", "match_weight")


@dataclass(frozen=True, eq=False)
class CombinationEvidence:
    kind: ClassVar[str] = "combination"

    game: InterventionalGame | PathGame
    rows: Floats  # encoded
    replacements: Replacements | None  # None in the path game
    base_value: Floats
    prediction: Floats

    def compute(self, estimand: Estimand) -> Solution:
        assert isinstance(estimand, Diagonal)
        ends = self.base_value, self.prediction
        if isinstance(self.game, PathGame):
            values = self.game.values(self.rows, estimand)
            return Solution("tree", values, None, *ends, notes=self.game.notes)
        assert self.replacements is not None
        values = self.game.values(self.rows, self.replacements, estimand)
        return Solution("tree", values, None, *ends)

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        if estimator not in (None, "auto", "tree") or not self.game.supports(estimand):
            raise BudgetError(
                f"This result keeps parsed trees, from which {estimand.name} by "
                f"{estimator or 'the tree route'} cannot be had. Call ap.explain again, with a "
                "background."
            )
        return self.compute(estimand)

    def entries(self) -> list[Entry]:
        game, model = self.game, self.game.model
        arrays = {name: getattr(self, name) for name in ("rows", "base_value", "prediction")}
        arrays |= {"owners": game.owners, "players": np.array(game.n)}
        if self.replacements is not None:
            arrays |= {"references": self.replacements.matrix, "weights": self.replacements.weights}
            arrays |= dict(zip(_MATCHES, self.replacements.matches or (), strict=False))
        parts = model.trees._asdict(), model.splits._asdict(), model.statistics._asdict()
        return [
            Entry(_GAME, 0, arrays),
            *(Entry(_MODEL, i, part) for i, part in enumerate(parts)),
        ]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        try:
            arrays = journal.at(_GAME)[0].arrays
            trees, splits, statistics = (journal.at(_MODEL, part)[0].arrays for part in range(3))
            parts = Trees(**trees), Splits(**splits), Statistics(**statistics)
            model = SymmetricModel(*parts, len(arrays["owners"]))
            require(len(model.trees.values) == arrays["prediction"].shape[1])
            require((np.diff(arrays.get(_MATCHES[0], [])) >= 0).all())
        except (IndexError, TypeError, ValueError) as error:
            raise ArchiveError(
                "The archive is damaged: its trees are missing or do not fit together. Call "
                "ap.explain again."
            ) from error
        game, rows = (model, arrays["owners"], int(arrays["players"])), arrays["rows"]
        ends = arrays["base_value"], arrays["prediction"]
        if "references" not in arrays:
            return cls(PathGame(*game), rows, None, *ends)
        matches = itemgetter(*_MATCHES)(arrays) if _MATCHES[0] in arrays else None
        replacements = Replacements(arrays["references"], arrays["weights"], matches)
        return cls(InterventionalGame(*game), rows, replacements, *ends)
