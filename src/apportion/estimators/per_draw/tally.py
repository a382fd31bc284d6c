"""Running means of each pair's replicates, and the error of their weighted sum.

Pairs differ from each other without any error, so variance is read from repeats within a pair.
A pair with one replicate borrows that of its row's repeated pairs, in proportion to its roughness:
how far its antithetic halves disagree, which is how much its players interact.
"""

import numpy as np
from scipy.special import stdtrit

from apportion.compiled import inner, kernel
from apportion.estimators.per_draw.balanced import GROUP
from apportion.estimators.per_draw.shard import Rows
from apportion.game import Flags, Floats, Ints

# With fewer repeats than this, the size of the values themselves counts as a sign of error.
_FEW_REPEATS = 8
# A row's pattern of disagreement over the terms weighs as much as this many repeated pairs.
_PATTERN_WEIGHT = 12.0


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

    def add(self, pairs: Ints, halves: Floats) -> None:
        flat = (_flat(array) for array in (self.mean, self._squares, self._gaps))
        _add(pairs, halves.reshape(len(pairs), 2, -1), self.count, *flat)

    def settle(self, pairs: Ints, values: Floats) -> None:
        self.mean[pairs], self.exact[pairs] = values, True

    def values(self) -> Floats:
        """(rows, terms, outputs)"""
        return self._rows.total(self._weight[:, None, None] * self.mean)

    def roughness(self) -> Floats:
        """(pairs,) a guess at each sampled pair's variance, about 1 on average within a row."""
        rows, sampled = self._rows, ~self.exact
        gaps = sampled * _flat(self._gaps).sum(1) / np.maximum(self.count, 1)
        usual = rows.repeat(rows.total(gaps) / np.maximum(rows.total(sampled), 1))
        # The gap is a noisy sign, so it is damped, and a pair without one may still be rough.
        return 0.1 + np.divide(gaps, usual, out=np.ones_like(gaps), where=usual > 0) ** 0.7

    def variances(self) -> Floats:
        """(rows, terms, outputs), widened so that normal intervals hold with few repeats."""
        repeats = self._rows.total(np.where(self.exact, 0, self.count - 1))
        bounds = np.append(self._rows.first, len(self.count))
        moments = self.mean, self._squares, self._gaps
        pairs = self._weight, self.roughness(), self.count, self.exact, self.groups, self._live
        variances = _variances(bounds, repeats, *pairs, *moments)
        widening = stdtrit(repeats + 2, 0.975) / stdtrit(np.inf, 0.975)
        return variances * widening[:, None, None] ** 2


def _flat(array: Floats) -> Floats:
    return array.reshape(len(array), -1)


@inner
def variance_of_mean(groups: Floats, pair: int, count: int) -> float:
    """For `count` replicates of variance 1."""
    return (count // GROUP * groups[pair, GROUP] + groups[pair, count % GROUP]) / count**2


@kernel
def _add(
    pairs: Ints, halves: Floats, count: Ints, mean: Floats, squares: Floats, gaps: Floats
) -> None:
    for at, pair in enumerate(pairs):
        count[pair] += 1
        step = 1 / count[pair]
        for cell in range(mean.shape[1]):
            one, other = halves[at, 0, cell], halves[at, 1, cell]
            change = (one + other) / 2 - mean[pair, cell]
            mean[pair, cell] += step * change
            squares[pair, cell] += (1 - step) * change**2
            gaps[pair, cell] += (one - other) ** 2 / 4


@kernel
def _variances(
    bounds: Ints,
    repeats: Ints,
    weight: Floats,
    roughness: Floats,
    count: Ints,
    exact: Flags,
    groups: Floats,
    live: Flags,
    mean: Floats,
    squares: Floats,
    gaps: Floats,
) -> Floats:
    terms, outputs = mean.shape[1:]
    result = np.zeros((len(repeats), terms, outputs))
    for row in range(len(repeats)):
        doubt = max(0.0, 1 - repeats[row] / _FEW_REPEATS) ** 2
        for output in range(outputs):
            # By term. `lent`, `pattern` and `size` are variances per unit of roughness.
            own, lent, lenders, pattern, size, seen, borrowed, exposure = np.zeros((8, terms))
            for pair in range(bounds[row], bounds[row + 1]):
                if exact[pair]:
                    continue
                m, rough = count[pair], roughness[pair]
                shrink = variance_of_mean(groups, pair, m)
                share = weight[pair] ** 2 * shrink
                # Pairs with few repeats are most like those with none.
                likeness, unbias = (1 / (m - 1), 1 / (m * (1 - shrink))) if m > 1 else (0.0, 0.0)
                for term in range(terms):
                    if live[pair, term]:
                        variance = unbias * squares[pair, term, output]
                        own[term] += share * variance
                        lent[term] += likeness * variance / rough
                        lenders[term] += likeness
                        pattern[term] += gaps[pair, term, output] / rough
                        size[term] += m * mean[pair, term, output] ** 2 / rough
                        seen[term] += m
                        borrowed[term] += share * rough * (m == 1)
                        exposure[term] += share * rough
            if not seen.any():
                continue
            # Interactions can hide from the halves, so the size of a term is part of its pattern.
            samples = np.maximum(seen, 1.0)
            pattern, size = pattern / samples, size / samples
            rate = (pattern + size).sum() / (seen > 0).sum()
            pattern += size * (
                0.1 * pattern.sum() / size.sum() if pattern.any() and size.any() else 1
            )
            expected = (lenders * pattern).sum()
            level = lent.sum() / expected if expected > 0 else 0.0
            typical = own.sum() + level * (borrowed * pattern).sum()
            for term in range(terms):
                guess = lent[term] + _PATTERN_WEIGHT * level * pattern[term]
                guess /= lenders[term] + _PATTERN_WEIGHT
                # A term that never varied may still do so about once in the samples that it had.
                unseen = typical / exposure.sum() / samples[term] + doubt * (rate + size[term])
                result[row, term, output] = (
                    own[term] + borrowed[term] * guess + exposure[term] * unseen
                )
    return result
