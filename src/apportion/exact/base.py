"""The one interface of a model whose values have a closed form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

import numpy as np

from apportion.data.cells import Cells
from apportion.estimands import Diagonal, EfficientIndex, Estimand, ShapleyInteractions
from apportion.estimands.interactions import Derivatives
from apportion.estimands.terms import TermIndex
from apportion.estimators.journal import Entry, Journal
from apportion.exact.references import References
from apportion.game import Floats, Ints

# Takes the explained outputs from the last axis of an array, and may negate them.
Pick = Callable[[Floats], Floats]


class ParsedModel(ABC):
    """A sum of terms over encoded features: a model's raw score, less its intercept.

    An adapter builds one, and `bound` prepares it for a game. The other methods need that.
    """

    route: str  # as the manifest names it
    kind: str  # as an archive names it
    # Whether each term reads one player. A result then keeps the values, and not the model.
    is_additive = False

    @abstractmethod
    def weighted(self, matrix: Floats) -> Self:
        """The model whose outputs are this one's times `matrix` (outputs, new outputs)."""

    @abstractmethod
    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        """A validated copy for some outputs. `owners` holds each feature's player, among `n`."""

    @abstractmethod
    def predict(self, features: Cells) -> Floats:
        """(rows, outputs)."""

    @abstractmethod
    def magnitude(self, features: Cells) -> tuple[Floats, Floats | int]:
        """A bound on the sum of the terms' absolute values, and their count. Both set rounding."""

    @abstractmethod
    def supports(self, estimand: Estimand, is_path: bool) -> bool: ...

    @abstractmethod
    def explain(self, rows: Cells, references: References | None, estimand: Estimand) -> Floats:
        """Values (rows, terms, outputs). Without references it plays the path game."""

    @abstractmethod
    def arrays(self) -> list[np.ndarray]:
        """All that defines it, for a fingerprint."""

    def interacting(self) -> Iterable[Ints] | None:
        """Groups (count, size) of sorted players, such that each interaction lies within one.

        None if any players may interact. A model that gives groups must take an estimand whose
        `term_index` keeps only the terms within them.
        """
        return () if self.is_additive else None

    def solves(self, estimand: Estimand, is_path: bool) -> bool:
        """Like `supports`, for what `solve` takes."""
        if isinstance(estimand, EfficientIndex):
            estimand = ShapleyInteractions(estimand.order)
        return self.supports(estimand, is_path)

    def solve(
        self, rows: Cells, references: References | None, estimand: Estimand, terms: TermIndex
    ) -> Floats:
        """Like `explain`, for these `terms`, and also for an index that is made of parts."""
        explain = partial(self.explain, rows, references)
        if isinstance(estimand, EfficientIndex):
            return estimand.by_parts(explain, terms, axis=1)
        if isinstance(estimand, Diagonal) and terms.kept is not None:
            return explain(Derivatives(estimand, terms))
        return explain(estimand)

    @property
    def is_cheap(self) -> bool:
        """Whether the closed form costs less than sampling."""
        return True

    def path_means(self) -> Floats:
        """Each output's mean by training cover."""
        raise NotImplementedError

    def path_notes(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def entries(self) -> list[Entry]:
        """The model as an archive stores it."""

    @classmethod
    @abstractmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        """The model that `entries` stored, over `width` features."""
