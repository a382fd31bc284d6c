"""The force plot: players push the prediction up from one side, and down from the other."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.game import Ints, Label
from apportion.plots import canvas
from apportion.plots.bars import gap_note, pairs_note
from apportion.plots.colours import GREY, INK, PALE, SERIES
from apportion.plots.rows import Cohorts, PerRow, by_prediction, cohorts_of, name_sorted_rows
from apportion.plots.shading import Colours, series_colours, sign_colours
from apportion.plots.view import GAP, REACH, Players, Row, View

LINE, FONT_SIZE = 0.19, 8  # inches; points
HALF = 0.9  # of the strip's height, in lines
MOST_STACKED = 6


def force(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    top: int | None = None,
    players: Players | None = None,
    by: "PerRow | None" = None,
    color: Colours | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The players that push the prediction up, against those that push it down.

    One row is a strip. Many rows are such strips stood on end, sorted by their prediction.

    Parameters
    ----------
    row : int or label, optional
        One row: an integer is a position, and anything else a label of the index. For an integer
        label, plot `result.loc[label]`. By default, all rows.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, optional
        How many players to name. The others are summed into one step. By default 10 for one row,
        and 6 for many.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. Each gets a stretch of the axis.
    color : color or list of colors, optional
        For one row, the matplotlib colours of what raises and of what lowers. For many rows, one
        for each player.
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
    >>> ax = result.plot.force(row=0)
    >>> ax = result.plot.force()
    """
    view = View.of(result, output, row)
    usual = 10 if view.is_one_row else MOST_STACKED
    order = view.order(usual if top is None else top, players, pairs=False)
    if not view.is_one_row:
        return _stacked(view, order, cohorts_of(result, by), color, ax)
    if by is not None:
        raise InputError(f"{argument('by')} splits many rows into cohorts, and this plot has one.")
    return _strip(view, order, color, ax)


def _strip(view: View, order: Ints, color: Colours | None, ax: Axes | None) -> Axes:
    """The largest steps lie next to the prediction. Names hang from the steps, like stairs."""
    colours, (names, (values,), errors) = sign_colours(color), view.steps(order)
    prediction, base = view.prediction[0], view.base_value[0]
    ranked = np.argsort(-np.abs(values), kind="stable")
    raising, lowering = ranked[values[ranked] >= 0], ranked[values[ranked] < 0]
    ax = canvas.prepared(ax, LINE * (len(values) + 2 * HALF + 1))
    labels = []  # the place, side, number and name of each step
    for side, steps, colour in zip((1, -1), (raising, lowering), colours, strict=True):
        starts = prediction - values[steps].cumsum()
        bars = ax.barh(0, values[steps], 2 * HALF, starts, color=colour, edgecolor="white", lw=1)
        middles, lines = starts + values[steps] / 2, side * (HALF + 0.8 + np.arange(len(steps)))
        ax.vlines(middles, side * HALF, lines, color=colour, linewidth=0.7)
        for step, bar, x, y in zip(steps, bars, middles, lines, strict=True):
            if names[step] == GAP:
                bar.set(facecolor="white", edgecolor=GREY, hatch="////")
            error = f" ± {view.number(errors[step], 2)}" if errors[step] > 0 else ""
            number = view.number(values[step], 3, signed=True) + error
            labels.append((x, y, side, number, names[step]))
    ax.plot([base, base], [-HALF, HALF], ":", color=INK)
    ax.plot(prediction, 0, "D", color=INK, markeredgecolor="white", markersize=8)
    _write_labels(ax, labels)
    canvas.label_lines(ax, [], [], (HALF + len(raising) + 0.6, -HALF - len(lowering) - 0.6))
    key = [Line2D([], [], color=INK, ls=":"), Line2D([], [], color=INK, marker="D", ls="")]
    ends = [f"base value = {view.level(base)}", f"prediction = {view.level(prediction)}"]
    canvas.legend(ax, key, ends)
    canvas.name_axes(ax, view.unit)
    notes = [f"± gives {REACH} standard errors."] * view.result.has_error_bars
    return canvas.caption(ax, [view.caption()], pairs_note(view.result) + notes + gap_note(view))


def _write_labels(ax: Axes, labels: list[tuple[float, float, int, str, str]]) -> None:
    """The axis widens for the labels, up to a point. Past that, the names are cut."""
    characters = canvas.available_width(ax) / (0.57 * FONT_SIZE)  # across the axes
    ax.use_sticky_edges = False
    low, high = ax.get_xlim()
    for x, _, side, number, name in labels * 4:
        end = x + side * min(0.5, (len(number) + len(name) + 5) / characters) * (high - low)
        low, high = min(low, end), max(high, end)
    ax.set_xlim(low, high)
    style = {"fontsize": FONT_SIZE, "va": "center", "in_layout": False, **canvas.LITERAL}
    for x, y, side, number, name in labels:
        free = round(characters * (high - x if side > 0 else x - low) / (high - low))
        parts = [number, canvas.short_name(name, max(12, free - len(number) - 4))]
        ax.text(x, y, f" {'  '.join(parts[::side])} ", ha="left" if side > 0 else "right", **style)


def _stacked(
    view: View, order: Ints, cohorts: Cohorts, color: Colours | None, ax: Axes | None
) -> Axes:
    """Each row's strip stood on end, with a colour for each player."""
    if color is None and len(order) > MOST_STACKED:
        raise InputError(
            f"A force plot of many rows has {MOST_STACKED} colours, too few for {len(order)} "
            f"players. Lower {argument('top')}, or pass {argument('color')} a colour for each."
        )
    colours = [*series_colours(SERIES if color is None else color, len(order)), PALE, "#e0e0e0"]
    names, values, _ = view.steps(order)
    rows, notes = by_prediction(view, cohorts)
    values, prediction = values[rows], view.prediction[rows]
    ax, edges = canvas.prepared(ax, 3.6), np.arange(len(rows) + 1) - 0.5
    for parts in (values.clip(0), values.clip(None, 0)):
        far = prediction[:, None] - parts.cumsum(1)
        areas = [
            ax.stairs(end + part, edges, baseline=end, fill=True, color=colour, linewidth=0)
            for end, part, colour in zip(far.T, parts.T, colours, strict=False)
        ]
    line = ax.stairs(prediction, edges, baseline=None, color=INK, linewidth=1.2)
    base = ax.stairs(view.base_value[rows], edges, baseline=None, color=INK, linestyle=":")
    ax.use_sticky_edges = False
    ax.margins(x=0)
    canvas.legend(ax, [*areas, line, base], [*names, "prediction", "base value"])
    name_sorted_rows(ax, rows, cohorts, view.unit)
    notes.append("Players below the line push the prediction up, and those above it push it down.")
    notes += pairs_note(view.result) + canvas.largest_error(view.stderr[np.ix_(rows, order)])
    return canvas.caption(ax, [view.caption()], notes)
