"""Expectation-maximisation for a mixture over numbers and states.

Within a component, the numbers are jointly normal and each discrete column is independent of the
rest. A row's missing numbers are integrated out (Ghahramani and Jordan 1994).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from apportion.estimators.variance import ratio
from apportion.game import BATCH_CELLS, Floats, Ints
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.bins import significant_share
from apportion.tables.conditional.encoding import Encoding
from apportion.tables.conditional.normal import ROWS_PER_COLUMN, distinct_lines

# Iteration stops once the mean log-likelihood of a row gains less than this.
LEAST_GAIN = 2e-3
# So many rows' worth of the overall chances of the states are added to each component.
PRIOR_ROWS = 0.5
# The number of components that a block of rows is sized for.
MOST_COMPONENTS = 24


class Mixture(NamedTuple):
    form: str  # of the covariances: "tied", "diag" or "full"
    shares: Floats  # (components,)
    means: Floats  # (components, numbers)
    covs: Floats  # (components, numbers, numbers), or only one if they are tied
    chances: Floats  # (states, components)

    def parameter_count(self, starts: Ints) -> int:
        count, width = self.means.shape
        per_cov = width if self.form == "diag" else width * (width + 1) // 2
        tables = (self.chances[first:last] for first, last in pairwise(starts))
        # A column whose chances are the same in all components adds nothing to a comparison.
        states = sum(np.count_nonzero(t[:, 0]) - 1 for t in tables if np.ptp(t, axis=1).any())
        return count * (1 + width) + len(self.covs) * per_cov + (count - 1) * states


class WeightedSums(NamedTuple):
    """Weighted sums over rows. Numbers are measured from their component's mean."""

    likelihood: float  # the log-likelihood
    shares: Floats
    sums: Floats
    products: Floats
    states: Floats
    outcomes: Floats


class PatternedRows:
    """Some rows, with their patterns of missing numbers."""

    def __init__(
        self, scores: Floats, states: csr_array, weights: Floats, outcomes: Floats
    ) -> None:
        self._states, self._weights, self._outcomes = states, weights, outcomes
        # A last number that is always 0 pads each pattern's list of missing numbers.
        self._scores = np.pad(np.nan_to_num(scores), ((0, 0), (0, 1)))
        missing = np.pad(np.isnan(scores), ((0, 0), (0, 1)))
        self._observed = np.pad(~np.isnan(scores), ((0, 0), (0, 1)))
        first, self._pattern = distinct_lines(missing)
        lists = np.where(missing[first], np.arange(missing.shape[1]), scores.shape[1])
        self._gaps = np.sort(lists, axis=1)[:, : missing.sum(1).max()]

    def statistics(self, mixture: Mixture, memberships: Floats | None = None) -> WeightedSums:
        """The E-step. `memberships` (components, rows) replace those that the mixture gives."""
        gaps, pattern, width = self._gaps, self._pattern, mixture.means.shape[1]
        precisions = np.pad(np.linalg.inv(mixture.covs), ((0, 0), (0, 1), (0, 1)))
        means = np.pad(mixture.means, ((0, 0), (0, 1)))
        residuals = (self._scores - means[:, None]) * self._observed
        scaled = residuals @ precisions
        squares = np.einsum("krj,krj->kr", residuals, scaled)
        squares += np.linalg.slogdet(mixture.covs)[1][:, None]
        if gaps.size:
            # The missing numbers' precision given the others is their block of the precision.
            block = precisions[:, gaps[:, :, None], gaps[:, None]]
            block += np.eye(gaps.shape[1]) * (gaps == width)[:, None]
            gap_covs, cells = (
                np.linalg.inv(block),
                (np.arange(len(pattern))[:, None], gaps[pattern]),
            )
            pulls = scaled[:, *cells]
            filled = -np.einsum("...ij,...j->...i", gap_covs[:, pattern], pulls)
            residuals[:, *cells] = filled
            squares += (filled * pulls).sum(2) + np.linalg.slogdet(block)[1][:, pattern]
        logs = (
            (self._states @ log_chances(mixture)).T + np.log(mixture.shares)[:, None] - squares / 2
        )
        peaks = logs.max(0)
        densities = np.exp(logs - peaks)
        totals = densities.sum(0)
        weights = (densities / totals if memberships is None else memberships) * self._weights

        weighted = residuals * weights[:, :, None]
        products = weighted.transpose(0, 2, 1) @ residuals
        if gaps.size:
            places = (gaps[:, :, None] * (width + 1) + gaps[:, None]).ravel()
            for k, own in enumerate(np.broadcast_to(gap_covs, (len(weights), *gap_covs.shape[1:]))):
                covs = np.bincount(pattern, weights[k])[:, None, None] * own
                products[k].flat += np.bincount(places, covs.ravel(), (width + 1) ** 2)
        likelihood = self._weights @ (peaks + np.log(totals))
        sums, states = weighted.sum(1)[:, :width], self._states.T @ weights.T
        return WeightedSums(
            likelihood,
            weights.sum(1),
            sums,
            products[:, :width, :width],
            states,
            weights @ self._outcomes,
        )


class MixtureFitter:
    """The steps of EM on one set of rows."""

    def __init__(self, encoding: Encoding, training: Training) -> None:
        self.encoding, self.size = encoding, training.size
        matrix = training.table.matrix
        self.scores, self.states = encoding.scores(matrix), encoding.states(matrix)
        ends = np.arange(len(matrix) + 1) * self.states.shape[1]
        shape = (len(matrix), encoding.starts[-1])
        self.one_hot = csr_array((np.ones(self.states.size), self.states.ravel(), ends), shape)
        cells = self.scores.shape[1] + 1 + np.isnan(self.scores).sum(1).max() ** 2
        step = max(1, BATCH_CELLS // (MOST_COMPONENTS * cells))
        self._spans = [slice(start, start + step) for start in range(0, len(matrix), step)]
        self._blocks = [
            PatternedRows(
                self.scores[span],
                self.one_hot[span],
                training.weights[span],
                training.outcomes[span, 0],
            )
            for span in self._spans
        ]

    def single(self) -> Mixture:
        """The fit with one component."""
        width, states = self.scores.shape[1], self.one_hot.shape[1]
        start = np.ones(1), np.zeros((1, width)), np.eye(width)[None], np.ones((states, 1))
        return self.improved(Mixture("tied", *start), 30)[0]

    def from_labels(self, single: Mixture, labels: Ints, form: str) -> Mixture:
        """A component for each label. `single` fills the missing numbers."""
        labels = np.unique(labels, return_inverse=True)[1]
        memberships = np.arange(labels.max() + 1)[:, None] == labels
        copies = single._replace(form=form, means=single.means.repeat(len(memberships), 0))
        return self._maximised(copies, self._statistics(copies, memberships))

    def improved(
        self, mixture: Mixture, steps: int, least_gain: float = LEAST_GAIN
    ) -> tuple[Mixture, float]:
        """The mixture after at most `steps` iterations, and its mean log-likelihood."""
        statistics = self._statistics(mixture)
        for _ in range(steps):
            mixture, before = self._maximised(mixture, statistics), statistics.likelihood
            statistics = self._statistics(mixture)
            if abs(statistics.likelihood - before) < least_gain:
                break
        return mixture, statistics.likelihood

    def by_outcome(self, mixture: Mixture) -> Mixture:
        """The components in the order of their mean outcomes, which steadies a mean over draws."""
        statistics = self._statistics(mixture)
        order = ratio(statistics.outcomes, statistics.shares).argsort(kind="stable")
        form, shares, means, covs, chances = mixture
        covs = covs if len(covs) == 1 else covs[order]
        return Mixture(form, shares[order], means[order], covs, chances[:, order])

    def _statistics(self, mixture: Mixture, memberships: Floats | None = None) -> WeightedSums:
        parts = (
            block.statistics(mixture, None if memberships is None else memberships[:, span])
            for block, span in zip(self._blocks, self._spans, strict=True)
        )
        return WeightedSums._make(map(sum, zip(*parts, strict=True)))

    def _maximised(self, mixture: Mixture, statistics: WeightedSums) -> Mixture:
        """The M-step. Each component is shrunk towards the whole, so that none can collapse."""
        shares, width = statistics.shares.clip(1e-12), mixture.means.shape[1]
        moves = statistics.sums / shares[:, None]
        scatters = statistics.products - statistics.sums[:, :, None] * moves[:, None]
        covs = scatters.sum(0, keepdims=True)
        if self.size < ROWS_PER_COLUMN * width:
            covs *= np.where(np.eye(width), 1, self.size / (self.size + width))
        if mixture.form != "tied":
            prior = (width + 2) / self.size
            covs = (scatters + prior * covs) / (shares + prior)[:, None, None]
        if mixture.form == "diag":
            covs *= np.eye(width)
        covs += np.diag(self.encoding.added_variances)

        overall, prior = statistics.states.sum(1, keepdims=True), PRIOR_ROWS / self.size
        chances = (statistics.states + prior * overall) / (shares + prior)
        for first, last in pairwise(self.encoding.starts):
            # Otherwise an unrelated column would get credit for the noise in its frequencies.
            if not significant_share(statistics.states[first:last], self.size):
                chances[first:last] = overall[first:last]
        return Mixture(mixture.form, shares, mixture.means + moves, covs, chances)


def log_chances(mixture: Mixture) -> Floats:
    """A state that the fitted rows lack says nothing about the component."""
    return np.log(np.where(mixture.chances > 0, mixture.chances, 1))
