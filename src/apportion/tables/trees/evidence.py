"""Parsed trees with the rows that they are asked about: enough for any semivalue or interaction."""

from dataclasses import dataclass
from operator import itemgetter
from typing import ClassVar, Self

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.game import Floats, Ints
from apportion.solving.manifest import Manifest
from apportion.tables.trees.ensemble import Ensemble, Replacements
from apportion.tables.trees.forest import Forest


@dataclass(frozen=True, eq=False)
class TreeEvidence:
    kind: ClassVar[str] = "tree"

    ensembles: list[Ensemble]  # one per output
    owners: Ints
    n: int
    rows: Floats  # encoded
    replacements: Replacements | None
    base_value: Floats
    prediction: Floats

    def compute(self, estimand: Estimand) -> Solution:
        assert isinstance(estimand, Diagonal)
        values = np.zeros((len(self.rows), estimand.term_count(self.n), len(self.ensembles)))
        for output, ensemble in enumerate(self.ensembles):
            ensemble.explain(self.rows, self.replacements, estimand, values[..., output], self.n)
        return Solution("tree", values, None, self.base_value, self.prediction)

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        if estimator not in (None, "auto", "tree") or not isinstance(estimand, Diagonal):
            raise BudgetError(
                "This result keeps parsed trees, which give semivalues and pairwise interactions "
                f"by the tree route. For {estimand.name} by {estimator or 'another route'}, call "
                "ap.explain again."
            )
        return self.compute(estimand)

    def entries(self) -> list[Entry]:
        names = "owners", "rows", "base_value", "prediction"
        arrays = {name: getattr(self, name) for name in names} | {"players": np.array(self.n)}
        if self.replacements is not None:
            arrays |= {"references": self.replacements.matrix, "weights": self.replacements.weights}
            arrays |= dict(zip(_MATCHES, self.replacements.matches or (), strict=False))
        forests = (Entry("forest", o, e.forest._asdict()) for o, e in enumerate(self.ensembles))
        return [Entry("tree-game", 0, arrays), *forests]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        arrays = journal.at("tree-game")[0].arrays
        forests = [Forest(**journal.at("forest", o)[0].arrays) for o in journal.rows("forest")]
        replacements = None
        if "references" in arrays:
            matches = itemgetter(*_MATCHES)(arrays) if _MATCHES[0] in arrays else None
            replacements = Replacements(arrays["references"], arrays["weights"], matches)
        ensembles = [Ensemble(forest, arrays["owners"], 1 / len(forests)) for forest in forests]
        ends = arrays["base_value"], arrays["prediction"]
        return cls(
            ensembles, arrays["owners"], int(arrays["players"]), arrays["rows"], replacements, *ends
        )


_MATCHES = ("match_row", "match_reference", "match_weight")
