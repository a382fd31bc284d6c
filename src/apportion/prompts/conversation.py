"""A prompt as messages, and spans of their text.

The text of a message is its content or, where that is a list of parts, the parts' texts end to end.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

from apportion.errors import InputError, choose

ROLES = ("system", "developer", "user", "assistant", "tool")

Message: TypeAlias = dict[str, Any]
Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


class Span(NamedTuple):
    """The characters from `start` up to `end` in the text of one message."""

    message: int
    start: int
    end: int


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    is_string: bool = False  # given as a string, which stands for one user message

    @classmethod
    def of(cls, prompt: Prompt) -> Self:
        """A checked copy of a string or of OpenAI-style messages."""
        if not isinstance(prompt, str | list | tuple) or not prompt:
            raise InputError(
                'prompt must be a text, or a list of messages like {"role": "user", "content": '
                f'"Hello"}}, not {prompt!r:.80}.'
            )
        try:
            data = json.loads(json.dumps(prompt, ensure_ascii=False).encode())
        except (TypeError, ValueError) as error:
            raise InputError(f"prompt must hold only valid text and JSON data: {error}") from error
        if isinstance(data, str):
            return cls(({"role": "user", "content": data},), is_string=True)
        for index, message in enumerate(data):
            _check_message(index, message)
        return cls(tuple(data))

    @cached_property
    def texts(self) -> tuple[str, ...]:
        return tuple(map(_text, self.messages))

    @cached_property
    def as_json(self) -> str:
        return json.dumps(self.as_prompt())

    def as_prompt(self) -> Prompt:
        """The prompt in the form in which it was given."""
        return self.texts[0] if self.is_string else list(self.messages)

    def text_of(self, span: Span) -> str:
        return self.texts[span.message][span.start : span.end]

    def edited(self, edits: Iterable[tuple[Span, str]]) -> Self:
        """This conversation with each of some disjoint spans replaced by a text."""
        by_message: dict[int, list[tuple[Span, str]]] = {}
        for edit in sorted(edits):
            by_message.setdefault(edit[0].message, []).append(edit)
        messages = list(self.messages)
        for index, its_edits in by_message.items():
            content = _edited_content(messages[index]["content"], its_edits)
            messages[index] = messages[index] | {"content": content}
        return type(self)(tuple(messages), self.is_string)


class Variant(NamedTuple):
    """What a model is shown of a prompt when some players are absent."""

    conversation: Conversation
    hidden: tuple[Span, ...] = ()  # still in the text, but masked from attention


def _check_message(index: int, message: object) -> None:
    if not isinstance(message, dict) or "role" not in message:
        raise InputError(
            f'Message {index} is {message!r:.80}. Write it as {{"role": ..., "content": ...}}.'
        )
    choose(f"role (message {index})", message["role"], dict.fromkeys(ROLES))
    content = message.get("content")
    if isinstance(content, str) or (content is None and message.get("tool_calls")):
        return
    if not isinstance(content, list):
        raise InputError(
            f'Message {index} has the content {content!r:.80}. Give it a "content" that is a text '
            "or a list of parts."
        )
    for part in content:
        is_text = isinstance(part, dict) and part.get("type") == "text"
        if not (is_text and isinstance(part.get("text"), str)):
            raise InputError(
                f"Message {index} has the part {part!r:.80}. Only text can be explained: write "
                'each part as {"type": "text", "text": ...}.'
            )


def _text(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _edited_content(content: str | list[Any], edits: list[tuple[Span, str]]) -> str | list[Any]:
    if isinstance(content, str):
        return _edited_text(content, 0, edits)
    parts, offset = [], 0
    for part in content:
        parts.append(part | {"text": _edited_text(part["text"], offset, edits)})
        offset += len(part["text"])
    return parts


def _edited_text(text: str, offset: int, edits: list[tuple[Span, str]]) -> str:
    """Edit a text that starts at `offset` in its message. A replacement goes where it starts."""
    pieces, cursor = [], 0
    for span, replacement in edits:
        start, end = span.start - offset, span.end - offset
        if end > 0 and start < len(text):
            pieces += [text[cursor : max(start, 0)], replacement if start >= 0 else ""]
            cursor = end
    return "".join([*pieces, text[cursor:]])
