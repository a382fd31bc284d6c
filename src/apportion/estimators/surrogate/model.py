"""A surrogate of one game: its payoffs on a standard scale, and a prior tuned to them."""

from typing import NamedTuple

import numpy as np

from apportion.estimators.surrogate.parts import EVEN, Part
from apportion.estimators.surrogate.pilot import Linear
from apportion.estimators.surrogate.prior import Prior, basic_prior, link_prior
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.surrogate.tuning import tune
from apportion.game import Floats

# Interactions are measured against at least this share of the payoffs' range.
LEAST_MISFIT = 1e-4


class Effort(NamedTuple):
    rows: int  # the most observations that tuning sees
    steps: int


class Model(NamedTuple):
    prior: Prior
    parts: list[Part]  # those that the values depend on, less the level, in units of `scale`
    scale: Floats  # (outputs,)


def fit_model(reader: Reader, parts: list[Part], linear: Linear, effort: Effort) -> Model:
    scale = np.maximum(linear.misfit, LEAST_MISFIT)
    parts = [
        part._replace(payoffs=(part.payoffs - linear.level * (EVEN in part.parities)) / scale)
        for part in parts
    ]
    slopes, variances = linear.slopes / scale, linear.variances / scale**2
    prior = basic_prior(reader, (slopes**2 + variances).mean(1) + 1e-9)
    if 1:
        prior += link_prior(reader, parts, slopes, variances)
    prior = tune(prior, [part.thinned(effort.rows) for part in parts], effort.steps)
    needed = [part for part in parts if set(part.parities) & set(reader.parities)]
    return Model(prior, needed, scale)
