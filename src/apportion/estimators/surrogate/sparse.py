"""A few strong interactions, picked out of the smooth background.

Trees and words interact in small sets, and a strong set nearly always has strong subsets. So the
pairs found in the even part suggest triples for the odd part, and those suggest sets of four.
Each candidate's variance has a heavy-tailed prior, with a shape learnt from all those of its size.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.sparse import csr_array
from scipy.special import softmax

from apportion.estimators.surrogate.covariance import Gram
from apportion.estimators.surrogate.kernels import FeatureKernel, walsh, walsh_at
from apportion.estimators.surrogate.parts import GamePart, as_signs
from apportion.estimators.surrogate.prior import (
    Prior,
    WeightedKernel,
    kernels_of,
    relevance_of,
    weights_of,
)
from apportion.estimators.surrogate.reader import Reader
from apportion.game import Flags, Floats, Ints

# A candidate's variance is one of these multiples of what its subsets suggest.
MULTIPLES = np.concatenate([[0.0], 4.0 ** np.arange(-2, 5)])
# The chance of each multiple before any is learnt, and how many candidates that is worth.
USUAL = softmax(np.log(np.concatenate([[4.0], 0.4 ** np.arange(len(MULTIPLES) - 1)])))
USUAL_WEIGHT = 10
DAMPING, LEAST_SHRINKAGE = 0.7, 0.01
ROUNDS, MOST_PARENTS, MOST_CANDIDATES = 2, 160, 1000
# Of the odd and of the even part.
MOST_ROWS = (1024, 640)


class Terms(NamedTuple):
    subsets: Flags  # (k, n)
    variances: Floats  # (k,) in the prior
    strengths: Floats  # (k,) mean squares of their coefficients, given the payoffs

    def take(self, which: Flags) -> "Terms":
        return Terms(self.subsets[which], self.variances[which], self.strengths[which])

    def joined(self, other: "Terms") -> "Terms":
        fields: list[np.ndarray] = [np.concatenate(x) for x in zip(self, other, strict=True)]
        return Terms(*fields)


def with_sparse_terms(
    reader: Reader, prior: Prior, parts: list[GamePart], strengths: Floats
) -> Prior:
    singles = Terms(np.eye(reader.n, dtype=bool), strengths, strengths)
    odd, even = (
        _Search(reader, prior, x.thinned(most)) for x, most in zip(parts, MOST_ROWS, strict=True)
    )
    for _ in range(ROUNDS):
        even.step(singles.joined(odd.terms))
        odd.step(even.terms)
    return odd.prior() + even.prior()


class _Search:
    """The sparse terms of one part, and the weights of the kernels that they compete with."""

    def __init__(self, reader: Reader, prior: Prior, part: GamePart) -> None:
        self.payoffs, self.signs = part.payoffs, as_signs(part.coalitions)
        (self.parity,) = part.parities
        self.reader, self.others = reader, kernels_of(prior, part.parities)
        n: int = self.signs.shape[1]
        self.terms = Terms(np.empty((0, n), dtype=bool), np.empty(0), np.empty(0))
        # A subset is known by the sum of its players' tags.
        self.tags = np.random.default_rng(0).integers(0, 2**63, (n,), dtype=np.uint64)

    def prior(self) -> Prior:
        terms = self._active()
        if not len(terms.subsets):
            return self.others
        sparse = walsh(self.reader, terms.subsets, np.sqrt(terms.variances), self.parity)
        return [*self.others, WeightedKernel(sparse, self.parity, 1.0, "sparse")]

    def _active(self) -> Terms:
        return self.terms.take(self.terms.variances > 0)

    def step(self, parents: Terms) -> None:
        prior = self.prior()
        counts, root, duals = Gram(prior, self.signs).counts(
            weights_of(prior), relevance_of(prior), self.payoffs
        )[1:]
        subsets, variances, expected = self._candidates(
            parents, duals, float(np.vdot(root.T, root.T))
        )
        features = walsh_at(subsets, self.signs)
        information = (blas.dtrmm(1.0, root, features, lower=True) ** 2).sum(0)
        # What the payoffs say of each coefficient when its own prior is left out.
        left = np.maximum(1 - variances * information, 1e-9)
        information = information / left + 1e-300
        scores = ((features.T @ duals) ** 2).mean(1) / left**2 / information
        shrinkage, strengths = _shrink(scores, information, expected, subsets.sum(1))
        # All candidates move at once, and similar ones would overshoot together.
        shrinkage = DAMPING * shrinkage + (1 - DAMPING) * (1 - left)
        shrinkage[shrinkage < LEAST_SHRINKAGE] = 0
        variances = shrinkage / np.maximum(1 - shrinkage, 1e-9) / information
        self.terms = Terms(subsets, variances, strengths)
        # MacKay's update, held back by a few imagined observations.
        ratios = ((counts[1] + 2) / (counts[0] + 2)) ** 1.5
        self.others = [
            x if isinstance(x.kernel, FeatureKernel) else x._replace(weight=x.weight * ratio)
            for x, ratio in zip(self.others, ratios, strict=False)
        ]

    def _keys(self, subsets: Flags) -> np.ndarray:
        return subsets @ self.tags

    def _candidates(
        self, parents: Terms, duals: Floats, noise: float
    ) -> tuple[Flags, Floats, Floats]:
        """Subsets to weigh next, their present variances, and what their subsets suggest."""
        active = self._active()
        strongest = parents.subsets[np.argsort(-parents.strengths)[:MOST_PARENTS]]
        leading = duals[:, :3].T[:, :, None]
        pulls = ((leading * walsh_at(strongest, self.signs)).mT @ self.signs) ** 2
        # Each candidate is a stem and one player more. An active term's player is one of its own.
        stem, player = np.nonzero(~strongest)
        scores = np.concatenate(
            [np.zeros(len(active.subsets)), pulls.mean(0)[stem, player] / noise]
        )
        variances = np.concatenate([active.variances, np.zeros(len(stem))])
        own = active.subsets.argmax(1)
        stems = np.vstack([active.subsets & (np.arange(len(self.tags)) != own[:, None]), strongest])
        stem = np.concatenate([np.arange(len(own)), stem + len(own)])
        player = np.concatenate([own, player])
        keys = self._keys(stems)[stem] + self.tags[player]
        # The geometric mean strength of the subsets with one player fewer.
        row, member = csr_array(stems)[stem].nonzero()
        row, member = np.append(row, np.arange(len(keys))), np.append(member, player)
        known, sought = self._keys(parents.subsets), keys[row] - self.tags[member]
        order = known.argsort()
        found = order[np.searchsorted(known, sought, sorter=order) % len(known)]
        logs = np.log(0.03 / noise + (known[found] == sought) * parents.strengths[found])
        expected = np.exp(np.bincount(row, logs) / np.bincount(row))
        # A score too high for chance earns a place even without strong subsets.
        striking = scores > 2 * np.log(len(scores)) + 2
        rank = np.where(striking, np.inf, expected + 30 * variances)
        distinct = np.unique(keys, return_index=True)[1]
        capacity = min(max(3 * len(self.signs) // 2, 100), MOST_CANDIDATES)
        kept = distinct[np.argsort(-rank[distinct], kind="stable")[:capacity]]
        subsets = stems[stem[kept]]
        subsets[np.arange(len(kept)), player[kept]] = True
        return subsets, variances[kept], expected[kept]


def _shrink(
    scores: Floats, information: Floats, expected: Floats, orders: Ints
) -> tuple[Floats, Floats]:
    """The share of each estimate that is believed, and its mean square."""
    ratios = np.empty((len(scores), len(MULTIPLES)))
    chances = np.empty_like(ratios)
    for order in np.unique(orders):
        rows = orders == order
        signal = (expected * information)[rows]
        # The middle multiple explains the scores' excess over noise, or a little if there is none.
        unit = (max(np.sum(scores[rows] - 1), 0) + 0.3 * rows.sum()) / signal.sum()
        ratios[rows] = ratio = np.outer(unit * signal, MULTIPLES)
        likelihood = softmax((scores[rows, None] * ratio / (1 + ratio) - np.log1p(ratio)) / 2, 1)
        mixture = USUAL
        for _ in range(20):
            mixture = mixture * (likelihood.T @ (1 / (likelihood @ mixture))) + USUAL_WEIGHT * USUAL
            mixture /= mixture.sum()
        chances[rows] = likelihood * mixture / (likelihood @ mixture)[:, None]
    shares = ratios / (1 + ratios)
    share, square = (chances * shares).sum(1), (chances * shares**2).sum(1)
    return share, (share + square * scores) / information
