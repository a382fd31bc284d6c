"""Plots of many rows of a table: the beeswarm, the dependence scatter and the heatmap."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from apportion.core.explanation import Explanation
from apportion.errors import InputError, listing
from apportion.game import Floats, Ints, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, LOWERS, SERIES
from apportion.plots.view import REACH, View, joined, largest, left_out
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

# More dots than this only hide each other, and more heatmap columns are thinner than a pixel.
MOST_DOTS, MOST_COLUMNS = 5000, 500
MOST_LEVELS = 20
# Viridis without its pale end, which vanishes on white.
_LOW_TO_HIGH = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256))).with_extremes(
    bad="#aaaaaa"
)


def beeswarm(
    result: Explanation, *, output: Label | None = None, top: int = 15, ax: Axes | None = None
) -> Axes:
    """A dot for each row's value of the largest terms, coloured by the row's own entry."""
    table, view = _as_table(result, "beeswarm"), View.of(result, output)
    order = largest(view.heights, top)
    rows, notes = _sample(view.rows, MOST_DOTS)
    ax = canvas.prepared(ax, max(1.2, 0.34 * len(order)))
    x = view.values[np.ix_(rows, order)].T
    span = np.ptp(x) or 1.0
    y, shades = np.empty(x.shape), np.full(x.shape, np.nan)
    for line, term in enumerate(order):
        y[line], players = line + _swarm(x[line], span), result.terms[term]
        column = table.column_of(players[0]) if len(players) == 1 else None
        if column is not None and column.dtype != "category":
            shades[line] = _percentiles(column)[rows]
    if result.has_error_bars:
        reach = REACH * view.stderr[np.ix_(rows, order)].T
        low, high = (x - reach).ravel(), (x + reach).ravel()
        ax.hlines(y.ravel(), low, high, color=GREY, linewidth=0.4, alpha=0.4, zorder=0.95)
    ax.scatter(x, y, s=9, c=_LOW_TO_HIGH(shades.ravel()), linewidths=0)
    scale = canvas.colour_bar(ax, ScalarMappable(Normalize(), _LOW_TO_HIGH), "the row's entry")
    scale.set_ticks([0, 1], labels=["low", "high"])
    canvas.zero_line(ax)
    canvas.name_lines(ax, [joined(result.terms[term]) for term in order])
    canvas.name_axes(ax, f"value ({view.unit})")
    notes += left_out(len(order), len(result.terms))
    notes.append("Grey: categories, groups, pairs and missing entries.")
    return canvas.caption(ax, [view.caption()], notes + [canvas.ERROR_BARS] * result.has_error_bars)


def dependence(
    result: Explanation,
    player: Label,
    *,
    against: Label | None = None,
    colour: Label | None = None,
    output: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A player's value against its own column, or the column `against`, coloured by another."""
    table, view = _as_table(result, "dependence plot"), View.of(result, output)
    if player not in result.players:
        raise InputError(f"There is no player {player!r}. Choose from {listing(result.players)}.")
    column = table.column_of(player) if against is None else _column(table, against)
    if column is None:
        raise InputError(f"{player!r} is a group. Pass against=, the column for the x axis.")
    shade = None if colour is None else _column(table, colour)
    rows, notes = _sample(view.rows, MOST_DOTS)
    term = result.players.index(player)
    y = view.values[rows, term]

    ax = canvas.prepared(ax, 3.6)
    x = _lay_along(ax, column.iloc[rows], notes)
    if result.has_error_bars:
        reach = REACH * view.stderr[rows, term]
        ax.vlines(x, y - reach, y + reach, color=GREY, linewidth=0.5, alpha=0.5, zorder=0.95)
        notes.append(canvas.ERROR_BARS)
    colours = LOWERS if shade is None else _colours(ax, shade.iloc[rows])
    ax.scatter(x, y, s=12, color=colours, alpha=0.8, linewidths=0)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0.9)
    canvas.name_axes(ax, str(column.name), f"value of {canvas.short(player, 24)} ({view.unit})")
    notes += [f"Colour: {colour}."] * (shade is not None)
    return canvas.caption(ax, [view.caption()], notes)


def heatmap(
    result: Explanation, *, output: Label | None = None, top: int = 15, ax: Axes | None = None
) -> Axes:
    """The largest terms' values in every row, with the rows sorted by their prediction."""
    view = View.of(_as_table(result, "heatmap"), output)
    order = largest(view.heights, top)
    rows, notes = _sample(view.rows, MOST_COLUMNS)
    cells = np.ix_(rows[np.argsort(view.prediction[rows], kind="stable")], order)
    values, stderr = view.values[cells].T, view.stderr[cells].T
    ax = canvas.prepared(ax, max(1.5, 0.28 * len(order)))
    canvas.signed_grid(ax, values, f"value ({view.unit})")
    notes += left_out(len(order), len(result.terms)) + canvas.mark_unsettled(ax, values, stderr)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    canvas.name_lines(ax, [joined(result.terms[term]) for term in order])
    canvas.name_axes(ax, "rows, from the lowest prediction to the highest")
    return canvas.caption(ax, [view.caption()], notes)


def _as_table(result: Explanation, plot: str) -> TableExplanation:
    if not isinstance(result, TableExplanation):
        raise InputError(
            f"A {plot} shows the rows of a table, and this explains a {result.manifest.kind}. "
            "Use plot.bar()."
        )
    return result


def _column(table: TableExplanation, name: Label) -> "pd.Series":
    if name not in (data := table.data):
        raise InputError(f"There is no column {name!r}. Choose from {listing(data)}.")
    return data[name]


def _sample(count: int, most: int) -> tuple[Ints, list[str]]:
    """Rows in a shuffled order, so that none is drawn on top for its place in the table."""
    rows = np.random.default_rng(0).permutation(count)[:most]
    return rows, [f"A random {most:,} of the {count:,} rows are drawn."] * (count > most)


def _swarm(x: Floats, span: float) -> Floats:
    """Offsets from a line that fan out the dots which share a place on it."""
    bins = np.floor(x / span * 120).astype(np.int64)
    order = np.argsort(bins, kind="stable")
    depth = np.empty(len(x))
    depth[order] = np.arange(len(x)) - bins[order].searchsorted(bins[order])
    offsets = np.ceil(depth / 2) * np.where(depth % 2, 1, -1)
    return 0.4 * offsets / max(np.abs(offsets).max(), 4)


def _percentiles(column: "pd.Series") -> Floats:
    """From 0 to 1 over the bulk of the entries, so that an outlier does not take all the colour."""
    entries = column.to_numpy(np.float64)
    if not len(finite := entries[np.isfinite(entries)]):
        return np.full(len(entries), np.nan)
    low, high = np.quantile(finite, [0.05, 0.95])
    if low == high:
        low, high = finite.min(), finite.max()
    if low == high:
        return np.where(np.isfinite(entries), 0.5, np.nan)
    return ((entries - low) / (high - low)).clip(0, 1)


def _levels(column: "pd.Series", most: int) -> tuple[Ints, list[str]]:
    """Each row's category, and the categories' names. The rarest are merged to leave `most`."""
    counts = column.value_counts()
    common = counts.index[counts > 0]
    kept = sorted(common if len(common) <= most else common[: most - 1])
    codes = column.cat.set_categories(kept).cat.codes.to_numpy(np.intp, copy=True)
    for name, rows in (("(others)", (codes < 0) & column.notna()), ("(missing)", column.isna())):
        if rows.any():
            codes[rows.to_numpy()] = len(kept)
            kept.append(name)
    return codes, kept


def _lay_along(ax: Axes, column: "pd.Series", notes: list[str]) -> Floats:
    """Each row's place on the x axis."""
    if column.dtype == "category":
        codes, names = _levels(column, MOST_LEVELS)
        canvas.name_columns(ax, names)
        return codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
    x = column.to_numpy(np.float64, copy=True)
    if (missing := ~np.isfinite(x)).any():
        low, high = (x[~missing].min(), x[~missing].max()) if not missing.all() else (0, 0)
        step = 0.04 * (high - low or 1.0)
        x[missing] = low - 2 * step
        ax.axvspan(low - 3 * step, low - step, color="#eeeeee", zorder=0)
        notes.append("The grey band holds the rows whose entry is missing or infinite.")
    return x


def _colours(ax: Axes, column: "pd.Series") -> Floats:
    """Each row's colour, with its key drawn."""
    if column.dtype == "category":
        codes, names = _levels(column, len(SERIES) - 1)
        dots = [Line2D([], [], marker="o", ls="", color=colour) for colour in SERIES[: len(names)]]
        canvas.legend(ax, dots, names)
        return to_rgba_array(SERIES)[codes]
    entries = np.ma.masked_invalid(column.to_numpy())
    scale = ScalarMappable(Normalize(), _LOW_TO_HIGH)
    scale.set_array(entries)
    canvas.colour_bar(ax, scale, str(column.name))
    return scale.to_rgba(entries)
