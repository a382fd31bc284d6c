"""Using the evaluations beyond those that one Gaussian process can hold, in linear time.

The surrogate has not seen them, so its residuals on them estimate the error of its values.
"""

import numpy as np

from apportion.estimands import Diagonal
from apportion.estimators.surrogate.bars import with_bars
from apportion.estimators.surrogate.parts import GamePart
from apportion.estimators.surrogate.posterior import Posterior
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.variance import log_binomials
from apportion.game import BATCH_CELLS, Floats

BLOCK = 1024
# Block fits shrink their corrections. Up to this share of one is taken to be missing.
SHORTFALL = 0.25
# In a random sample, no player's count is this many standard deviations from its expectation.
MOST_DEVIATIONS = 6


def estimate_part(
    reader: Reader, posterior: Posterior, rest: GamePart, rng: np.random.Generator, share: float
) -> tuple[Floats, Floats]:
    """The posterior's values and variances (terms, outputs), improved by `rest`."""
    values, variances = with_bars(reader, posterior, rng, share)
    block = max(BLOCK, 2 * reader.n)
    diagonal = None if _favours_players(rest) else reader.diagonal
    if len(rest.coalitions) < (block if diagonal is None else BLOCK // 4):
        return values, variances
    residuals = rest._replace(payoffs=rest.payoffs - posterior.predict(rest.coalitions))
    if diagonal is None:
        correction, noise = _by_blocks(reader, posterior, residuals, block, rng)
    else:
        correction, noise, missed = _by_size(diagonal, posterior.part, residuals)
        noise += missed * variances
    # Players and pairs are trusted apart, since their errors differ in size.
    for terms in (slice(reader.n), slice(reader.n, None)):
        own, other = variances[terms].sum(0), noise[terms].sum(0)
        # A correction larger than both variances allow shows that the surrogate's is too small.
        excess = np.maximum((correction[terms] ** 2).sum(0) - other - own, 0)
        variances[terms] *= 1 + excess / (own + 1e-300)
        own += excess
        trust = own / (own + other + 1e-300)
        values[terms] += trust * correction[terms]
        variances[terms] = (1 - trust) ** 2 * variances[terms] + trust**2 * noise[terms]
    return values, variances


def _favours_players(part: GamePart) -> bool:
    """Whether some player is present too often or too seldom, as in part of an enumeration."""
    if len(part.parities) == 1:  # with its complement, each player is present once
        return False
    chances = part.coalitions.mean(1)
    excess = part.coalitions.sum(0) - chances.sum()
    return bool(np.abs(excess).max() > MOST_DEVIATIONS * np.sqrt(chances @ (1 - chances)))


def _by_size(
    estimand: Diagonal, fitted: GamePart, residuals: GamePart
) -> tuple[Floats, Floats, float]:
    """The residuals' values, their variance, and the weight of the sizes that no residual has.

    Each residual stands for an equal share of the unfitted coalitions of its size.
    """
    n = fitted.coalitions.shape[1]
    sizes = residuals.coalitions.sum(1)
    log_counts = log_binomials(n)
    unfitted = 1 - _count_sizes(fitted) * np.exp(-log_counts)
    sampled = _count_sizes(residuals)
    unsampled = np.maximum(unfitted - sampled * np.exp(-log_counts), 0) / np.maximum(unfitted, 1e-9)
    share = unfitted / np.maximum(sampled, 1)
    values, variances = [], []
    for order in range(1, estimand.order + 1):
        weights = _size_totals(estimand, n, order) * share
        if len(residuals.parities) == 1:
            weights = weights + residuals.parities[0] * weights[::-1, ::-1]
        values.append(_sum_by_members(residuals, weights[:, sizes], residuals.payoffs))
        squares = residuals.payoffs**2
        variances.append(_sum_by_members(residuals, (weights**2 * unsampled)[:, sizes], squares))
    mass = np.abs(_size_totals(estimand, n, 1)).min(0) * unfitted
    missed = mass[sampled == 0].sum() / mass.sum() if mass.any() else 1.0
    return np.vstack(values), np.maximum(np.vstack(variances), 0), missed


def _count_sizes(part: GamePart) -> Floats:
    counts = np.bincount(part.coalitions.sum(1), minlength=part.coalitions.shape[1] + 1)
    return 1.0 * counts + (len(part.parities) == 1) * counts[::-1]


def _size_totals(estimand: Diagonal, n: int, order: int) -> Floats:
    """(order + 1, n + 1): a coalition's weight in a term times the number of its size.

    Rows count the term's members in the coalition, and columns are sizes.
    """
    totals = np.zeros((order + 1, n + 1))
    chances = estimand.size_chances(n - order)
    for inside in range(order + 1):
        sizes = np.arange(inside, n - order + inside + 1)
        factors = [sizes - j for j in range(inside)] + [
            n - sizes - j for j in range(order - inside)
        ]
        rarity = np.prod(n - np.arange(order, dtype=float)) / np.prod(factors, axis=0)
        totals[inside, sizes] = (-1) ** (order - inside) * chances * rarity
    return totals


def _sum_by_members(part: GamePart, weights: Floats, payoffs: Floats) -> Floats:
    """(terms, outputs) sums of payoffs, row r weighted by `weights[members present, r]`."""
    n = part.coalitions.shape[1]
    first, second = np.triu_indices(n if len(weights) == 3 else 0, 1)
    # Newton's form: the weight is a polynomial in the members' presence.
    base, slope = weights[0], weights[1] - weights[0]
    singles, pairs = np.zeros((n, payoffs.shape[1])), np.zeros((len(first), payoffs.shape[1]))
    step = max(1, BATCH_CELLS // n)
    for rows in (slice(start, start + step) for start in range(0, len(payoffs), step)):
        present = part.coalitions[rows].T.astype(np.float64)
        singles += present @ (slope[rows, None] * payoffs[rows])
        if len(first):
            bends = np.diff(weights[:, rows], 2, axis=0) * payoffs[rows].T
            pairs += np.transpose([((present * bend) @ present.T)[first, second] for bend in bends])
    return base @ payoffs + (singles[first] + singles[second] + pairs if len(first) else singles)


def _by_blocks(
    reader: Reader, posterior: Posterior, residuals: GamePart, block: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The mean of the values of separate fits to blocks of the residuals, and its variance."""
    count = len(residuals.coalitions) // block
    # The residual at an end is known to be 0, which keeps a block's fit from extrapolating.
    end, blocks = posterior.part.coalitions[:1], []
    for start in range(count):
        parities, coalitions, payoffs = residuals.rows(slice(start, None, count))
        blocks.append(
            GamePart(parities, np.vstack([end, coalitions]), np.pad(payoffs, [(1, 0), (0, 0)]))
        )
    fits = np.array([with_bars(reader, Posterior(posterior.prior, part), rng) for part in blocks])
    correction, variances = fits.mean(0)
    return correction, variances / count + (SHORTFALL * correction) ** 2
