"""The matrix of pairwise interactions."""

import numpy as np
from matplotlib.axes import Axes

from apportion.core.explanation import Explanation
from apportion.errors import InputError
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.view import REACH, View, largest, left_out

# With more players than this, the cells are too small for their numbers.
MOST_NUMBERED = 10


def interactions(
    result: Explanation,
    *,
    row: int | None = None,
    output: Label | None = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Each pair's index, among the players that interact most; over many rows, its mean size."""
    view, n = View.of(result, output, row), len(result.players)
    if len(result.terms) == n:
        raise InputError(
            f"This result holds {result.manifest.estimand} values and no pairs. Use "
            'reanalyze(estimand="shapley-interactions") or "banzhaf-interactions".'
        )
    values, stderr = (result.as_pairs(x) for x in (view.heights, view.stderr.mean(0)))
    order = largest(np.abs(values).sum(0), top)
    if len(order) < 2:
        raise InputError("A pair takes two players. Pass a top of at least 2.")
    values, stderr = values[np.ix_(order, order)], stderr[np.ix_(order, order)]
    np.fill_diagonal(values, np.nan)

    ax = canvas.prepared(ax, 1.8 + min(0.32 * len(order), 7))
    canvas.signed_grid(ax, values, f"{view.measure} ({view.unit})")
    notes = left_out(len(order), n, "players, by the size of their interactions,")
    if len(order) > MOST_NUMBERED:
        notes += canvas.mark_unsettled(ax, values, stderr)
    else:
        # Two digits of the largest index, which is never taken to be rounding error.
        size = max(np.nanmax(np.abs(values)), 1e-6 * np.abs(view.heights).max()) or 1.0
        places = max(0, 1 - int(np.floor(np.log10(size))))
        for line, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
            text = f"{values[line, column]:z.{places}f}"
            text += f"\n±{REACH * stderr[line, column]:.{places}f}" * result.has_error_bars
            ax.text(column, line, text, ha="center", va="center", fontsize=7)
        notes += [f"± gives {REACH} standard errors."] * result.has_error_bars
    canvas.name_lines(ax, view.names(order))
    canvas.name_columns(ax, [str(result.players[player]) for player in order])
    return canvas.caption(ax, [view.caption()], notes)
