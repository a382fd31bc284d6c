"""A prompt as messages, spans of their text, and patches of their images and sounds.

The text of a message is its content or, where that is a list of parts, the parts' texts end to end.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from os import PathLike
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from PIL.Image import Image

from apportion.errors import InputError
from apportion.prompts.media.medium import MediaPart, Medium
from apportion.prompts.media.reading import bare_part, read_part
from apportion.prompts.messages import Form, Message, copied, read_message
from apportion.prompts.requests import read_request
from apportion.prompts.sampling import Sampling

BareMedium: TypeAlias = Image | np.ndarray | tuple[np.ndarray, int] | PathLike[str]
Prompt: TypeAlias = str | Sequence[Any] | Mapping[str, Any] | BareMedium
# The keys of a pair of texts, which become the roles of its two messages.
PAIRS = ("text", "text_pair"), ("question", "context"), ("premise", "hypothesis")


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


class Element(NamedTuple):
    """What is removed whole. The offsets are those of its text; a tool or a call has none."""

    message: int  # -1 for a tool
    start: int
    end: int
    kind: Literal["turn", "tool", "call", "field"]
    number: int  # of a tool, or of a call in its message


Part: TypeAlias = Span | Patch | Element


class JoinedParts(NamedTuple):
    """Parts that are present or absent together. Its own place is that of the first."""

    message: int
    start: int
    end: int
    parts: tuple[Span | Element, ...]


Place: TypeAlias = Part | JoinedParts


def parts_of(place: Place) -> tuple[Part, ...]:
    return place.parts if isinstance(place, JoinedParts) else (place,)


def in_reading_order(places: Sequence[Place]) -> list[tuple[Part, int]]:
    """Every part of these players, with its player's position."""
    parts = [(part, player) for player, place in enumerate(places) for part in parts_of(place)]
    return sorted(parts, key=lambda pair: pair[0][:3])


def stored_place(fields: Sequence[Any]) -> Place:
    """A place from a manifest, which keeps only the fields of each."""
    kind: Any = {len(each._fields): each for each in (Span, JoinedParts, Element, Patch)}[
        len(fields)
    ]
    if len(fields) == len(JoinedParts._fields):
        fields = *fields[:3], tuple(map(stored_place, fields[3]))
    return kind(*fields)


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
    request: dict[str, Any] | None = None  # a chat request's other fields, such as its tools
    forms: tuple[Form, ...] = ()  # of each message, if any was not given as a plain dict

    @classmethod
    def of(cls, prompt: Prompt, tools: Iterable[Any] | None = None) -> Self:
        """A checked copy of a string, OpenAI-style messages or a request, an image or a sound."""
        is_request = isinstance(prompt, Mapping) and "messages" in prompt
        if is_request or tools is not None:
            given: Any = prompt if is_request else {"messages": prompt}
            fields = read_request(given, tools)
            return replace(
                cls.of(given["messages"]), is_string=False, is_bare=False, request=fields
            )
        if part := bare_part(prompt):
            return cls(({"role": "user", "content": [read_part(part)]},), is_bare=True)
        for keys in PAIRS:
            if isinstance(prompt, Mapping) and prompt.keys() == set(keys):
                if not all(isinstance(prompt[key], str) for key in keys):
                    raise InputError(f"A pair holds two texts, not {prompt!r:.80}.")
                return cls(tuple({"role": key, "content": copied(prompt[key])} for key in keys))
        if isinstance(prompt, np.ndarray) and prompt.dtype == object:
            prompt = prompt.tolist()  # as pandas reads a list from Parquet
        if isinstance(prompt, str) and not prompt:
            raise InputError("The prompt is empty, so it has no parts to explain. Give it a text.")
        if not isinstance(prompt, str | list | tuple) or not prompt:
            raise InputError(
                'prompt must be a text, or a list of messages like {"role": "user", "content": '
                '"Hello"}, or a request with "messages", or a pair like {"text": ..., '
                '"text_pair": ...}, or an image, or a sound as (samples, rate), '
                f"not {prompt!r:.80}."
            )
        if isinstance(prompt, str):
            return cls(({"role": "user", "content": copied(prompt)},), is_string=True)
        messages = tuple(read_message(index, message) for index, message in enumerate(prompt))
        forms = tuple(map(Form.of, prompt))
        return cls(messages, forms=forms if set(forms) != {Form()} else ())

    @property
    def is_pair(self) -> bool:
        return tuple(message["role"] for message in self.messages) in PAIRS

    @property
    def form(self) -> str:
        """How the prompt was given, in words."""
        forms = {"a text": self.is_string, "a pair": self.is_pair, "a medium": self.is_bare}
        return next(filter(forms.get, forms), "a list of messages")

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
    def tools(self) -> list[dict[str, Any]]:
        return (self.request or {}).get("tools") or []

    def tool_text(self, number: int) -> str:
        tool = self.tools[number]
        return json.dumps(tool.get("function") or tool, ensure_ascii=False)

    def with_only(self, fields: Iterable[str]) -> tuple[Self, list[str]]:
        """This conversation with only these fields of its request, and the names of the others."""
        given = {
            name: field for name, field in (self.request or {}).items() if field not in (None, [])
        }
        kept = {name: given.pop(name) for name in fields if name in given}
        return replace(self, request=kept or None), list(given)

    def without_tools(self, *numbers: int) -> Self:
        if not (numbers and self.request):
            return self
        kept = [tool for number, tool in enumerate(self.tools) if number not in numbers]
        return replace(self, request=self.request | {"tools": kept})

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
        """The string, messages or request. As JSON, a medium is only its kind and fingerprint."""
        if self.request is not None:
            return {"messages": list(self.messages), **self.request}
        if self.is_pair:
            return {message["role"]: message["content"] for message in self.messages}
        return "".join(self.texts) if self.is_string else list(self.messages)

    def as_request(self) -> dict[str, Any]:
        """A fresh request for a chat endpoint, with images and sounds as base64 data."""
        return (self.request or {}) | {"messages": self.or_blank().converted(MediaPart.as_openai)}

    def or_blank(self) -> Self:
        """Templates and servers need a message, so an empty one stands for none."""
        return self if self.messages else replace(self, messages=({"role": "user", "content": ""},))

    def as_given(self) -> Any:
        """A fresh copy in the form in which the prompt was given, for a user's function."""
        if self.is_bare:
            return self.media[0].as_given()
        if self.is_string or self.is_pair:
            return self.as_prompt()
        messages = self.converted(MediaPart.as_given)
        if self.forms:
            messages = list(map(Form.restored, self.forms, messages))
        return messages if self.request is None else {"messages": messages, **copied(self.request)}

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
    # What is left of `Answer.place`: () if nothing is, and None if it has not moved.
    place: Span | tuple[()] | None = None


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
