"""Linear interpolation, as in isotonic calibration. NumPy's would be most of a table's cost."""

import numpy as np

from apportion.exact.trees.simd import at, put
from apportion.game import Floats, Ints
from apportion.parallel.compiled import allocates_nothing, kernel

# The knots' range is cut into this many cells, few of which hold a knot.
_CELLS = 2048


def interpolated(x: Floats, knots: Floats, heights: Floats) -> Floats:
    """As `np.interp`, for knots that increase."""
    if len(x) < _CELLS or not 1e-300 < float(knots[-1]) - float(knots[0]) < np.inf:
        return np.interp(x, knots, heights)
    lines, out = np.zeros((len(knots), 3)), np.empty(len(x))
    lines[:, 0], lines[:, 1] = knots, heights
    firsts, cells = np.empty(_CELLS + 1, np.intp), np.empty(512, np.intp)
    _interpolate(lines, firsts, cells, np.require(x, np.float64, ["C", "W"]), out)
    return out


@kernel
@allocates_nothing
def _interpolate(lines: Floats, firsts: Ints, cells: Ints, x: Floats, out: Floats) -> None:
    """`lines` holds each knot and its height, and gets the slope that follows it."""
    last = len(lines) - 1
    low, high = lines[0, 0], lines[last, 0]
    scale, cell = _CELLS / (high - low), 0
    for knot in range(last):
        lines[knot, 2] = (lines[knot + 1, 1] - lines[knot, 1]) / (
            lines[knot + 1, 0] - lines[knot, 0]
        )
        while cell <= _CELLS and (cell <= (lines[knot + 1, 0] - low) * scale or knot == last - 1):
            firsts[cell], cell = 3 * knot, cell + 1
    # The first loop is vectorised, and the second has little left to wait for.
    for start in range(0, len(x), len(cells)):
        count = min(len(cells), len(x) - start)
        for place in range(count):
            own = at(x, start + place)
            own = low if not own > low else high if own > high else own
            put(out, start + place, own)
            put(cells, place, min((own - low) * scale, _CELLS))
        for place in range(count):
            own, line = at(out, start + place), at(firsts, at(cells, place))
            while own > at(lines, line + 3):
                line += 3
            height = at(lines, line + 1) + at(lines, line + 2) * (own - at(lines, line))
            put(out, start + place, height)
