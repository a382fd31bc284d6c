"""A surrogate of one game before it is tuned: its payoffs on a standard scale, and a prior."""

from typing import NamedTuple

import numpy as np

from apportion.estimators.surrogate.parts import EVEN, GamePart
from apportion.estimators.surrogate.pilot import Linear
from apportion.estimators.surrogate.prior import Prior, basic_prior, link_prior
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.surrogate.tuning import Tuner
from apportion.game import Floats

# Interactions are measured against at least this share of the payoffs' range.
LEAST_MISFIT = 1e-4
# A link is learnt only from this many coalitions per player: fewer overfit.
LEAST_FOR_LINK = 3
# So few observations leave the hyperparameters open.
FEW_ROWS = 48
# The share of a draw from the hyperprior that it is moved by. A few steps do not undo a whole one.
SHIFT = 0.7


class Settings(NamedTuple):
    rows: int  # the most observations that tuning sees
    steps: int
    draws: int  # how many priors are averaged over where the observations are few


class Model(NamedTuple):
    prior: Prior
    parts: list[GamePart]  # less the level, in units of `scale`
    scale: Floats  # (outputs,)
    strengths: Floats  # (n,) the players' mean square slopes

    def tuned(
        self, settings: Settings, rng: np.random.Generator, start: Floats | None = None
    ) -> tuple[list[Prior], Floats]:
        """Equally plausible priors, and the point from which to tune again on more payoffs."""
        parts = [part.thinned(settings.rows) for part in self.parts]
        tuner = Tuner(self.prior, parts)
        centres = [np.zeros(tuner.size)]
        start = centres[0] if start is None else np.append(start, centres[0])[: tuner.size]
        if len(self.parts[0].coalitions) <= FEW_ROWS:
            # The optima under randomly shifted hyperpriors are near to a posterior sample.
            shifts = [tuner.draw(rng) for _ in range(settings.draws // 2)]
            centres = [sign * shift for shift in shifts for sign in (SHIFT, -SHIFT)]
        points = [tuner.optimum(start + centre, centre, settings.steps) for centre in centres]
        return [tuner.prior_at(point) for point in points], np.mean(points, axis=0)

    def needed(self, reader: Reader) -> list[GamePart]:
        """The parts that the values depend on."""
        return [part for part in self.parts if set(part.parities) & set(reader.parities)]


def untuned_model(reader: Reader, parts: list[GamePart], linear: Linear) -> Model:
    scale = np.maximum(linear.misfit, LEAST_MISFIT)
    parts = [
        part._replace(payoffs=(part.payoffs - linear.level * (EVEN in part.parities)) / scale)
        for part in parts
    ]
    rows = len(parts[0].coalitions)
    slopes, variances = linear.slopes / scale, linear.variances / scale**2
    strengths = (slopes**2 + variances).mean(1) + 1e-9
    leading = np.linalg.svd(slopes, full_matrices=False)[2][0]
    score = slopes @ leading
    # Slopes from few observations may be mostly noise, and must then be free to shrink.
    prior = basic_prior(reader, score, strengths, trust=0.05 if rows <= FEW_ROWS else 0.5)
    if rows >= LEAST_FOR_LINK * reader.n:
        prior += link_prior(reader, parts, leading, score, variances)
    return Model(prior, parts, scale, strengths)
