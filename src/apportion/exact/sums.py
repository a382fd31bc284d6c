"""A sum of parsed models of several kinds, such as trees and an offset, or a vote of regressors."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, pairwise
from typing import Self

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.journal import Entry, Journal
from apportion.exact.base import ParsedModel, Pick
from apportion.exact.checks import require, require_positions
from apportion.exact.combinations.model import CombinationModel
from apportion.exact.linear import LinearModel
from apportion.exact.radial import RadialModel
from apportion.exact.references import References
from apportion.exact.trees.forest import joined_forests
from apportion.exact.trees.model import TreeModel
from apportion.game import Floats, Ints

# By kind. A sum takes the name of the first of these routes that is among its parts'.
PARTS: dict[str, type[ParsedModel]] = {
    model.kind: model for model in (RadialModel, TreeModel, CombinationModel, LinearModel)
}
_TOPIC = "parts"


class SumModel(ParsedModel):
    """Each part reads its own span of the features."""

    kind = "sum"

    def __init__(self, parts: Sequence[ParsedModel], ends: Ints) -> None:
        self.parts, self._ends = parts, ends
        self.spans = [slice(*span) for span in pairwise([0, *ends.tolist()])]
        self.route = min(parts, key=lambda part: list(PARTS).index(part.kind)).route

    def weighted(self, matrix: Floats) -> Self:
        return type(self)([part.weighted(matrix) for part in self.parts], self._ends)

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        parts = zip(self.parts, self.spans, strict=True)
        return type(self)([part.bound(pick, owners[span], n) for part, span in parts], self._ends)

    def predict(self, features: Floats) -> Floats:
        return _total(part.predict(own) for part, own in self._split(features))

    def magnitude(self, features: Floats) -> tuple[Floats, Floats | int]:
        sizes, counts = zip(
            *(part.magnitude(own) for part, own in self._split(features)), strict=True
        )
        return reduce(np.add, sizes), reduce(np.add, counts)

    def supports(self, estimand: Estimand, is_path: bool) -> bool:
        return not is_path and all(part.supports(estimand, is_path) for part in self.parts)

    def interacting(self) -> Iterable[Ints] | None:
        groups = [own for part in self.parts if (own := part.interacting()) is not None]
        return chain(*groups) if len(groups) == len(self.parts) else None

    @property
    def is_cheap(self) -> bool:
        return all(part.is_cheap for part in self.parts)

    def explain(self, rows: Floats, references: References | None, estimand: Estimand) -> Floats:
        assert references is not None
        sides = zip(self._split(rows), self._split(references.matrix), strict=True)
        return _total(
            part.explain(ours, references._replace(cells=theirs), estimand)
            for (part, ours), (_, theirs) in sides
        )

    def arrays(self) -> list[np.ndarray]:
        return [self._ends, *(array for part in self.parts for array in part.arrays())]

    def entries(self) -> list[Entry]:
        own = Entry(_TOPIC, 0, {"ends": self._ends}, [part.kind for part in self.parts])
        return [own] + [
            entry._replace(topic=f"{_TOPIC}/{number}/{entry.topic}")
            for number, part in enumerate(self.parts)
            for entry in part.entries()
        ]

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        _, _, arrays, kinds = journal.at(_TOPIC)[0]
        ends, parts = arrays["ends"], []
        require_positions("ends", ends, width + 1, len(kinds or ()))
        widths = np.diff(ends, prepend=0)
        require(ends[-1] == width and (widths >= 0).all(), "the parts do not divide the features")
        for number, kind in enumerate(kinds or ()):
            prefix = f"{_TOPIC}/{number}/"
            entries = (entry for entry in journal.entries() if entry.topic.startswith(prefix))
            own = Journal(entry._replace(topic=entry.topic[len(prefix) :]) for entry in entries)
            parts.append(PARTS[kind].from_journal(own, int(widths[number])))
        return cls(parts, ends)

    def _split(self, features: Floats) -> Iterator[tuple[ParsedModel, Floats]]:
        for part, span in zip(self.parts, self.spans, strict=True):
            yield part, np.ascontiguousarray(features[:, span])


def summed(models: Sequence[ParsedModel], widths: Sequence[int]) -> tuple[ParsedModel, Ints]:
    """The sum of models that read so many features each, and the order in which it reads them.

    All the trees become one part, and so do all the linear terms. A sum of one part is that part.
    """
    parts: list[tuple[ParsedModel, Ints]] = []
    features = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
    for model, own in zip(models, features, strict=True):
        if isinstance(model, SumModel):
            parts += zip(model.parts, (own[span] for span in model.spans), strict=True)
        else:
            parts.append((model, own))
    trees = [(part.forests, own) for part, own in parts if isinstance(part, TreeModel)]
    linear = [(part.weights, own) for part, own in parts if isinstance(part, LinearModel)]
    parts = [(part, own) for part, own in parts if not isinstance(part, TreeModel | LinearModel)]
    if trees:
        forests, features = map(list, zip(*trees, strict=True))
        firsts = np.cumsum([0, *map(len, features[:-1])])
        joined = [joined_forests(own, firsts) for own in zip(*forests, strict=True)]
        parts.append((TreeModel(joined), np.concatenate(features)))
    if linear:
        weights, own = map(np.concatenate, zip(*linear, strict=True))
        parts.append((LinearModel(weights), own))
    kept, features = map(list, zip(*parts, strict=True))
    total = SumModel(kept, np.cumsum(list(map(len, features)))) if kept[1:] else kept[0]
    return total, np.concatenate(features)


def _total(parts: Iterator[Floats]) -> Floats:
    total = next(parts)
    for part in parts:
        require(part.shape == total.shape, "the parts differ in their outputs")
        total += part
    return total
