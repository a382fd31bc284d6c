"""Surrogates of one game: its payoffs on a standard scale, and priors tuned to them."""

from typing import NamedTuple

import numpy as np

from apportion.estimators.surrogate.parts import EVEN, GamePart
from apportion.estimators.surrogate.pilot import Linear
from apportion.estimators.surrogate.prior import Prior, basic_prior, link_prior
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.surrogate.sparse import with_sparse_terms
from apportion.estimators.surrogate.tuning import best_prior, plausible_priors
from apportion.game import Floats

# Interactions are measured against at least this share of the payoffs' range.
LEAST_MISFIT = 1e-4
# A link and sparse terms are learnt only from this many coalitions per player: fewer overfit.
LEAST_FOR_LINK, LEAST_FOR_SPARSE = 3, 12
# Few observations leave the hyperparameters open, and cheap ones allow a longer search for them.
FEW_ROWS, CHEAP_ROWS = 48, 200


class FitSettings(NamedTuple):
    rows: int  # the most observations that tuning sees
    steps: int  # of each tuning
    draws: int  # how many priors are averaged over where the observations are few
    rounds: int  # of the search for sparse terms


class TunedModel(NamedTuple):
    priors: list[Prior]  # equally plausible ones
    parts: list[GamePart]  # those that the values depend on, less the level, in units of `scale`
    scale: Floats  # (outputs,)


def fit_model(
    reader: Reader,
    parts: list[GamePart],
    linear: Linear,
    settings: FitSettings,
    rng: np.random.Generator,
) -> TunedModel:
    scale = np.maximum(linear.misfit, LEAST_MISFIT)
    parts = [
        part._replace(payoffs=(part.payoffs - linear.level * (EVEN in part.parities)) / scale)
        for part in parts
    ]
    rows = len(parts[0].coalitions)
    slopes, variances = linear.slopes / scale, linear.variances / scale**2
    strengths = (slopes**2 + variances).mean(1) + 1e-9
    # Slopes from few observations may be mostly noise, and must then be free to shrink.
    prior = basic_prior(reader, strengths, trust=0.05 if rows <= FEW_ROWS else 0.5)
    if rows >= LEAST_FOR_LINK * reader.n:
        prior += link_prior(reader, parts, slopes, variances)
    thinned = [part.thinned(settings.rows) for part in parts]
    if rows <= FEW_ROWS:
        priors = plausible_priors(prior, thinned, settings.steps, settings.draws, rng)
    else:
        priors = [best_prior(prior, thinned, settings.steps * (2 if rows <= CHEAP_ROWS else 1))]
    if settings.rounds and len(parts) == 2 and rows > max(FEW_ROWS, LEAST_FOR_SPARSE * reader.n):
        priors = [with_sparse_terms(reader, priors[0], parts, strengths, settings.rounds)]
    needed = [part for part in parts if set(part.parities) & set(reader.parities)]
    return TunedModel(priors, needed, scale)
