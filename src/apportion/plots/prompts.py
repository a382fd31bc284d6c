"""Figures of a prompt: the coloured conversation, and the map from prompt to response."""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from apportion.core.explanation import Explanation
from apportion.errors import InputError
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.colours import tint
from apportion.plots.direction import direction, marked
from apportion.plots.passages import Passage, TextRun, by_token, passages
from apportion.plots.view import REACH, View, largest, left_out

MOST_LINES = 150
MOST_TOKENS = 60
_FONT_SIZE = 9
_CHARACTER = 0.61 * _FONT_SIZE  # the width in points, in a monospaced font


def conversation(
    result: Explanation, *, output: Label | None = None, ax: Axes | None = None
) -> Axes:
    """The prompt's text, with each player tinted by its value and followed by it.

    Parameters
    ----------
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
    >>> import apportion as ap
    >>> result = ap.explain_prompt(lambda texts: ["Good" in t for t in texts], "Good. Try it.")
    >>> ax = result.plot.conversation()
    """
    view = View.of(result, output)
    width = int(
        0.98 * (canvas.available_width(ax) if ax else 0.95 * 72 * canvas.WIDTH) / _CHARACTER
    )
    words = list(_typeset(passages(view), width, view))
    if (lines := max(word.line for word in words) + 1) > MOST_LINES:
        raise InputError(
            f"This conversation takes {lines:,} lines, and a figure holds {MOST_LINES}. Use "
            "result.to_html() or plot.bar()."
        )
    ax = canvas.prepared(ax, 0.21 * lines - 0.2)
    ax.set(xlim=(0, width), ylim=(lines - 0.4, -0.6))
    ax.set_axis_off()
    for line, column, length, text, colour, style in words:
        if colour:
            ax.add_patch(Rectangle((column, line - 0.42), length, 0.84, color=colour, lw=0))
        if style == "marked":
            ax.hlines(line + 0.42, column, column + length, color="black", lw=0.8)
        ax.text(
            column + length / 2,
            line + 0.2,
            text,
            ha="center" if length else "left",
            family=["monospace", *rcParams["font.family"]],
            fontsize=_FONT_SIZE - 2 * (style == "number"),
            fontweight="bold" if style in ("speaker", "marked") else "normal",
            **canvas.LITERAL,
        )
    key = [Patch(color=tint(1)), Patch(color=tint(-1))]
    canvas.legend(ax, key, [f"raises the {view.unit}", "lowers it"])
    notes = [f"± gives {REACH} standard errors."] * (not result.exact)
    return canvas.caption(ax, [view.caption()], notes)


def token_map(result: Explanation, *, top: int = 25, ax: Axes | None = None) -> Axes:
    """The value of each part of the prompt for each token of the response, or each output.

    Parameters
    ----------
    top : int, default 25
        How many players to show: the largest, in the order of the prompt.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The plot, with the result's question as its caption.

    Examples
    --------
    >>> import apportion as ap
    >>> def scores(texts):
    ...     return [["good" in text, "Try" in text] for text in texts]
    >>> ax = ap.explain_prompt(scores, "It is good. Try it.").plot.token_map()
    """
    tokens, n = by_token(result), len(result.players)
    cubes = map(tokens.as_cube, (tokens.values, tokens.stderr))
    values, stderr = (tokens.by_player(cube)[0] for cube in cubes)
    order = np.sort(largest(np.abs(values).sum(1), top))
    values, stderr = values[order, :MOST_TOKENS], stderr[order, :MOST_TOKENS]
    ax = canvas.prepared(ax, 0.5 + max(1.2, 0.28 * len(order)))
    canvas.signed_grid(ax, values, f"value ({tokens.manifest.scale})")
    notes = left_out(len(order), n, "players") + canvas.mark_unsettled(ax, values, stderr)
    if len(tokens.outputs) > MOST_TOKENS:
        notes.append(f"The first {MOST_TOKENS} of {len(tokens.outputs):,} tokens are shown.")
    canvas.name_lines(ax, [str(result.players[player]) for player in order])
    canvas.name_columns(ax, [str(name) for name in tokens.outputs[:MOST_TOKENS]] or ["response"])
    if values.shape[1] > 20:
        ax.tick_params(axis="x", labelsize=6, labelrotation=90)
    canvas.name_axes(ax, "response")
    return canvas.caption(ax, [tokens.statement()], notes)


class SetWord(NamedTuple):
    """A word with its place, which counts characters of a monospaced font."""

    line: int
    column: int
    length: int
    text: str
    colour: str | None = None
    style: str = "word"  # or "marked", "number", "speaker", "gap"


def _typeset(text: list[Passage], width: int, view: View) -> Iterator[SetWord]:
    line = 0
    for passage in text:
        yield SetWord(line, 0, 0, canvas.short(passage.speaker), style="speaker")
        line += 1
        for way, runs in passage.paragraphs():
            column, words = 0, []
            for run in runs:
                for word, style in _words(run, width, view):
                    # Numbers are set in a smaller font.
                    length = int(0.78 * len(word) + 0.9) if style == "number" else len(word)
                    if word == "\n" or column + length > width:
                        line, column = line + 1, 0
                    if word != "\n":
                        colour = run.colour if style == "word" else None
                        words.append(SetWord(line, column, length, word, colour, style))
                        column += length
            for _, on_line in groupby(words, lambda word: word.line):
                yield from _in_reading_order(list(on_line), way, width)
            line += column > 0


def _in_reading_order(words: list[SetWord], way: str, width: int) -> Iterator[SetWord]:
    """A line from its paragraph's side, in which each stretch of the other script turns round."""
    own = [direction(word.text, "") for word in words]
    before, after = _carried_on(own), _carried_on(own[::-1])[::-1]
    # What has no letters, such as a number, joins a stretch only from inside it.
    turned = [
        first == second != way and bool(first) for first, second in zip(before, after, strict=True)
    ]
    for is_turned, pairs in groupby(zip(turned, words, strict=True), lambda pair: pair[0]):
        stretch = [word for _, word in pairs]
        start, stop = stretch[0].column, stretch[-1].column + stretch[-1].length
        for word in stretch:
            column = start + stop - word.column - word.length if is_turned else word.column
            column = width - column - word.length if way == "rtl" else column
            # A word's punctuation follows its stretch, but at the stretch's end, the paragraph.
            flow = direction(word.text, way) if is_turned and word is not stretch[-1] else way
            is_text = word.style in ("word", "marked")
            text = marked(word.text.strip(), flow) if is_text else word.text.strip()
            if word.style != "gap":
                yield word._replace(column=column, text=text)


def _carried_on(directions: list[str]) -> list[str]:
    """Each empty direction takes the last one before it."""
    return list(accumulate(directions, lambda last, this: str(this or last)))


def _words(run: TextRun, width: int, view: View) -> Iterator[tuple[str, str]]:
    text = run.text.replace("\r\n", "\n").replace("\t", "  ")
    kept, style = text.rstrip(), "marked" if run.marked else "word"
    for word in re.findall(r"\n|\S+ ?|[^\S\n]+", kept):
        shown = word if word == "\n" else canvas.legible(word)
        yield from ((shown[at : at + width], style) for at in range(0, len(shown), width))
    if run.colour:
        error = "" if view.result.exact else f"±{view.number(REACH * run.stderr, 2)}"
        yield f" {view.number(run.value, 3, signed=True)}{error}", "number"
    yield from (("\n" if gap == "\n" else " ", "gap") for gap in text[len(kept) :])
