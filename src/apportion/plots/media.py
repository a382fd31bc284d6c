"""Values over an image, of a prompt or of a network, and along a prompt's waveform."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Patch
from scipy.ndimage import distance_transform_edt

from apportion.core.explanation import Explanation
from apportion.data.groupings import colour_axis, described
from apportion.errors import InputError, argument
from apportion.estimators.variance import ratio
from apportion.formatting import format_number
from apportion.game import Floats, Label
from apportion.plots import canvas
from apportion.plots.cells import CellView
from apportion.plots.colours import INK, tint
from apportion.plots.passages import as_prompt
from apportion.plots.view import REACH, Row, View, largest
from apportion.prompts.media.medium import Medium
from apportion.prompts.media.report import bounds, share_lines
from apportion.tables.result import TableExplanation

MOST_PIXELS_A_SIDE = 1200
MOST_COLUMNS = 1500
# With more regions, a number would be larger than its region.
MOST_LABELLED_REGIONS = 100
# Borders are left out where they would take more than this share of the pixels.
MOST_BORDERS = 0.15
_LUMA = 0.299, 0.587, 0.114


class MediumView(NamedTuple):
    """One medium of a result."""

    view: View
    medium: Medium
    layout: np.ndarray
    name: str
    limit: float  # the largest absolute value of any modality, so that figures can be compared

    @classmethod
    def of(
        cls, result: Explanation, kind: str, number: int | None, output: Label | None
    ) -> "MediumView":
        prompt, view = as_prompt(result), View.of(result, output).by_player()
        media = prompt.conversation.media
        choices = [n for n in prompt.layouts if media[n].kind == kind]
        if not choices:
            raise InputError(f"This result has no {kind} players. Use plot.bar().")
        if number is None and len(choices) == 1:
            number = choices[0]
        if number not in choices:
            raise InputError(
                f"Pass {argument('medium')}, one of {choices}: those with {kind} players."
            )
        name = prompt.conversation.name_of(number)
        limit = np.abs(view.singles).max() or 1.0
        return cls(view, media[number], prompt.layouts[number], name, limit)

    def labelled(self, players: list[int], top: int) -> list[int]:
        return sorted(players[i] for i in largest(self.view.values[0, players], top))

    def caption(self, ax: Axes, labelled: int, players: int) -> Axes:
        result = as_prompt(self.view.result)
        response = [f"response: {canvas.short(result.response, 120)!r}"] * bool(result.response)
        notes = [f"{line}." for line in share_lines(result)]
        notes += _notes_on_numbers(self.view, labelled, players)
        return canvas.caption(ax, [self.view.caption(), *response], notes)


def overlay(
    result: Explanation,
    *,
    medium: int | None = None,
    row: Row | None = None,
    input: Label | None = None,
    top: int = 16,
    output: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An image in grey, with each region tinted by its value.

    Parameters
    ----------
    medium : int, optional
        Which of the prompt's images and sounds, counted from 0. Needed among several of its kind.
    row : int, optional
        Which of the images that a network was given. Needed among several.
    input : label, optional
        One of a network's inputs, by key or position. By default, the first with the most axes.
    top : int, default 16
        How many of the largest values to write in.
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
    >>> from apportion.prompts import Baseline, Grid
    >>> image = {"type": "image", "image": np.full((40, 40, 3), 200, np.uint8)}
    >>> def corner(chats):
    ...     return [chat[0]["content"][0]["image"][0, 0, 0] for chat in chats]
    >>> chat = [{"role": "user", "content": [image]}]
    >>> result = ap.explain_prompt(corner, chat, players=Grid(2, 2), absence=Baseline((0, 0, 0)))
    >>> ax = result.plot.overlay()
    """
    is_table = isinstance(result, TableExplanation)
    if (medium if is_table else input) is not None:
        raise InputError("Pick a prompt's image with medium=, and a network's with input=.")
    view = View.of_one_row(result, output, row)
    if is_table:
        return _overlay_of_cells(CellView.of(view, input), top, ax)
    shown = MediumView.of(result, "image", medium, output)
    players = list(bounds(shown.layout))
    labelled = shown.labelled(players, top)
    brightness = shown.medium.read() @ np.array(_LUMA, np.float32) / 255
    ax = _draw_regions(view, view.singles[0], shown.layout, brightness, labelled, ax)
    return shown.caption(ax, len(labelled), len(players))


def _overlay_of_cells(cells: CellView, top: int, ax: Axes | None) -> Axes:
    view, shape, colours = cells.view, cells.owner.shape, colour_axis(cells.owner.shape)
    if colours is None and len(shape) != 2:
        raise InputError(
            f"An overlay needs images, with any 1 to 4 colours before or after their height and "
            f"width, but this input has {described(shape)}. Use plot.time_map() or plot.bar()."
        )
    owner, entries, shares = (
        array[None] if colours is None else np.moveaxis(array, colours, 0)
        for array in (cells.owner, cells.entries, cells.shares(view.singles[0]))
    )
    grey = np.nan_to_num(entries[:3]).mean(0)
    values, layout, notes = view.singles[0], owner[0], cells.notes
    players = np.unique(layout)
    labelled = players[largest(values[players], top)].tolist()
    if (owner != layout).any():
        values, layout = shares.sum(0).ravel(), np.arange(grey.size).reshape(grey.shape)
        labelled, notes = [], [*notes, "Each pixel shows the sum over its colours."]
    elif len(players) > MOST_LABELLED_REGIONS:
        labelled = []
    ax = _draw_regions(view, values, layout, ratio(grey - grey.min(), np.ptp(grey)), labelled, ax)
    errors = canvas.largest_error(view.stderr)
    notes += _notes_on_numbers(view, len(labelled), len(players)) if labelled else errors
    return canvas.caption(ax, [view.caption()], notes)


def _draw_regions(
    view: View,
    values: Floats,
    regions: np.ndarray,
    brightness: Floats,
    labelled: list[int],
    ax: Axes | None,
) -> Axes:
    """`regions` holds each pixel's position in `values`, or -1. `brightness` is from 0 to 1."""
    height, width = regions.shape
    step = -(-max(height, width) // MOST_PIXELS_A_SIDE)
    layout, limit = regions[::step, ::step], np.abs(values).max() or 1.0
    colours = ScalarMappable(Normalize(-limit, limit), canvas.SIGNED)
    # Grey, or the picture's own colours would be read as values. Tints multiply it, as inks do.
    grey = 0.45 + 0.55 * brightness[::step, ::step, None]
    inks = np.vstack([colours.to_rgba(values)[:, :3], np.ones(3)])
    picture = grey * inks[layout]
    if (borders := _borders(layout)).mean() < MOST_BORDERS:
        picture[borders] = 1

    ax = canvas.prepared(ax, min(5.0, 6.2 * height / width))
    ax.imshow(picture.clip(0, 1), extent=(0, width, height, 0))
    ax.set_axis_off()
    ax.set_anchor("W")  # the caption starts under the image, and may be far wider
    for player in labelled:
        if (inside := layout == player).any():
            row, column = _deepest(inside)
            ax.text(
                (column + 0.5) * step,
                (row + 0.5) * step,
                _number(view, player, "\n"),
                ha="center",
                va="center",
                fontsize=8,
                color=INK,
                bbox={"boxstyle": "round,pad=0.2", "fc": "white", "ec": "none", "alpha": 0.75},
            )
    canvas.colour_bar(ax, colours, f"value ({view.unit})")
    return ax


def waveform(
    result: Explanation,
    *,
    medium: int | None = None,
    top: int = 24,
    output: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A sound, with each word or window tinted by its value.

    Parameters
    ----------
    medium : int, optional
        Which of the prompt's images and sounds, counted from 0. Needed among several of its kind.
    top : int, default 24
        How many of the largest players to name under it.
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
    >>> from apportion.prompts import Stretches
    >>> sound = {"type": "audio", "audio": np.sin(np.arange(16000) / 9), "sampling_rate": 8000}
    >>> def loudness(chats):
    ...     return [chat[0]["content"][0]["audio"].std() for chat in chats]
    >>> words = Stretches({"one": (0, 1), "two": (1, 2)})
    >>> result = ap.explain_prompt(loudness, [{"role": "user", "content": [sound]}], players=words)
    >>> ax = result.plot.waveform()
    """
    shown = MediumView.of(result, "audio", medium, output)
    samples, rate, runs = shown.medium.read(), shown.medium.rate, bounds(shown.layout)
    labelled = shown.labelled(list(runs), top)
    ax = canvas.prepared(ax, 2.4)
    for player, (run,) in runs.items():
        colour = tint(shown.view.values[0, player] / shown.limit)
        ax.axvspan(run.start / rate, run.stop / rate, facecolor=colour, edgecolor="white", lw=1)
    starts = np.arange(0, len(samples), -(-len(samples) // MOST_COLUMNS))
    low, high = (extreme.reduceat(samples, starts) for extreme in (np.minimum, np.maximum))
    ax.fill_between(starts / rate, low, high, color=INK, linewidth=0.3)

    peak = float(np.abs(samples).max()) or 1.0
    labels = [str(label).removeprefix(f"{shown.name}: ") for label in result.players]
    names = {player: canvas.short(labels[player], 16) for player in labelled}
    points = canvas.available_width(ax) / len(samples)  # the width of one sample
    upright = all(
        points * (runs[player][0].stop - runs[player][0].start) > 4.8 * max(6, len(name))
        for player, name in names.items()
    )
    joint = "\n" if upright else "  "
    for player, name in names.items():
        ax.text(
            (runs[player][0].start + runs[player][0].stop) / 2 / rate,
            -1.1 * peak,
            name + joint + _number(shown.view, player, joint),
            ha="center",
            va="top",
            rotation=0 if upright else 90,
            fontsize=8 if upright else 7,
            color=INK,
            **canvas.LITERAL,
        )
    longest = max(len(text.get_text()) for text in ax.texts[-len(names) :])
    # The share of the height that the labels take.
    below = 0.25 if upright else min(0.75, 0.02 * longest + 0.05)
    ax.set(xlim=(0, len(samples) / rate), ylim=((1.1 - 2.2 / (1 - below)) * peak, 1.1 * peak))
    ax.set_yticks([-peak, 0, peak], [format_number(level, 2) for level in (-peak, 0, peak)])
    ax.spines["left"].set_bounds(-peak, peak)
    canvas.name_axes(ax, f"{shown.name} (seconds)")
    key = [Patch(color=tint(1)), Patch(color=tint(-1))]
    canvas.legend(ax, key, [f"raises the {shown.view.unit}", "lowers it"])
    return shown.caption(ax, len(labelled), len(runs))


def figures(result: Explanation, output: Label | None = None) -> Iterator[Axes]:
    """The overlay or the waveform of each medium that has players."""
    prompt = as_prompt(result)
    for number, layout in prompt.layouts.items():
        yield (overlay if layout.ndim == 2 else waveform)(result, medium=number, output=output)


def _number(view: View, player: int, joint: str) -> str:
    value, error = view.values[0, player], REACH * view.stderr[0, player]
    limit = np.abs(view.singles).max() or 1.0
    text = format_number(value, 3, scale=limit, signed=True, fixed=True)
    margin = format_number(error, 3, scale=limit, fixed=True)
    return text if view.result.exact else f"{text}{joint}±{margin}"


def _notes_on_numbers(view: View, labelled: int, players: int) -> list[str]:
    notes = [f"The largest {labelled} of {players} values are written."] * (labelled < players)
    return notes + [f"± gives {REACH} standard errors."] * (not view.result.exact)


def _borders(layout: np.ndarray) -> np.ndarray:
    down = np.diff(layout, axis=0, prepend=layout[:1])
    return (down != 0) | (np.diff(layout, axis=1, prepend=layout[:, :1]) != 0)


def _deepest(inside: np.ndarray) -> tuple[int, int]:
    """The pixel farthest from a region's edge. Its centre of mass may lie outside it."""
    depths = distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
    candidates = np.argwhere(depths == depths.max())
    row, column = candidates[len(candidates) // 2]
    return row, column
