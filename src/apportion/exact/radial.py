"""A weighted sum of radial basis functions, such as an RBF machine or a Gaussian process's mean.

Each is a product with a factor for each player. So a row, a reference and a centre make a product
game, whose values a short quadrature gives exactly.
"""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from apportion.data.cells import over_rows, stacked
from apportion.estimands import Diagonal, Estimand
from apportion.estimators.journal import Entry, Journal
from apportion.exact.base import ParsedModel, Pick
from apportion.exact.checks import require, require_finite, require_form
from apportion.exact.references import Matches, References
from apportion.exact.trees.forest import BLOCK, zeros
from apportion.exact.trees.simd import at, filled, load, store
from apportion.exact.trees.tasks import sum_in_threads
from apportion.game import Flags, Floats, Ints
from apportion.parallel.cancellation import cancellable, is_set
from apportion.parallel.compiled import allocates_nothing
from apportion.parallel.progress import progress

_TOPIC = "radial-basis"
# The factors of the rows, or of the references, that are held at once for a block of centres.
_CACHED_FACTORS = 1 << 16
# The values of product games that are held at once.
_LISTED_VALUES = 1 << 20
# Up to this squared distance from the centres' mean, a matrix product loses no digit that matters.
_NEAR = 256


class RadialModel(ParsedModel):
    """Each centre adds its weight times exp(-sum(rates * |features - centre| ** power))."""

    route = kind = "rbf"

    _n: int
    _players: Ints  # those that have features, in rising order
    _order: Ints  # of the features, by player
    _starts: Ints  # of each player's features in that order

    def __init__(self, centres: Floats, rates: Floats, power: int, weights: Floats) -> None:
        """`centres` are (centres, features), and `weights` (centres, outputs)."""
        self.centres, self.rates, self.power, self.weights = centres, rates, power, weights

    def weighted(self, matrix: Floats) -> Self:
        return type(self)(self.centres, self.rates, self.power, self.weights @ matrix)

    def bound(self, pick: Pick, owners: Ints, n: int) -> Self:
        require_finite("centres", self.centres, None, len(owners))
        require_finite("rates", self.rates, len(owners))
        require_finite("weights", self.weights, len(self.centres), None)
        is_radial = len(owners) and self.power in (1, 2) and (self.rates >= 0).all()
        require(is_radial, "the basis functions are not radial")
        weights = pick(self.weights)
        kept = weights.any(1)
        model = type(self)(self.centres[kept], self.rates, self.power, weights[kept])
        model._n, model._order = n, owners.argsort(kind="stable")
        model._players, model._starts = np.unique(owners[model._order], return_index=True)
        return model

    def predict(self, features: Floats) -> Floats:
        origin = self.centres.sum(0) / max(1, len(self.centres))
        scales = self.rates ** (1 / self.power)
        centres = (self.centres - origin) * scales
        lengths = (centres**2).sum(1)

        def scores(span: slice) -> Floats:
            rows = (features[span] - origin) * scales
            if self.power == 2 and lengths.max(initial=0) <= _NEAR:
                exponents = rows @ (2 * centres.T)
                exponents -= lengths
                exponents -= (rows**2).sum(1, keepdims=True)
            else:
                exponents = -cdist(rows, centres, "sqeuclidean" if self.power == 2 else "cityblock")
            return np.exp(exponents, out=exponents) @ self.weights

        return stacked(over_rows(scores, len(features), max(centres.shape)))

    def magnitude(self, features: Floats) -> tuple[Floats, int]:
        return np.abs(self.weights).sum(0), len(self.weights)

    def supports(self, estimand: Estimand, is_path: bool) -> bool:
        return type(estimand).of_products is not Estimand.of_products and not is_path

    def explain(self, rows: Floats, references: References | None, estimand: Estimand) -> Floats:
        assert references is not None
        values = np.zeros((len(rows), estimand.term_count(self._n), self.weights.shape[1]))
        players, tiles = len(self._players), range(0, len(self.centres), BLOCK)
        step = max(2, _CACHED_FACTORS // BLOCK // len(self.rates))
        with progress(len(rows), "rows") as bar:
            for start in range(0, len(rows), step):
                ours, own = rows[start : start + step], values[start : start + step]
                chosen = references.take(start + np.arange(len(ours)))
                for theirs, matches in _pieces(chosen, len(ours), step):
                    add = partial(self._add_tile, estimand, ours, theirs, matches)
                    work = len(matches.row) * len(tiles) * players * max(players, own.shape[1])
                    tasks = [partial(add, slice(first, first + BLOCK)) for first in tiles]
                    own += sum_in_threads(list(tasks), own.shape, work, work // 16)
                bar.update(len(ours))
        return values

    def _add_tile(
        self,
        estimand: Estimand,
        rows: Floats,
        references: Floats,
        matches: Matches,
        tile: slice,
        out: Floats,
    ) -> None:
        """Add the values of up to `BLOCK` centres to `out` (rows, terms, outputs)."""
        ours, theirs = self._factors(rows, tile), self._factors(references, tile)
        weights = self.weights[tile]
        if isinstance(estimand, Diagonal) and estimand.order == 1:
            chances, masses = map(np.array, estimand.checked_rule(len(self._players)))
            totals, (before, others) = zeros(ours.shape), zeros((2, *ours.shape[1:]))
            pairs = np.array(matches.row), np.array(matches.reference), np.array(matches.weight)
            _add_derivatives(ours, theirs, *pairs, chances, masses, before, others, totals)
            out[:, self._players] += totals[..., : len(weights)] @ weights
            return
        step = max(1, _LISTED_VALUES // BLOCK // out.shape[1])
        for start in range(0, len(matches.row), step):
            span = slice(start, start + step)
            row, reference, share = matches.row[span], matches.reference[span], matches.weight[span]
            factors = np.ones((2, len(row), len(weights), self._n))
            factors[..., self._players] = np.stack([ours[row], theirs[reference]]).mT[
                :, :, : len(weights)
            ]
            games = estimand.of_products(*factors.reshape(2, -1, self._n))
            by_match = games.reshape(len(row), len(weights), -1).mT @ weights
            np.add.at(out, row, share[:, None, None] * by_match)

    def _factors(self, table: Floats, tile: slice) -> Floats:
        """(rows, players, BLOCK), with zeros past the last centre."""
        order, centres = self._order, self.centres[tile]
        exponents = table[:, order, None] - np.ascontiguousarray(centres[:, order].T)
        (np.square if self.power == 2 else np.abs)(exponents, out=exponents)
        exponents *= -self.rates[order, None]
        if len(self._starts) < len(order):
            exponents = np.add.reduceat(exponents, self._starts, axis=1)
        factors = zeros((len(table), len(self._starts), BLOCK))
        np.exp(exponents, out=factors[..., : len(centres)])
        return factors

    def arrays(self) -> list[np.ndarray]:
        return [self.centres, self.rates, np.array(self.power), self.weights]

    def entries(self) -> list[Entry]:
        names = "centres", "rates", "power", "weights"
        return [Entry(_TOPIC, 0, dict(zip(names, self.arrays(), strict=True)))]

    @classmethod
    def from_journal(cls, journal: Journal, width: int) -> Self:
        arrays = journal.at(_TOPIC)[0].arrays
        require_form("power", arrays["power"], np.intp)
        return cls(arrays["centres"], arrays["rates"], int(arrays["power"]), arrays["weights"])


def _pieces(references: References, rows: int, step: int) -> Iterator[tuple[Floats, Matches]]:
    """Up to `step` references at a time, with their pairs among the rows."""
    matrix, matches = references.matrix, references.matches
    for start in range(0, len(matrix) if matches is None else len(matches.row), step):
        span = slice(start, start + step)
        if matches is None:
            yield matrix[span], References(matrix[span], references.weights[span]).paired(rows)
        else:
            row, weight = matches.row[span], matches.weight[span]
            yield matrix[matches.reference[span]], Matches(row, np.arange(len(row)), weight)


@cancellable
@allocates_nothing
def _add_derivatives(
    cancel: Flags,
    ours: Floats,
    theirs: Floats,
    row: Ints,
    reference: Ints,
    share: Floats,
    chances: Floats,
    weights: Floats,
    before: Floats,
    others: Floats,
    totals: Floats,
) -> None:
    """`Diagonal.of_products` of single players, summed by row, for a block of centres at once."""
    size = ours.shape[1] * BLOCK
    for match in range(len(row)):
        if is_set(cancel):
            return
        x, z = at(row, match) * size, at(reference, match) * size
        for point in range(len(chances)):
            t = at(chances, point)
            product = filled(at(weights, point) * at(share, match), BLOCK)
            for j in range(0, size, BLOCK):
                store(before, j, product)
                factor = load(ours, x + j, BLOCK) * t + load(theirs, z + j, BLOCK) * (1 - t)
                product = product * factor
            product = filled(1.0, BLOCK)
            for j in range(size - BLOCK, -1, -BLOCK):
                store(others, j, load(others, j, BLOCK) + load(before, j, BLOCK) * product)
                factor = load(ours, x + j, BLOCK) * t + load(theirs, z + j, BLOCK) * (1 - t)
                product = product * factor
        for j in range(0, size, BLOCK):
            gap = load(ours, x + j, BLOCK) + load(theirs, z + j, BLOCK) * -1.0
            store(totals, x + j, load(totals, x + j, BLOCK) + load(others, j, BLOCK) * gap)
            store(others, j, filled(0.0, BLOCK))
