"""A player's value against its own entry, or against anything else known of the rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, is_color_like
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.typing import ColorType

from apportion.core.explanation import Explanation
from apportion.errors import InputError, argument
from apportion.game import Floats, Ints, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, LOWERS
from apportion.plots.entries import as_numbers, entries_of, is_categorical, levels_of
from apportion.plots.partners import strongest_partner
from apportion.plots.rows import MOST_DOTS, PerRow, as_table, cohorts_of, sample
from apportion.plots.shading import colour_map, level_colours, level_key
from apportion.plots.view import REACH, View, positions_of
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

MOST_LEVELS, MOST_COLOURS = 20, 7


def dependence(
    result: Explanation,
    player: Label,
    *,
    against: "PerRow | None" = None,
    color: "PerRow | ColorType | None" = None,
    colour: "PerRow | ColorType | None" = None,
    by: "PerRow | None" = None,
    output: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A player's value against its own entry, coloured by the player that interacts with it most.

    That player is found from exact pair values where the result's evidence gives them, and
    otherwise from the scatter among rows with like entries. The caption says which.

    Parameters
    ----------
    player : label
        One of `result.players`.
    against : column name, array-like or Series, optional
        The x axis: a column, a level of the index, or an entry for each row. A Series is matched by
        its index, and times get a time axis. By default, the player's own entries.
    color : column name, array-like, Series, color or "auto", optional
        What colours the dots, given like `against`, or one matplotlib colour. By default, or with
        "auto", the strongest interaction, if there is any.
    colour : optional
        The other spelling of `color`.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. They colour the dots.
    output : label, optional
        One of `result.outputs`. Needed where there are several.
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
    >>> ax = result.plot.dependence(0)
    >>> ax = result.plot.dependence(0, against=X[:, 2], color="black")
    """
    table, view = as_table(result, "A dependence plot"), View.of(result, output)
    if sum(option is not None for option in (color, colour, by)) > 1:
        raise InputError(f"Pass only one of {argument('color')} and {argument('by')}.")
    (term,) = positions_of(result, [player])
    own = entries_of(table, result.players[term])
    column = own if against is None else table.per_row(against, "against")
    if column is None:
        raise InputError(f"{player!r} is a group. Pass {argument('against')}, for the x axis.")
    rows, notes = sample(view.rows, MOST_DOTS)
    cohorts, color = cohorts_of(result, by), colour if color is None else color
    shade: Any = None if by is not None else _shade(table, color)
    if by is None and shade is None:
        partner = strongest_partner(table, view, term, column if own is None else own)
        shade = LOWERS if partner is None else partner.entries
        notes += [f"Colour: {shade.name}, {partner.reason}."] if partner else []

    ax, y = canvas.prepared(ax, 3.6), view.values[rows, term]
    x = _lay_along(ax, column.iloc[rows], notes)
    if result.has_error_bars:
        reach = REACH * view.stderr[rows, term]
        ax.vlines(x, y - reach, y + reach, color=GREY, linewidth=0.5, alpha=0.5, zorder=0.95)
        notes.append(canvas.ERROR_BARS)
    if by is not None:
        level_key(ax, cohorts.labels, level_colours(cohorts.names), cohorts.title)
        shade = level_colours(cohorts.names)[cohorts.codes[rows]]
    elif hasattr(shade, "iloc"):
        shade = _colours(ax, shade, rows)
    ax.scatter(x, y, s=12, color=shade, alpha=0.8, linewidths=0)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0.9)
    canvas.name_axes(ax, _title(column), f"value of {canvas.short(player, 24)} ({view.unit})")
    return canvas.caption(ax, [view.caption()], notes)


def _shade(table: TableExplanation, color: Any) -> "pd.Series | ColorType | None":
    """Entries, one colour, or None for the strongest interaction. A column may be named "red"."""
    is_name = isinstance(color, str | tuple)
    if is_name and color not in table.subject.positions:
        if color == "auto":
            return None
        if is_color_like(color):
            return color
    return None if color is None else table.per_row(color, "color")


def _title(column: "pd.Series") -> str:
    unit = " (days)" if column.dtype.kind == "m" else ""
    zone = getattr(column.dtype, "tz", None)
    return f"{'' if column.name is None else column.name}{f' ({zone})' if zone else unit}"


def _show_times(axis: Axis) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=9, tz="UTC")
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, tz="UTC"))


def _lay_along(ax: Axes, column: "pd.Series", notes: list[str]) -> Floats:
    """Each row's place on the x axis."""
    if is_categorical(column):
        codes, names = levels_of(column, MOST_LEVELS)
        canvas.name_columns(ax, names)
        return codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    x = as_numbers(column)
    if column.dtype.kind == "M":
        _show_times(ax.xaxis)
    if (missing := ~np.isfinite(x)).any():
        low, high = (x[~missing].min(), x[~missing].max()) if not missing.all() else (0, 0)
        step = 0.04 * (high - low or 1.0)
        x[missing] = low - 2 * step
        ax.axvspan(low - 3 * step, low - step, color="#eeeeee", zorder=0)
        notes.append("The grey band holds the rows whose entry is missing or infinite.")
    return x


def _colours(ax: Axes, column: "pd.Series", rows: Ints) -> Floats:
    """The colours of `rows`, with their key drawn."""
    if is_categorical(column):
        codes, names = levels_of(column, MOST_COLOURS - column.hasnans)
        level_key(ax, names, level_colours(names), _title(column))
        return level_colours(names)[codes[rows]]
    entries = np.ma.masked_invalid(as_numbers(column.iloc[rows]))
    scale = ScalarMappable(Normalize(), colour_map(None))
    scale.set_array(entries)
    bar = canvas.colour_bar(ax, scale, _title(column))
    if column.dtype.kind == "M":
        _show_times(bar.ax.yaxis)
    return scale.to_rgba(entries)
