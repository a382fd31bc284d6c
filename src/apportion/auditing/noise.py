"""How much the values owe to the luck of the background's sample.

An interventional value is a mean over background rows, so disjoint folds of the background give
independent estimates of it. Other games are not such means, and are played again on random halves:
a half differs from the whole by about as much as the whole differs from its population.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from apportion.auditing.populations import part_of, shuffled_rows
from apportion.auditing.study import Study
from apportion.data.background import Background
from apportion.game import Floats
from apportion.tables.reasons import SETTLED
from apportion.tables.result import TableExplanation

FOLDS, HALVES, FEWEST_ROWS = 16, 8, 8
# Two backgrounds are told apart on so many rows, which bounds the memory that the folds take.
TESTED_ROWS = 500


@dataclass(frozen=True, eq=False)
class BackgroundNoise:
    centre: Floats  # (tested rows, players) the estimate whose error `deviations` describes
    deviations: Floats  # (replicates, tested rows, players); their squares sum to the variance
    stderr: Floats  # (rows, players), less what sampled coalitions added to the deviations
    freedom: float


def obstacle(study: Study, background: Background) -> str | None:
    """Why this background's noise cannot be measured, if it cannot."""
    absence, count = study.game.absence, np.count_nonzero(background.weights)
    least = max(FEWEST_ROWS, 2 * absence.neighbours)
    return f"that takes {least:,} rows, and it has {count:,}" if count < least else None


def measure(study: Study, background: Background, result: TableExplanation) -> BackgroundNoise:
    """The noise of `result`, the audited game against `background`."""
    tested = slice(None, None, -(-len(result.values) // TESTED_ROWS))
    if background.is_distribution:
        # A known population is no sample, so all that is left is the error of the draws.
        values, errors = result.values[tested], result.stderr[None, tested]
        return BackgroundNoise(values, errors, np.zeros_like(result.values), np.inf)
    order, game = shuffled_rows(background, study.seed), study.game
    is_mean = game.absence.averages_background and game.scale != "rank"
    if is_mean:
        parts = np.array_split(order, min(FOLDS, len(order)))
        shares = np.array([background.weights[rows].sum() for rows in parts])
        freedom = len(parts) - 1
        scales = shares * np.sqrt(len(parts) / freedom)
    else:
        rng = np.random.default_rng([study.seed, 2])
        parts = [rng.permutation(order)[: len(order) // 2] for _ in range(HALVES)]
        # Halves scatter about the whole's own result, whose error is then in every one of them.
        shares, freedom, scales = np.zeros(HALVES), HALVES, np.full(HALVES, HALVES**-0.5)
    offset, first, second, sampled = np.zeros((4, *result.values.shape))
    kept = []
    for rows, share, scale in zip(parts, shares, scales, strict=True):
        play = study.explain(game, study.audited, part_of(background, rows))
        step = play.values - result.values
        offset += share * step
        first += scale**2 * step
        second += (scale * step) ** 2
        sampled += (
            (share * play.stderr) ** 2
            if is_mean
            else scale**2 * (play.stderr**2 + result.stderr**2)
        )
        kept.append(step[tested].copy())
    variance = second - 2 * offset * first + offset**2 * (scales @ scales)
    deviations = scales[:, None, None] * (np.array(kept) - offset[tested])
    stderr = np.sqrt((variance - sampled).clip(0))
    return BackgroundNoise((result.values + offset)[tested], deviations, stderr, freedom)


def with_background(result: TableExplanation, noise: BackgroundNoise) -> Floats:
    """The result's errors with the background's, widened as Student's t asks for so few folds."""
    widened = noise.stderr * stats.t.ppf(0.975, noise.freedom) / SETTLED
    # A conditional model's error comes from the background's sample too, so it counts once.
    return np.hypot(result.stderr, np.maximum(result.fit_stderr, widened))


def difference(first: BackgroundNoise, second: BackgroundNoise) -> tuple[float, float]:
    """The size of the difference over that of its noise, and the chance of one so large.

    Other players' noise can drown a shift in one, so half of the chance goes to testing each alone.
    """
    players = first.centre.shape[1]
    ratio, together = _test(first, second, slice(None))
    alone = min(_test(first, second, slice(k, k + 1))[1] for k in range(players))
    return ratio, min(1.0, 2 * together, 2 * players * alone)


def _test(first: BackgroundNoise, second: BackgroundNoise, players: slice) -> tuple[float, float]:
    """The squared difference is a weighted sum of chi-squares: an F, by Satterthwaite's rule."""
    gap = float(((first.centre - second.centre)[:, players] ** 2).sum())
    parts = [n.deviations[..., players].reshape(len(n.deviations), -1) for n in (first, second)]
    variances = np.array([(part**2).sum() for part in parts])
    rounding = 1e-18 * float((first.centre**2).sum() + (second.centre**2).sum())
    if variances.sum() <= rounding:
        return (np.inf, 0.0) if gap > rounding else (0.0, 1.0)
    both = np.vstack(parts)
    dimensions = variances.sum() ** 2 / ((both @ both.T) ** 2).sum()
    unsteadiness = (variances**2 / [first.freedom, second.freedom]).sum() / variances.sum() ** 2
    ratio = gap / variances.sum()
    chance = stats.f.sf(ratio, dimensions, dimensions / max(unsteadiness, 1e-6))
    return float(np.sqrt(ratio)), float(chance)
