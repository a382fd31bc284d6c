"""A conversation for the terminal, each player tinted by its value."""

from typing import TYPE_CHECKING

import numpy as np
from rich.text import Text

from apportion.solving.printing import printable

if TYPE_CHECKING:
    from apportion.prompts.result import PromptExplanation

# Told apart with any kind of colour vision, and light enough for black text.
RAISES, LOWERS, NEUTRAL = np.array([(244, 133, 78), (96, 165, 236), (245, 245, 245)])


def coloured(result: "PromptExplanation") -> Text:
    """The messages and the response. Of several outputs, the first is shown."""
    values = result.as_cube(result.values)[0, : len(result.players), 0]
    shares = values / (np.abs(values).max() or 1.0)
    conversation, page = result.conversation, Text()
    for number, text in enumerate(conversation.texts):
        if not conversation.is_string:
            page.append(f"{conversation.messages[number]['role']}: ", "bold")
        cursor = 0
        for span, share in sorted(zip(result.spans, shares, strict=True)):
            if span.message == number:
                page.append(_inert(text[cursor : span.start]))
                page.append(_inert(text[span.start : span.end]), _tint(share))
                cursor = span.end
        page.append(_inert(text[cursor:]) + "\n")
    if result.response:
        page.append("response: ", "bold").append(_inert(result.response) + "\n")
    output = f" of {result.outputs[0]}" if result.outputs else ""
    page.append("\n").append("raises", _tint(1)).append(" or ").append("lowers", _tint(-1))
    return page.append(_inert(f" the {result.manifest.scale}{output}"))


def _tint(share: float) -> str:
    colour = NEUTRAL + abs(share) * ((RAISES if share > 0 else LOWERS) - NEUTRAL)
    return "#000000 on #{:02x}{:02x}{:02x}".format(*colour.round().astype(int))


def _inert(text: str) -> str:
    """Control characters are spelled out, so that a prompt cannot steer the terminal."""
    kept = "\n\t\u00a0\u200c\u200d\u3000"  # layout, and the joiners inside emoji and words
    return "".join(c if c in kept else printable(c) for c in text.replace("\r\n", "\n"))
