"""Linear interpolation, as in isotonic calibration. NumPy's would be most of a table's cost."""

import numpy as np

from apportion.exact.trees.simd import at, put
from apportion.game import Floats, Ints
from apportion.parallel.compiled import allocates_nothing, kernel

# The knots' range is cut into this many cells, few of which hold a knot.
_CELLS = 2048


class Interpolation:
    """As `np.interp`, for knots that increase."""

    def __init__(self, knots: Floats, heights: Floats) -> None:
        self._points, self._lines = (knots, heights), None
        knots, heights = np.array([knots, heights], np.float64)
        if 1e-300 < float(knots[-1]) - float(knots[0]) < np.inf:
            slopes = np.append(np.diff(heights) / np.diff(knots), 0)
            self._lines = np.column_stack([knots, heights, slopes])
            self._scale = _CELLS / (knots[-1] - knots[0])
            places = (knots[1:-1] - knots[0]) * self._scale
            self._firsts = 3 * places.searchsorted(np.arange(_CELLS + 1))

    def overwrite(self, x: Floats) -> None:
        """`x` is contiguous."""
        if self._lines is None:
            x[:] = np.interp(x, *self._points)
        else:
            _interpolate(self._lines, self._scale, self._firsts, np.empty(512, np.int32), x)


@kernel
@allocates_nothing
def _interpolate(lines: Floats, scale: float, firsts: Ints, cells: np.ndarray, x: Floats) -> None:
    """`lines` holds each knot, its height and the slope that follows it."""
    low, high = lines[0, 0], lines[len(lines) - 1, 0]
    # The first loop is vectorised, and the second has little left to wait for.
    for start in range(0, len(x), len(cells)):
        count = min(len(cells), len(x) - start)
        for place in range(count):
            own = at(x, start + place)
            own = low if not own > low else high if own > high else own
            put(x, start + place, own)
            put(cells, place, min((own - low) * scale, _CELLS))
        for place in range(count):
            own, line = at(x, start + place), at(firsts, at(cells, place))
            while own > at(lines, line + 3):
                line += 3
            height = at(lines, line + 1) + at(lines, line + 2) * (own - at(lines, line))
            put(x, start + place, height)
