"""How much the values owe to the luck of the background's sample.

An interventional value is a mean over background rows, so disjoint folds of the background give
independent estimates of it. Other games are not such means, and are played again on random halves:
a half differs from the whole by about as much as the whole differs from its population.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from apportion.auditing.compare import top_reasons
from apportion.auditing.populations import part_of, shuffled_rows
from apportion.auditing.study import Study
from apportion.data.background import Background
from apportion.game import Flags, Floats
from apportion.tables.result import TableExplanation

FOLDS, HALVES, FEWEST_ROWS = 16, 8, 8


@dataclass(frozen=True, eq=False)
class Noise:
    centre: Floats  # (rows, players) the estimate whose error `deviations` describes
    deviations: Floats  # (replicates, rows, players), scaled so that squares sum to the variance
    stderr: Floats  # (rows, players), less what sampled coalitions added to the deviations
    freedom: float


def obstacle(study: Study, background: Background) -> str | None:
    """Why this background's noise cannot be measured, if it cannot."""
    absence, count = study.game.absence, np.count_nonzero(background.weights)
    least = max(FEWEST_ROWS, 2 * absence.neighbours)
    return f"that takes {least:,} rows, and it has {count:,}" if count < least else None


def measure(study: Study, background: Background, result: TableExplanation) -> Noise:
    """The noise of `result`, the audited game against `background`."""
    if background.is_distribution:
        # A known population is no sample, so all that is left is the error of the draws.
        return Noise(result.values, result.stderr[None], np.zeros_like(result.values), np.inf)
    order, game = shuffled_rows(background, study.seed), study.game
    is_mean = game.absence.averages_background and game.scale != "rank"
    if is_mean:
        parts = np.array_split(order, min(FOLDS, len(order)))
    else:
        rng = np.random.default_rng([study.seed, 2])
        parts = [rng.permutation(order)[: len(order) // 2] for _ in range(HALVES)]
    plays = [study.explain(game, study.audited, part_of(background, rows)) for rows in parts]
    values, errors = np.array([p.values for p in plays]), np.array([p.stderr for p in plays])
    if is_mean:
        shares = np.array([background.weights[rows].sum() for rows in parts])[:, None, None]
        centre, freedom = (shares * values).sum(0), len(parts) - 1
        deviations = shares * (values - centre) * np.sqrt(len(parts) / freedom)
        sampled = ((shares * errors) ** 2).sum(0)
    else:
        centre, freedom = result.values, HALVES
        deviations = (values - centre) / np.sqrt(HALVES)
        sampled = (errors**2).mean(0) + result.stderr**2
    stderr = np.sqrt(((deviations**2).sum(0) - sampled).clip(0))
    return Noise(centre, deviations, stderr, freedom)


def difference(first: Noise, second: Noise) -> tuple[float, float]:
    """The size of the difference over that of its noise, and the chance of one so large.

    Other players' noise can drown a shift in one, so half of the chance goes to testing each alone.
    """
    players = first.centre.shape[1]
    ratio, together = _test(first, second, slice(None))
    alone = min(_test(first, second, slice(k, k + 1))[1] for k in range(players))
    return ratio, min(1.0, 2 * together, 2 * players * alone)


def _test(first: Noise, second: Noise, players: slice) -> tuple[float, float]:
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


def settled(result: TableExplanation, noise: Noise, top: int) -> tuple[Flags, Flags]:
    """For each row, whether its top reasons clear all other players, and whether they clear zero.

    Each margin must exceed its 95% error, from the background's sample and sampled coalitions.
    """
    reach, reasons = stats.t.ppf(0.975, noise.freedom), top_reasons(result.values, top)
    sizes = np.abs(result.values)
    moves = noise.deviations * np.where(result.values < 0, -1, 1)
    in_top = np.ones(len(sizes), dtype=bool)
    for row, chosen in enumerate(reasons):
        margins = sizes[row, chosen, None] - sizes[row, ~chosen]
        own = moves[:, row].T
        spreads = ((own[chosen, None] - own[~chosen]) ** 2).sum(2)
        sampled = result.stderr[row, chosen, None] ** 2 + result.stderr[row, ~chosen] ** 2
        in_top[row] = (margins > reach * np.sqrt(np.maximum(spreads, sampled))).all()
    signed = sizes > reach * np.hypot(noise.stderr, result.stderr)
    return in_top, (signed | ~reasons).all(1)
