"""A conversation for the terminal, each player tinted by its value."""

from typing import TYPE_CHECKING

import numpy as np
from rich.text import Text

from apportion.core.printing import printable, ranked_outputs
from apportion.game import Floats
from apportion.prompts.pieces import cut_at_players

if TYPE_CHECKING:
    from apportion.prompts.result import PromptExplanation

# Told apart with any kind of colour vision, and light enough for black text.
RAISES, LOWERS, NEUTRAL = np.array([(244, 133, 78), (96, 165, 236), (245, 245, 245)])
# The longer side of an image's map, in cells of two characters.
MAP_SIDE = 12


def coloured(result: "PromptExplanation") -> Text:
    """The messages and the response. Of several outputs, the one predicted highest is shown."""
    column = ranked_outputs(result)[0]
    values = result.by_player(result.as_cube(result.values))[0, :, column]
    shares = values / (np.abs(values).max() or 1.0)
    conversation, page = result.conversation, Text()
    for number, speaker, pieces in cut_at_players(conversation, result.spans):
        if not conversation.is_string:
            page.append(f"{speaker}: ", "bold")
        for text, player in pieces:
            page.append(_inert(text), None if player is None else _tint(shares[player]))
        page.append("\n")
        for medium, attachment in enumerate(conversation.attachments):
            if attachment.message == number:
                page.append(f"[{conversation.name_of(medium)}]\n", "bold")
                if medium in result.layouts:
                    page.append(_medium(result, result.layouts[medium], shares))
    if result.response:
        before, marked, after = map(_inert, result.response_parts)
        page.append("response: ", "bold").append(before).append(marked, "bold underline")
        page.append(after + "\n")
    output = f" of {result.outputs[column]}" if result.outputs else ""
    page.append("\n").append("raises", _tint(1)).append(" or ").append("lowers", _tint(-1))
    return page.append(_inert(f" the {result.manifest.scale}{output}"))


def _medium(result: "PromptExplanation", layout: np.ndarray, shares: Floats) -> Text:
    """A sound's players in order of time, or a small map of an image's."""
    page = Text()
    if layout.ndim == 1:
        for player in layout[np.append(True, np.diff(layout) != 0)]:
            if player >= 0:
                page.append(_inert(str(result.players[player])), _tint(shares[player])).append(" ")
        return page.append("\n")
    cells = np.maximum(1, np.round(MAP_SIDE * np.array(layout.shape) / max(layout.shape)))
    rows, columns = (
        ((np.arange(count) + 0.5) * size / count).astype(int)
        for count, size in zip(cells, layout.shape, strict=True)
    )
    for line in layout[np.ix_(rows, columns)]:
        for player in line:
            page.append("  ", _tint(shares[player]) if player >= 0 else "")
        page.append("\n")
    return page


def _tint(share: float) -> str:
    colour = NEUTRAL + abs(share) * ((RAISES if share > 0 else LOWERS) - NEUTRAL)
    return "#000000 on #{:02x}{:02x}{:02x}".format(*colour.round().astype(int))


def _inert(text: str) -> str:
    """Control characters are spelled out, so that a prompt cannot steer the terminal."""
    kept = "\n\t\u00a0\u200c\u200d\u3000"  # layout, and the joiners inside emoji and words
    return "".join(c if c in kept else printable(c) for c in text.replace("\r\n", "\n"))
