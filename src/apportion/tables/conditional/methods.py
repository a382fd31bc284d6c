"""Which methods suit which columns, and fitting one by name."""

from typing import Any

import numpy as np

from apportion.data.background import MOST_NORMAL_COLUMNS
from apportion.errors import InputError, listing
from apportion.game import Ints
from apportion.tables.conditional.base import ColumnSampler, Training
from apportion.tables.conditional.custom import CustomSampler
from apportion.tables.conditional.empirical import EmpiricalSampler
from apportion.tables.conditional.forest import ForestSampler
from apportion.tables.conditional.mixture import fit_mixture
from apportion.tables.conditional.normal import CopulaSampler, GaussianSampler, fit_normal, is_short
from apportion.tables.conditional.regression import MaskedRegression
from apportion.tables.conditional.rules import METHODS, MethodOption

NORMAL_METHODS = ("gaussian", "copula", "mixture")
# These draw any real number, whatever values a column has.
UNBOUNDED_METHODS = ("gaussian", "mixture")
# Every empirical payoff reads the whole background, so above this it is used only by name.
MOST_EMPIRICAL_ROWS = 5000
# The surrogate fits each output on its own, so above this it is used only by name.
MOST_SURROGATE_OUTPUTS = 10
# A column with no more values than this may hold codes, with nothing between them.
FEW_VALUES = 10


def obstacle(method: MethodOption, training: Training) -> str | None:
    """Why a method cannot model these columns, if it cannot."""
    if method not in NORMAL_METHODS:
        return None
    table = training.table
    if len(table.columns) > MOST_NORMAL_COLUMNS:
        return f"it takes at most {MOST_NORMAL_COLUMNS} columns"
    # Two levels have an order, which is all that the copula needs.
    most = 2 if method == "copula" else 0
    if names := [c.name for c in table.columns if c.levels is not None and len(c.levels) > most]:
        return f"the columns {listing(names)} are categories"
    if names := [table.names[j] for j in np.flatnonzero(~np.isfinite(table.matrix).all(0))]:
        return f"the columns {listing(names)} have missing or infinite values"
    return None


def suited_methods(training: Training) -> list[str]:
    """The methods that "auto" compares, from the simplest."""
    table, unsuited = training.table, set()
    for column, values in zip(table.columns, table.matrix.T, strict=True):
        has_few = 1 < len(np.unique(values)) <= min(FEW_VALUES, len(values) // 2)
        if has_few or column.storage.kind != "f":
            unsuited = set(UNBOUNDED_METHODS)
    if len(table) > MOST_EMPIRICAL_ROWS:
        unsuited.add("empirical")
    if training.outcomes.shape[1] > MOST_SURROGATE_OUTPUTS:
        unsuited.add("surrogate")
    return [name for name in METHODS if name not in unsuited and not obstacle(name, training)]


def fit_method(
    method: MethodOption, training: Training, owner: Ints
) -> tuple[ColumnSampler | MaskedRegression, dict[str, Any]]:
    """The fitted method, and what it chose from the data. `owner` is each column's player."""
    if not isinstance(method, str):
        sample = method.fit(training.table.native(), training.weights.copy())
        if not callable(sample):
            raise InputError(
                f"The fit of the sampler {method.name!r} returned {sample!r}. It must return a "
                "function sample(rows, present, rng)."
            )
        return CustomSampler(method.name, sample, training.table), {}
    if reason := obstacle(method, training):
        raise InputError(
            f'The {method} method cannot model this background: {reason}. Use "forest" or "auto".'
        )
    shrunk = {"correlations": "shrunk"} if is_short(training) else {}
    match method:
        case "gaussian":
            return GaussianSampler(fit_normal(training.table.matrix, training)), shrunk
        case "copula":
            return CopulaSampler(training), shrunk
        case "mixture":
            sampler, choices = fit_mixture(training)
            return sampler, choices | (shrunk if choices["components"] == 1 else {})
        case "forest":
            return ForestSampler(training), {}
        case "empirical":
            return EmpiricalSampler(training), {}
    return MaskedRegression(training, owner), {}
