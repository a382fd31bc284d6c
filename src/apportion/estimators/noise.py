"""Games that may give one coalition another payoff each time, such as those of a remote model.

The values are then those of the expected payoff. Some of the budget goes to repeats, whose scatter
estimates the noise. It is taken to be independent between evaluations.
"""

import heapq
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.base import Evaluations, Solution
from apportion.estimators.entries import row_batch
from apportion.estimators.variance import widening
from apportion.game import BATCH_CELLS, Batch, Flags, Floats, Ints

# How many repeats of its own the pooled variance is worth to a coalition.
POOLED_WEIGHT = 3
# How many noisy copies of the payoffs show what noise does to a sampler's fit.
COPIES = 32


class Repeats(NamedTuple):
    """What repeats say about each of k coalitions."""

    means: Floats  # (k, outputs)
    variances: Floats  # (k, outputs) of one evaluation
    counts: Ints  # (k,) evaluations
    differing: int  # how many repeats differ from the first evaluation, in payoff or record

    @property
    def repeats(self) -> int:
        return int(self.counts.sum()) - len(self.counts)


def measure_noise(seen: Evaluations, history: Evaluations) -> Repeats:
    """The noise in `seen`, from the repeats in `history`, which holds all of its coalitions."""
    k = len(seen)
    firsts = history.find(seen.coalitions[:k])
    rows = np.arange(len(history), len(history.coalitions))
    owners = seen.find(history.coalitions[rows])
    rows, owners = rows[owners >= 0], owners[owners >= 0]
    shifts = history.payoffs[rows] - history.payoffs[firsts[owners]]
    differs = shifts.any(1)
    if records := history.records:
        pairs = zip(rows, firsts[owners], strict=True)
        differs |= np.array([records[a] != records[b] for a, b in pairs], dtype=bool)

    counts = 1 + np.bincount(owners, minlength=k)
    sums, squares = np.zeros((2, k, shifts.shape[1]))
    np.add.at(sums, owners, shifts)
    np.add.at(squares, owners, shifts**2)
    squares -= sums**2 / counts[:, None]
    pooled = squares.sum(0) / max(len(rows), 1)
    if differs.any() and not pooled.any():
        # The answers vary and happened to score alike. The next might score like any other.
        pooled = history.payoffs[firsts].var(0) / (len(rows) + 2)
    variances = (squares + POOLED_WEIGHT * pooled) / (counts[:, None] - 1 + POOLED_WEIGHT)
    means = history.payoffs[firsts] + sums / counts[:, None]
    return Repeats(means, variances, counts, int(differs.sum()))


def due_repeats(history: Evaluations, coalitions: Flags, weights: Floats, goal: int) -> Batch:
    """The repeats that bring those of `coalitions` up to `goal`. Some may be new to `history`."""
    tally = np.bincount(history.find(history.coalitions))
    counts = np.append(tally, 1)[history.find(coalitions)]
    chosen = next_repeats(weights, counts, goal + len(counts) - int(counts.sum()))
    draws = np.empty_like(chosen)
    for turn, place in enumerate(chosen.tolist()):
        draws[turn] = counts[place]
        counts[place] += 1
    return row_batch(0, coalitions[chosen], draws)


def next_repeats(weights: Floats, counts: Ints, total: int) -> Ints:
    """Which coalitions to repeat: each time the one that most cuts sum(weights^2 / counts)."""

    def entry(place: int, count: int) -> tuple[float, int, int]:
        return -(weights[place] ** 2) / (count * (count + 1)), place, count

    heap = [entry(place, count) for place, count in enumerate(counts.tolist())]
    heapq.heapify(heap)
    chosen = np.empty(max(total, 0), dtype=np.intp)
    for turn in range(total):
        _, place, count = heap[0]
        chosen[turn] = place
        heapq.heapreplace(heap, entry(place, count + 1))
    return chosen


def survey_weights(count: int, seed: int) -> Floats:
    """Spreads repeats at random, but favours the two ends, on which every value rests."""
    weights = np.random.default_rng([seed, 2]).uniform(1, 1.1, count)
    weights[:2] = 2.5
    return weights


def table_weights(seen: Evaluations, estimand: Estimand) -> Floats:
    """How much each payoff of a whole table counts in the values."""
    blocks = (seen.coalitions[block] for block in _blocks(seen, estimand))
    return np.concatenate([np.linalg.norm(estimand.coefficients(b), axis=1) for b in blocks])


def fit_with_noise(
    fit: Callable[[Evaluations], Solution],
    seen: Evaluations,
    noise: Repeats,
    estimand: Estimand,
    seed: int,
    fits_noise: bool = False,
) -> Solution:
    """`fit` of the mean payoffs, with the noise in its standard errors unless it has it there."""
    solution = fit(seen.with_payoffs(noise.means))
    solution = replace(solution, evaluations=len(seen) + noise.repeats)
    if not noise.differing:
        note = f"All {noise.repeats:,} repeated evaluations agreed with the first."
        return replace(solution, notes=(*solution.notes, note))
    of_means = noise.variances / noise.counts[:, None] * widening(noise.repeats - 2)
    if solution.stderr is None:
        blocks = _blocks(seen, estimand)
        variances = sum(
            estimand.coefficients(seen.coalitions[b]).T ** 2 @ of_means[b] for b in blocks
        )
    elif fits_noise:
        variances = solution.stderr[0] ** 2
    else:
        variances = solution.stderr[0] ** 2 + _scatter(fit, seen, noise.means, of_means, seed)
    note = (
        f"The model is noisy: {noise.differing:,} of {noise.repeats:,} repeated evaluations "
        f"differed from the first, and a payoff's standard deviation is about "
        f"{np.sqrt(noise.variances.mean(0).max()):.2g}. The values are those of the mean payoff, "
        "and stderr includes this noise."
    )
    return replace(solution, stderr=np.sqrt(variances)[None], notes=(*solution.notes, note))


def _scatter(
    fit: Callable[[Evaluations], Solution],
    seen: Evaluations,
    means: Floats,
    variances: Floats,
    seed: int,
) -> Floats:
    """The variance (terms, outputs) that noise adds to a fit. Its copies go in as more outputs."""
    k, outputs = means.shape
    shocks = np.random.default_rng([seed, 3]).standard_normal((k, 1 + COPIES, outputs))
    shocks[:, 0] = 0
    copies = means[:, None] + shocks * np.sqrt(variances)[:, None]
    values = fit(seen.with_payoffs(copies.reshape(k, -1))).values.reshape(-1, 1 + COPIES, outputs)
    return ((values[:, 1:] - values[:, :1]) ** 2).mean(1)


def _blocks(seen: Evaluations, estimand: Estimand) -> list[slice]:
    step = max(1, BATCH_CELLS // estimand.term_count(seen.n))
    return [slice(start, start + step) for start in range(0, len(seen), step)]
