"""The covariance of payoffs under a prior, and what the payoffs say of the prior's weights.

Features take one matrix product. The kernels of interactions and of noise all depend on how far two
coalitions agree, so one compiled pass adds them up.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from apportion.estimators.surrogate.kernels import REACH, FeatureKernel, ProductKernel, WhiteKernel
from apportion.estimators.surrogate.parts import ODD
from apportion.estimators.surrogate.prior import Prior, weights_of
from apportion.game import Floats
from apportion.parallel.compiled import allocates_nothing, inner, kernel

# Added to a covariance's diagonal, relative to its mean, so that rounding leaves it definite.
JITTER = 1e-11
# Only equal coalitions, or complements, agree or differ this much.
SAME = 1 - 1e-11


class Counts(NamedTuple):
    """Degrees of freedom that each weight and each player's relevance explain.

    Row 0 is what the prior expects, and row 1 what the payoffs show. Half their difference is the
    log likelihood's slope in that parameter's logarithm.
    """

    by_player: Floats  # (2, n)
    by_weight: Floats  # (2, kernels)
    root: Floats  # (k, k) the inverse of the covariance's lower factor
    duals: Floats  # (k, outputs) the covariance's inverse times the payoffs


class Gram:
    """The covariance of some coalitions' payoffs, for any weights and relevance."""

    def __init__(self, prior: Prior, signs: Floats) -> None:
        self.signs, self.envelope = signs, np.zeros(len(signs))
        self._with_values: dict[int, Floats] = {}
        blocks = {}
        # For each parity, what a weight of 1 adds: to the three shapes of `_add` (3, kernels),
        # and to each payoff's noise (k, kernels).
        self.shares: dict[int, tuple[Floats, Floats]] = {}
        for i, (other, parity, *_) in enumerate(prior):
            if isinstance(other, FeatureKernel):
                blocks[i] = other.at(signs)
                continue
            empty = np.zeros((3, len(prior))), np.zeros((len(signs), len(prior)))
            shapes, noise = self.shares.setdefault(parity, empty)
            if isinstance(other, WhiteKernel):
                noise[:, i] = 1.0 if other.envelope is None else other.envelope.at(signs) ** 2
            elif other.envelope is None:
                shapes[int(other.reach > REACH), i] = other.height
            else:
                shapes[2, i], self.envelope = other.height, other.envelope.at(signs)
        self.features = np.hstack([*blocks.values()])
        self.owners = np.repeat([*blocks], [block.shape[1] for block in blocks.values()])

    def between(self, other: "Gram", weights: Floats, relevance: Floats) -> Floats:
        """(k, l). With itself, only the upper triangle holds."""
        return self._between(other, weights, (self.signs * relevance) @ other.signs.T)

    def _between(self, other: "Gram", weights: Floats, agreement: Floats) -> Floats:
        if other is self:
            total = blas.dsyrk(
                1.0, (self.features * weights[self.owners] ** 0.5).T, trans=1, lower=1
            ).T
        else:
            total = (self.features * weights[self.owners]) @ other.features.T
        for parity, (shapes, noise) in self.shares.items():
            sizes = shapes @ weights, noise @ weights, self.envelope, other.envelope
            _add(total, agreement, *sizes, parity == ODD, other is self)
        return total

    def with_values(self, prior: Prior) -> Floats:
        """(k, terms) the covariance with the estimand's values, under any tuning of the prior."""
        kernels, weights = [x.kernel for x in prior], weights_of(prior)
        of_features = np.vstack([k.values for k in kernels if isinstance(k, FeatureKernel)])
        total = (self.features * weights[self.owners]) @ of_features
        for i, other in enumerate(kernels):
            if isinstance(other, FeatureKernel):
                continue
            if isinstance(other, ProductKernel) or i not in self._with_values:
                self._with_values[i] = other.with_values(self.signs)
            total += weights[i] * self._with_values[i]
        return total

    def counts(self, weights: Floats, relevance: Floats, payoffs: Floats) -> Counts:
        agreement = (self.signs * relevance) @ self.signs.T
        factor = cholesky(self._between(self, weights, agreement))
        duals = lapack.dpotrs(factor, payoffs, lower=True)[0]
        shown = duals / payoffs.shape[1] ** 0.5
        root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        by_weight, by_player = np.zeros((2, len(weights))), np.zeros((2, len(relevance)))
        whitened = blas.dtrmm(1.0, root, self.features, lower=True), shown.T @ self.features
        precision = lapack.dlauum(root, lower=True)[0].T
        for row, matrix in enumerate([precision, shown @ shown.T]):
            squares = np.einsum("ij,ij->j", whitened[row], whitened[row])
            by_weight[row] = np.bincount(self.owners, squares, len(weights))
            for parity, (shapes, noise) in self.shares.items():
                rates = matrix.copy() if len(self.shares) > 1 else matrix
                sums = np.zeros((4, len(matrix)))
                _contract(rates, agreement, shapes @ weights, self.envelope, parity == ODD, sums)
                by_weight[row] += sums[:3].sum(1) @ shapes + sums[3] @ noise
                by_player[row] += np.einsum("ij,ij->j", rates @ self.signs, self.signs)
        # Each is a trace or a square, and so is negative only through rounding.
        return Counts(np.abs(by_player * relevance), np.abs(by_weight * weights), root, duals)


def cholesky(covariance: Floats) -> Floats:
    """The lower factor, from the upper triangle, with as little jitter as it takes."""
    jitter = JITTER * covariance.diagonal().mean()
    while True:
        covariance.flat[:: len(covariance) + 1] += jitter
        factor, failed = lapack.dpotrf(covariance.T, lower=True)
        if not failed or not np.isfinite(jitter):
            return factor
        jitter *= 100


@inner
def _hyperbolic(agreement: float) -> tuple[float, float, float, float]:
    """sinh and cosh at both reaches. Unlike the library's, this series runs on SIMD vectors."""
    x = REACH * agreement
    q = x * x
    sinh = 1 / 39916800 + q * (1 / 6227020800 + q * (1 / 1307674368000 + q / 355687428096000))
    sinh = x * (1 + q * (1 / 6 + q * (1 / 120 + q * (1 / 5040 + q * (1 / 362880 + q * sinh)))))
    cosh = np.sqrt(1 + sinh * sinh)
    return sinh, cosh, sinh * (4 * sinh * sinh + 3), cosh * (4 * cosh * cosh - 3)


@inner
def _white(agreement: float, odd: bool) -> float:
    return (1.0 if agreement > SAME else 0.0) + (
        (-1.0 if odd else 1.0) if agreement < -SAME else 0.0
    )


@kernel
@allocates_nothing
def _add(
    total: Floats,
    agreement: Floats,
    heights: Floats,
    noise: Floats,
    left: Floats,
    right: Floats,
    odd: bool,
    upper: bool,
) -> None:
    """Add noise and three shapes: short reach, long reach, and that times both envelopes."""
    short, long, long_ends = heights[0], heights[1], heights[2]
    for i in range(len(total)):
        start, own, white = i if upper else 0, long_ends * left[i], noise[i]
        sums, agreements, others = total[i, start:], agreement[i, start:], right[start:]
        for j in range(len(others)):
            sinh, cosh, sinh3, cosh3 = _hyperbolic(agreements[j])
            sums[j] += (
                short * (sinh if odd else cosh)
                + (long + own * others[j]) * (sinh3 if odd else cosh3)
                + white * _white(agreements[j], odd)
            )


@kernel
@allocates_nothing
def _contract(
    matrix: Floats, agreement: Floats, heights: Floats, envelope: Floats, odd: bool, sums: Floats
) -> None:
    """Sum a symmetric matrix times each shape and times white noise, by rows of its upper triangle.

    The matrix is overwritten by a triangle of its product with the shapes' slope in the agreement.
    """
    short, long, long_ends = REACH * heights[0], 3 * REACH * heights[1], 3 * REACH * heights[2]
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = 0.0
        matrix[i, i] /= 2
        row, agreements, others, own = matrix[i, i:], agreement[i, i:], envelope[i:], envelope[i]
        near = far = far_ends = same = 0.0
        for j in range(len(others)):
            sinh, cosh, sinh3, cosh3 = _hyperbolic(agreements[j])
            entry, ends = 2 * row[j], own * others[j]
            near += entry * (sinh if odd else cosh)
            far += entry * (sinh3 if odd else cosh3)
            far_ends += entry * (sinh3 if odd else cosh3) * ends
            same += entry * _white(agreements[j], odd)
            slope = (long + long_ends * ends) * (cosh3 if odd else sinh3)
            row[j] = entry * (short * (cosh if odd else sinh) + slope)
        sums[0, i], sums[1, i], sums[2, i], sums[3, i] = near, far, far_ends, same
