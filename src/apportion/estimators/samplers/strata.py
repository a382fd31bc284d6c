"""Complementary pairs of coalitions, drawn without replacement within each size.

The seed fixes one random sequence of pairs for each size, and a design takes the beginning of each.
Whatever its allocation, the sample is then uniform within sizes, so the regression and the
complementary sampler can tell, and fit, each other's evaluations.
"""

from math import comb
from typing import NamedTuple

import numpy as np

from apportion.errors import BudgetError, argument
from apportion.estimators.base import Evaluations
from apportion.estimators.distinct import Distinct
from apportion.estimators.estimator import Estimator
from apportion.estimators.replicates.bits import Words, pack, unpack
from apportion.game import BATCH_CELLS, Flags, Floats, Ints

_COUNTLESS = 1 << 60


class Stratum(NamedTuple):
    size: int
    coalitions: Flags  # (k, n) the smaller of each pair
    contrasts: Floats  # (k, outputs) v(S) - v(complement of S)
    unseen: float  # the share of the stratum's pairs that the sample lacks


class Strata:
    """Stratum i holds the pairs whose smaller coalition has `sizes[i]` players."""

    def __init__(self, n: int, seed: int) -> None:
        self.n, self.sizes = n, np.arange(1, n // 2 + 1)
        # A stratum stands for two sizes, unless they are the same.
        self.sides = np.where(2 * self.sizes == n, 1, 2)
        self.capacities = np.full(len(self.sizes), _COUNTLESS)
        for index, size in enumerate(self.sizes.tolist()):
            if (pairs := comb(n, size) * int(self.sides[index]) // 2) >= 2 * _COUNTLESS:
                break
            self.capacities[index] = pairs
        self._generators = [np.random.default_rng([seed, size]) for size in self.sizes.tolist()]
        self._drawn = [Distinct(n) for _ in self.sizes]

    def allot(self, counts: Ints, shares: Floats, more: int) -> Ints:
        """The strata of the next pairs, in an order that keeps `counts` in step with `shares`."""
        numbers = counts[:, None] + np.arange(more)
        due = (numbers + 0.5) / np.maximum(shares, 1e-100)[:, None]
        strata, _ = np.nonzero(available := numbers < self.capacities[:, None])
        return strata[due[available].argsort(kind="stable")[:more]]

    def batch_size(self, counts: Ints) -> int:
        """An eighth more pairs, to test a tolerance often; in eights, to fill a server's slots."""
        return max(1, min(8 + int(counts.sum()) // 64 * 8, BATCH_CELLS // (2 * self.n)))

    def tally(self, strata: Ints) -> Ints:
        return np.bincount(strata, minlength=len(self.sizes))

    def batch(self, counts: Ints, strata: Ints) -> Flags:
        """The next pair of each of `strata`, after `counts` earlier ones; partners are adjacent."""
        spans = enumerate(zip(counts.tolist(), (counts + self.tally(strata)).tolist(), strict=True))
        parts = [self._sequence(index, end)[start:] for index, (start, end) in spans if end > start]
        smaller = np.empty((len(strata), self.n), dtype=bool)
        smaller[strata.argsort(kind="stable")] = unpack(np.concatenate(parts), self.n)
        return np.stack([smaller, ~smaller], axis=1).reshape(-1, self.n)

    def held(self, seen: Evaluations) -> list[Stratum]:
        """The beginning of each sequence, as far as `seen` holds it."""
        sizes, strata = np.bincount(seen.coalitions.sum(1), minlength=self.n + 1), []
        for index, size in enumerate(self.sizes.tolist()):
            smaller = unpack(
                self._sequence(index, min(sizes[size], self.capacities[index])), self.n
            )
            inside, outside = seen.find(smaller), seen.find(~smaller)
            count = int(np.cumprod((inside >= 0) & (outside >= 0)).sum())
            contrasts = seen.payoffs[inside[:count]] - seen.payoffs[outside[:count]]
            unseen = 1 - count / self.capacities[index]
            strata.append(Stratum(size, smaller[:count], contrasts, unseen))
        return strata

    def required(self, seen: Evaluations, least: Ints, sampler: Estimator) -> list[Stratum]:
        """As `held`, provided that each stratum has its `least` count."""
        strata = self.held(seen)
        for stratum, count in zip(strata, least, strict=True):
            if len(stratum.contrasts) < count:
                raise BudgetError(
                    f"The {sampler.name} estimator of {sampler.estimand.name} needs {count} random "
                    f"coalitions of size {stratum.size} with their complements, and these "
                    f"evaluations hold {len(stratum.contrasts)}. Reanalyse with "
                    f"{argument('estimator', 'surrogate')}, or run again with "
                    f"{argument('estimator', sampler.name)}."
                )
        return strata

    def _sequence(self, index: int, stop: int) -> Words:
        drawn = self._drawn[index]
        while len(drawn) < stop:
            more = np.zeros((8 + len(drawn) // 2, self.n), bool)
            more[:, : self.sizes[index]] = True
            self._generators[index].permuted(more, axis=1, out=more)
            if self.sides[index] == 1:
                more ^= more[:, :1]
            drawn.add(pack(more))
        return drawn.words[:stop]
