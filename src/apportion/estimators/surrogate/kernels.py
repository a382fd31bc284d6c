"""The kinds of random game that a surrogate adds up. Each is purely odd or purely even."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from apportion.estimators.surrogate.parts import ODD, as_signs
from apportion.estimators.surrogate.reader import Reader, RidgeFunction
from apportion.game import Flags, Floats

# How many waves or Walsh functions stand for a kernel when its error bars are worked out.
WAVES, PROBES = 96, 384
# Stretches draw the higher orders, which hold little of the prior but most of the error.
PROBE_STRETCHES = (1.0, 2.0, 4.0)
# Of the kernel of low orders. That of high orders has three times as much.
REACH = 1.15


def extremes(direction: Floats) -> RidgeFunction:
    """An envelope that is large where a linear score is near either end of its range."""
    unit = np.abs(direction).sum() or 1.0
    return RidgeFunction(direction / unit, np.array([3.0, -3.0]), np.full(2, 0.16))


@dataclass(frozen=True)
class FeatureKernel:
    """A few known games, each with a standard normal weight."""

    at: Callable[[Floats], Floats]  # signs (k, n) -> (k, features)
    read: Callable[[], Floats]

    @cached_property
    def values(self) -> Floats:
        """(features, terms)"""
        return self.read()

    def probes(self, rng: np.random.Generator, share: float) -> "FeatureKernel":
        return self


def walsh_at(subsets: Flags, signs: Floats) -> Floats:
    """(k, subsets) the product of each subset's signs."""
    absent = (signs < 0).astype(np.float32) @ subsets.T.astype(np.float32)
    return 1.0 - 2 * (absent.astype(np.int32) & 1)


def walsh(
    reader: Reader,
    subsets: Flags,
    scales: Floats,
    parity: int,
    envelope: RidgeFunction | None = None,
) -> FeatureKernel:
    """For each subset, one part of: the product of its signs, its scale, and the envelope."""
    mirror = parity * (1 - 2 * (subsets.sum(1) & 1))

    one_each = np.array_equal(subsets, np.eye(reader.n, dtype=bool))

    def at(signs: Floats) -> Floats:
        plain = signs if one_each else walsh_at(subsets, signs)
        if envelope is None:
            return plain * (scales * (mirror > 0))
        sides = np.column_stack([envelope.at(signs), envelope.at(-signs)])
        return plain * (sides @ np.array([scales, scales * mirror]) / 2)

    def read() -> Floats:
        present = np.ones((2, reader.n))
        absent = present * [[1.0], [-1.0]]
        return scales[:, None] * reader.products(subsets, present, absent, parity, envelope)

    return FeatureKernel(at, read)


def curves(reader: Reader, ridge: RidgeFunction, parity: int) -> FeatureKernel:
    """One part of each of the ridge function's terms."""
    exponents = np.outer(ridge.rates, ridge.direction)

    def at(signs: Floats) -> Floats:
        rising = np.exp(np.outer(signs @ ridge.direction, ridge.rates))
        return (ridge.heights * (rising + parity / rising) / 2).real

    def read() -> Floats:
        both = reader.exponentials(exponents) + parity * reader.exponentials(-exponents)
        return (ridge.heights[:, None] * both / 2).real

    return FeatureKernel(at, read)


class ProductKernel(NamedTuple):
    """One part of exp(reach * sum_j relevance_j s_j t_j), times an even envelope at s and at t.

    It holds interactions of every order, the higher ones more the larger the reach.
    """

    reader: Reader
    parity: int
    reach: float
    envelope: RidgeFunction | None
    relevance: Floats  # (n,) adding up to 1

    @property
    def height(self) -> float:
        """The factor that gives the interactions a variance of 1."""
        reach = self.reach
        return 1 / (np.sinh(reach) - reach if self.parity == ODD else np.cosh(reach) - 1)

    def with_values(self, signs: Floats) -> Floats:
        present = np.exp(np.outer([-self.reach, self.reach], self.relevance))
        values = self.reader.products(signs > 0, present, present[::-1], self.parity, self.envelope)
        return self.height * _at(self.envelope, signs) * values

    def probes(self, rng: np.random.Generator, share: float) -> FeatureKernel:
        if self.reader.takes_complex:
            return self._wave_probes(rng, int(share * WAVES))
        return self._walsh_probes(rng, int(share * PROBES))

    def _wave_probes(self, rng: np.random.Generator, count: int) -> FeatureKernel:
        """Random Fourier features. Each holds every interaction, so no term's error is missed."""
        turns = np.arctan(np.sqrt(np.tanh(self.reach * self.relevance)))
        angles = turns * as_signs(rng.random((count, self.reader.n)) < 0.5)
        scale = np.sqrt(self.height * np.exp(self.reach) / count)
        shape, component = (np.sin, np.imag) if self.parity == ODD else (np.cos, np.real)
        envelope = self.envelope or RidgeFunction(np.zeros(self.reader.n), np.zeros(1), np.ones(1))

        def at(signs: Floats) -> Floats:
            return scale * _at(self.envelope, signs) * shape(signs @ angles.T)

        def read() -> Floats:
            tilted = (1j * angles + rate * envelope.direction for rate in envelope.rates)
            values = [component(self.reader.exponentials(exponents)) for exponents in tilted]
            return scale * np.tensordot(envelope.heights, values, 1)

        return FeatureKernel(at, read)

    def _walsh_probes(self, rng: np.random.Generator, count: int) -> FeatureKernel:
        """For estimands that cannot read complex factors."""
        # The kernel is prod_j cosh(x_j) (1 + tanh(x_j) s_j t_j): a mixture of Walsh functions.
        exponents = self.reach * self.relevance
        stretches = np.array(PROBE_STRETCHES)[:, None]
        # The stretched draws also reach the players of little relevance.
        odds = np.tanh(stretches * exponents + (stretches - 1) / self.reader.n)
        chances = np.repeat(odds / (1 + odds), 4 * count // len(odds), axis=0)
        subsets = rng.random(chances.shape) < chances
        orders = subsets.sum(1)
        # The constant is nearly free in the fit, and the linear terms are added in full below.
        useful = np.flatnonzero((orders > 1) & ((orders & 1) == (self.parity == ODD)))
        kept = rng.permutation(useful)[:count]
        log_chances = subsets[kept] @ np.log(odds).T - np.log1p(odds).sum(1)
        importance = 1 / np.exp(log_chances - log_chances[:, :1]).mean(1)
        mass = self.height * np.exp(self.reach) * len(useful) / len(chances) / max(len(kept), 1)
        subsets, variances = subsets[kept], mass * importance
        if self.parity == ODD:
            subsets = np.vstack([subsets, np.eye(self.reader.n, dtype=bool)])
            variances = np.append(variances, self.height * np.cosh(exponents).prod() * odds[0])
        return walsh(self.reader, subsets, np.sqrt(variances), self.parity, self.envelope)


class WhiteKernel(NamedTuple):
    """Payoffs that say nothing of each other. They are part of the game, so they are read out."""

    reader: Reader
    parity: int
    envelope: RidgeFunction | None

    def with_values(self, signs: Floats) -> Floats:
        own, other = np.split(self.reader.estimand.coefficients(np.vstack([signs, -signs]) > 0), 2)
        return _at(self.envelope, signs) ** 2 * (own + self.parity * other)

    def probes(self, rng: np.random.Generator, share: float) -> FeatureKernel:
        subsets = rng.random((int(share * PROBES) // 2, self.reader.n)) < 0.5
        subsets[:, 0] ^= as_signs(subsets.sum(1) & 1 == 0) != self.parity
        scales = np.full(len(subsets), len(subsets) ** -0.5)
        return walsh(self.reader, subsets, scales, self.parity, self.envelope)


# `probes` gives a share of the features that have a kernel's covariance on average, and
# `with_values` the covariance (k, terms) between the payoffs and the estimand's values.
Kernel = FeatureKernel | ProductKernel | WhiteKernel


def _at(envelope: RidgeFunction | None, signs: Floats) -> Floats:
    return np.ones((1, 1)) if envelope is None else envelope.at(signs)[:, None]
