"""Which coalitions to evaluate next: those on which the plausible sparse models disagree most."""

import numpy as np

from apportion.estimators.surrogate.few.chains import inverse_root
from apportion.estimators.surrogate.few.model import Models, Observed
from apportion.game import Flags, Floats, Ints


def predictions(
    observed: Observed, models: Models, candidates: Flags, rng: np.random.Generator
) -> Floats:
    """(draws, candidates) what each model expects, less the mean, in units of the usual noise."""
    features, unit = observed.features(models), np.sqrt(models.noise)[:, None]
    root = inverse_root(features)
    shocks = rng.standard_normal(features.shape[:2])
    drawn = (root @ features @ observed.weighted / unit + shocks)[:, None] @ root
    expected = (drawn * observed.scales(models)[:, None] @ observed.columns(models, candidates))[
        :, 0
    ]
    return (expected - expected.mean(0)) / np.sqrt(len(expected) * models.noise.mean())


def most_disputed(outputs: list[Floats], turns: list[Flags]) -> Ints:
    """Of those that each turn allows, the candidate that tells most once the earlier are known."""
    spreads, picks = np.array(outputs), np.empty(len(turns), dtype=np.intp)
    for turn, allowed in enumerate(turns):
        variances = (spreads**2).sum(1)
        gains = np.where(allowed, np.log1p(variances).sum(0), -1)
        gains[picks[:turn]] = -2
        picks[turn] = pick = gains.argmax()
        total, column = 1 + variances[:, pick, None, None], spreads[..., [pick]]
        spreads -= column * (column.mT @ spreads) / (total + np.sqrt(total))
    return picks
