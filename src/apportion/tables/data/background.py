"""The population that absent columns are drawn from."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from apportion.errors import InputError
from apportion.game import Floats
from apportion.tables.data.table import Table


class Background:
    """A table with a weight for each row. Weights need not add up to 1, and default to equal."""

    def __init__(self, table: Any, weights: ArrayLike | None = None) -> None:
        self.table = table if isinstance(table, Table) else Table.read(table, "background")
        self.weights = _as_weights(weights, len(self.table))

    def fingerprint(self) -> str:
        return self.table.fingerprint(self.weights)

    def __repr__(self) -> str:
        count = len(self.table)
        weighted = " weighted" * bool(np.ptp(self.weights))
        return f"{count:,}{weighted} row{'s' * (count > 1)}"


def as_background(background: Any) -> Background:
    return background if isinstance(background, Background) else Background(background)


def _as_weights(weights: ArrayLike | None, count: int) -> Floats:
    try:
        given = np.ones(count) if weights is None else np.array(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The background's weights must be numbers: {error}.") from error
    if given.shape != (count,):
        raise InputError(
            f"The background has {count} rows but weights of shape {given.shape}. Give one per row."
        )
    if not (np.isfinite(given).all() and given.min() >= 0 and given.max() > 0):
        raise InputError(
            "The background's weights must be finite, not negative and not all zero, but they "
            f"range from {given.min()} to {given.max()}."
        )
    return given / given.sum()
