"""An estimand's values for the product games that a surrogate is made of.

Any estimand can read them through `of_products`. For semivalues and their interaction indices the
same sums are written as matrix products, which is far quicker. They all allow complex factors.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from apportion.estimands import Cardinal, Diagonal, Estimand
from apportion.estimators.surrogate.parts import EVEN, ODD
from apportion.game import BATCH_CELLS, Flags, Floats

Numbers: TypeAlias = NDArray[Any]  # real or complex
# Stands in for a factor of zero, which can then be divided out of a product.
TINY = 1e-40
MOST_DEGREE = 160


class RidgeFunction(NamedTuple):
    """The game Re sum_k heights[k] exp(rates[k] s . direction), a function of one linear score."""

    direction: Floats  # (n,)
    rates: Numbers
    heights: Numbers

    def at(self, signs: Floats) -> Floats:
        return (np.exp(np.outer(signs @ self.direction, self.rates)) @ self.heights).real


class Reader:
    def __init__(self, estimand: Estimand, n: int) -> None:
        self.estimand, self.n, self.terms = estimand, n, estimand.term_count(n)
        self.parities: tuple[int, ...] = (ODD, EVEN)  # the parts that the values depend on
        # The matrix products below go up to pairs. Higher orders take the general way.
        self.diagonal = estimand if isinstance(estimand, Diagonal) and estimand.order <= 2 else None
        self.takes_complex = isinstance(estimand, Cardinal)
        self.weighs_ends = True  # whether coalitions of one player, or all but one, count much
        if self.diagonal is None:
            return
        # Past this degree a surrogate has no detail left, and the rule's cost would dominate.
        self._chances, self._weights = self.diagonal.checked_rule(min(n, MOST_DEGREE))
        self._pairs = np.triu_indices(n if estimand.order == 2 else 0, 1)
        sizes = self.diagonal.size_chances(n - 1)
        self.weighs_ends = sizes[0] + sizes[-1] >= 1 / n
        if estimand.order == 1 and np.allclose(sizes, sizes[::-1], rtol=1e-7, atol=1e-14):
            self.parities = (ODD,)

    def products(
        self,
        kinds: Flags,
        present: Floats,
        absent: Floats,
        parity: int,
        envelope: RidgeFunction | None,
    ) -> Floats:
        """Values (k, terms) of one part of k product games, each multiplied by `envelope`.

        In game r, player j's factors are row `kinds[r, j]` of `present` and `absent` (2, n).
        """
        tilts: Numbers = np.ones((1, self.n))
        heights: Numbers = np.ones(1)
        if envelope is not None:
            tilts, heights = np.exp(np.outer(envelope.rates, envelope.direction)), envelope.heights
        inside, outside = present * tilts[:, None], absent / tilts[:, None]
        mirrored = np.concatenate([inside, outside]), np.concatenate([outside, inside])
        return self._sums(kinds, *mirrored, np.concatenate([heights, parity * heights]) / 2)

    def of_signs(self) -> Floats:
        """Values (n, terms) of the games that pay one player's sign."""
        present = np.ones((2, self.n))
        return self.products(np.eye(self.n, dtype=bool), present, present * [[1], [-1]], ODD, None)

    def exponentials(self, exponents: Numbers) -> Numbers:
        """Values (k, terms) of the games exp(s . exponents[r]), complex if `takes_complex`."""
        present, absent = np.exp(exponents), np.exp(-exponents)
        if self.diagonal is None:
            return self.estimand.of_products(present, absent)
        step = max(1, BATCH_CELLS // 64 // (self.n * len(self._chances)))
        blocks = []
        for start in range(0, len(exponents), step):
            gap = (present - absent)[start : start + step, None]
            factors = _nonzero(absent[start : start + step, None] + self._chances[:, None] * gap)
            ratios = gap / factors  # (k, nodes, n)
            weighted = (factors.prod(2) * self._weights)[..., None] * ratios
            values = weighted.sum(1)
            if self.estimand.order == 2:
                values = np.hstack([values, (weighted.mT @ ratios)[:, *self._pairs]])
            blocks.append(values)
        return np.concatenate(blocks)

    def _sums(self, kinds: Flags, present: Numbers, absent: Numbers, heights: Numbers) -> Floats:
        """Like `products`, for weighted sums of products with factors (heights, 2, n)."""
        if self.diagonal is None:
            values = np.zeros((len(kinds), self.terms))
            for height, *tables in zip(heights, present, absent, strict=True):
                chosen = (np.where(kinds, table[1], table[0]) for table in tables)
                values += (height * self.estimand.of_products(*chosen)).real
            return values
        # One node for each height and chance: (2, nodes, n).
        gap = np.repeat((present - absent).swapaxes(0, 1), len(self._chances), axis=1)
        factors = np.repeat(absent.swapaxes(0, 1), len(self._chances), axis=1)
        factors = _nonzero(factors + np.tile(self._chances, len(heights))[:, None] * gap)
        whole = _chosen_products(kinds, factors) * np.outer(heights, self._weights).ravel()
        ratios = gap / factors
        values = np.where(kinds, (whole @ ratios[1]).real, (whole @ ratios[0]).real)
        if self.estimand.order == 1:
            return values
        columns = [values]
        for i in range(self.n - 1):
            scaled = whole * np.where(kinds[:, [i]], ratios[1, :, i], ratios[0, :, i])
            off, on = ((scaled @ ratio[:, i + 1 :]).real for ratio in ratios)
            columns.append(np.where(kinds[:, i + 1 :], on, off))
        return np.hstack(columns)


def _nonzero(factors: Numbers) -> Numbers:
    return np.where(factors == 0, TINY, factors)


def _chosen_products(kinds: Flags, factors: Numbers) -> Numbers:
    """(k, nodes): the product over j of `factors[kinds[r, j], node, j]`."""
    chosen = kinds.astype(np.float64)

    def total(terms: Numbers) -> Floats:
        return chosen @ (terms[1] - terms[0]).T + terms[0].sum(1)

    sizes = np.exp(total(np.log(np.abs(factors))))
    if np.iscomplexobj(factors):
        return sizes * np.exp(1j * total(np.angle(factors)))
    if (factors > 0).all():
        return sizes
    return sizes * (1 - 2 * (total(1.0 * (factors < 0)).astype(np.intp) & 1))
