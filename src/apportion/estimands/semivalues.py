"""Semivalues and their interaction indices.

Let each player be present with chance t. A semivalue is a player's mean marginal contribution,
averaged over a distribution of t; an interaction index does the same for a set's mixed
difference. That mean is a polynomial in t, so a short quadrature rule stands for the distribution,
and the rule is all that an estimator needs to know.
"""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice
from math import isfinite
from numbers import Real

import numpy as np
from scipy.special import gammaln, roots_jacobi, xlog1py, xlogy

from apportion.errors import InputError
from apportion.estimands.base import Cardinal, RandomOrder, products_of_others
from apportion.game import BATCH_CELLS, Flags, Floats, Ints

# Past so many players, listing each coalition's weight in each triple costs more than a transform.
_MOST_WEIGHED = 10
# A factor of zero becomes this share of its player's gap, so that it can be divided out.
TINY = 2.0**-56


class Diagonal(Cardinal):
    """An estimand that integrates derivatives of the multilinear extension along (t, ..., t)."""

    @abstractmethod
    def rule(self, n: int) -> tuple[Floats, Floats]:
        """Chances t, and weights that add up to 1, exact for polynomials of degree below n."""

    def source(self, size: int) -> "Diagonal":
        """The estimand whose rule the terms of `size` players take."""
        return self

    def checked_rule(self, n: int) -> tuple[Floats, Floats]:
        chances, weights = (np.asarray(part, dtype=np.float64) for part in self.rule(max(n, 1)))
        aligned = chances.ndim == 1 and chances.shape == weights.shape
        if not (aligned and ((chances >= 0) & (chances <= 1)).all() and _is_one(weights.sum())):
            raise InputError(
                f"The rule of {self.name!r} gave chances {chances} and weights {weights}. It must "
                "give two equally long arrays: chances in [0, 1], and weights that add up to 1."
            )
        return chances, weights

    def size_chances(self, others: int) -> Floats:
        """The chance that exactly k of `others` players are present, for k = 0..others."""
        return self._by_size(others, _log_choose(others))

    def size_weights(self, others: int) -> Floats:
        """The chance of any one coalition of k of `others` players, for k = 0..others."""
        return self._by_size(others, np.zeros(others + 1))

    def _by_size(self, others: int, log_factor: Floats) -> Floats:
        sizes = np.arange(others + 1)
        total = np.zeros(others + 1)
        for t, weight in zip(*self.checked_rule(others + 1), strict=True):
            total += weight * np.exp(log_factor + xlogy(sizes, t) + xlog1py(others - sizes, -t))
        return total

    def coefficients(self, coalitions: Flags) -> Floats:
        n = coalitions.shape[1]
        sizes = coalitions.sum(1, keepdims=True)
        weights = np.pad(self.size_weights(n - 1), 1)
        singles = np.where(coalitions, weights[sizes], -weights[sizes + 1])
        parts = [singles]
        for members in islice(self.term_index(n).members(), 1, None):
            size, inside = members.shape[1], sum(coalitions[:, player] for player in members.T)
            weights = np.pad(self.size_weights(n - size), size)[sizes - inside + size]
            parts.append(np.where((size - inside) % 2, -weights, weights))
        return np.hstack(parts) if parts[1:] else singles

    def of_table(self, payoffs: Floats) -> Floats:
        n = len(payoffs).bit_length() - 1
        if self.order <= 2 or n <= _MOST_WEIGHED:
            return super().of_table(payoffs)
        rule, order = zip(*self.checked_rule(n), strict=True), min(self.order, n)
        parts = (weight * _derivatives_of_table(payoffs, t, order) for t, weight in rule)
        return reduce(np.add, parts)

    def of_products(self, present: Floats, absent: Floats) -> Floats:
        n, gap = present.shape[1], present - absent
        (chances, weights), order = self.checked_rule(n), min(self.order, n)
        values = np.zeros((len(present), self.term_count(n)), np.result_type(gap, float))
        for t, weight in zip(chances, weights, strict=True):
            values[:, :n] += weight * (gap * products_of_others(absent + t * gap))
        step = max(1, BATCH_CELLS // 64 // max(values.shape[1], n * len(chances)))
        for start in range(0, len(values) if order > 1 else 0, step):
            games = slice(start, start + step)
            factors = absent[games, None] + chances[:, None] * gap[games, None]
            values[games, n:] = _interactions_of_products(factors, gap[games, None], weights, order)
        return values


class Semivalue(Diagonal):
    """The base class of your own semivalue, which every exact route and most samplers then take.

    Let each other player be present with chance t. A semivalue is a player's mean marginal
    contribution under some distribution of t. Set `name`, and define `rule(n)`, which gives that
    distribution as two arrays: chances, and weights that add up to 1. The rule must be exact for
    polynomials of degree below n.

    Examples
    --------
    >>> import apportion as ap
    >>> class FewOrMany(ap.Semivalue):
    ...     name = "few-or-many"
    ...
    ...     def rule(self, n):
    ...         return [0.1, 0.9], [0.5, 0.5]
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=FewOrMany()).values.round(3).tolist()
    [0.18, 0.18, 0.18]
    """


@dataclass(frozen=True)
class Shapley(Semivalue, RandomOrder):
    """Shapley values: what a player adds on average, as all join in a random order.

    They add up to `prediction - base_value`. This is the default estimand, named "shapley".

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=ap.Shapley()).values.round(3).tolist()
    [0.333, 0.333, 0.333]
    """

    name = "shapley"

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return _beta_rule(n, 1.0, 1.0)

    def orders(self, rng: np.random.Generator, count: int, n: int) -> Ints:
        return rng.random((count, n)).argsort(1)


@dataclass(frozen=True)
class Banzhaf(Semivalue):
    """Banzhaf values: what a player adds when each other one is present with chance `p`.

    They need not add up, and are never rescaled. The name "banzhaf" stands for `Banzhaf(0.5)`.

    Parameters
    ----------
    p : float from 0 to 1, default 0.5
        The chance that each other player is present.

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=ap.Banzhaf(0.1)).values.round(3).tolist()
    [0.18, 0.18, 0.18]
    """

    name = "banzhaf"
    p: float = 0.5

    def __post_init__(self) -> None:
        check_chance(self.p)

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return np.array([float(self.p)]), np.ones(1)


@dataclass(frozen=True)
class BetaShapley(Semivalue):
    """Kwon and Zou's Beta Shapley values, which favour small or large coalitions.

    They need not add up, except for (1, 1), which gives Shapley values.

    Parameters
    ----------
    alpha : positive float
        A larger one favours what a player adds to few others.
    beta : positive float
        A larger one favours what a player adds to many.

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=ap.BetaShapley(4, 1)).values.round(3).tolist()
    [0.267, 0.267, 0.267]
    """

    name = "beta-shapley"
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        if not all(isinstance(x, Real) and isfinite(x) and x > 0 for x in (self.alpha, self.beta)):
            raise InputError(
                f"alpha and beta must be positive numbers, not {self.alpha!r} and {self.beta!r}."
            )

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return _beta_rule(n, float(self.alpha), float(self.beta))


@dataclass(frozen=True)
class LeaveOneOut(Semivalue):
    """What the full coalition loses without the player. It is named "leave-one-out".

    It takes only n + 2 evaluations, and gives nothing to players who can stand in for each other.

    Examples
    --------
    >>> import apportion as ap
    >>> majority = lambda S: S.sum(axis=1) >= 2
    >>> ap.solve(majority, 3, estimand=ap.LeaveOneOut()).values.round(3).tolist()
    [0.0, 0.0, 0.0]
    """

    name = "leave-one-out"

    def rule(self, n: int) -> tuple[Floats, Floats]:
        return np.ones(1), np.ones(1)


@cache
def _beta_rule(n: int, alpha: float, beta: float) -> tuple[Floats, Floats]:
    """The Gauss rule for the density t^(beta - 1) (1 - t)^(alpha - 1)."""
    roots, weights = roots_jacobi((n + 1) // 2, alpha - 1, beta - 1)
    chances, weights = (roots + 1) / 2, weights / weights.sum()
    chances.flags.writeable = weights.flags.writeable = False
    return chances, weights


def _interactions_of_products(factors: Floats, gap: Floats, weights: Floats, order: int) -> Floats:
    """For each set of 2 to `order` players, the mean product of its gaps and the other factors.

    `factors` are (games, chances, n), and `gap` (games, 1, n).
    """
    factors = np.where(factors == 0, TINY * gap, factors)
    ratios = (gap / np.where(factors == 0, 1, factors)).mT.copy()  # (games, n, chances)
    products = (factors.prod(2) * weights)[:, None] * ratios
    players = last = np.arange(gap.shape[2])
    parts = []
    for size in range(2, order + 1):
        earlier, last = np.nonzero(last[:, None] < players)
        parts.append((products @ ratios.mT)[:, earlier, last])
        if size < order:
            products = products[:, earlier] * ratios[:, last]
    return np.hstack(parts)


def _derivatives_of_table(payoffs: Floats, t: float, order: int) -> Floats:
    """Each term's mixed difference where the others are present with chance t: (terms, games)."""
    # By size: (terms of the players so far, coalitions of the others, games). The last go first.
    by_size = [payoffs[None], *[np.empty((0, *payoffs.shape))] * order]
    while by_size[0].shape[1] > 1:
        halves = [np.split(table, 2, axis=1) for table in by_size]
        gaps = [present - absent for absent, present in halves]
        means = [absent + t * gap for (absent, _), gap in zip(halves, gaps, strict=True)]
        by_size = [means[0], *map(np.concatenate, zip(gaps, means[1:], strict=False))]
    return np.concatenate(by_size[1:])[:, 0]


def _log_choose(n: int) -> Floats:
    log_factorials = gammaln(np.arange(n + 1) + 1.0)
    return log_factorials[-1] - log_factorials - log_factorials[::-1]


def _is_one(total: float) -> bool:
    return abs(total - 1) < 1e-9


def check_chance(p: float) -> None:
    if not (isinstance(p, Real) and 0 <= p <= 1):
        raise InputError(f"p is a chance, so it must be between 0 and 1, not {p!r}.")
