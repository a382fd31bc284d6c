"""A conversation cut into pieces of text, each with its player's value, for figures and HTML."""

from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from apportion.core.explanation import Explanation
from apportion.errors import InputError
from apportion.plots.colours import tint
from apportion.plots.direction import direction
from apportion.plots.view import View
from apportion.prompts.conversation import Patch
from apportion.prompts.pieces import cut_at_players

if TYPE_CHECKING:
    from apportion.prompts.result import PromptExplanation


class TextRun(NamedTuple):
    text: str
    colour: str | None = None  # None for text that is no player
    value: float = 0.0
    stderr: float = 0.0
    name: str = ""  # a player's, if it is not its text
    marked: bool = False  # the piece of the response that is explained


class Paragraph(NamedTuple):
    direction: str
    runs: list[TextRun]


class Passage(NamedTuple):
    speaker: str
    runs: list[TextRun]

    def paragraphs(self) -> list[Paragraph]:
        """The text, cut at the line breaks where its writing direction changes."""
        text = "".join(run.text for run in self.runs)
        way, start = direction(text), 0
        cuts: list[tuple[int, str]] = []
        for line in text.split("\n"):
            way = direction(line, way)
            if not cuts or way != cuts[-1][1]:
                cuts.append((start, way))
            start += len(line) + 1
        paragraphs, offsets = [], np.cumsum([0, *(len(run.text) for run in self.runs)])
        for (start, way), (stop, _) in pairwise([*cuts, (len(text), "")]):
            first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
            runs = [
                run._replace(text=run.text[max(0, start - offset) : stop - offset])
                for run, offset in zip(self.runs[first:last], offsets[first:last], strict=True)
            ]
            paragraphs.append(Paragraph(way, runs))
        return paragraphs


def as_prompt(result: Explanation) -> "PromptExplanation":
    if result.manifest.kind != "prompt":
        raise InputError(
            f"This plot shows a prompt, and the result explains a {result.manifest.kind}. "
            "Use plot.bar()."
        )
    return cast("PromptExplanation", result)


def passages(view: View) -> list[Passage]:
    """The messages, then the response."""
    result, values = as_prompt(view.result), view.singles[0]
    conversation, limit = result.conversation, np.abs(values).max() or 1.0
    found, stderr, names = [], view.by_player().stderr[0], result.given_names
    for number, speaker, cut in cut_at_players(conversation, result.spans):
        pieces = _media(view, number, limit) + [
            TextRun(text)
            if k is None
            else TextRun(text, tint(values[k] / limit), values[k], stderr[k], names[k])
            for text, k in cut
        ]
        found.append(Passage(speaker, [piece for piece in pieces if piece.text]))
    before, marked, after = result.response_parts
    runs = [TextRun(before), TextRun(marked, marked=True), TextRun(after)]
    return found + [Passage("response", [run for run in runs if run.text])] * bool(result.response)


def _media(view: View, message: int, limit: float) -> list[TextRun]:
    """A mark for each image or sound of a message, with the sum of its players' values."""
    result, marks = as_prompt(view.result), []
    for number, attachment in enumerate(result.conversation.attachments):
        if attachment.message == message:
            name = f"[{result.conversation.name_of(number)}]"
            own = [isinstance(span, Patch) and span.medium == number for span in result.spans]
            # The sum of the errors bounds the error of the sum.
            value, stderr = view.singles[0, own].sum(), view.by_player().stderr[0, own].sum()
            colour = tint(np.clip(value / limit, -1, 1)) if any(own) else None
            marks += [TextRun(name, colour, value, stderr), TextRun(" ")]
    return marks


def by_token(result: Explanation) -> "PromptExplanation":
    """The explanation with an output for each piece of the response."""
    prompt = as_prompt(result)
    return prompt if len(prompt.outputs) > 1 else prompt.by_token()
