"""Parsed trees with the rows that they are asked about: enough for any semivalue or interaction."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.game import Floats, Ints
from apportion.solving.manifest import Manifest
from apportion.tables.references import Matches, References
from apportion.tables.trees.ensemble import Ensemble
from apportion.tables.trees.forest import Forest
from apportion.tables.trees.soundness import (
    require,
    require_finite,
    require_form,
    require_positions,
    soundly_stored,
)
from apportion.tables.trees.well_formed import has_chances

_MATCHES = ("match_row", "match_reference", "match_weight")


@dataclass(frozen=True, eq=False)
class TreeEvidence:
    kind: ClassVar[str] = "tree"

    ensembles: list[Ensemble]  # one per output
    owners: Ints
    n: int
    rows: Floats  # encoded
    replacements: References | None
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
        with soundly_stored("trees"):
            require(self.n == len(manifest.players), "they are for other players")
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
        with soundly_stored("trees"):
            arrays = journal.at("tree-game")[0].arrays
            forests = [Forest(**journal.at("forest", o)[0].arrays) for o in journal.rows("forest")]
            owners, rows, n = arrays["owners"], arrays["rows"], arrays["players"]
            require_form("players", n, np.intp)
            require_positions("owners", owners, int(n))
            require_form("rows", rows, np.float64, None, len(owners))
            require(len(rows) and forests, "there are no rows or no trees")
            ends = arrays["base_value"], arrays["prediction"]
            for end in ends:
                require_finite("base_value or prediction", end, len(rows), len(forests))
            references = _stored_references(arrays) if "references" in arrays else None
            ensembles = [Ensemble(forest, owners, 1 / len(forests)) for forest in forests]
            evidence = cls(ensembles, owners, int(n), rows, references, *ends)
            evidence._confirm_ends()
        return evidence

    def _confirm_ends(self) -> None:
        """The trees must give the stored gap between each row's prediction and its base value."""
        references = self.replacements
        for output, ensemble in enumerate(self.ensembles):
            if references is None:
                require(has_chances(ensemble.forest), "the shares are not chances")
                mean = ensemble.paths.mean.sum()
            else:
                scores = ensemble.predict(references.matrix)[:, None]
                mean = references.means(scores, len(self.rows))[:, 0]
            base_value, prediction = self.base_value[:, output], self.prediction[:, output]
            error = np.abs(ensemble.predict(self.rows) - mean - (prediction - base_value))
            size = np.abs(base_value) + np.abs(prediction) + ensemble.paths.largest.sum()
            require((error <= 1e-9 * size).all(), "they do not give the stored predictions")


def _stored_references(arrays: dict[str, np.ndarray]) -> References:
    (rows, features), weights = arrays["rows"].shape, arrays["weights"]
    require_finite("weights", weights, None)
    require_form("references", arrays["references"], np.float64, len(weights), features)
    references, shares, totals = References(arrays["references"], weights), weights, weights.sum()
    if any(name in arrays for name in _MATCHES):
        row, reference, shares = matches = Matches(*(arrays[name] for name in _MATCHES))
        require_finite("match_weight", shares, None)
        require_positions("match_row", row, rows, len(shares))
        require_positions("match_reference", reference, len(weights), len(shares))
        require((np.diff(row) >= 0).all(), "the matches are not in order")
        references, totals = references._replace(matches=matches), np.bincount(row, shares, rows)
    require((shares >= 0).all() and np.allclose(totals, 1), "the weights do not add up to 1")
    return references
