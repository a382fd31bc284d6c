"""Numbers as people write them, for printed text, figures and pages."""

import math

import numpy as np


def format_number(
    value: float, digits: int = 4, *, scale: float = 1.0, signed: bool = False, fixed: bool = False
) -> str:
    """A number as people write it: `digits` significant digits, and all of the whole part.

    `scale` is the size of the largest number that it stands beside. Digits below a millionth of
    that are rounding error, and are left out. `fixed` gives the decimal places that `scale` itself
    needs, so that a column lines up. Only absurdly large or small scales get an exponent.

    >>> [format_number(x) for x in (204_321.7, 0.012345, 2.822e-16)]
    ['204,322', '0.01235', '0']
    >>> format_number(3e-12, scale=5e-12), format_number(0.5, scale=12, signed=True, fixed=True)
    ('3e-12', '+0.50')
    """
    sign, scale = "+" * signed, abs(scale) if 0 < abs(scale) < math.inf else 1.0
    if not math.isfinite(value):
        return f"{value:{sign}}"
    finest = 6 - _exponent(scale)
    if round(value, finest) == 0:
        value = 0.0
    places = max(0, min(finest, digits - 1 - _exponent(scale if fixed else value or 1)))
    if abs(value) >= 1e15 or places > 9:
        return f"{value:{sign}.{digits}g}" if value else "0"
    text = f"{value:{sign * bool(round(value, places))}z,.{places}f}"
    return text if fixed or not places else text.rstrip("0").rstrip(".")


def scale_of(values: np.ndarray, prediction: np.ndarray) -> float:
    """The `scale` for a result's numbers. Values that are all rounding error then show as zero."""
    return float(max(np.abs(values).max(initial=0), 1e-6 * np.abs(prediction).max(initial=0)))


def leading_outputs(prediction: np.ndarray, most: int) -> np.ndarray:
    """The positions of the outputs to show along the last axis: the highest prediction first."""
    return np.argsort(-prediction, axis=-1, kind="stable")[..., :most]


def _exponent(number: float) -> int:
    return math.floor(math.log10(abs(number)))
