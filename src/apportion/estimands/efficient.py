"""Interaction indices whose terms, of all sizes together, add up to the payoff.

Each stands in for the game with a polynomial of degree `order` in the players' presence, and its
values are that polynomial's coefficients. The polynomial is the one whose mean mixed differences
equal the game's, where each size of term takes its mean under a semivalue of its own. So any route
that solves a `Diagonal` estimand solves these, and a triangular system gives the coefficients.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from apportion.estimands.base import Cardinal
from apportion.estimands.interactions import Derivatives, check_order
from apportion.estimands.semivalues import Banzhaf, BetaShapley, Semivalue, Shapley
from apportion.estimands.terms import TermIndex
from apportion.game import Flags, Floats


@dataclass(frozen=True)
class EfficientIndex(Cardinal):
    efficient = True
    order: int = 2

    def __post_init__(self) -> None:
        check_order(self.order)

    @abstractmethod
    def semivalue(self, size: int) -> Semivalue:
        """The one whose rule averages the mixed differences of `size` players."""

    def summands(self, n: int) -> int:
        return self.term_count(n)

    def parts(self, terms: TermIndex) -> list[Derivatives]:
        """What it is made from, by rising order. Each gives the sizes that those before it lack."""
        runs = groupby(terms.sizes, self.semivalue)
        return [Derivatives(source, terms.up_to(max(sizes))) for source, sizes in runs]

    def combine(self, parts: list[Floats], terms: TermIndex, axis: int) -> Floats:
        """Its values, from those of its parts. The terms lie along `axis`."""
        *lower, highest = (np.moveaxis(part, axis, 0) for part in parts)
        whole = highest.copy()
        for part in reversed(lower):
            whole[: len(part)] = part
        values, supersets = whole.reshape(len(whole), -1), dict(_supersets(terms))
        for size in terms.sizes[:0:-1]:
            # These coefficients are final. Each adds a moment of t to its subsets' differences.
            sums = values[terms.span(size)]
            for fewer in range(size - 1, 0, -1):
                sums = supersets[fewer] @ sums / (size - fewer)
                chances, weights = self.semivalue(fewer).checked_rule(size)
                values[terms.span(fewer)] -= weights @ chances ** (size - fewer) * sums
        return np.ascontiguousarray(np.moveaxis(whole, 0, axis))

    def by_parts(
        self, solve: Callable[[Derivatives], Floats], terms: TermIndex, axis: int
    ) -> Floats:
        return self.combine(list(map(solve, self.parts(terms))), terms, axis)

    def coefficients(self, coalitions: Flags) -> Floats:
        terms = self.term_index(coalitions.shape[1])
        return self.by_parts(lambda part: part.coefficients(coalitions), terms, 1)

    def of_table(self, payoffs: Floats) -> Floats:
        terms = self.term_index(len(payoffs).bit_length() - 1)
        return self.by_parts(lambda part: part.of_table(payoffs), terms, 0)

    def of_products(self, present: Floats, absent: Floats) -> Floats:
        terms = self.term_index(present.shape[1])
        return self.by_parts(lambda part: part.of_products(present, absent), terms, 1)


class AllParts(Derivatives):
    """An index's parts as one, for a route that reads each size's rule from `source`."""

    def __init__(self, index: EfficientIndex, terms: TermIndex) -> None:
        super().__init__(index.semivalue(terms.order), terms)
        self._index = index

    def source(self, size: int) -> Semivalue:
        return self._index.semivalue(size)


@dataclass(frozen=True)
class FaithShapley(EfficientIndex):
    """The Faith-Shapley index (FSII): the sum of terms that fits the game best.

    A coalition is fitted by the values of the terms inside it, by least squares with the weights
    of KernelSHAP. All terms together add up to `prediction - base_value`. The name "faith-shapley"
    stands for order 2.

    Parameters
    ----------
    order : int from 1 to 16, default 2
        The most players in a term. With 1, these are Shapley values.

    Examples
    --------
    >>> import apportion as ap
    >>> result = ap.solve(lambda S: S.all(axis=1), 3, estimand=ap.FaithShapley(order=2))
    >>> result.values.round(3).tolist()
    [-0.167, -0.167, -0.167, 0.5, 0.5, 0.5]
    """

    name = "faith-shapley"

    def semivalue(self, size: int) -> Semivalue:
        # This gives the highest terms of the fit of degree `size`, which a fuller fit preserves.
        return BetaShapley(size, size)


@dataclass(frozen=True)
class ShapleyTaylor(EfficientIndex):
    """The Shapley-Taylor index (STII): each set's own effect, and the rest in the largest sets.

    A term of fewer than `order` players holds what they add together when all others are absent.
    The largest terms share every higher interaction evenly. All terms together add up to
    `prediction - base_value`. The name "shapley-taylor" stands for order 2.

    Parameters
    ----------
    order : int from 1 to 16, default 2
        The most players in a term. With 1, these are Shapley values.

    Examples
    --------
    >>> import apportion as ap
    >>> result = ap.solve(lambda S: S.all(axis=1), 3, estimand=ap.ShapleyTaylor(order=2))
    >>> result.values.round(3).tolist()
    [0.0, 0.0, 0.0, 0.333, 0.333, 0.333]
    """

    name = "shapley-taylor"

    def semivalue(self, size: int) -> Semivalue:
        return BetaShapley(size, 1) if size == self.order else Banzhaf(0.0)


@dataclass(frozen=True)
class KShapley(EfficientIndex):
    """k-Shapley values (k-SII, or n-Shapley values): Shapley interactions, made to add up.

    The largest terms hold their Shapley interaction index, and each smaller one gives up what the
    larger ones now hold of it. All terms together add up to `prediction - base_value`. At order 2,
    which the name "k-shapley" stands for, a player's value is the diagonal of shap's matrix.

    Parameters
    ----------
    order : int from 1 to 16, default 2
        The most players in a term. With 1, these are Shapley values.

    Examples
    --------
    >>> import apportion as ap
    >>> result = ap.solve(lambda S: S.all(axis=1), 3, estimand=ap.KShapley(order=2))
    >>> result.values.round(3).tolist()
    [-0.167, -0.167, -0.167, 0.5, 0.5, 0.5]
    """

    name = "k-shapley"

    def semivalue(self, size: int) -> Semivalue:
        return Shapley()


def _supersets(terms: TermIndex) -> Iterator[tuple[int, Any]]:
    """For each size, the matrix that gives a term the sum of those with one more player."""
    from scipy.sparse import csc_array

    for size, members in enumerate(terms.members()):
        if size:
            span = terms.span(size)
            without = (terms.positions(np.delete(members, i, 1)) for i in range(size + 1))
            subsets = np.column_stack(list(without)).ravel() - span.start
            cells = np.ones(len(subsets)), subsets, np.arange(0, len(subsets) + 1, size + 1)
            yield size, csc_array(cells, (span.stop - span.start, len(members)))
