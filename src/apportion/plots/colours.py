"""Colours that stay apart with any kind of colour vision. Orange raises, and blue lowers."""

import numpy as np

from apportion.prompts.terminal import LOWERS as LIGHT_LOWERS
from apportion.prompts.terminal import NEUTRAL
from apportion.prompts.terminal import RAISES as LIGHT_RAISES

# From the palette of Okabe and Ito.
RAISES, LOWERS = "#d55e00", "#0072b2"
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
INK, GREY, PALE, RULE = "#222222", "#767676", "#aaaaaa", "#dddddd"


def tint(share: float) -> str:
    """A ground for black text, from a value as a share (-1 to 1) of the largest."""
    colour = NEUTRAL + abs(share) * ((LIGHT_RAISES if share > 0 else LIGHT_LOWERS) - NEUTRAL)
    return "#{:02x}{:02x}{:02x}".format(*np.round(colour).astype(int))
