"""What estimators take and give."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from apportion.errors import InputError
from apportion.estimands.terms import TermIndex
from apportion.estimators.distinct import Distinct
from apportion.estimators.replicates.bits import Words, pack
from apportion.game import Flags, Floats, Ints


class Estimate(NamedTuple):
    """What an `Estimator` fits: the values of one game.

    Parameters
    ----------
    values : ndarray of shape (terms, outputs)
        The estimate. The terms are the players, and then any larger sets of the estimand.
    stderr : ndarray of shape (terms, outputs)
        Its standard errors.
    notes : tuple of str, default ()
        Sentences that are printed with the result.

    Examples
    --------
    >>> import numpy as np, apportion as ap
    >>> ap.Estimate(np.ones((3, 1)), np.full((3, 1), 0.1)).values.shape
    (3, 1)
    """

    values: Floats
    stderr: Floats
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Solution:
    """The values of one game per row, and how they were found."""

    estimator: str
    values: Floats  # (rows, terms, outputs)
    stderr: Floats | None  # the same shape; None where the values are exact
    base_value: Floats  # (rows, outputs)
    prediction: Floats  # (rows, outputs)
    evaluations: int = 0  # the most budget that a row used
    converged: bool = True  # false where a tolerance was not met, or the leaders not settled
    notes: tuple[str, ...] = ()
    kept: TermIndex | None = None  # the terms of `values`, where they are not all the estimand's
    draws: int = 0  # the most that a row took, where its listed draws were sampled

    def over(self, terms: TermIndex) -> "Solution":
        stderr = None if self.stderr is None else terms.spread(self.stderr, self.kept)
        return replace(self, values=terms.spread(self.values, self.kept), stderr=stderr)


def joined(parts: list[Solution], rows: list[Ints] | None = None) -> Solution:
    """One solution from parts that hold consecutive rows, or these `rows`, which may repeat."""
    if len(parts) == 1 and rows is None:
        return parts[0]
    if terms := TermIndex.union([part.kept for part in parts]):
        parts = [part.over(terms) for part in parts]
    order: Any = slice(None)
    if rows is not None:
        _, order = np.unique(np.concatenate(rows), return_index=True)
    sampled = [part for part in parts if part.stderr is not None]
    errors = [np.zeros_like(p.values) if p.stderr is None else p.stderr for p in parts if sampled]
    return Solution(
        (sampled or parts)[0].estimator,
        _joined([part.values for part in parts])[order],
        _joined(errors)[order] if sampled else None,
        _joined([part.base_value for part in parts])[order],
        _joined([part.prediction for part in parts])[order],
        max(part.evaluations for part in parts),
        all(part.converged for part in parts),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        terms,
        max(part.draws for part in parts),
    )


@dataclass(frozen=True)
class Stopping:
    """When sampling ends: at the budget, or sooner if the tolerance is met."""

    budget: int
    tolerance: float | None = None
    repeats: int = 0  # evaluations beside the budget, which look for noise
    spare: int = 0  # further ones, which average noise away once every coalition is known
    settles: bool = False  # whether it ends once the leading players are settled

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
    """What an `Estimator` is given: distinct coalitions with their payoffs.

    The empty coalition comes first and the full one second. `len()` counts the coalitions.

    Parameters
    ----------
    n : int
        The number of players.

    Attributes
    ----------
    coalitions : ndarray of bool, shape (k, n)
        Which players are present.
    payoffs : ndarray of shape (k, outputs)
        The payoff of each coalition.

    Examples
    --------
    >>> import numpy as np, apportion as ap
    >>> seen = ap.Evaluations(2)
    >>> seen.add(np.array([[False, False], [True, True]]), np.array([[0.0], [5.0]]))
    >>> seen.find(np.array([[True, True], [True, False]])).tolist()
    [1, -1]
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
        """Look some coalitions up.

        Parameters
        ----------
        coalitions : ndarray of bool, shape (k, n)
            Which players are present.

        Returns
        -------
        ndarray of int, shape (k,)
            The position of each, or -1 where it has not been evaluated.
        """
        return self._distinct.find(self._packed(coalitions))

    def unseen(self, coalitions: Flags) -> np.ndarray:
        """Where each coalition that has not been evaluated first stands in `coalitions`."""
        words = self._packed(coalitions)
        missing = np.flatnonzero(self._distinct.find(words) < 0)
        return missing[Distinct(self.n).add(words[missing])[1]]

    def _packed(self, coalitions: Flags) -> Words:
        coalitions = np.asarray(coalitions)
        if coalitions.shape[1:] != (self.n,) or coalitions.dtype != bool:  # kernels check no bounds
            raise InputError(
                f"An estimator's coalitions must be a boolean array of shape (k, {self.n}), not "
                f"{coalitions.dtype} of shape {coalitions.shape}."
            )
        return pack(coalitions)

    def add(self, coalitions: Flags, payoffs: Floats, records: list[Any] | None = None) -> None:
        """Append those of the coalitions that are new. You need this only to test an estimator.

        Parameters
        ----------
        coalitions : ndarray of bool, shape (k, n)
            Which players are present.
        payoffs : ndarray of shape (k, outputs)
            The payoff of each.
        records : list, optional
            What the game keeps of each, such as a prompt's answer.
        """
        _, new = self._distinct.add(self._packed(coalitions))
        self._coalitions.append(coalitions[new])
        self._payoffs.append(payoffs[new])
        if records:
            self.records.extend(records[position] for position in new)

    def with_payoffs(self, payoffs: Floats) -> "Evaluations":
        """The distinct coalitions alone, with other payoffs."""
        other = Evaluations(self.n)
        other.add(self.coalitions[: len(self)], payoffs)
        return other

    def distinct(self) -> "Evaluations":
        has_repeats = len(self.coalitions) > len(self)
        return self.with_payoffs(self.payoffs[: len(self)]) if has_repeats else self

    @classmethod
    def with_repeats(cls, coalitions: Flags, payoffs: Floats, records: list[Any]) -> "Evaluations":
        """Each coalition's first evaluation, then the repeats, which an estimator never sees."""
        seen = cls(coalitions.shape[1])
        seen.add(coalitions, payoffs, records)
        if len(seen) < len(coalitions):
            again = np.delete(np.arange(len(coalitions)), cls(seen.n).unseen(coalitions))
            seen._coalitions.append(coalitions[again])
            seen._payoffs.append(payoffs[again])
            seen.records.extend(records and [records[position] for position in again])
        return seen


def _joined(parts: list[Any]) -> Any:
    if len(parts) > 1:
        parts[:] = [np.concatenate(parts)]
    return parts[0]
