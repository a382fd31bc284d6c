"""What a sample's guides and flips add up to: values, their variances, and the guide's errors.

A player's guide is split into a trend, which is its step times a slope, and the rest. The flips
fit a weight to each part, so a guide that tells nothing drops out. The steps of all draws are
known, so the trend also corrects for the draws that were not sampled.
"""

import numpy as np

from apportion.estimators.guided.pool import Pool
from apportion.estimators.guided.rounds import Flips, Round, reach
from apportion.estimators.variance import ratio, widening
from apportion.game import Floats, Ints
from apportion.parallel.compiled import allocates_nothing, kernel

# A player's guessed error weighs as much as this many of its flips.
_GUESS_WEIGHT = 2.0
# A variance is at least this share of the one that the guide's errors lead one to expect.
_EXPECTED_SHARE = 0.7
# The most that a variance is raised for steps that were not sampled.
_MOST_MISSED = 4.0
# Making the values add up leaves at least this share of a variance.
_LEAST_KEPT = 0.7
# Until repeats tell, this share of a replicate's variance is put down to its coalitions and flips.
_WITHIN_SHARE = 0.75


class GuidedSums:
    """Arrays by player have the shape (rows, outputs, n)."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._live = pool, pool.rows.live[:, None]
        (rows, n), outputs = pool.rows.live.shape, pool.rows.full.shape[1]
        self._guide_sums = np.zeros((8, rows, outputs, n))
        self._slopes, self._rest = np.zeros((2, rows, outputs, n))
        self._guesses: np.ndarray = np.zeros((rows, outputs, n))
        self._flip_sums = np.zeros((2, rows, outputs, n))  # squared errors, and squared reaches
        self._moments = np.zeros((rows, outputs, 2, 3))  # of trend and rest, with them and a flip
        self._weights = np.ones((rows, outputs, 2))
        self._by_pair = np.zeros((len(pool.pairs.row), outputs, 2, n))  # sums, and sums of squares

    def add_guides(self, round_: Round) -> None:
        _add_guides(round_.row, round_.steps, round_.guides, *self._guide_sums)
        count, _, reaches, s, ss, g, sg, gg = self._guide_sums
        # Nearly a regression with an intercept, which equal steps would leave open.
        centre = 0.9 * ratio(s, count)
        slopes = self._slopes = ratio(sg - centre * g, ss - centre * s)
        rest = np.maximum(gg - slopes * (2 * sg - slopes * ss), 0)
        # A guide errs where the model is curved, which is where it strays from the trend.
        self._rest, guesses = ratio(rest, count), ratio(rest + 0.02 * gg, reaches)
        # One that says nothing of a player may be blind to it.
        most = guesses.max(2, keepdims=True)
        self._guesses = self._live * np.where(guesses > 0, guesses, np.where(most > 0, most, 1))

    def add_flips(self, round_: Round, flips: Flips, marginals: Floats) -> None:
        """`marginals` (flips, outputs) are the true ones. The round's guides were added before."""
        _add_moments(*round_, *flips, marginals, self._slopes, self._moments)
        gram = self._moments[..., :2]
        ridge = (1e-9 * np.einsum("...ii", gram) + 1e-100)[..., None, None] * np.eye(2)
        self._weights = np.linalg.solve(gram + ridge, self._moments[..., 2:])[..., 0].clip(0, 1.25)
        sums = self._by_pair, self._flip_sums, np.empty(self._slopes.shape[2])
        _add_replicates(*round_, *flips, marginals, self._slopes, self._weights, *sums)

    def guide_variances(self) -> Floats:
        """(rows,) of one replicate, if it took no flips."""
        return (self._weights[..., 1] ** 2 * self._rest.sum(2)).sum(1)

    def squared_errors(self) -> Floats:
        """Of each player's guide, at a reach of 1."""
        errors, reaches = self._flip_sums
        guessed = (reaches * self._guesses).sum(2, keepdims=True)
        level = np.where(guessed > 0, ratio(errors.sum(2, keepdims=True), guessed), 1)
        return (_GUESS_WEIGHT * level * self._guesses + errors) / (_GUESS_WEIGHT + reaches)

    def estimate(
        self, rows: Ints, pairs: tuple[Ints, Ints, Floats], omitted: Floats, efficient: bool
    ) -> tuple[Floats, Floats]:
        """Values and variances (rows, n, outputs) of some of the pool's rows.

        `pairs` holds where each row's pairs begin, their counts of replicates, and the chances that
        they had of any. `omitted` is that of `choose_flips`.
        """
        pool, slopes = self._pool, self._weights[..., :1] * self._slopes
        values, shown = np.zeros((2, len(rows), *slopes.shape[1:]))
        sampled = pool.pairs.weight, pool.pairs.steps, slopes, self._by_pair
        _estimate(rows, *pairs, *sampled, values, shown, np.empty((3, slopes.shape[2])))
        values += slopes[rows] * pool.rows.mean_steps[rows, None]
        count, seen, _, _, step_squares, _, _, squares = self._guide_sums[:, rows]
        # A sample that missed a player's long steps shows too little of its variance.
        shown *= np.clip(ratio(count, step_squares), 1, _MOST_MISSED)
        errors = self.squared_errors()[rows]
        # A few flips can all miss a large error, so the variance that they show is not enough.
        expected = _EXPECTED_SHARE * ratio(errors * omitted[rows, None], count**2)
        # The next replicate may be off by a player's own size, or by the usual one if it was seldom
        # live.
        typical = ratio(squares.sum(2, keepdims=True), seen.sum(2, keepdims=True)) + squares / 2
        typical = typical * self._weights[rows, :, :1] ** 2 + errors.mean(2, keepdims=True)
        unseen = self._live[rows] * ratio(typical, count**2 * (1 + seen))
        variances = (np.maximum(shown, expected) + unseen) * widening(count[:, :1, :1])
        if efficient:
            # What is missing goes to the least certain values, and none to those that never moved.
            parts = variances * (shown > 0)
            parts = np.where(parts.any(2, keepdims=True), parts, self._live[rows])
            missing = (pool.rows.full - pool.rows.empty)[rows] - values.sum(2)
            parts = ratio(parts, parts.sum(2, keepdims=True))
            values += parts * missing[..., None]
            # That removes each one's part of its variance, unless their errors cancelled anyway.
            variances *= np.maximum(1 - parts, _LEAST_KEPT)
        return values.swapaxes(1, 2), variances.swapaxes(1, 2)


@kernel
@allocates_nothing
def _add_guides(
    row: Ints,
    steps: np.ndarray,
    guides: Floats,
    count: Floats,
    seen: Floats,
    reaches: Floats,
    s: Floats,
    ss: Floats,
    g: Floats,
    sg: Floats,
    gg: Floats,
) -> None:
    for at in range(len(row)):
        own = row[at]
        for output in range(guides.shape[2]):
            for i in range(guides.shape[1]):
                step, guide = np.float64(steps[at, i]), guides[at, i, output]
                cell = own, output, i
                count[cell] += 1
                seen[cell] += step != 0
                reaches[cell] += reach(step) ** 2
                s[cell] += step
                ss[cell] += step * step
                g[cell] += guide
                sg[cell] += step * guide
                gg[cell] += guide * guide


@kernel
@allocates_nothing
def _add_moments(
    row: Ints,
    pair: Ints,
    steps: np.ndarray,
    guides: Floats,
    replicate: Ints,
    player: Ints,
    chance: Floats,
    marginals: Floats,
    slopes: Floats,
    moments: Floats,
) -> None:
    """A flip's error is divided by its chance, and so it is here."""
    for flip in range(len(replicate)):
        at, i = replicate[flip], player[flip]
        for output in range(guides.shape[2]):
            trend = slopes[row[at], output, i] * steps[at, i]
            parts = trend, guides[at, i, output] - trend, marginals[flip, output]
            for one in range(2):
                weighted = parts[one] / chance[flip] ** 2
                for other in range(3):
                    moments[row[at], output, one, other] += weighted * parts[other]


@kernel
@allocates_nothing
def _add_replicates(
    row: Ints,
    pair: Ints,
    steps: np.ndarray,
    guides: Floats,
    replicate: Ints,
    player: Ints,
    chance: Floats,
    marginals: Floats,
    slopes: Floats,
    weights: Floats,
    by_pair: Floats,
    flip_sums: Floats,
    values: Floats,
) -> None:
    end = 0
    for at in range(len(row)):
        own, draw, start = row[at], pair[at], end
        while end < len(replicate) and replicate[end] == at:
            end += 1
        for output in range(guides.shape[2]):
            of_trend, of_rest = weights[own, output, 0], weights[own, output, 1]
            for i in range(len(values)):
                trend = slopes[own, output, i] * steps[at, i]
                rest = (guides[at, i, output] - trend) * (steps[at, i] != 0)
                values[i] = of_trend * trend + of_rest * rest
            for flip in range(start, end):
                i = player[flip]
                error = marginals[flip, output] - values[i]
                values[i] += error / chance[flip]
                flip_sums[0, own, output, i] += error**2
                flip_sums[1, own, output, i] += reach(steps[at, i]) ** 2
            for i in range(len(values)):
                by_pair[draw, output, 0, i] += values[i]
                by_pair[draw, output, 1, i] += values[i] ** 2


@kernel
@allocates_nothing
def _estimate(
    rows: Ints,
    bounds: Ints,
    counts: Ints,
    chances: Floats,
    weight: Floats,
    steps: np.ndarray,
    slopes: Floats,
    by_pair: Floats,
    means: Floats,
    variances: Floats,
    scratch: Floats,
) -> None:
    """The weighted mean of what the trend leaves, and its variance.

    A pair with repeats shows its own variance. One without is off the trend for two reasons, its
    draw and its coalitions, and the first is no error in so far as the draw was sure to be sampled.
    The repeated pairs tell how large the share of the second is.
    """
    n, of_sure, within, total = steps.shape[1], scratch[0], scratch[1], scratch[2]
    for at in range(len(rows)):
        pairs, whole, sampled = range(bounds[rows[at]], bounds[rows[at] + 1]), 0.0, 0
        for pair in pairs:
            if counts[pair]:
                whole += weight[pair] / chances[pair]
                sampled += 1
        for output in range(slopes.shape[1]):
            slope, mean, variance = (
                slopes[rows[at], output],
                means[at, output],
                variances[at, output],
            )
            for i in range(n):
                of_sure[i] = within[i] = total[i] = 0
            for pair in pairs:
                if counts[pair]:
                    share, each = weight[pair] / chances[pair] / whole, 1 / counts[pair]
                    sums, step = by_pair[pair, output, 0], steps[pair]
                    for i in range(n):
                        mean[i] += share * (each * sums[i] - slope[i] * step[i])
            for pair in pairs:
                count, chance, step = counts[pair], chances[pair], steps[pair]
                sums, squares = by_pair[pair, output, 0], by_pair[pair, output, 1]
                square, each, repeats = (
                    (weight[pair] / chance / whole) ** 2,
                    1 / count,
                    1 / (count - 1),
                )
                if count == 1:
                    for i in range(n):
                        gap = square * (sums[i] - slope[i] * step[i] - mean[i]) ** 2
                        variance[i] += (1 - chance) * gap
                        of_sure[i] += chance * gap
                elif count:
                    for i in range(n):
                        own = each * sums[i]
                        spread = square * max(each * squares[i] - own * own, 0.0)
                        variance[i] += spread * repeats
                        within[i] += spread * repeats * count
                        total[i] += spread + square * (own - slope[i] * step[i] - mean[i]) ** 2
            above = below = 0.0
            for i in range(n):
                guess = 2 * of_sure[i] / sampled  # which weighs as much as two repeats
                above += within[i] + _WITHIN_SHARE * guess
                below += total[i] + guess
            for i in range(n if below > 0 else 0):
                variance[i] += above / below * of_sure[i]
