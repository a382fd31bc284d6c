"""The matrix of pairwise interactions."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.formatting import format_number, scale_of
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.shading import colour_map
from apportion.plots.view import REACH, Players, Row, View, largest, left_out, positions_of

# With more players than this, the cells are too small for their numbers.
MOST_NUMBERED = 10


def interactions(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    top: int = 10,
    players: Players | None = None,
    color: Colormap | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each pair's interaction: its value in one row, or its mean absolute value over many.

    The result must be of an estimand that has pairs.

    Parameters
    ----------
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. By default, the mean over all rows.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 10
        How many players to show, of those that interact most. At least 2.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    color : str or Colormap, optional
        The matplotlib colormap of the values, with zero in its middle.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The plot, with the result's question as its caption.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(40, 3))
    >>> result = ap.explain(lambda x: x[:, 0] * x[:, 1] + x[:, 2], X, background=X[:5])
    >>> ax = result.reanalyze(estimand="shapley-interactions").plot.interactions()
    """
    view, n = View.of(result, output, row), len(result.players)
    if len(result.terms) == n:
        raise InputError(
            f"This result holds {result.manifest.estimand} values and no pairs. Use "
            'reanalyze(estimand="shapley-interactions") or "banzhaf-interactions".'
        )
    values, stderr = (result.as_pairs(x) for x in (view.heights, view.stderr.mean(0)))
    order = largest(np.abs(values).sum(0), top)
    order = order if players is None else positions_of(result, players)
    colours = colour_map(color, canvas.SIGNED).with_extremes(bad="none")
    if len(order) < 2:
        name = argument("top" if players is None else "players")
        raise InputError(f"A pair takes two players. Pass {name} for at least 2.")
    values, stderr = values[np.ix_(order, order)], stderr[np.ix_(order, order)]
    np.fill_diagonal(values, np.nan)

    ax = canvas.prepared(ax, 1.8 + min(0.32 * len(order), 7))
    canvas.signed_grid(ax, values, f"{view.measure} ({view.unit})", colours)
    notes = left_out(len(order), n, "players")
    if len(order) > MOST_NUMBERED:
        notes += canvas.mark_unsettled(ax, values, stderr)
    else:
        size = scale_of(np.nan_to_num(values), view.heights)
        number = partial(format_number, digits=2, scale=size, fixed=True)
        for line, column in zip(*np.nonzero(~np.isnan(values)), strict=True):
            text = number(values[line, column])
            text += f"\n±{number(REACH * stderr[line, column])}" * result.has_error_bars
            ax.text(column, line, text, ha="center", va="center", fontsize=7)
        notes += [f"± gives {REACH} standard errors."] * result.has_error_bars
    canvas.name_lines(ax, view.names(order))
    canvas.name_columns(ax, [str(result.players[player]) for player in order])
    return canvas.caption(ax, [view.caption()], notes)
