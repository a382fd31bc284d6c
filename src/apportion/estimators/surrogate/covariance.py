"""The covariance of payoffs under a prior, and what the payoffs say of the prior's weights.

Features take one matrix product. The kernels of interactions and of noise all depend on how far two
coalitions agree, so one compiled pass adds them up.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from apportion.estimators.surrogate.kernels import REACH, FeatureKernel, ProductKernel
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
        self._with_values: dict[int, Floats] = {}
        self.signs, self.envelopes = (
            signs,
            np.zeros((2, len(signs))),
        )  # of interactions, and of noise
        kernels = [component.kernel for component in prior]
        blocks = {i: k.at(signs) for i, k in enumerate(kernels) if isinstance(k, FeatureKernel)}
        self.features = np.hstack([np.empty((len(signs), 0)), *blocks.values()])
        self.owners = np.repeat(np.array([*blocks], int), [b.shape[1] for b in blocks.values()])
        # For each parity, (5, kernels): the weights' shares in the shapes that `_add` knows.
        self.shapes: dict[int, Floats] = {}
        for i, (other, parity, *_) in enumerate(prior):
            if not isinstance(other, FeatureKernel):
                shape, height = 3, 1.0
                if isinstance(other, ProductKernel):
                    shape, height = int(other.reach > REACH), other.height
                if other.envelope is not None:
                    self.envelopes[shape // 3] = other.envelope.at(signs)
                shares = self.shapes.setdefault(parity, np.zeros((5, len(prior))))
                shares[shape + (other.envelope is not None), i] = height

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
        for parity, shares in self.shapes.items():
            odd, heights = parity == ODD, shares @ weights
            _add(total, agreement, self.envelopes, other.envelopes[0], heights, odd, other is self)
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
            for parity, shares in self.shapes.items():
                sums, rates = np.zeros(5), matrix.copy() if len(self.shapes) > 1 else matrix
                _contract(rates, agreement, self.envelopes, shares @ weights, parity == ODD, sums)
                by_weight[row] += sums @ shares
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
    left: Floats,
    right: Floats,
    heights: Floats,
    odd: bool,
    upper: bool,
) -> None:
    """Add five shapes: short reach, then long reach and white, each plain and in its envelope."""
    short, long, long_ends, white, white_ends = (
        heights[0],
        heights[1],
        heights[2],
        heights[3],
        heights[4],
    )
    for i in range(len(total)):
        start, own, noise = i if upper else 0, left[0, i], white + white_ends * left[1, i] ** 2
        sums, agreements, others = total[i, start:], agreement[i, start:], right[start:]
        for j in range(len(others)):
            sinh, cosh, sinh3, cosh3 = _hyperbolic(agreements[j])
            sums[j] += (
                short * (sinh if odd else cosh)
                + (long + long_ends * own * others[j]) * (sinh3 if odd else cosh3)
                + noise * _white(agreements[j], odd)
            )


@kernel
@allocates_nothing
def _contract(
    matrix: Floats, agreement: Floats, envelopes: Floats, heights: Floats, odd: bool, sums: Floats
) -> None:
    """Sum a symmetric matrix times each shape, from its upper triangle.

    The matrix is overwritten by a triangle of its product with the shapes' slope in the agreement.
    """
    short, long, long_ends = REACH * heights[0], 3 * REACH * heights[1], 3 * REACH * heights[2]
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = 0.0
        matrix[i, i] /= 2
        row, agreements, others, own = (
            matrix[i, i:],
            agreement[i, i:],
            envelopes[0, i:],
            envelopes[0, i],
        )
        s0 = s1 = s2 = s3 = 0.0
        for j in range(len(others)):
            sinh, cosh, sinh3, cosh3 = _hyperbolic(agreements[j])
            entry, ends = 2 * row[j], own * others[j]
            far, same = entry * (sinh3 if odd else cosh3), entry * _white(agreements[j], odd)
            s0, s1, s2 = s0 + entry * (sinh if odd else cosh), s1 + far, s2 + far * ends
            s3 += same
            row[j] = entry * (
                short * (cosh if odd else sinh)
                + (long + long_ends * ends) * (cosh3 if odd else sinh3)
            )
        sums[0] += s0
        sums[1] += s1
        sums[2] += s2
        sums[3] += s3
        sums[4] += s3 * envelopes[1, i] ** 2
