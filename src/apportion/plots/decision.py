"""The decision plot: each row's path from the base value to its prediction."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, Normalize
from matplotlib.lines import Line2D

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.bars import LINE, pairs_note
from apportion.plots.colours import RULE, SERIES
from apportion.plots.entries import format_entry
from apportion.plots.rows import PerRow, as_table, cohorts_of, sample
from apportion.plots.shading import colour_map, level_colours
from apportion.plots.view import Players, Row, View

MOST_PATHS = 200


def decision(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    top: int = 15,
    players: Players | None = None,
    by: "PerRow | None" = None,
    color: Colormap | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's path from the base value to its prediction, a player at a time.

    Up to 8 rows are named in a legend, and more are coloured by their prediction.

    Parameters
    ----------
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. By default, all rows.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 15
        How many players to name. The others are summed into one step.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. They colour the lines.
    color : str or Colormap, optional
        The matplotlib colormap of the predictions.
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
    >>> ax = result.plot.decision()
    """
    view, scale = View.of(result, output, row), colour_map(color)
    if by is not None and (color is not None or row is not None):
        raise InputError(
            f"{argument('by')} colours many rows by cohort. Omit {argument('row')} and "
            f"{argument('color')}."
        )
    order, cohorts = view.order(top, players, pairs=False), cohorts_of(result, by)
    names, steps, _ = view.steps(order)
    rows, notes = sample(view.rows, MOST_PATHS)
    # From the bottom up, so that the largest players make the last moves.
    x = np.column_stack([view.base_value[rows], steps[rows, ::-1]]).cumsum(1)
    y = np.broadcast_to(np.arange(len(names), -1, -1) - 0.5, x.shape)

    ax = canvas.prepared(ax, max(1.5, LINE * len(names)))
    if by is not None or (color is None and 1 < view.rows <= len(SERIES)):
        if by is None:
            labels = list(map(format_entry, as_table(result, "This").index))
            cohorts = cohorts._replace(codes=np.arange(view.rows), names=labels, title="row")
        palette = level_colours(cohorts.names)
        key = [Line2D([], [], color=tuple(colour)) for colour in palette]
        canvas.legend(ax, key, cohorts.names if by is None else cohorts.labels, cohorts.title)
        colours = palette[cohorts.codes[rows]]
    else:
        shades = ScalarMappable(Normalize(), scale)
        colours = shades.to_rgba(view.prediction[rows])
        if not view.is_one_row:
            canvas.colour_bar(ax, shades, "prediction")
    style = {"linewidth": 1.8} if len(rows) <= 20 else {"linewidth": 0.8, "alpha": 0.6}
    ax.add_collection(LineCollection(list(np.stack([x, y], axis=-1)), colors=colours, **style))
    ax.autoscale_view()
    ax.hlines(y[0, 1:], 0, 1, transform=ax.get_yaxis_transform(), color=RULE, lw=0.5, zorder=0)
    canvas.name_lines(ax, names)
    canvas.name_axes(ax, view.unit)
    notes.append("Each line climbs from its row's base value, at the bottom, to its prediction.")
    notes += pairs_note(result) + canvas.largest_error(view.stderr[np.ix_(rows, order)])
    return canvas.caption(ax, [view.caption()], notes)
