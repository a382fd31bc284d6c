"""A prompt as messages, spans of their text, and patches of their images and sounds.

The text of a message is its content or, where that is a list of parts, the parts' texts end to end.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from os import PathLike
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from PIL.Image import Image

from apportion.errors import InputError
from apportion.prompts.media.medium import MediaPart, Medium
from apportion.prompts.media.reading import bare_part, read_part
from apportion.prompts.messages import Message, copied, read_message
from apportion.prompts.sampling import Sampling

BareMedium: TypeAlias = Image | np.ndarray | tuple[np.ndarray, int] | PathLike[str]
Prompt: TypeAlias = str | Sequence[Any] | BareMedium


class Span(NamedTuple):
    """The characters from `start` up to `end` in the text of one message."""

    message: int
    start: int
    end: int


class Patch(NamedTuple):
    """A region of an image or a stretch of a sound. In the text it has a place and no length."""

    message: int
    start: int
    end: int
    medium: int  # among the conversation's media
    piece: int  # its number in that medium's layout
    layout: str  # the layout's fingerprint


Place: TypeAlias = Span | Patch


class Attachment(NamedTuple):
    """A medium, and where it stands in the text of its message."""

    message: int
    offset: int
    medium: Medium


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    is_string: bool = False  # given as a string, which stands for one user message
    is_bare: bool = False  # given as just an image or a sound, which stands for one too

    @classmethod
    def of(cls, prompt: Prompt) -> Self:
        """A checked copy of a string, of OpenAI-style messages, or of an image or a sound."""
        if part := bare_part(prompt):
            return cls(({"role": "user", "content": [read_part(part)]},), is_bare=True)
        if isinstance(prompt, np.ndarray) and prompt.dtype == object:
            prompt = prompt.tolist()  # as pandas reads a list from Parquet
        if not isinstance(prompt, str | list | tuple) or not prompt:
            raise InputError(
                'prompt must be a text, or a list of messages like {"role": "user", "content": '
                f'"Hello"}}, or an image, or a sound as (samples, rate), not {prompt!r:.80}.'
            )
        if isinstance(prompt, str):
            return cls(({"role": "user", "content": copied(prompt)},), is_string=True)
        return cls(tuple(read_message(index, message) for index, message in enumerate(prompt)))

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return tuple(map(_text, self.messages))

    @cached_property
    def attachments(self) -> tuple[Attachment, ...]:
        """The images and sounds, in reading order."""
        found = []
        for number, message in enumerate(self.messages):
            offset = 0
            for part in _parts(message):
                if isinstance(part, MediaPart):
                    found.append(Attachment(number, offset, part.medium))
                offset += len(part.get("text", ""))
        return tuple(found)

    @property
    def media(self) -> list[Medium]:
        return [attachment.medium for attachment in self.attachments]

    @property
    def tool_calls(self) -> list[tuple[int, int]]:
        """The number of the message, and the position in it, of each call of a tool."""
        calls = (message.get("tool_calls") or () for message in self.messages)
        return [(number, call) for number, own in enumerate(calls) for call in range(len(own))]

    def with_call_renamed(self, message: int, call: int, suffix: str) -> Self:
        """This conversation with a longer name in one call, to see whether a model reads it."""
        messages = self.converted(lambda part: part)
        fields = messages[message]["tool_calls"][call]
        fields = fields.get("function") or fields
        fields["name"] = f"{fields.get('name', '')}{suffix}"
        return replace(self, messages=tuple(messages))

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self.as_prompt())

    def as_prompt(self) -> Prompt:
        """The string or the messages. As JSON, a medium is only its kind and fingerprint."""
        return self.texts[0] if self.is_string else list(self.messages)

    def as_openai(self) -> list[Message]:
        """Fresh messages for a chat endpoint, with images and sounds as base64 data."""
        return self.converted(MediaPart.as_openai)

    def as_given(self) -> Any:
        """A fresh copy in the form in which the prompt was given, for a user's function."""
        if self.is_bare:
            return self.media[0].as_given()
        return self.texts[0] if self.is_string else self.converted(MediaPart.as_given)

    def converted(self, convert: Callable[[MediaPart], dict[str, Any]]) -> list[Message]:
        """Fresh messages, with each image or sound converted."""
        messages = json.loads(json.dumps(self.messages))
        for ours, theirs in zip(self.messages, messages, strict=True):
            for place, part in enumerate(_parts(ours)):
                if isinstance(part, MediaPart):
                    theirs["content"][place] = convert(part)
        return messages

    def with_media(self, media: Iterable[Medium]) -> Self:
        """This conversation with other media, in reading order."""
        others = iter(media)
        messages = self.converted(lambda part: MediaPart(next(others), part.options))
        return replace(self, messages=tuple(messages))

    def seams(self, message: int) -> list[int]:
        """Where two parts of a message meet with no white space between them."""
        text = self.texts[message]
        ends = accumulate(len(part.get("text", "")) for part in _parts(self.messages[message]))
        return [end for end in ends if not any(map(str.isspace, text[end - 1 : end + 1]))]

    def text_of(self, span: Span) -> str:
        return self.texts[span.message][span.start : span.end]

    def name_of(self, medium: int) -> str:
        """Such as "image 2": each kind of medium is counted on its own."""
        kinds = [each.kind for each in self.media]
        return f"{kinds[medium]} {kinds[: medium + 1].count(kinds[medium])}"

    def edited(self, edits: Iterable[tuple[Span, str]]) -> Self:
        """This conversation with each of some disjoint spans replaced by a text."""
        by_message: dict[int, list[tuple[Span, str]]] = {}
        for edit in sorted(edits):
            by_message.setdefault(edit[0].message, []).append(edit)
        messages = list(self.messages)
        for index, its_edits in by_message.items():
            content = _edited_content(messages[index]["content"], its_edits)
            messages[index] = messages[index] | {"content": content}
        return replace(self, messages=tuple(messages))


class Variant(NamedTuple):
    """What a model is shown of a prompt when some players are absent."""

    conversation: Conversation
    hidden: tuple[Span, ...] = ()  # still in the text, but masked from attention
    sampling: Sampling | None = None  # how an answer to it is drawn, if not greedily


def _parts(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _edited_content(content: str | list[Any], edits: list[tuple[Span, str]]) -> str | list[Any]:
    if isinstance(content, str):
        return _edited_text(content, 0, edits)
    parts: list[dict[str, Any]] = []
    offset = 0
    for part in content:
        if isinstance(part, MediaPart):
            parts.append(part)
        else:
            end = offset + len(part["text"])
            first = bisect_right(edits, offset, key=lambda edit: edit[0].end)
            own = edits[first : bisect_left(edits, end, key=lambda edit: edit[0].start)]
            parts.append(part | {"text": _edited_text(part["text"], offset, own)})
            offset = end
    return parts


def _edited_text(text: str, offset: int, edits: list[tuple[Span, str]]) -> str:
    """Edit a text that starts at `offset` in its message. A replacement goes where it starts."""
    pieces, cursor = [], 0
    for span, replacement in edits:
        start = span.start - offset
        pieces += [text[cursor : max(start, 0)], replacement if start >= 0 else ""]
        cursor = span.end - offset
    return "".join([*pieces, text[cursor:]])
