"""Values and their variances from evaluations that fix every player's slope."""

import numpy as np

from apportion.estimators.surrogate.model import FEW_ROWS, Model, Settings, untuned_model
from apportion.estimators.surrogate.overflow import estimate_part
from apportion.estimators.surrogate.pilot import Pilot
from apportion.estimators.surrogate.posterior import posteriors
from apportion.estimators.surrogate.reader import Reader
from apportion.estimators.surrogate.sparse import with_sparse_terms
from apportion.game import Floats

# The most pairs that one process holds, and the most cells of pairs x terms.
MOST_FITTED, MOST_CELLS = 3328, 1 << 25
SETTINGS = Settings(rows=320, steps=9, draws=6)
# Sparse terms are learnt from this many pairs per player: the fewer for up to 24 players.
LEAST_FOR_SPARSE = (4, 12)


def regress(reader: Reader, pilot: Pilot, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """(terms, outputs) for the pilot's payoffs, but for their level."""
    linear, rest = pilot.linear, ~pilot.additive
    values = reader.of_signs().T @ linear.slopes
    variances = np.broadcast_to(pilot.rounding**2, values.shape).copy()
    if rest.any():
        parts = [part._replace(payoffs=part.payoffs[:, rest]) for part in pilot.parts]
        model = untuned_model(reader, parts, linear.of(rest))
        values[:, rest], variances[:, rest] = _by_process(reader, model, rng)
    of_jump = reader.estimand.coefficients(np.zeros((1, reader.n), dtype=bool))
    return values + of_jump.T * pilot.jump, variances


def _by_process(reader: Reader, model: Model, rng: np.random.Generator) -> tuple[Floats, Floats]:
    most = max(min(MOST_FITTED, MOST_CELLS // reader.terms), 3 * reader.n // 2)
    priors, _ = model.tuned(SETTINGS, rng)
    rows, per_player = len(model.parts[0].coalitions), np.clip(reader.n / 6, *LEAST_FOR_SPARSE)
    if len(model.parts) == 2 and rows > max(FEW_ROWS, per_player * reader.n):
        priors = [with_sparse_terms(reader, priors[0], model.parts, model.strengths)]
    fits = np.zeros((len(priors), 2, reader.terms, len(model.scale)))
    share = max(1 / len(priors), 1 / 3)  # the errors of the priors' probes average out
    for part in model.needed(reader):
        fitted, rest = part.rows(slice(most)), part.rows(slice(most, None))
        fits += [estimate_part(reader, x, rest, rng, share) for x in posteriors(priors, fitted)]
    variances = fits[:, 1].mean(0) + fits[:, 0].var(0)
    # The prior was fitted, player by player, to the payoffs that judge it. Fewer rows than this
    # hardly move it.
    if rows >= 3 * reader.n:
        variances *= rows / (rows - reader.n)
    variances *= 1 + 1 / max(rows - reader.n, 1)  # as for Student's t, where few rows are spare
    return fits[:, 0].mean(0) * model.scale, variances * model.scale**2
