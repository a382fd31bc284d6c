"""Draws from a mixture over numbers, categories and missing values.

The known columns give each component its chance. A draw picks a component, takes each absent state
from that component's frequencies, and moves a draw of its numbers along their regression on the
known ones.
"""

from typing import Self

import numpy as np
from scipy.special import ndtr

from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import inner, kernel
from apportion.tables.conditional.base import ColumnSampler, Training, first_reaching
from apportion.tables.conditional.em import Mixture, MixtureFitter, log_chances
from apportion.tables.conditional.encoding import Encoding

# A refit takes this many steps, or stops once the log-likelihood of all rows gains this little.
REFIT_STEPS, REFIT_GAIN = 15, 0.25


class MixtureSampler(ColumnSampler):
    points, refit_points = 8, 32

    def __init__(self, encoding: Encoding, mixture: Mixture) -> None:
        self._encoding, self.mixture = encoding, mixture
        self.width = 1 + len(encoding.numeric) + len(encoding.discrete)
        spreads, axes = np.linalg.eigh(mixture.covs)
        # The symmetric root, with which each column follows its own noise most closely.
        self._roots = (axes * np.sqrt(spreads.clip(0))[:, None]) @ axes.transpose(0, 2, 1)

    def refitted(self, training: Training) -> Self:
        """The same components, fitted to other rows."""
        fitter = MixtureFitter(self._encoding, training)
        return type(self)(
            self._encoding,
            fitter.improved(self.mixture, REFIT_STEPS, REFIT_GAIN / training.size)[0],
        )

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        encoding, mixture, width = self._encoding, self.mixture, len(self._encoding.numeric)
        # Rows are usually the same for all coalitions, as a view that repeats them.
        distinct = rows[:1] if rows.strides[0] == 0 else rows
        # A draw and its mirror take the same component, so that they cancel within it.
        quantiles = 2 * ndtr(np.abs(noise[..., 0])) - 1
        arguments: tuple[np.ndarray, ...] = (
            *(encoding.scores(distinct), known[:, encoding.numeric]),
            *(encoding.states(distinct), known[:, encoding.discrete]),
            *(quantiles, noise[..., 1 : 1 + width], np.log(mixture.shares), log_chances(mixture)),
            *(mixture.means, mixture.covs, self._roots),
        )
        components, numbers = _draw(*map(np.ascontiguousarray, arguments))
        drawn = np.empty((*components.shape, rows.shape[2]))
        for j, column in enumerate(encoding.columns):
            absent = np.flatnonzero(~known[:, j])
            picked: Ints | int = 0
            scores = None
            if column.margin is not None:
                scores = numbers[absent, :, :, encoding.numeric.searchsorted(j)]
            if column.varies:
                i = encoding.discrete.searchsorted(j)
                chances = mixture.chances[encoding.starts[i] : encoding.starts[i + 1]]
                own = ndtr(noise[absent, :, :, 1 + width + i])
                picked = column.pick(chances, components[absent], own)
            drawn[absent, :, :, j] = column.values(picked, scores)
        return drawn


@kernel
def _draw(
    scores: Floats,
    known_scores: Flags,
    states: Ints,
    known_states: Flags,
    quantiles: Floats,
    noise: Floats,
    log_shares: Floats,
    log_chances: Floats,
    means: Floats,
    covs: Floats,
    roots: Floats,
) -> tuple[Ints, Floats]:
    """Each draw's component (k, r, points) and numbers. Axes of length 1 are shared."""
    count, width = means.shape
    components = np.empty((len(known_scores), scores.shape[1], noise.shape[2]), dtype=np.intp)
    numbers = np.empty((*components.shape, width))
    factors, volumes = np.empty(covs.shape), np.zeros(len(covs))
    given, size = np.empty(width, dtype=np.intp), 0
    totals, solved = np.empty(count), np.empty(width)
    for k in range(len(components)):
        for r in range(components.shape[1]):
            row, before, size = scores[k % len(scores), r], size, 0
            is_same = True
            for j in range(width):
                if known_scores[k, j] and not np.isnan(row[j]):
                    is_same &= size < before and given[size] == j
                    given[size], size = j, size + 1
            if not is_same or size != before:
                for c in range(len(covs)):
                    volumes[c] = _factorise(covs[c], given[:size], factors[c])

            for c in range(count):
                distance = _solve_lower(factors[c % len(covs)], row, means[c], given[:size], solved)
                totals[c] = log_shares[c] - volumes[c % len(covs)] - distance / 2
            for j in range(states.shape[2]):
                if known_states[k, j]:
                    for c in range(count):
                        totals[c] += log_chances[states[k % len(states), r, j], c]
            peak, total = totals.max(), 0.0
            for c in range(count):
                total += np.exp(totals[c] - peak)
                totals[c] = total

            for point in range(components.shape[2]):
                at = k, r % noise.shape[1], point
                c = first_reaching(totals, quantiles[at] * total, 0, count - 1)
                components[k, r, point], own, out = c, c % len(covs), numbers[k, r, point]
                for j in range(width):
                    out[j] = means[c, j]
                for i in range(width):
                    _add(out, roots[own, i], noise[at][i])
                _solve_lower(factors[own], row, out, given[:size], solved)
                for i in range(size - 1, -1, -1):
                    slope = solved[i] / factors[own, i, i]
                    _add(solved[:i], factors[own, i], -slope)
                    _add(out, covs[own, given[i]], slope)
    return components, numbers


@inner
def _factorise(cov: Floats, given: Ints, factor: Floats) -> float:
    """Write the Cholesky factor of the `given` numbers' covariance. Return its log determinant."""
    volume = 0.0
    for i in range(len(given)):
        for j in range(i + 1):
            rest = cov[given[i], given[j]]
            for m in range(j):
                rest -= factor[i, m] * factor[j, m]
            factor[i, j] = np.sqrt(rest) if i == j else rest / factor[j, j]
        volume += np.log(factor[i, i])
    return volume


@inner
def _solve_lower(factor: Floats, row: Floats, centre: Floats, given: Ints, solved: Floats) -> float:
    """Solve factor @ solved = (row - centre)[given]. Return the solution's squared length."""
    length = 0.0
    for i in range(len(given)):
        rest = row[given[i]] - centre[given[i]]
        for m in range(i):
            rest -= factor[i, m] * solved[m]
        solved[i] = rest / factor[i, i]
        length += solved[i] ** 2
    return length


@inner
def _add(total: Floats, line: Floats, factor: float) -> None:
    for j in range(len(total)):
        total[j] += factor * line[j]
