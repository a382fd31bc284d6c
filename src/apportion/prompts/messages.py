"""Reading a message in any of its usual forms as a checked dict of JSON data."""

import json
import re
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel

from apportion.errors import InputError, choose
from apportion.prompts.media.reading import PART_TYPES, read_part

ROLES = ("system", "developer", "user", "assistant", "tool")
# The last two are the names in OpenAI's Responses API.
TEXT_TYPES = ("text", "input_text", "output_text")
_OPENAI = "openai.types."

Message: TypeAlias = dict[str, Any]


class Form(NamedTuple):
    """How a message was given, where that differs from the dict that it is read as."""

    kind: str = "dict"  # or "tuple", "list", or the "module:name" of a class of the openai library
    role: str | None = None  # as it was spelled
    parts: Sequence[str | None] = ()  # the type of each text part; "str" for a bare one

    @classmethod
    def of(cls, given: Any) -> "Form":
        """Of a message that `read_message` has accepted."""
        message, kind = _as_mapping(given), "dict"
        if isinstance(given, tuple | list):
            kind = "tuple" if isinstance(given, tuple) else "list"
        elif type(given).__module__.startswith(_OPENAI):
            plain = next(base for base in type(given).__mro__ if base.__name__.isidentifier())
            kind = f"{plain.__module__}:{plain.__name__}"
        role, content = message["role"], message.get("content")
        given_parts = () if isinstance(content, str | None) else content
        types = ("str" if isinstance(part, str) else part["type"] for part in given_parts)
        parts = tuple(name if name in ("str", *TEXT_TYPES[1:]) else None for name in types)
        return cls(kind, None if role in ROLES else role, parts if any(parts) else ())

    def restored(self, message: Message) -> Any:
        message = message | {"role": self.role or message["role"]}
        if self.parts:
            message["content"] = [
                part["text"] if name == "str" else part | {"type": name or part["type"]}
                for part, name in zip(message["content"], self.parts, strict=True)
            ]
        if self.kind in ("tuple", "list"):
            pair = message["role"], message["content"]
            return pair if self.kind == "tuple" else list(pair)
        is_openai = re.fullmatch(rf"{re.escape(_OPENAI)}[a-z_.]+:\w+", self.kind)
        return resolve_name(self.kind).model_construct(**message) if is_openai else message


def read_message(index: int, given: object) -> Message:
    """A copy of a dict, a (role, content) pair or a message object of the openai library."""
    message = _as_mapping(given)
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(
            f'Message {index} is {given!r:.80}. Write it as {{"role": ..., "content": ...}}.'
        )
    message = {**message, "role": message["role"].strip().lower()}
    choose(f"role (message {index})", message["role"], dict.fromkeys(ROLES))
    content = message.get("content")
    if isinstance(content, list | tuple | np.ndarray):
        parts = [_read_part(index, part) for part in content]
        return copied(message | {"content": None}) | {"content": parts}
    if isinstance(content, str):
        return copied(message)
    if content is None:
        message = copied(message)
        if any(map(message.get, ("tool_calls", "function_call", "refusal"))):
            return message
    raise InputError(
        f'Message {index} has the content {content!r:.80}. Give it a "content" that is a text or '
        "a list of parts."
    )


def copied(data: Any) -> Any:
    try:
        return json.loads(json.dumps(data, ensure_ascii=False, default=_as_plain).encode())
    except (TypeError, ValueError) as error:
        raise InputError(f"prompt must hold only valid text and JSON data: {error}") from error


def _as_mapping(given: Any) -> Any:
    if isinstance(given, tuple | list) and len(given) == 2:
        return {"role": given[0], "content": given[1]}
    return _as_plain(given) if isinstance(given, BaseModel) else given


def _as_plain(item: object) -> Any:
    if isinstance(item, BaseModel):
        return item.model_dump(mode="json", exclude_none=True)
    if isinstance(item, np.ndarray | np.generic):  # as pandas reads a list from Parquet
        return item.tolist()
    raise TypeError(f"it holds a {type(item).__name__}")


def _read_part(index: int, part: Any) -> dict[str, Any]:
    if isinstance(part, str):
        part = {"type": "text", "text": part}
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in PART_TYPES:
        return read_part(part)
    if not (kind in TEXT_TYPES and isinstance(part.get("text"), str)):
        raise InputError(
            f"Message {index} has the part {part!r:.80}. Only text, images and audio can be "
            'explained: write {"type": "text", "text": ...} or {"type": "image", "path": ...}.'
        )
    return copied(part | {"type": "text"})
