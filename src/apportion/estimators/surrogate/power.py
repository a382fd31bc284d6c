"""The values of a weighted vote whose weights are known only roughly."""

import numpy as np

from apportion.estimands import RandomOrder
from apportion.estimators.surrogate.bars import among_peers
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.surrogate.votes import Vote
from apportion.game import Floats

DRAWS = 20
ORDERS = 4096
LARGEST_WHOLE_WEIGHT = 200
# Whole weights are believed where the log chance that some fit by accident is below this.
COINCIDENCE = -10.0
# The share of the ballots behind an earlier posterior, and the share of that posterior's variance
# that is added to the last one's. Like the shares in `bars`, they were fitted to errors.
EARLIER_BALLOTS, EARLIER_VARIANCE = 0.6, 0.45


def vote_values(reader: Reader, vote: Vote, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The mean and the variance (terms,) of the values of a game that pays 1 for passing."""
    whole = _whole_weights(vote)
    if whole is not None:
        return _of_draws(reader, whole, None, rng)
    values, variances = _of_posterior(reader, vote, DRAWS, rng)
    # A game that is only nearly a vote narrows the posterior to a point before it contradicts it.
    # So part of an earlier posterior's variance is added, with the values' change since.
    earlier = vote.as_of(int(EARLIER_BALLOTS * len(vote.constraints)))
    before, uncertainty = _of_posterior(reader, earlier, DRAWS // 2, rng)
    added = EARLIER_VARIANCE * (uncertainty + among_peers((values - before) ** 2, reader.n))
    # What keeps such a game from being a vote is interactions, which no vote's pair terms show.
    added[reader.n :] += added[: reader.n].mean() / 2
    return values, variances + added


def _of_posterior(
    reader: Reader, vote: Vote, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    shifts = rng.standard_normal((count // 2, reader.n + 1)) @ vote.root.T
    draws = vote.mean + np.vstack([shifts, -shifts])
    draws /= np.linalg.norm(draws[:, :-1], axis=1, keepdims=True)
    blur = max(0.25 * np.linalg.norm(draws.std(0)), 0.002 * reader.n**0.5)
    return _of_draws(reader, draws, blur, rng)


def _of_draws(
    reader: Reader, draws: Floats, blur: float | None, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The values' mean and variance over votes (k, n + 1). Whole weights need no blur."""
    if isinstance(reader.estimand, RandomOrder) and reader.diagonal is None:
        count = DRAWS if blur is None else len(draws)
        repeated = np.resize(draws, (count, reader.n + 1))
        halves = np.array([_by_orders(reader.estimand, draw, rng) for draw in repeated])
        values, noise = halves.mean(1), halves.var(1).mean(0)
        uncertainty = np.maximum(values.var(0) - noise, 0)
        return values.mean(0), uncertainty + noise / count + 1 / (ORDERS * count) ** 2
    width = blur or 1 / 7  # with whole weights, no tally comes within 1 of the quota
    sharp, blurred = np.array(
        [_by_waves(reader, draw, width, 4 if blur else 6) for draw in draws]
    ).swapaxes(0, 1)
    # What doubling the blur changes stands for the detail that the blur itself hides.
    hidden = ((sharp - blurred) ** 2).mean(0) * (blur is not None)
    return sharp.mean(0), sharp.var(0) * (1 + 4 / DRAWS) + hidden + 1e-22


def _whole_weights(vote: Vote) -> Floats | None:
    """Whole weights with each quota that fits, if the payoffs single out such weights."""
    weights = vote.mean[:-1]
    # The weights' common scale means nothing, so the volume is that with the largest held fixed.
    largest = np.abs(weights).argmax()
    ratios = weights / abs(weights[largest])
    root = vote.root[:-1] - np.outer(weights / weights[largest], vote.root[largest])
    root = np.delete(root, largest, axis=0) / weights[largest]
    log_volume = np.linalg.slogdet(2 * np.pi * np.e * root @ root.T)[1] / 2
    passed = vote.constraints[:, -1] > 0
    for top in range(1, LARGEST_WHOLE_WEIGHT + 1):
        if log_volume + len(root) * np.log(top) > COINCIDENCE:
            break
        whole = np.round(top * ratios)
        tallies = vote.constraints[:, :-1] @ whole
        # Tallies move in steps of 2, and these offsets put the quota midway between two of them.
        offsets = np.arange(1 - tallies[passed].min(), tallies[~passed].min(), 2)
        if 0 < len(offsets) < DRAWS:
            return np.column_stack([np.tile(whole, (len(offsets), 1)), offsets])
    return None


def _by_waves(reader: Reader, weights: Floats, blur: float, tails: float) -> Floats:
    """Values (2, terms) of a vote whose tally has normal noise `blur`, and twice that.

    Over the range of the tally, passing is a square wave, and each harmonic is a product game. The
    series ends `tails` standard deviations into the blur's spectrum.
    """
    half_period = np.abs(weights).sum() + 8 * blur
    harmonics = np.arange(1, tails * half_period / (np.pi * blur) + 2, 2)
    rates = harmonics * np.pi / half_period
    values = reader.exponentials(1j * np.outer(rates, weights[:-1]))
    damping = np.exp(-(np.outer([blur, 2 * blur], rates) ** 2) / 2)
    return (damping * 2 / (np.pi * harmonics) * np.exp(1j * rates * weights[-1]) @ values).imag


def _by_orders(estimand: RandomOrder, weights: Floats, rng: np.random.Generator) -> Floats:
    """Two independent estimates (2, n) from random orders."""
    orders = estimand.orders(rng, ORDERS, len(weights) - 1)
    start = weights[-1] - weights[:-1].sum()
    passed = 1.0 * (start + 2 * weights[orders].cumsum(1) > 0)
    swings = np.diff(passed, prepend=float(start > 0))
    halves = zip(orders.reshape(2, -1), swings.reshape(2, -1), strict=True)
    return np.array([np.bincount(*half) for half in halves]) * 2 / ORDERS
