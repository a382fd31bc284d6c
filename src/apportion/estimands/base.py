"""What every estimand supplies, and so what a user's own must."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from apportion.errors import BudgetError, argument
from apportion.estimands.terms import TermIndex
from apportion.game import BATCH_CELLS, Flags, Floats, Ints, Label, coalitions_at


class Estimand(ABC):
    """The base class of your own estimand: any weighted sums of a game's payoffs.

    Set `name`, and define `coefficients`. Enumeration needs no more, and the surrogate estimator
    also needs `of_products`. For a mean of marginal contributions, subclass `Semivalue` instead.

    Attributes
    ----------
    name : str
        The label of results. It must differ from those of the built-in estimands.
    efficient : bool, default False
        Whether the players' values add up to `prediction - base_value`.
    order : int, default 1
        The most players in a term. The single players come first, then the pairs, and so on.

    Examples
    --------
    >>> import apportion as ap
    >>> class Alone(ap.Estimand):
    ...     name = "alone"
    ...
    ...     def coefficients(self, coalitions):
    ...         size = coalitions.sum(axis=1, keepdims=True)
    ...         return 1.0 * (coalitions & (size == 1)) - (size == 0)
    >>> ap.solve(lambda S: (S @ [1, 2, 3]) ** 2, 3, estimand=Alone()).values
    array([1., 4., 9.])
    """

    name: ClassVar[str]
    efficient: ClassVar[bool] = False
    order: int = 1

    @abstractmethod
    def coefficients(self, coalitions: Flags) -> Floats:
        """The weight of each coalition's payoff in each term.

        Parameters
        ----------
        coalitions : ndarray of bool, shape (k, n)
            Which players are present.

        Returns
        -------
        ndarray of shape (k, terms)
        """

    def parameters(self) -> dict[str, Any]:
        """JSON data for the manifest: by default, the fields of a dataclass."""
        return dataclasses.asdict(self) if dataclasses.is_dataclass(self) else {}

    def bind(self, players: Sequence[Label]) -> Self:
        """This estimand with the players that it names replaced by their positions.

        Parameters
        ----------
        players : sequence of str or int
            The game's players, in order.

        Returns
        -------
        Estimand
            By default, itself.
        """
        return self

    def term_index(self, n: int) -> TermIndex:
        """The terms that it has values for, among `n` players."""
        return TermIndex(n, self.order)

    def term_count(self, n: int) -> int:
        return self.term_index(n).count

    def summands(self, n: int) -> int:
        """How many of the first terms divide the payoff among them: those of single players."""
        return n

    def terms_among(self, players: Ints, n: int) -> Ints:
        """Where the terms of some `players`, in rising order, stand among the terms of all n."""
        return self.term_index(n).among(players)

    def of_table(self, payoffs: Floats) -> Floats:
        """Values (terms, m) of m games, from payoffs (2^n, m) with player i as bit i."""
        n = len(payoffs).bit_length() - 1
        values = np.zeros((self.term_count(n), payoffs.shape[1]))
        # Far from zero, the payoffs' level would drown their differences in rounding error.
        level, level_weight = payoffs[0], np.zeros(len(values))
        step = max(1, BATCH_CELLS // 16 // max(1, len(values)))
        for start in range(0, len(payoffs), step):
            indices = np.arange(start, min(start + step, len(payoffs)))
            weights = self.coefficients(coalitions_at(indices, n))
            values += weights.T @ (payoffs[start : start + step] - level)
            level_weight += weights.sum(0)
        return values + np.outer(level_weight.round(9), level)

    def of_products(self, present: Floats, absent: Floats) -> Floats:
        """The values of m games, each `v(S) = prod(present[j] if j in S else absent[j])`.

        Parameters
        ----------
        present, absent : ndarray of shape (m, n)
            Each player's factor when it is present, and when it is absent.

        Returns
        -------
        ndarray of shape (m, terms)
        """
        raise BudgetError(
            f"The estimand {self.name!r} does not define of_products, which sampling needs. Define "
            f"it, or pass {argument('budget', 'all')}."
        )


class Cardinal(Estimand):
    """An estimand that treats all players alike, and to which an idle player makes no difference.

    So a game may be solved among the players that matter in it, and other terms are zero.
    """


class RandomOrder(Estimand):
    """The mean marginal contribution of a player, as all join in a random order."""

    efficient = True

    @abstractmethod
    def orders(self, rng: np.random.Generator, count: int, n: int) -> Ints:
        """Orders (count, n) from this estimand's distribution, first arrival first."""

    def opposite(self, orders: Ints) -> Ints:
        """Equally likely orders that swap every two players who may be swapped."""
        return orders[:, ::-1]


def pair_position(low: Any, high: Any, n: int) -> Any:
    """`TermIndex.positions` of one pair of players `low` < `high`, for kernels."""
    return n + low * (2 * n - low - 3) // 2 + high - 1


def products_of_others(factors: Floats) -> Floats:
    """For each entry of the last axis, the product of the others. Zeros are safe."""
    others = np.ones_like(factors)
    np.cumprod(factors[..., :-1], axis=-1, out=others[..., 1:])
    others[..., :-1] *= np.cumprod(factors[..., :0:-1], axis=-1)[..., ::-1]
    return others
