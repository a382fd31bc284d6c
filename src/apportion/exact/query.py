"""What a parsed model is asked: encoded rows, their references, and the two ends of the game."""

from typing import NamedTuple, Self

import numpy as np

from apportion.exact.checks import require, require_finite, require_form, require_positions
from apportion.exact.references import Matches, References
from apportion.game import Floats, Ints

_MATCHES = ("match_row", "match_reference", "match_weight")


class Query(NamedTuple):
    owners: Ints  # the player of each feature
    n: int
    rows: Floats
    references: References | None  # None in the path game
    base_value: Floats
    prediction: Floats

    def take(self, rows: Ints) -> "Query":
        own = {name: getattr(self, name)[rows] for name in ("rows", "base_value", "prediction")}
        return self._replace(references=self.references and self.references.take(rows), **own)

    def arrays(self) -> dict[str, np.ndarray]:
        names = "owners", "rows", "base_value", "prediction"
        arrays = {name: getattr(self, name) for name in names} | {"players": np.array(self.n)}
        if self.references is not None:
            arrays |= {"references": self.references.matrix, "weights": self.references.weights}
            arrays |= dict(zip(_MATCHES, self.references.matches or (), strict=False))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        owners, rows, n = arrays["owners"], arrays["rows"], arrays["players"]
        require_form("players", n, np.intp)
        require_positions("owners", owners, int(n))
        require_form("rows", rows, np.float64, None, len(owners))
        base_value, prediction = arrays["base_value"], arrays["prediction"]
        require_finite("prediction", prediction, len(rows), None)
        require_finite("base_value", base_value, *prediction.shape)
        require(prediction.size, "there are no rows or no outputs")
        is_path = not arrays.keys() & {"references", "weights", *_MATCHES}
        references = None if is_path else _stored_references(arrays)
        return cls(owners, int(n), rows, references, base_value, prediction)


def _stored_references(arrays: dict[str, np.ndarray]) -> References:
    (rows, features), weights = arrays["rows"].shape, arrays["weights"]
    require_finite("weights", weights, None)
    require_form("references", arrays["references"], np.float64, len(weights), features)
    references, shares, totals = References(arrays["references"], weights), weights, weights.sum()
    if any(name in arrays for name in _MATCHES):
        row, reference, shares = matches = Matches(*(arrays[name] for name in _MATCHES))
        require_finite("match_weight", shares, None)
        require_positions("match_row", row, rows, len(shares))
        require_positions("match_reference", reference, len(weights), len(shares))
        require((np.diff(row) >= 0).all(), "the matches are not in order")
        references, totals = references._replace(matches=matches), np.bincount(row, shares, rows)
    require((shares >= 0).all() and np.allclose(totals, 1), "the weights do not add up to 1")
    return references
