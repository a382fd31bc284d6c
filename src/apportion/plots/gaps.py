"""A gap between two groups' mean scores, as a bar for each player's part in it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.colours import LOWERS, RAISES
from apportion.plots.view import REACH, largest

SHOWN, LINE = 8, 0.28  # players; inches


def gap_parts(players: Sequence[Label], parts: Floats, stderr: Floats) -> Axes:
    order = largest(parts, SHOWN)
    names, heights, errors = [str(players[k]) for k in order], parts[order], REACH * stderr[order]
    if rest := len(parts) - len(order):
        names.append(f"{rest:,} other player{'s' * (rest > 1)}")
        heights = np.append(heights, np.delete(parts, order).sum())
        errors = np.append(errors, np.nan)
    ax, lines = canvas.prepared(None, LINE * len(names)), np.arange(len(names))
    ax.barh(lines, heights, 0.7, color=[RAISES if height > 0 else LOWERS for height in heights])
    canvas.error_bars(ax, heights, lines, errors)
    canvas.zero_line(ax)
    canvas.name_lines(ax, names)
    return ax
