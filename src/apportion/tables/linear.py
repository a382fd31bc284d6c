"""A linear model's game is additive: a player is worth its terms on the row, less their mean."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Diagonal, Estimand, RandomOrder
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.game import Floats
from apportion.solving.manifest import Manifest


def pays_own_worth(estimand: Estimand) -> bool:
    """Whether, in an additive game, it gives each player what that player adds."""
    return isinstance(estimand, Diagonal | RandomOrder)


@dataclass(frozen=True, eq=False)
class LinearEvidence:
    kind: ClassVar[str] = "linear"

    worth: Floats  # (rows, players, outputs)
    base_value: Floats
    prediction: Floats

    def compute(self, estimand: Estimand) -> Solution:
        n = self.worth.shape[1]
        values = np.pad(self.worth, ((0, 0), (0, estimand.term_count(n) - n), (0, 0)))
        return Solution("linear", values, None, self.base_value, self.prediction)

    def solve(self, estimand: Estimand, estimator: str | None, manifest: Manifest) -> Solution:
        if estimator not in (None, "auto", "linear") or not pays_own_worth(estimand):
            raise BudgetError(
                f"This result keeps a linear model's terms, and no evaluations. For "
                f"{estimand.name} by {estimator or 'another route'}, call ap.explain again."
            )
        return self.compute(estimand)

    def entries(self) -> list[Entry]:
        return [Entry("linear-game", 0, dict(vars(self)))]

    @classmethod
    def from_journal(cls, journal: Journal) -> Self:
        return cls(**journal.at("linear-game")[0].arrays)
