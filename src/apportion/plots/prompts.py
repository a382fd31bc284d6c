"""Figures of a prompt: the coloured conversation, and the map from prompt to response."""

import re
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from apportion.core.explanation import Explanation
from apportion.core.printing import printable
from apportion.errors import InputError
from apportion.game import Label
from apportion.plots import canvas
from apportion.plots.colours import tint
from apportion.plots.passages import Passage, Piece, by_token, passages
from apportion.plots.view import REACH, View, largest, left_out

MOST_LINES = 150
MOST_TOKENS = 60
_FONT_SIZE = 9
_CHARACTER = 0.61 * _FONT_SIZE  # the width in points, in a monospaced font


def conversation(
    result: Explanation, *, output: Label | None = None, ax: Axes | None = None
) -> Axes:
    """The prompt's text, each player tinted by its value and followed by it."""
    view = View.of(result, output)
    width = int(0.98 * (canvas.room(ax) if ax else 0.95 * 72 * canvas.WIDTH) / _CHARACTER)
    words = list(_typeset(passages(view), width, result.exact))
    if (lines := words[-1][0] + 1) > MOST_LINES:
        raise InputError(
            f"This conversation takes {lines:,} lines, and a figure holds {MOST_LINES}. Use "
            "result.to_html() or plot.bar()."
        )
    ax = canvas.prepared(ax, 0.21 * lines - 0.2)
    ax.set(xlim=(0, width), ylim=(lines - 0.4, -0.6))
    ax.set_axis_off()
    for line, column, text, colour, style in words:
        if colour:
            ax.add_patch(Rectangle((column, line - 0.42), len(text), 0.84, color=colour, lw=0))
        ax.text(
            column,
            line + 0.2,
            text,
            family="monospace",
            fontsize=_FONT_SIZE - 2 * (style == "number"),
            fontweight="bold" if style == "speaker" else "normal",
            **canvas.LITERAL,
        )
    key = [Patch(color=tint(1)), Patch(color=tint(-1))]
    canvas.legend(ax, key, [f"raises the {view.unit}", "lowers it"])
    notes = [f"± gives {REACH} standard errors."] * (not result.exact)
    return canvas.caption(ax, [view.caption()], notes)


def token_map(result: Explanation, *, top: int = 25, ax: Axes | None = None) -> Axes:
    """The value of each part of the prompt for each token of the response."""
    tokens, n = by_token(result), len(result.players)
    values, stderr = (tokens.as_cube(x)[0, :n] for x in (tokens.values, tokens.stderr))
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


def _typeset(
    text: list[Passage], width: int, exact: bool
) -> Iterator[tuple[int, int, str, str | None, str]]:
    """The line, column, text, colour and style of each word."""
    line = 0
    for passage in text:
        yield line, 0, canvas.short(passage.speaker), None, "speaker"
        line, column = line + 1, 0
        for piece in passage.pieces:
            for word, style in _words(piece, width, exact):
                # Numbers are set in a smaller font.
                length = int(0.78 * len(word) + 0.9) if style == "number" else len(word)
                if word == "\n" or column + length > width:
                    line, column = line + 1, 0
                if word != "\n":
                    yield line, column, word, piece.colour if style == "word" else None, style
                    column += length
        line += 1


def _words(piece: Piece, width: int, exact: bool) -> Iterator[tuple[str, str]]:
    text = piece.text.replace("\r\n", "\n").replace("\t", "  ")
    kept = text.rstrip()
    for word in re.findall(r"\n|\S+ ?|[^\S\n]+", kept):
        shown = word if word == "\n" else printable(word)
        yield from ((shown[at : at + width], "word") for at in range(0, len(shown), width))
    if piece.colour:
        error = "" if exact else f"±{REACH * piece.stderr:.2g}"
        yield f" {piece.value:+z.3g}{error}" if piece.value or error else " 0", "number"
    yield from (("\n" if gap == "\n" else " ", "gap") for gap in text[len(kept) :])
