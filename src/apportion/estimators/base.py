"""What estimators take and give."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.distinct import Distinct
from apportion.estimators.replicates.bits import Words, pack
from apportion.game import Flags, Floats


class Estimate(NamedTuple):
    """The values of one game."""

    values: Floats  # (terms, outputs)
    stderr: Floats  # (terms, outputs)
    notes: tuple[str, ...] = ()  # sentences that are printed with the result


@dataclass(frozen=True)
class Solution:
    """The values of one game per row, and how they were found."""

    estimator: str
    values: Floats  # (rows, terms, outputs)
    stderr: Floats | None  # the same shape; None where the values are exact
    base_value: Floats  # (rows, outputs)
    prediction: Floats  # (rows, outputs)
    evaluations: int = 0  # the most budget that a row used
    converged: bool = True  # false where a tolerance was not met
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stopping:
    """When sampling ends: at the budget, or sooner if the tolerance is met."""

    budget: int
    tolerance: float | None = None
    repeats: int = 0  # evaluations beside the budget, which look for noise
    spare: int = 0  # further ones, which average noise away once every coalition is known

    @property
    def most(self) -> int:
        return self.budget + self.repeats + self.spare

    def met(self, values: Floats, stderr: Floats, spread: Floats) -> Flags:
        """Whether each game (..., terms, outputs) is precise enough.

        `spread` (...) is the range of the payoffs seen. It sets a floor for values that are all
        zero, and where it is zero itself nothing has been learnt yet.
        """
        error = np.linalg.norm(stderr, axis=(-2, -1))
        size = np.maximum(np.linalg.norm(values, axis=(-2, -1)), 1e-2 * spread)
        return (error <= (self.tolerance or 0.0) * size) & (spread > 0) & bool(self.tolerance)


class Evaluations:
    """Distinct coalitions with their payoffs. The empty and the full coalition come first.

    Repeated evaluations may follow them, in rows past `len(self)`. A sampler is never given those.
    """

    def __init__(self, n: int) -> None:
        self.n = n
        self.records: list[Any] = []  # per coalition, where the game keeps any
        self._distinct = Distinct(n)
        self._coalitions = [np.empty((0, n), dtype=bool)]
        self._payoffs: list[Floats] = []

    def __len__(self) -> int:
        return len(self._distinct)

    @property
    def coalitions(self) -> Flags:
        """(k, n)"""
        return _joined(self._coalitions)

    @property
    def payoffs(self) -> Floats:
        """(k, outputs)"""
        return _joined(self._payoffs)

    def find(self, coalitions: Flags) -> np.ndarray:
        """The position of each coalition, or -1 where it has not been evaluated."""
        return self._distinct.find(self._packed(coalitions))

    def unseen(self, coalitions: Flags) -> np.ndarray:
        """Where each coalition that has not been evaluated first stands in `coalitions`."""
        words = self._packed(coalitions)
        missing = np.flatnonzero(self._distinct.find(words) < 0)
        return missing[Distinct(self.n).add(words[missing])]

    def _packed(self, coalitions: Flags) -> Words:
        assert coalitions.shape[1] == self.n  # the kernels check no bounds
        return pack(coalitions)

    def add(self, coalitions: Flags, payoffs: Floats, records: list[Any] | None = None) -> None:
        """Append those of the coalitions that are new."""
        new = self._distinct.add(self._packed(coalitions))
        self._coalitions.append(coalitions[new])
        self._payoffs.append(payoffs[new])
        if records:
            self.records.extend(records[position] for position in new)

    def paying(self, payoffs: Floats) -> "Evaluations":
        """The distinct coalitions alone, with other payoffs."""
        other = Evaluations(self.n)
        other.add(self.coalitions[: len(self)], payoffs)
        return other

    def distinct(self) -> "Evaluations":
        has_repeats = len(self.coalitions) > len(self)
        return self.paying(self.payoffs[: len(self)]) if has_repeats else self

    @classmethod
    def with_repeats(cls, coalitions: Flags, payoffs: Floats, records: list[Any]) -> "Evaluations":
        """All of these evaluations: each coalition's first, and then the others."""
        seen = cls(coalitions.shape[1])
        seen.add(coalitions, payoffs, records)
        if len(seen) < len(coalitions):
            again = np.delete(np.arange(len(coalitions)), cls(seen.n).unseen(coalitions))
            seen._coalitions.append(coalitions[again])
            seen._payoffs.append(payoffs[again])
            seen.records.extend(records and [records[position] for position in again])
        return seen


class Sampler(ABC):
    """A design and a fit for one game and one bound estimand.

    The constructor raises an `InputError` for an estimand that the sampler cannot estimate.
    """

    name: ClassVar[str]
    exact: ClassVar[bool] = False

    def __init__(self, n: int, estimand: Estimand, seed: int) -> None:
        self.n, self.estimand, self.seed = n, estimand, seed

    @property
    @abstractmethod
    def least_budget(self) -> int:
        """The fewest evaluations, both ends included, that give every term an honest error bar."""

    @abstractmethod
    def batches(self, seen: Evaluations) -> Iterator[Flags]:
        """Coalitions to evaluate next; `seen` has grown by them when the iterator resumes.

        The design is not told the budget, so a larger budget extends a smaller one. Repeats cost
        nothing, and the last batch is cut where the budget ends. It may end once it has nothing
        to learn.
        """

    @abstractmethod
    def fit(self, seen: Evaluations) -> Estimate:
        """The estimate from `seen`, which on reanalysis comes from another design or estimand.

        Raises a `BudgetError`, with the remedy, where those evaluations do not determine it.
        """


def _joined(parts: list[Any]) -> Any:
    if len(parts) > 1:
        parts[:] = [np.concatenate(parts)]
    return parts[0]
