"""Comparing methods by how well v(S) predicts the model on held-out rows (MSEv).

The true conditional mean has the least squared error, so the errors rank methods without knowing
it. Their common level is the variance that no method can explain.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from apportion.data.noise import normal_draws
from apportion.errors import InputError, ModelError
from apportion.estimators.variance import ratio
from apportion.game import Draws, Flags, Floats
from apportion.parallel.progress import tracked
from apportion.tables.conditional.base import Training
from apportion.tables.conditional.games import drawn_means
from apportion.tables.conditional.methods import Fitted, MethodFitter
from apportion.tables.conditional.regression import MaskedRegression, random_masks
from apportion.tables.conditional.rules import MethodOption, method_name

LEAST_ROWS, FOLDS, MOST_FOLD_ROWS = 20, 4, 1024
# A fold is cut into blocks, each with coalitions of its own.
BLOCKS, COALITIONS, POINTS = 8, 6, 16
# A method ties with the best if within this many standard errors, or this share of its error.
TIE_STDERRS, TIE_SHARE = 1.5, 0.002
# A method this many standard errors behind is not tried on further folds.
CLEAR_STDERRS = 2.5


class MethodScore(NamedTuple):
    """A method's line. Its figures are None where the model failed on its draws."""

    method: str
    error: float | None  # the mean squared error of v(S)
    excess: float | None  # over the best method's
    stderr: float | None  # of the excess
    chosen: bool


def compare(
    methods: Sequence[MethodOption],
    fitter: MethodFitter,
    outcomes: Callable[[Floats], Floats],
    folds: int = FOLDS,
) -> list[MethodScore]:
    """Each method's score. The first that ties with the best is chosen."""
    training, owner = fitter.training, fitter.owner
    if len(training.table) < LEAST_ROWS:
        raise InputError(
            f"Comparing methods needs a background of at least {LEAST_ROWS} rows, so that some can "
            f"be held out, but it has {len(training.table)}."
        )
    rng = np.random.default_rng(0)
    order = rng.permutation(len(training.table))
    size = min(len(order) // FOLDS, MOST_FOLD_ROWS)
    rounding = 1e-12 * training.outcomes.var(0).sum()
    errors = {index: np.empty(0) for index in range(len(methods))}
    remaining = list(errors)
    for start in tracked(range(0, folds * size, size), "folds"):
        fold = slice(start, start + size)
        kept = training.take(np.delete(order, fold))
        blocks = [training.take(at) for at in np.array_split(order[fold], min(BLOCKS, size))]
        known = [random_masks(rng, COALITIONS, owner) for _ in blocks]
        for index in tracked(remaining, "methods"):
            fitted = fitter.fit(methods[index], kept)
            parts = (
                _errors(fitted, b, known[k], start + k, outcomes) for k, b in enumerate(blocks)
            )
            try:
                with np.errstate(invalid="ignore", divide="ignore"):
                    errors[index] = np.concatenate([errors[index], *parts])
            except ModelError:
                # Normal draws can leave the model's domain, as when it takes a logarithm.
                del errors[index]
                if not errors:
                    raise
        figures = _figures(errors, training.weights[order])
        remaining = [i for i in remaining if i in errors and figures[i].within(CLEAR_STDERRS)]
        if len(remaining) <= 1:
            break
    chosen = next(i for i, own in figures.items() if own.within(TIE_STDERRS, rounding))
    # Rounded, so that an archive's question does not depend on the last digits.
    shown = {index: [float(f"{x:.4g}") for x in own] for index, own in figures.items()}
    return [
        MethodScore._make([method_name(method), *shown.get(index, [None] * 3), index == chosen])
        for index, method in enumerate(methods)
    ]


class _Figures(NamedTuple):
    error: float
    excess: float
    stderr: float

    def within(self, stderrs: float, rounding: float = 0.0) -> bool:
        return self.excess <= max(stderrs * self.stderr, TIE_SHARE * abs(self.error), rounding)


def _figures(errors: dict[int, Floats], weights: Floats) -> dict[int, _Figures]:
    """Each method, on the rows that it was tried on, against the best of those tried longest."""
    longest = max(map(len, errors.values()))
    best = min((e for e in errors.values() if len(e) == longest), key=weights[:longest].dot)
    level, figures = np.average(best, weights=weights[:longest]), {}
    for index, own in errors.items():
        shares, gaps = weights[: len(own)] / weights[: len(own)].sum(), own - best[: len(own)]
        excess = float(shares @ gaps)
        stderr = np.sqrt(ratio(shares @ (gaps - excess) ** 2, 1 / (shares @ shares) - 1))
        figures[index] = _Figures(level + excess, excess, float(stderr))
    return figures


def _errors(
    fitted: Fitted,
    block: Training,
    known: Flags,
    key: int,
    outcomes: Callable[[Floats], Floats],
) -> Floats:
    """Each row's squared error, averaged over the coalitions."""
    rows = block.table.matrix
    if isinstance(fitted, MaskedRegression):
        halves = 2 * [fitted.crossed_means(rows, known)]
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
