"""The matrix of pairwise interactions, or the leading terms of a higher order."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, to_hex

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.formatting import format_number, scale_of
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.bars import signed_bars
from apportion.plots.colours import GREY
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

    The result must be of an estimand that has pairs. Above order 2, the matrix gives way to bars
    of the largest terms of two or more players.

    Parameters
    ----------
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. By default, the mean over all rows.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 10
        How many players to show, of those that interact most; at least 2. For bars, how many terms.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest. For bars, only terms
        among these are shown.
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
    if result.term_index.order < 2 or n < 2:
        raise InputError(
            f"This result holds {result.manifest.estimand} values and no pairs. Use "
            'reanalyze(estimand="shapley-interactions") or "banzhaf-interactions".'
        )
    if result.term_index.order > 2:
        return _leading_terms(view, top, players, color, ax)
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


def _leading_terms(
    view: View, top: int, players: Players | None, color: Colormap | str | None, ax: Axes | None
) -> Axes:
    result, n = view.result, len(view.result.players)
    chosen = np.isin(np.arange(n), range(n) if players is None else positions_of(result, players))
    terms = n + np.flatnonzero(result.term_index.within(chosen[None])[0, n:])
    if not len(terms):
        raise InputError(f"No interaction is among these players. Pass more {argument('players')}.")
    order = terms[largest(view.heights[terms], top)]
    errors = view.errors[order] if result.has_error_bars else None
    colours = list(map(to_hex, colour_map(color, canvas.SIGNED)([0.9, 0.1])))
    shade = GREY if color is None and not view.is_one_row else colours
    heights = view.heights[order]
    ax = signed_bars(view.names(order), heights, errors, ax, shade, plus=view.is_one_row)
    canvas.name_axes(ax, f"{view.measure} ({view.unit})")
    notes = left_out(len(order), len(result.terms) - n, "interactions")
    return canvas.caption(ax, [view.caption()], notes + [canvas.ERROR_BARS] * result.has_error_bars)
