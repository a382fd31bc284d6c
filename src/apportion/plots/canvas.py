"""What all figures share: their axes, text that stays text, error bars and the caption."""

import textwrap
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.image import AxesImage
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from apportion.core.printing import printable
from apportion.formatting import format_number
from apportion.game import Floats
from apportion.plots.colours import GREY, INK, LOWERS, RAISES, RULE
from apportion.plots.direction import direction, marked
from apportion.plots.entries import shortened
from apportion.plots.figure import FittedFigure
from apportion.plots.view import REACH

WIDTH = 7.5  # inches
LONGEST_LABEL = 40
# Without these, matplotlib reads a name such as "$5 to $10" as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
SIGNED = LinearSegmentedColormap.from_list("signed", [LOWERS, "#f7f7f7", RAISES])
ERROR_BARS = f"Error bars: ±{REACH} standard errors."
_CAPTION_SIZE = 7.5
_PLAIN_TICKS = (-7, 10)  # the powers of ten between which ticks have no exponent


def prepared(ax: Axes | None, height: float) -> Axes:
    """The user's axes, or those of a new figure with `height` inches for the data."""
    if ax is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(WIDTH, height + 1.3), FigureClass=FittedFigure)
        # Its margins only grow from these, so that what is placed by their share stays inside.
        figure.subplots_adjust(left=0, bottom=0, right=1, top=1)
        ax = figure.add_subplot()
        ax.ticklabel_format(useOffset=False, scilimits=_PLAIN_TICKS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=9)
    return ax


def short(text: object, most: int = LONGEST_LABEL) -> str:
    """A user's text, ready to be drawn."""
    full = legible(str(text))
    return marked(shortened(full, most), direction(full))


def legible(text: str) -> str:
    """Control characters are spelled out, but for the joiners inside Persian and Indic words."""
    return "".join(c if c in "\u200c\u200d" else printable(c) for c in text)


def short_name(name: str, most: int = LONGEST_LABEL + 12) -> str:
    """Of "name = entry", each half is cut apart, so that neither is lost."""
    player, equals, entry = name.partition(" = ")
    if not equals:
        return short(name, min(most, LONGEST_LABEL))
    kept = min(len(player), max(most // 2, most - 3 - len(entry)))
    return f"{short(player, max(kept, 3))} = {short(entry, most - 3 - kept)}"


def name_lines(ax: Axes, names: Sequence[str]) -> None:
    """Label lines 0, 1, ... from the top down."""
    limits = len(names) - 0.5, -0.5
    label_lines(ax, range(len(names)), [short_name(name) for name in names], limits)


def label_lines(
    ax: Axes, places: Sequence[float], labels: Sequence[str], limits: tuple[float, float]
) -> None:
    ax.set_yticks(places, labels, **LITERAL)
    ax.set_ylim(limits)
    ax.tick_params(axis="y", length=0, left=False)
    ax.spines["left"].set_visible(False)


def name_columns(ax: Axes, names: Sequence[str], places: Floats | None = None) -> None:
    """Label columns 0, 1, ..., at a slant if they would run together."""
    labels = [short(name, 24) for name in names]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    crowded = len(labels) * max(map(len, labels)) > 50
    ticks = range(len(labels)) if places is None else places
    ax.set_xticks(ticks, labels, **LITERAL, **(slant if crowded else {}))


def name_axes(ax: Axes, x: str, y: str = "") -> None:
    ax.set_xlabel(short(x, 70), fontsize=9, **LITERAL)
    ax.set_ylabel(short(y, 50), fontsize=9, **LITERAL)


def error_bars(ax: Axes, x: ArrayLike, y: ArrayLike, errors: Floats) -> None:
    ax.errorbar(x, y, xerr=errors, fmt="none", ecolor=INK, elinewidth=0.9, capsize=2)


def legend(ax: Axes, handles: Sequence[Any], names: Iterable[object], title: str = "") -> None:
    """Above the axes, where it hides no data."""
    labels = [short(name, 48) for name in names]
    columns = max(1, 72 // (max(map(len, labels)) + 7))
    if isinstance(ax.figure, FittedFigure):  # which has room for one line of a legend
        lines = -(-len(labels) // columns) + bool(title)
        ax.figure.set_figheight(ax.figure.get_figheight() + 0.18 * (lines - 1))
    box = ax.legend(
        handles,
        labels,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        fontsize=8.5,
        borderaxespad=0,
        title=short(title, 60),
        title_fontsize=8.5,
    )
    for text in (*box.get_texts(), box.get_title()):
        text.set(**LITERAL)


def colour_bar(ax: Axes, colours: ScalarMappable, name: str) -> Colorbar:
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.02, 0, 0.025, 1)))
    bar.set_label(short(name), fontsize=9, **LITERAL)
    bar.ax.tick_params(labelsize=8)
    bar.ax.ticklabel_format(axis="y", useOffset=False, scilimits=_PLAIN_TICKS)
    bar.ax.xaxis.set_visible(False)
    bar.ax.spines[:].set_visible(False)
    return bar


def signed_grid(
    ax: Axes, values: Floats, unit: str, colours: Colormap = SIGNED, limit: float = 0.0
) -> AxesImage:
    """Cells coloured by value, with zero in the middle of the scale. NaN stays blank."""
    limit = limit or np.nanmax(np.abs(values)) or 1.0
    image = ax.imshow(
        values, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    colour_bar(ax, image, unit)
    ax.spines["bottom"].set_visible(False)
    return image


def mark_unsettled(ax: Axes, values: Floats, stderr: Floats) -> list[str]:
    """A grid's error bars: dot the cells whose sign is in doubt. Returns the caption's part."""
    if not stderr.any():
        return []
    lines, columns = np.nonzero(np.abs(values) < REACH * stderr)
    ax.scatter(columns, lines, s=min(6, 200 / values.shape[1]), color=INK, linewidths=0)
    return [f"Dots mark values within {REACH} standard errors of zero.", *largest_error(stderr)]


def largest_error(stderr: Floats) -> list[str]:
    """For the caption of a plot that has no place for error bars."""
    most = stderr.max()
    return [f"The largest standard error is {format_number(most, 2, scale=most)}."] * bool(most)


def zero_line(ax: Axes) -> None:
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0.9)
    ax.grid(axis="x", color=RULE, linewidth=0.5)
    ax.set_axisbelow(True)


def available_width(ax: Axes) -> float:
    """The width, in points, of the part of the figure that the axes and their labels have."""
    cell = ax.get_subplotspec()
    share = len(cell.colspan) / cell.get_gridspec().ncols if cell else ax.get_position().width
    # Plots side by side lose some of their share to each other's labels.
    return (0.95 if share == 1 else 0.8) * share * ax.figure.bbox.width * 72 / ax.figure.dpi


def caption(ax: Axes, questions: Iterable[str], notes: Iterable[str] = ()) -> Axes:
    """Write the questions under the axes, one to a line, and then the notes."""
    width = max(20, int(available_width(ax) / (0.54 * _CAPTION_SIZE)))
    paragraphs = [*questions, " ".join(notes)]
    lines = [line for text in paragraphs for line in textwrap.wrap(printable(text), width)]
    ax.annotate(
        "\n".join(lines),
        (0, 0),
        xycoords=partial(_with_labels, ax),
        xytext=(0, -8),
        textcoords="offset points",
        va="top",
        fontsize=_CAPTION_SIZE,
        color="#555555",
        annotation_clip=False,
        gid="caption",
        **LITERAL,
    )
    return ax


def _with_labels(ax: Axes, renderer: Any) -> Bbox:
    """Each axis has by now put its label, even an empty one, beyond the names of its ticks."""
    labels = [axis.label for axis in (ax.xaxis, ax.yaxis) if ax.axison and axis.get_visible()]
    shown = [label.get_window_extent(renderer) for label in labels if label.get_visible()]
    return Bbox.union([ax.bbox, *shown])
