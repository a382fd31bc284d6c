"""A parsed model plus linear terms in features of their own, such as an offset."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from apportion.data.cells import Cells, dense
from apportion.estimands import Estimand
from apportion.estimators.journal import Entry
from apportion.exact.base import ParsedModel, Pick
from apportion.exact.linear import LinearModel
from apportion.exact.references import References
from apportion.game import Floats, Ints

TOPIC = "added-terms"


class SumModel(ParsedModel):
    """The linear terms read the last features, and the main model all the others."""

    def __init__(self, main: ParsedModel, linear: LinearModel) -> None:
        self._main, self._linear, self._count = main, linear, len(linear.weights)
        self.route, self.kind, self.is_additive = main.route, main.kind, main.is_additive

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        main = self._main.bound(pick, owners[: -self._count], n)
        return type(self)(main, self._linear.bound(pick, owners[-self._count :], n))

    def predict(self, features: Cells) -> Floats:
        main, added = self._split(features)
        return self._main.predict(main) + self._linear.predict(added)

    def magnitude(self, features: Cells) -> tuple[Floats, Floats | int]:
        main, added = self._split(features)
        size, count = self._main.magnitude(main)
        return size + self._linear.magnitude(added)[0], count + self._count

    def supports(self, estimand: Estimand, is_path: bool) -> bool:
        return all(part.supports(estimand, is_path) for part in (self._main, self._linear))

    def interacting(self) -> Iterable[Ints] | None:
        return self._main.interacting()

    @property
    def is_cheap(self) -> bool:
        return self._main.is_cheap

    def explain(self, rows: Cells, references: References | None, estimand: Estimand) -> Floats:
        assert references is not None
        sides = (self._main, self._linear), self._split(rows), self._split(references.cells)
        main, added = (
            part.explain(ours, references._replace(cells=theirs), estimand)
            for part, ours, theirs in zip(*sides, strict=True)
        )
        return main + added

    def arrays(self) -> list[np.ndarray]:
        return [*self._main.arrays(), *self._linear.arrays()]

    def entries(self) -> list[Entry]:
        return [*self._main.entries(), Entry(TOPIC, 0, {"weights": self._linear.weights})]

    def _split(self, features: Cells) -> tuple[Cells, Floats]:
        return features[:, : -self._count].copy(), dense(features[:, -self._count :])
