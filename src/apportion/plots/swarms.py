"""How each term's values spread over the rows: as dots in a beeswarm, or as a violin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap, Normalize

from apportion.core.explanation import Explanation
from apportion.game import Floats, Ints, Label
from apportion.plots import canvas
from apportion.plots.colours import GREY, INK, RULE
from apportion.plots.entries import entries_of, is_categorical, levels_of
from apportion.plots.rows import MOST_DOTS, Cohorts, PerRow, as_table, cohorts_of, sample
from apportion.plots.shading import colour_map, level_colours, low_to_high
from apportion.plots.view import REACH, Players, View, joined, left_out

MOST_LEVELS = 7
LINE = 0.34  # inches; all heights below are in lines
KEY_LINE, KEY_SIZE = 0.36, 7
SLICES = 120


class Shades(NamedTuple):
    """What colours one term's rows: a number from 0 to 1 for each, or else a category's code."""

    entries: np.ndarray
    levels: list[str] | None = None

    def colours(self, scale: Colormap, entries: np.ndarray) -> Floats:
        return scale(entries) if self.levels is None else level_colours(self.levels)[entries]


class Swarm(NamedTuple):
    """One term in one cohort."""

    term: int
    rows: Ints
    y: float
    height: float
    shades: Shades


def beeswarm(
    result: Explanation,
    *,
    output: Label | None = None,
    top: int = 15,
    players: Players | None = None,
    by: "PerRow | None" = None,
    color: Colormap | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each row's value of the largest terms, coloured by the row's own entry.

    Categories, and the columns of a one-hot group, get a colour each and a key under their line.

    Parameters
    ----------
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 15
        How many terms to show, the largest first.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. Each gets its own line.
    color : str or Colormap, optional
        The matplotlib colormap of numbers and times, from low to high.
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
    >>> ax = result.plot.beeswarm(color="coolwarm")
    """
    view = View.of(as_table(result, "A beeswarm"), output)
    return _plot(_dots, view, view.order(top, players), cohorts_of(result, by), color, ax)


def violin(
    result: Explanation,
    *,
    output: Label | None = None,
    top: int = 15,
    players: Players | None = None,
    by: "PerRow | None" = None,
    color: Colormap | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The density of each of the largest terms' values, over all rows.

    Its colour is the mean entry, or the commonest category, of the rows with that value.

    Parameters
    ----------
    output : label, optional
        One of `result.outputs`. Needed where there are several.
    top : int, default 15
        How many terms to show, the largest first.
    players : label or list of labels, optional
        The players to show, in this order, in place of the `top` largest.
    by : column name, array-like or Series, optional
        Cohorts, as in `result.cohorts`. Each gets its own violin.
    color : str or Colormap, optional
        The matplotlib colormap of numbers and times, from low to high.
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
    >>> ax = result.plot.violin(by=X[:, 0] > 0)
    """
    view = View.of(as_table(result, "A violin plot"), output)
    return _plot(_violins, view, view.order(top, players), cohorts_of(result, by), color, ax)


def _plot(
    draw: Callable[[Axes, View, list[Swarm], Colormap], list[str]],
    view: View,
    order: Ints,
    cohorts: Cohorts,
    color: Colormap | str | None,
    ax: Axes | None,
) -> Axes:
    """Lay out a line for each term and cohort, and under a term's lines the key to its levels."""
    scale, count = colour_map(color), len(cohorts.names)
    members = [np.flatnonzero(cohorts.codes == code) for code in range(count)]
    height, y = 1.0 if count == 1 else 0.7, 0.0
    swarms, names, keys, rules = [], [], [], []
    for term in order:
        shades, name = _shades(view, term), canvas.short(joined(view.result.terms[term]))
        for code, rows in enumerate(members):
            swarms.append(Swarm(term, rows, y + height / 2, height, shades))
            cohort = canvas.short(cohorts.names[code], 18)
            names.append(name if count == 1 else cohort if code else f"{name} | {cohort}")
            y += height
        if shades.levels is not None:
            keys.append((y, term, shades))
            y += KEY_LINE * -(-len(shades.levels) // _key_columns(shades.levels)) + 0.1
        rules.append(y)

    ax = canvas.prepared(ax, max(1.2, LINE * y))
    notes = draw(ax, view, swarms, scale) + left_out(len(order), len(view.result.terms))
    canvas.zero_line(ax)
    canvas.label_lines(ax, [swarm.y for swarm in swarms], names, (y, 0))
    # What the names to the left and the colour bar leave of the width, in points.
    width = canvas.available_width(ax) - 5 * max(map(len, names)) - 50
    for place, term, shades in keys:
        _write_key(ax, place, width, view.values[:, term], shades)
    if keys or count > 1:
        ax.hlines(rules[:-1], 0, 1, transform=ax.get_yaxis_transform(), color=RULE, linewidth=0.5)
    numeric = [swarm.shades.entries for swarm in swarms if swarm.shades.levels is None]
    if any(np.isfinite(entries).any() for entries in numeric):
        bar = canvas.colour_bar(ax, ScalarMappable(Normalize(), scale), "the row's entry")
        bar.set_ticks([0, 1], labels=["low", "high"])
    if any(np.isnan(entries).any() for entries in numeric):
        notes.append("Grey: missing entries, groups and interactions.")
    if count > 1:
        notes.append(f"{cohorts.title or 'Cohorts'}: {', '.join(cohorts.labels)}.")
    canvas.name_axes(ax, f"value ({view.unit})")
    return canvas.caption(ax, [view.caption()], notes)


def _shades(view: View, term: int) -> Shades:
    players = view.result.terms[term]
    column = entries_of(as_table(view.result, "This"), players[0]) if len(players) == 1 else None
    if column is None:
        return Shades(np.full(view.rows, np.nan))
    if not is_categorical(column):
        return Shades(low_to_high(column))
    # A rare category that moves the score far matters more than a common one that does not.
    return Shades(*levels_of(column, MOST_LEVELS - column.hasnans, view.values[:, term] ** 2))


def _key_columns(levels: list[str]) -> int:
    longest = max(map(len, levels))
    return 5 if longest <= 8 else 3 if longest <= 21 else 2


def _write_key(ax: Axes, y: float, width: float, values: Floats, shades: Shades) -> None:
    """A term's categories, in the order of their mean values, as their dots lie."""
    assert shades.levels is not None
    columns, at = _key_columns(shades.levels), ax.get_yaxis_transform()
    order = np.argsort(np.bincount(shades.entries, values) / np.bincount(shades.entries))
    lines = -(-len(order) // columns)
    column, line = np.divmod(np.arange(len(order)), lines)
    x, heights = 0.012 + column / columns, y + KEY_LINE * (line + 0.5)
    ax.scatter(x, heights, 16, level_colours(shades.levels)[order], marker="s", transform=at, lw=0)
    characters = max(6, int(width / columns / (0.54 * KEY_SIZE)) - 3)
    for level, left, height in zip(order, x, heights, strict=True):
        name = canvas.short(shades.levels[level], characters)
        style = {"fontsize": KEY_SIZE, "va": "center", "in_layout": False, **canvas.LITERAL}
        ax.text(left + 0.016, height, name, transform=at, **style)


def _dots(ax: Axes, view: View, swarms: list[Swarm], scale: Colormap) -> list[str]:
    drawn, notes = sample(view.rows, MOST_DOTS)
    span = np.ptp(view.values[np.ix_(drawn, np.unique([swarm.term for swarm in swarms]))]) or 1.0
    parts = []
    for term, members, line, height, shades in swarms:
        rows = drawn[np.isin(drawn, members)]
        values, colours = view.values[rows, term], shades.colours(scale, shades.entries[rows])
        heights = line + height * fanned_out(values, span)
        parts.append((values, heights, REACH * view.stderr[rows, term], colours))
    x, y, reach, colours = map(np.concatenate, zip(*parts, strict=True))
    if view.result.has_error_bars:
        ax.hlines(y, x - reach, x + reach, color=GREY, linewidth=0.4, alpha=0.4, zorder=0.95)
        notes.append(canvas.ERROR_BARS)
    ax.scatter(x, y, s=9, c=colours, linewidths=0)
    return notes


def fanned_out(x: Floats, span: float) -> Floats:
    """Offsets from a line that fan out the dots which share a place on it."""
    bins = np.floor(x / span * SLICES).astype(np.int64)
    order = np.argsort(bins, kind="stable")
    depth = np.empty(len(x))
    depth[order] = np.arange(len(x)) - bins[order].searchsorted(bins[order])
    offsets = np.ceil(depth / 2) * np.where(depth % 2, 1, -1)
    return 0.4 * offsets / np.abs(offsets).max(initial=4)


def _violins(ax: Axes, view: View, swarms: list[Swarm], scale: Colormap) -> list[str]:
    """Each violin is a row of thin slices, so that its colour can change along it."""
    terms = np.unique([swarm.term for swarm in swarms])
    span = np.ptp(view.values[:, terms]) or view.scale or 1.0
    corners, colours, medians = [], [], []
    for term, rows, y, height, shades in swarms:
        values = view.values[rows, term]
        edges, density, entries = _density(
            values, shades._replace(entries=shades.entries[rows]), span
        )
        half = height * np.maximum(0.42 * density / density.max(), 0.015)
        x = np.column_stack([edges[:-1], edges[1:], edges[1:], edges[:-1]])
        corners.append(np.stack([x, y + half[:, None] * [-1, -1, 1, 1]], axis=-1))
        colours.append(shades.colours(scale, entries))
        medians.append((np.median(values), y))
    slices = PolyCollection(list(np.concatenate(corners)), facecolors=np.concatenate(colours))
    slices.set(edgecolor="face", linewidth=0.3)
    ax.add_collection(slices)
    middles, lines = np.transpose(medians)
    ax.scatter(middles, lines, s=12, color="white", edgecolors=INK, linewidths=0.6, zorder=3)
    notes = ["Colour: the mean entry, or the commonest category, at that value. Dots: medians."]
    return notes + canvas.largest_error(view.stderr[:, terms])


def _density(values: Floats, shades: Shades, span: float) -> tuple[Floats, Floats, np.ndarray]:
    """The edges of slices that span `values`, and each slice's density and typical entry."""
    low, high, least = values.min(), values.max(), span / 400
    edges = np.linspace(low - least, high + least, SLICES + 1)
    centres, bins = (edges[:-1] + edges[1:]) / 2, edges.searchsorted(values).clip(1, SLICES) - 1
    # Half of Scott's rule, since a tree's values lie in clumps.
    width = max(0.5 * values.std() * len(values) ** -0.2, least)
    kernel = np.exp(-0.5 * ((centres[:, None] - centres) / width) ** 2)

    def smooth(weights: np.ndarray | None) -> Floats:
        return kernel @ np.bincount(bins, weights, SLICES)

    if shades.levels is not None:
        counts = [smooth(shades.entries == code) for code in range(len(shades.levels))]
        return edges, smooth(None), np.argmax(counts, axis=0)
    density, known = smooth(None), smooth(np.isfinite(shades.entries))
    means = smooth(np.nan_to_num(shades.entries)) / np.where(known > density / 2, known, np.nan)
    return edges, density, means
