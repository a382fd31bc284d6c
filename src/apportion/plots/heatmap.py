"""Every row's values as a grid."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from apportion.core.explanation import Explanation
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.rows import PerRow, as_table, by_prediction, cohorts_of, name_sorted_rows
from apportion.plots.shading import colour_map
from apportion.plots.view import Players, View, joined, left_out


def heatmap(
    result: Explanation,
    *,
    output: Label | None = None,
    top: int = 15,
    players: Players | None = None,
    by: "PerRow | None" = None,
    color: Colormap | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The largest terms' values in every row, with the rows sorted by their prediction.

    Parameters
    ----------
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 15
        How many terms to show, the largest first.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. Each gets a block of columns.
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
    >>> ax = result.plot.heatmap()
    """
    view, cohorts = View.of(as_table(result, "A heatmap"), output), cohorts_of(result, by)
    order, colours = view.order(top, players), colour_map(color, canvas.SIGNED)
    rows, notes = by_prediction(view, cohorts)
    values, stderr = view.values[np.ix_(rows, order)].T, view.stderr[np.ix_(rows, order)].T
    ax = canvas.prepared(ax, max(1.5, 0.28 * len(order)))
    # A few outliers would leave every other cell pale.
    limit = float(np.quantile(np.abs(values), 0.99, method="higher"))
    canvas.signed_grid(ax, values, f"value ({view.unit})", colours, limit)
    if 0 < limit < np.abs(values).max():
        notes.append(f"Colours end at ±{view.number(limit, 3)}, which 1% of the cells exceed.")
    notes += left_out(len(order), len(result.terms)) + canvas.mark_unsettled(ax, values, stderr)
    canvas.name_lines(ax, [joined(result.terms[term]) for term in order])
    name_sorted_rows(ax, rows, cohorts)
    return canvas.caption(ax, [view.caption()], notes)
