"""Comparing methods by how well v(S) predicts the model on held-out rows (MSEv).

The true conditional mean has the least squared error, so the errors rank methods without knowing
it. Their common level is the variance that no method can explain.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from apportion.errors import InputError, ModelError
from apportion.estimators.variance import ratio
from apportion.game import Draws, Flags, Floats, Ints
from apportion.tables.conditional.base import Sampler, Training
from apportion.tables.conditional.games import drawn_means
from apportion.tables.conditional.methods import fit_method
from apportion.tables.conditional.rules import MethodOption, method_name
from apportion.tables.conditional.surrogate import Surrogate, random_coalitions
from apportion.tables.data.noise import normal_draws

LEAST_ROWS, MOST_HELD_OUT = 20, 1024
# The held-out rows are cut into blocks, each with coalitions of its own.
BLOCKS, COALITIONS, POINTS = 8, 6, 16
# A method ties with the best if within this many standard errors, or this share of its error.
TIE_STDERRS, TIE_SHARE = 2.0, 0.01


class Score(NamedTuple):
    """A method's line. Its figures are None where the model failed on its draws."""

    method: str
    error: float | None  # the mean squared error of v(S)
    excess: float | None  # over the best method's
    stderr: float | None  # of the excess
    chosen: bool


def compare(
    methods: Sequence[MethodOption],
    training: Training,
    owner: Ints,
    outcomes: Callable[[Floats], Floats],
) -> list[Score]:
    """Each method's score. The first that ties with the best is chosen."""
    if len(training.table) < LEAST_ROWS:
        raise InputError(
            f"Comparing methods holds rows out, and needs a background of at least {LEAST_ROWS}, "
            f"not {len(training.table)}. Pass more rows."
        )
    rng = np.random.default_rng(0)
    order = rng.permutation(len(training.table))
    count = min(len(order) // 4, MOST_HELD_OUT)
    held_out, kept = training.take(order[:count]), training.take(order[count:])
    blocks = [held_out.take(at) for at in np.array_split(np.arange(count), min(BLOCKS, count))]
    known = [random_coalitions(rng, COALITIONS, owner.max() + 1)[:, owner] for _ in blocks]
    errors: dict[int, Floats] = {}
    for index, method in enumerate(methods):
        fitted = fit_method(method, kept, owner)[0]
        parts = (_errors(fitted, block, known[k], k, outcomes) for k, block in enumerate(blocks))
        try:
            with np.errstate(invalid="ignore", divide="ignore"):
                errors[index] = np.concatenate(list(parts))
        except ModelError:
            # Normal draws can leave the model's domain, as when it takes a logarithm.
            if not errors and index == len(methods) - 1:
                raise
    rounding = 1e-12 * training.outcomes.var(0).sum()
    ranked = _ranked(np.array(list(errors.values())), held_out, rounding)
    lines, failed = dict(zip(errors, ranked, strict=True)), (None, None, None, False)
    return [Score(method_name(m), *lines.get(index, failed)) for index, m in enumerate(methods)]


def _ranked(
    errors: Floats, held_out: Training, rounding: float
) -> list[tuple[float, float, float, bool]]:
    """The figures of a `Score`, from each method's error on each held-out row."""
    means = errors @ held_out.weights
    excess = means - means.min()
    deviations = errors - errors[means.argmin()] - excess[:, None]
    stderr = np.sqrt(ratio(deviations**2 @ held_out.weights, held_out.size - 1))
    chosen = (
        excess <= np.maximum(TIE_STDERRS * stderr, TIE_SHARE * np.abs(means)) + rounding
    ).argmax()
    # Rounded, so that an archive's question does not depend on the last digits.
    figures = ([float(f"{x:.4g}") for x in line] for line in (means, excess, stderr))
    return list(zip(*figures, (np.arange(len(means)) == chosen).tolist(), strict=True))


def _errors(
    fitted: Sampler | Surrogate,
    block: Training,
    known: Flags,
    key: int,
    outcomes: Callable[[Floats], Floats],
) -> Floats:
    """Each row's squared error, averaged over the coalitions."""
    rows = block.table.matrix
    if isinstance(fitted, Surrogate):
        means = fitted.means(rows.repeat(len(known), axis=0), np.tile(known, (len(rows), 1)))
        halves = 2 * [means.reshape(len(rows), len(known), -1)]
    else:
        # The product of two independent errors leaves the draws' own noise out of the square.
        draws = (Draws(2 * key + half, len(known), POINTS) for half in range(2))
        noises = (normal_draws(own, fitted.width, matched=False) for own in draws)
        halves = [
            drawn_means(fitted, rows, known, noise, lambda matrix, _: outcomes(matrix))
            for noise in noises
        ]
    first, second = (half - block.outcomes[:, None] for half in halves)
    return (first * second).sum(2).mean(1)
