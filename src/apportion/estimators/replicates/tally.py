"""Running means of each pair's replicates, and the error of their weighted sum.

Pairs differ from each other without any error, so variance is read from repeats within a pair.
A pair with one replicate takes that of its row's repeated pairs, in proportion to its roughness:
how far its antithetic halves disagree, which is how much its players interact.
"""

from typing import NamedTuple

import numpy as np

from apportion.estimators.replicates.balanced import GROUP
from apportion.estimators.variance import ratio, small_sample_share, widening
from apportion.game import Flags, Floats, Ints
from apportion.parallel.compiled import inner, kernel

# A row's pattern of disagreement over the terms weighs as much as this many repeated pairs.
_PATTERN_WEIGHT = 12.0
# Squared deviations below this share of the squared values are single-precision rounding.
_ROUNDING = 1e-11


class Rows:
    """The runs of equal rows among sorted pairs."""

    def __init__(self, row: Ints) -> None:
        self.ids, self.first, self.sizes = np.unique(row, return_index=True, return_counts=True)

    def total(self, by_pair: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_pair, self.first, axis=0)

    def most(self, by_pair: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(by_pair, self.first, axis=0)

    def repeat(self, by_row: np.ndarray) -> np.ndarray:
        return np.repeat(by_row, self.sizes, axis=0)


class Tally:
    def __init__(self, rows: Rows, weight: Floats, live: Flags, groups: Floats, outputs: int):
        """`live` (pairs, terms) marks the terms that can differ from zero."""
        self._rows, self._weight, self._live = rows, weight, live
        self.groups = groups  # (pairs, GROUP + 1), as in Design.group_variances
        self.count = np.zeros(len(live), dtype=np.intp)
        self.exact = np.zeros(len(live), dtype=bool)
        self.mean = np.zeros((*live.shape, outputs))
        self._squares = np.zeros_like(self.mean)  # summed deviations of the replicates
        self._gaps = np.zeros_like(self.mean)  # summed squared disagreement of the halves
        self._fourths = np.zeros((len(live), outputs))  # the deviations' squares, squared
        self._last_mean = np.zeros_like(self.mean)  # the mean at the end of the last whole group
        self._between = np.zeros_like(self.mean)  # summed deviations of the groups' means

    def add(self, pairs: Ints, halves: Floats) -> None:
        by_term = self.mean, self._squares, self._gaps, self._last_mean
        _add(pairs, halves, self.count, self._fourths, self._between, *by_term)

    def settle(self, pairs: Ints, values: Floats) -> None:
        self.mean[pairs], self.exact[pairs] = values, True

    def values(self) -> Floats:
        """(rows, terms, outputs)"""
        return self._rows.total(self._weight[:, None, None] * self.mean)

    def roughness(self) -> Floats:
        """(pairs,) a guess at each sampled pair's variance, about 1 on average within a row."""
        rows, sampled = self._rows, ~self.exact
        gaps = sampled * self._gaps.sum((1, 2)) / np.maximum(self.count, 1)
        usual = rows.repeat(rows.total(gaps) / np.maximum(rows.total(sampled), 1))
        # The gap is a noisy sign, so it is damped, and a pair without one may still be rough.
        return 0.1 + np.divide(gaps, usual, out=np.ones_like(gaps), where=usual > 0) ** 0.7

    def variances(self) -> Floats:
        """(rows, terms, outputs), widened so that normal intervals hold with few repeats."""
        repeats = self._rows.total(np.where(self.exact, 0, self.count - 1))
        bounds = np.append(self._rows.first, len(self.count))
        pairs = self._weight, self.roughness(), self.count, self.exact, self.groups, self._live
        sums = _Sums(*_summed(bounds, *pairs, self.mean, self._squares, self._gaps, self._between))
        sampled = ~self.exact[:, None]
        squares = self._rows.total(sampled * self._squares.sum(1))
        jump = ratio(self._rows.total(sampled * self._fourths), squares)
        # Where no repeat has differed, an unseen interaction may be as large as a typical value.
        typical = self._rows.most((self.mean**2).mean(1))
        jump = np.where(jump > _ROUNDING * typical, jump, typical)
        return _variances(sums, repeats[:, None, None], jump[:, None])


class _Sums(NamedTuple):
    """Sums (rows, terms, outputs) over the sampled pairs in which a term is live."""

    samples: Floats
    # Per unit of roughness, over all samples.
    gaps: Floats
    sizes: Floats
    # Over the repeated pairs: their weight, and their variance per unit of roughness.
    repeated: Floats
    observed: Floats
    # Parts of the variance of the row's value: what repeats have measured; the gaps and the
    # roughness that stand in for the rest; and the roughness behind all of it.
    measured: Floats
    guessed_gaps: Floats
    guessed_roughness: Floats
    sensitivity: Floats


def _variances(sums: _Sums, repeats: Ints, jump: Floats) -> Floats:
    """`jump` is the square of a deviation of the size that makes up most of the variance."""

    def overall(by_term: np.ndarray) -> Floats:
        return by_term.sum(1, keepdims=True)

    gaps, sizes = ratio(sums.gaps, sums.samples), ratio(sums.sizes, sums.samples)
    # Interactions can hide from the halves, so the size of a term is part of its pattern.
    hidden = np.where(overall(gaps) > 0, 0.1 * ratio(overall(gaps), overall(sizes)), 1)
    pattern = gaps + hidden * sizes
    level = ratio(overall(sums.observed), overall(sums.repeated * pattern))
    rate = (sums.observed + _PATTERN_WEIGHT * level * pattern) / (sums.repeated + _PATTERN_WEIGHT)
    # A rare interaction shows in the gaps of a few pairs, which an average would dilute.
    guess = np.maximum(rate * sums.guessed_roughness, level * sums.guessed_gaps)
    variances = sums.measured + guess
    # A term that has not varied may still jump, about once in as many samples as it has had.
    floor = ratio(sums.sensitivity * jump, sums.samples)
    magnitude = sizes + ratio(overall(gaps) + overall(sizes), overall(sums.samples > 0))
    measured = np.hypot(variances, floor) * widening(repeats)
    return measured + sums.sensitivity * small_sample_share(repeats) * magnitude


@inner
def variance_of_mean(groups: Floats, pair: int, count: int) -> float:
    """For `count` replicates of variance 1."""
    return (count // GROUP * groups[pair, GROUP] + groups[pair, count % GROUP]) / count**2


@kernel
def _add(
    pairs: Ints,
    halves: Floats,
    count: Ints,
    fourths: Floats,
    between: Floats,
    mean: Floats,
    squares: Floats,
    gaps: Floats,
    last_mean: Floats,
) -> None:
    for at, pair in enumerate(pairs):
        count[pair] += 1
        step = 1 / count[pair]
        whole, rest = divmod(count[pair], GROUP)
        for output in range(mean.shape[2]):
            for term in range(mean.shape[1]):
                one, other = halves[at, 0, term, output], halves[at, 1, term, output]
                cell = pair, term, output
                change = (one + other) / 2 - mean[cell]
                square = (1 - step) * change**2
                mean[cell] += step * change
                squares[cell] += square
                fourths[pair, output] += square**2
                gaps[cell] += (one - other) ** 2 / 4
                if rest == 0:
                    move, last_mean[cell] = mean[cell] - last_mean[cell], mean[cell]
                    between[cell] += whole * (whole - 1) * move**2


@kernel
def _summed(
    bounds: Ints,
    weight: Floats,
    roughness: Floats,
    count: Ints,
    exact: Flags,
    groups: Floats,
    live: Flags,
    mean: Floats,
    squares: Floats,
    gaps: Floats,
    between: Floats,
) -> Floats:
    """The fields of `_Sums`, in order."""
    sums = np.zeros((9, len(bounds) - 1, *mean.shape[1:]))
    for row in range(len(bounds) - 1):
        for pair in range(bounds[row], bounds[row + 1]):
            if exact[pair]:
                continue
            m, rough = count[pair], roughness[pair]
            shrink = variance_of_mean(groups, pair, m)
            # Pairs with few repeats are most like those with none.
            likeness, unbias = (1 / (m - 1), 1 / (m * (1 - shrink))) if m > 1 else (0.0, 0.0)
            whole, of_group = m // GROUP, variance_of_mean(groups, pair, GROUP)
            for output in range(mean.shape[2]):
                for term in range(mean.shape[1]):
                    if not live[pair, term]:
                        continue
                    cell, share = (pair, term, output), weight[pair] ** 2 * shrink
                    variance, gap = unbias * squares[cell], gaps[cell]
                    if whole > 1 and variance > 0:
                        # Whole groups are independent, so they show how much really cancels in one.
                        share *= (between[cell] / (variance * of_group) + 3) / (whole + 2)
                    # The guess counts as one repeat, which steadies a variance measured from a few.
                    guessed = share / m
                    parts = (
                        float(m),
                        gap / rough,
                        m * mean[cell] ** 2 / rough,
                        likeness,
                        likeness * variance / rough,
                        (share - guessed) * variance,
                        guessed * gap / m,
                        guessed * rough,
                        share * rough,
                    )
                    for field in range(9):
                        sums[field, row, term, output] += parts[field]
    return sums
