"""Symmetric trees with combinations, and the rows that they are asked about."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.game import Floats
from apportion.solving.manifest import Manifest
from apportion.tables.combinations.interventional import InterventionalGame
from apportion.tables.combinations.path import PathGame
from apportion.tables.combinations.statistics import Statistics
from apportion.tables.combinations.symmetric import Splits, SymmetricModel, Trees
from apportion.tables.references import Matches, References
from apportion.tables.trees.soundness import require, soundly_stored

_GAME, _MODEL = "combination-game", "symmetric-trees"
_MATCHES = ("match_row", "match_reference", "match_weight")


@dataclass(frozen=True, eq=False)
class CombinationEvidence:
    kind: ClassVar[str] = "combination"

    game: InterventionalGame | PathGame
    rows: Floats  # encoded
    references: References | None  # None in the path game
    base_value: Floats
    prediction: Floats

    def compute(self, estimand: Estimand) -> Solution:
        assert isinstance(estimand, Diagonal)
        ends = self.base_value, self.prediction
        if isinstance(self.game, PathGame):
            values = self.game.values(self.rows, estimand)
            return Solution("tree", values, None, *ends, notes=self.game.notes)
        assert self.references is not None
        values = self.game.values(self.rows, self.references, estimand)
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
        if self.references is not None:
            arrays |= {"references": self.references.matrix, "weights": self.references.weights}
            arrays |= dict(zip(_MATCHES, self.references.matches or (), strict=False))
        parts = model.trees._asdict(), model.splits._asdict(), model.statistics._asdict()
        return [
            Entry(_GAME, 0, arrays),
            *(Entry(_MODEL, i, part) for i, part in enumerate(parts)),
        ]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        with soundly_stored("trees"):
            arrays = journal.at(_GAME)[0].arrays
            trees, splits, statistics = (journal.at(_MODEL, part)[0].arrays for part in range(3))
            parts = Trees(**trees), Splits(**splits), Statistics(**statistics)
            seating = (
                SymmetricModel(*parts, len(arrays["owners"])),
                arrays["owners"],
                int(arrays["players"]),
            )
            game: InterventionalGame | PathGame = PathGame(*seating)
            references = matches = None
            if _MATCHES[0] in arrays:
                matches = Matches(*(arrays[name] for name in _MATCHES))
                require((np.diff(matches.row) >= 0).all(), "the matches are not in order")
            if "references" in arrays:
                game = InterventionalGame(*seating)
                references = References(arrays["references"], arrays["weights"], matches)
            evidence = cls(
                game, arrays["rows"], references, arrays["base_value"], arrays["prediction"]
            )
            evidence._confirm_ends()
        return evidence

    def _confirm_ends(self) -> None:
        """The trees must give the stored gap between each row's prediction and its base value."""
        model = self.game.model
        require(len(model.trees.values) == self.prediction.shape[1], "outputs are missing")
        means = model.means
        if self.references is not None:
            means = self.references.means(model.predict(self.references.matrix), len(self.rows))
        error = model.predict(self.rows) - means - (self.prediction - self.base_value)
        size = np.abs(self.base_value) + np.abs(self.prediction) + model.largest.sum(1)
        require((np.abs(error) <= 1e-9 * size).all(), "they do not give the stored predictions")
