"""Figures of a series: a map of time by channel, and the values over the series itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from apportion.core.explanation import Explanation
from apportion.data.groupings import axis_of_row, step_names
from apportion.estimators.variance import ratio
from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.cells import CellView
from apportion.plots.colours import GREY, INK, LOWERS, RAISES
from apportion.plots.view import Row, View, largest, left_out


class ChannelView(NamedTuple):
    """The largest channels of a series, in their own order. Arrays are (channels, steps)."""

    names: list[str]
    values: Floats
    stderr: Floats
    entries: Floats
    step_totals: Floats  # over all channels, also those that are not shown
    notes: list[str]
    step_labels: Sequence[Label]
    unknown_axis: int | None  # the user's axis that runs across, where it may not be time

    @classmethod
    def of(cls, cells: CellView, axis: int | None, top: int) -> "ChannelView":
        shape = cells.owner.shape
        known = _time_axis(cells) if axis is None else axis_of_row(axis, shape)
        time = axis_of_row(1 + int(np.argmax(shape or 0)), shape) if known is None else known

        def grid(array: np.ndarray) -> np.ndarray:
            return np.moveaxis(array, time, -1).reshape(-1, shape[time])

        values, view = grid(cells.shares(cells.view.heights)), cells.view
        kept = np.sort(largest(np.abs(values).sum(1), top))
        others = [own for own in range(len(shape)) if own != time]
        labels = [cells.axis_names.get(own, range(shape[own])) for own in others]
        places = (np.unravel_index(k, list(map(len, labels))) if labels else () for k in kept)
        names = [", ".join(str(a[i]) for a, i in zip(labels, at, strict=True)) for at in places]
        stderr, entries = grid(cells.shares(view.stderr.mean(0))), grid(cells.entries)
        notes = left_out(len(kept), len(values), "lines" if known is None else "channels")
        notes += ["No axis is known to be time. Pass axis= to name it."] * (known is None)
        notes += cells.notes
        notes += ["A player's value is split evenly among its cells."] * cells.has_groups
        shown = names, values[kept], stderr[kept], entries[kept], values.sum(0), notes
        if known is None:
            return cls(*shown, cells.axis_names.get(time, range(shape[time])), time + 1)
        return cls(*shown, step_names(shape[time]), None)


def _time_axis(cells: CellView) -> int | None:
    """The axis of one row that `Lags` or `Autoregressive` took for time, or else the only one."""
    shape, absence = cells.owner.shape, cells.view.result.manifest.absence_parameters
    for axis, names in cells.axis_names.items():
        if names == step_names(shape[axis]):
            return axis
    if absence.get("method") == "autoregressive":
        return axis_of_row(absence["axis"], shape)
    return 0 if len(shape) == 1 else None


def time_map(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    axis: int | None = None,
    input: Label | None = None,
    top: int = 30,
    ax: Axes | None = None,
) -> Axes:
    """A series' values by time step and channel, with the totals of each in the margins.

    Parameters
    ----------
    row : int, optional
        The row to show. By default, the mean absolute value over all rows.
    output : label, optional
        One of `result.outputs`, such as a horizon. Needed where there are several.
    axis : int, optional
        The axis of time, counted as for `Along`. The others hold the channels. By default, that of
        `Lags` or `Autoregressive`. Without those, the longest runs across, and is not called time.
    input : label, optional
        One of several inputs, by key or position. By default, the first with the most axes.
    top : int, default 30
        How many of the largest channels to show.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The map, with the result's question as its caption.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(5, 4, 2))
    >>> result = ap.explain(lambda x: x[:, -1].prod(axis=1), X[:1], background=X)
    >>> ax = result.plot.time_map(axis=1)
    """
    view = View.of(result, output, row)
    shown = ChannelView.of(CellView.of(view, input), axis, top)
    channels, steps = shown.values.shape
    ax = canvas.prepared(ax, max(2.2, 0.3 * channels + 1))
    _draw_grid(ax, shown, view)
    # The margins share the map's axes, so that the figure stays one that can be placed anywhere.
    above, beside = 0.3 * max(channels, 3), 0.18 * steps
    start, edge = steps - 0.5 + 0.02 * steps, -0.5 - 0.08 * above
    level, heights = _fitted(shown.step_totals, above)
    ax.bar(range(steps), -heights, 0.9, edge - level, color=_colours(heights))
    ax.hlines(edge - level, -0.5, steps - 0.5, GREY, linewidth=0.6)
    totals = shown.values.sum(1)
    level, widths = _fitted(totals, beside)
    ax.barh(range(channels), widths, 0.7, start + level, color=_colours(widths))
    ax.vlines(start + level, -0.5, channels - 0.5, GREY, linewidth=0.6)
    for line, total in enumerate(totals):
        text = view.number(total, 3, signed=view.is_one_row)
        ax.text(start + 1.05 * beside, line, text, va="center", fontsize=8, color=INK)
    ax.set(xlim=(-0.5, start + 1.75 * beside), ylim=(channels - 0.5, edge - above))
    peak = view.number(np.abs(shown.step_totals).max(), 3)
    across, down = ("column", "line") if shown.unknown_axis else ("step", "channel")
    notes = [f"Bars add up each {across} (the longest is {peak}) and each {down}.", *shown.notes]
    notes += canvas.mark_unsettled(ax, shown.values, shown.stderr)
    return canvas.caption(ax, [view.caption()], notes)


def series(
    result: Explanation,
    *,
    row: Row | None = None,
    output: Label | None = None,
    axis: int | None = None,
    input: Label | None = None,
    top: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """One row's channels as lines, on a ground that is tinted by their values.

    Parameters
    ----------
    row : int, optional
        The row to show. Needed where there are several.
    output, axis, input, ax
        As in `time_map`.
    top : int, default 8
        How many of the largest channels to show.

    Returns
    -------
    matplotlib.axes.Axes
        The plot, with the result's question as its caption.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> X = np.random.default_rng(0).normal(size=(5, 12, 2))
    >>> result = ap.explain(lambda x: x.max(axis=(1, 2)), X[:1], background=X, groups=ap.Lags())
    >>> ax = result.plot.series()
    """
    view = View.of_one_row(result, output, row)
    shown = ChannelView.of(CellView.of(view, input), axis, top)
    channels, steps = shown.values.shape
    ax = canvas.prepared(ax, max(1.6, 0.6 * channels))
    _draw_grid(ax, shown, view)
    low, high = (end.reduce(shown.entries, 1, keepdims=True) for end in (np.fmin, np.fmax))
    lines = np.arange(channels)[:, None] - 0.75 * ratio(
        shown.entries - (low + high) / 2, high - low
    )
    ax.plot(range(steps), lines.T, color=INK, linewidth=1.1)
    ax.hlines(np.arange(1, channels) - 0.5, -0.5, steps - 0.5, "white", linewidth=2)
    notes = ["Each line spans its own range.", *shown.notes]
    return canvas.caption(ax, [view.caption()], notes + canvas.largest_error(shown.stderr))


def _draw_grid(ax: Axes, shown: ChannelView, view: View) -> None:
    steps = shown.values.shape[1]
    image = canvas.signed_grid(ax, shown.values, f"{view.measure} ({view.unit})")
    if image.colorbar and not view.is_one_row:  # sizes are never negative
        image.colorbar.ax.set_ylim(bottom=0)
    canvas.name_lines(ax, shown.names)
    ticks = np.array(MaxNLocator(8, integer=True).tick_values(0, steps - 1), int)
    ticks = np.unique(ticks[(ticks >= 0) & (ticks < steps)])
    ticks = ticks if shown.unknown_axis else steps - 1 - ticks  # time counts back from the latest
    ax.set_xticks(ticks, [str(shown.step_labels[tick]) for tick in ticks], parse_math=False)
    canvas.name_axes(ax, f"axis {shown.unknown_axis}" if shown.unknown_axis else "time step")


def _fitted(totals: Floats, room: float) -> tuple[float, Floats]:
    """Where zero lies in a margin of this size, and the bars' lengths."""
    low, high = min(0, totals.min()), max(0, totals.max())
    scale = room / (high - low or 1)
    return -low * scale, totals * scale


def _colours(lengths: Floats) -> list[str]:
    return [RAISES if length > 0 else LOWERS for length in lengths]
