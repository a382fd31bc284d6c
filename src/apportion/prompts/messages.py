"""Reading a message in any of its usual forms as a checked dict of JSON data."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from pydantic import BaseModel

from apportion.errors import InputError, choose
from apportion.prompts.media.reading import PART_TYPES, read_part

ROLES = ("system", "developer", "user", "assistant", "tool")
# The last two are the names in OpenAI's Responses API.
TEXT_TYPES = ("text", "input_text", "output_text")

Message: TypeAlias = dict[str, Any]


def read_message(index: int, given: object) -> Message:
    """A copy of a dict, a (role, content) pair or a message object of the openai library."""
    message = _as_plain(given) if isinstance(given, BaseModel) else given
    if isinstance(message, tuple | list) and len(message) == 2:
        message = {"role": message[0], "content": message[1]}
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
