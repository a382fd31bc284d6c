"""The one interface of a model whose values have a closed form."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from apportion.data.cells import Cells
from apportion.estimands import Estimand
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

    @property
    def is_cheap(self) -> bool:
        """Whether the closed form costs less than sampling."""
        return True

    def path_means(self) -> Floats:
        """Each output's mean by training cover."""
        raise NotImplementedError

    def path_notes(self) -> tuple[str, ...]:
        return ()

    def entries(self) -> list[Entry]:
        """The model as an archive stores it."""
        raise NotImplementedError

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        """The model that `entries` stored, over `width` features."""
        raise NotImplementedError
