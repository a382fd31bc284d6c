"""Interaction indices: for each set of players, the mean of its mixed difference."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from apportion.errors import InputError
from apportion.estimands.semivalues import Banzhaf, Diagonal, Shapley, check_chance
from apportion.estimands.terms import TermIndex
from apportion.game import Floats, Ints

MOST_ORDER = 16


@dataclass(frozen=True)
class ShapleyInteractions(Diagonal):
    """Each player's Shapley value, then the Shapley interaction index (SII) of each larger set.

    A pair's index is the mean of v(S + i + j) - v(S + i) - v(S + j) + v(S), which is twice the
    off-diagonal entry of shap's matrix. A triple's is the mean change that its third player makes
    to that. The single players' values add up. The name "shapley-interactions" stands for order 2.

    Parameters
    ----------
    order : int from 1 to 16, default 2
        The most players in a term. A term's value does not depend on it.

    Examples
    --------
    >>> import apportion as ap
    >>> both = lambda S: S[:, 0] & S[:, 1]
    >>> result = ap.solve(both, ["a", "b"], estimand=ap.ShapleyInteractions())
    >>> dict(zip(result.terms, result.values.round(3).tolist()))
    {('a',): 0.5, ('b',): 0.5, ('a', 'b'): 1.0}
    """

    name = "shapley-interactions"
    efficient = True
    order: int = 2

    def __post_init__(self) -> None:
        check_order(self.order)

    def parameters(self) -> dict[str, Any]:
        return _unless_pairs(self.order)

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return Shapley().rule(n)


@dataclass(frozen=True)
class BanzhafInteractions(Diagonal):
    """Each player's Banzhaf value, then the Banzhaf interaction index (BII) of each larger set.

    The name "banzhaf-interactions" stands for `BanzhafInteractions(0.5, order=2)`.

    Parameters
    ----------
    p : float from 0 to 1, default 0.5
        The chance that each other player is present. With 0, the values are the game's Moebius
        coefficients.
    order : int from 1 to 16, default 2
        The most players in a term. A term's value does not depend on it.

    Examples
    --------
    >>> import apportion as ap
    >>> both = lambda S: S[:, 0] & S[:, 1]
    >>> result = ap.solve(both, ["a", "b"], estimand=ap.BanzhafInteractions(0.2))
    >>> dict(zip(result.terms, result.values.round(3).tolist()))
    {('a',): 0.2, ('b',): 0.2, ('a', 'b'): 1.0}
    """

    name = "banzhaf-interactions"
    p: float = 0.5
    order: int = 2

    def __post_init__(self) -> None:
        check_chance(self.p)
        check_order(self.order)

    def parameters(self) -> dict[str, Any]:
        return {"p": self.p} | _unless_pairs(self.order)

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return Banzhaf(self.p).rule(n)


class Derivatives(Diagonal):
    """The interaction index that has another estimand's rule, for given terms."""

    name = "derivatives"

    def __init__(self, source: Diagonal, terms: TermIndex) -> None:
        self._source, self._terms, self.order = source, terms, terms.order

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return self._source.checked_rule(n)

    def term_index(self, n: int) -> TermIndex:
        return self._terms if n == self._terms.n else super().term_index(n)

    def terms_among(self, players: Ints, n: int) -> Ints:
        assert self._terms.kept is None, "some terms of these players may not be kept"
        return super().terms_among(players, n)


def check_order(order: int) -> None:
    if isinstance(order, bool) or not (isinstance(order, Integral) and 1 <= order <= MOST_ORDER):
        raise InputError(
            f"order is the most players in a term, so it must be an integer from 1 to "
            f"{MOST_ORDER}, not {order!r}."
        )


def _unless_pairs(order: int) -> dict[str, Any]:
    """Archives of pairs do not name their order, and must compare equal to new results."""
    return {} if order == 2 else {"order": order}
