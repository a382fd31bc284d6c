"""What the result of a closed form keeps: enough for any other estimand that the form supports."""

from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from apportion.core.manifest import Manifest
from apportion.core.method import check_values
from apportion.errors import BudgetError
from apportion.estimands import Estimand, Shapley
from apportion.estimands.terms import TermIndex
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.exact.base import ParsedModel
from apportion.exact.checks import reading_stored, require, require_finite
from apportion.exact.linear import as_values, pays_own_worth
from apportion.exact.query import Query
from apportion.exact.sums import PARTS, SumModel
from apportion.game import Floats, Ints

# By the topic that holds their query.
_STORED: dict[str, type[ParsedModel]] = {
    f"{kind}-game": model for kind, model in (PARTS | {SumModel.kind: SumModel}).items()
}


@dataclass(frozen=True, eq=False)
class ParsedEvidence:
    """A parsed model, with the rows that it was asked about."""

    model: ParsedModel
    query: Query

    @property
    def kind(self) -> str:
        return self.model.kind

    def compute(self, estimand: Estimand) -> Solution:
        _, n, rows, references, base_value, prediction = self.query
        terms = estimand.term_index(n)
        groups = self.model.interacting() if terms.is_long else None
        kept = None if groups is None else terms.keeping(groups)
        check_values(estimand, kept or terms, len(prediction))
        values = self.model.solve(rows, references, estimand, kept or terms)
        notes = self.model.path_notes() if references is None else ()
        notes += _kept_notes(kept)
        return Solution(
            self.model.route, values, None, base_value, prediction, notes=notes, kept=kept
        )

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        is_supported = self.model.solves(estimand, self.query.references is None)
        _check_request(self.model.route, is_supported, self.query.n, estimand, estimator, manifest)
        return self.compute(estimand)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.model, self.query.take(rows))

    def entries(self) -> list[Entry]:
        return [Entry(f"{self.kind}-game", 0, self.query.arrays()), *self.model.entries()]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        with reading_stored("trees"):
            topic = next(filter(journal.at, _STORED), "tree-game")
            query = Query.from_arrays(journal.at(topic)[0].arrays)
            model = _STORED[topic].from_journal(journal, len(query.owners))
            evidence = cls(model.bound(np.asarray, query.owners, query.n), query)
            evidence._check_predictions()
            return evidence

    def _check_predictions(self) -> None:
        """The model must give the stored gap between each row's prediction and its base value."""
        model, (_, _, rows, references, base_value, prediction) = self.model, self.query
        scores = model.predict(rows)
        require(scores.shape == prediction.shape, "outputs are missing")
        if references is None:
            means = model.path_means()
        else:
            means = references.means(model.predict(references.matrix), len(rows))
        error = np.abs(scores - means - (prediction - base_value))
        size = np.abs(base_value) + np.abs(prediction) + model.magnitude(rows)[0]
        require((error <= 1e-9 * size).all(), "they do not give the stored predictions")


@dataclass(frozen=True, eq=False)
class AdditiveEvidence:
    """What each player adds to each row of an additive game."""

    kind: ClassVar[str] = "linear"

    worth: Floats  # (rows, players, outputs)
    base_value: Floats
    prediction: Floats

    def compute(self, estimand: Estimand) -> Solution:
        terms = estimand.term_index(self.worth.shape[1])
        kept = terms.keeping([]) if terms.is_long else None
        values, notes = self.worth if kept else as_values(self.worth, estimand), _kept_notes(kept)
        ends = self.base_value, self.prediction
        return Solution(self.kind, values, None, *ends, notes=notes, kept=kept)

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        n = self.worth.shape[1]
        _check_request(self.kind, pays_own_worth(estimand), n, estimand, estimator, manifest)
        return self.compute(estimand)

    def take(self, rows: Ints) -> Self:
        return type(self)(self.worth[rows], self.base_value[rows], self.prediction[rows])

    def entries(self) -> list[Entry]:
        return [Entry("linear-game", 0, dict(vars(self)))]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        with reading_stored("linear terms"):
            evidence = cls(**journal.at("linear-game")[0].arrays)
            require_finite("worth", evidence.worth, None, None, None)
            rows, _, outputs = evidence.worth.shape
            for end in (evidence.base_value, evidence.prediction):
                require_finite("base_value or prediction", end, rows, outputs)
        return evidence


ClosedForm: TypeAlias = ParsedEvidence | AdditiveEvidence


def evidence_of(model: ParsedModel, query: Query) -> ClosedForm:
    if not model.is_additive:
        return ParsedEvidence(model, query)
    worth = model.explain(query.rows, query.references, Shapley())
    return AdditiveEvidence(worth, query.base_value, query.prediction)


def _kept_notes(kept: TermIndex | None) -> tuple[str, ...]:
    return ("Terms that are not listed are zero: the model never joins their players.",) * bool(
        kept
    )


def _check_request(
    route: str,
    is_supported: bool,
    n: int,
    estimand: Estimand,
    estimator: str | None,
    manifest: Manifest,
) -> None:
    if estimator not in (None, "auto", route) or not is_supported:
        # Only trees play the path game, so no other route can.
        game = ", and a background in place of the path game" * (manifest.absence == "path")
        raise BudgetError(
            f"This result of the {route} route keeps the parsed model, and no evaluations. For "
            f"{estimand.name} by {estimator or 'another route'}, explain again with that "
            f"{'estimator' if is_supported else 'estimand'}{game}."
        )
    with reading_stored("terms"):
        require(n == len(manifest.players), "they are for other players")
