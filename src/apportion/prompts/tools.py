"""Tool definitions and tool calls as data, and the calls that a text spells."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from apportion.errors import InputError, listing
from apportion.prompts.extras import require
from apportion.prompts.json_fields import decoded, members
from apportion.prompts.messages import Message, copied

# Templates may insist on an id, and Mistral's on one of nine letters and digits.
_CALL_ID = "call{:05}"
_STARTS = re.compile(
    r"<function=(?P<tagged>[^<>]+)>(?P<body>.*?)</function>"  # Qwen3-Coder
    r"|(?<![\w.-])(?P<name>[\w.-]+)(?:\(|\[ARGS\])(?=[{)])"  # ours, and Mistral's
    r"|(?=\{)",
    re.DOTALL,
)
_PARAMETER = re.compile(r"<parameter=([^<>]+)>\s*(.*?)\s*</parameter>", re.DOTALL)


class WrittenArgument(NamedTuple):
    value: Any
    start: int
    end: int


class WrittenCall(NamedTuple):
    name: str | None  # None where the text has only the arguments
    arguments: dict[str, WrittenArgument]


def read_tools(tools: Any) -> list[dict[str, Any]]:
    """A copy as JSON data. A Python function is described as transformers describes it."""
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
        raise InputError(f"tools must be a list of tool definitions, not {tools!r:.80}.")
    found = copied([_schema(tool) if callable(tool) else tool for tool in tools])
    for number, tool in enumerate(found):
        if not (isinstance(tool, dict) and name_of(tool)):
            raise InputError(
                f'Tool {number} is {tool!r:.80}. Write it as {{"type": "function", "function": '
                '{"name": ..., "description": ..., "parameters": ...}}.'
            )
    return found


def name_of(item: Mapping[str, Any]) -> str:
    """Of a tool or a call. A provider's own tool, such as its web search, has only a type."""
    return str(_inner(item).get("name") or item.get("type") or "")


def call_text(call: object) -> str:
    """Such as `send({"to": "Bo"})`."""
    return f"{name_of(call)}({_arguments_text(call)})" if isinstance(call, Mapping) else str(call)


def reply_text(message: Mapping[str, Any]) -> str:
    """An assistant's message as a text, with a line for each call."""
    calls = map(call_text, message.get("tool_calls") or ())
    return "\n".join(filter(None, [message.get("content"), message.get("refusal"), *calls]))


def read_reply(given: object) -> Message | None:
    """An assistant's message from one, a chat completion, a call or a list of calls; else None."""
    items = given if isinstance(given, list | tuple) else [given]
    if not (items and all(isinstance(item, Mapping | BaseModel) for item in items)):
        return None
    match data := copied(given):
        case {"choices": [{"message": dict(only)}]}:
            data = only
    is_message = isinstance(data, dict) and data.keys() & {"content", "tool_calls"}
    message = data if is_message else {"tool_calls": data if isinstance(data, list) else [data]}
    content, calls = message.get("content") or message.get("refusal"), message.get("tool_calls")
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        # Anthropic's calls are parts of the content. Reasoning is a part without a "text".
        calls = calls or [part for part in content if part.get("type") == "tool_use"]
        content = "".join(str(part.get("text", "")) for part in content)
    if not isinstance(content, str | None):
        return None
    reply: Message = {"role": "assistant", "content": content or ""}
    for number, call in enumerate(calls or ()):
        if not (isinstance(call, dict) and _inner(call).get("name")):
            return None
        function = {"name": name_of(call), "arguments": _arguments_text(call) or "{}"}
        marks = {"id": call.get("id") or _CALL_ID.format(number), "type": "function"}
        reply.setdefault("tool_calls", []).append(marks | {"function": function})
    return reply


def calls_in(text: str) -> Iterator[WrittenCall]:
    """The calls that a text spells as name({...}), as JSON with a "name", or in tags."""
    position = 0
    while position < len(text) and (found := _STARTS.search(text, position)):
        start, name = found.end(), found["name"]
        if found["tagged"]:
            tags = _PARAMETER.finditer(text, *found.span("body"))
            arguments = {tag[1]: WrittenArgument(tag[2], *tag.span(2)) for tag in tags}
            yield WrittenCall(found["tagged"], arguments)
            position = start
            continue
        data, end = decoded(text, start)
        position = max(end, start + 1)
        if isinstance(data, dict):
            own = _arguments_at(text, start)
            inner = own.get("arguments") or own.get("parameters")
            if not name and "name" in data and inner and isinstance(inner.value, dict):
                name, own = str(data["name"]), _arguments_at(text, inner.start)
            yield WrittenCall(name, own)
        elif name:
            yield WrittenCall(name, {})


def find_argument(text: str, name: str) -> tuple[WrittenCall, WrittenArgument]:
    """The one call in a response that has this argument, and its value."""
    calls = list(calls_in(text))
    having = [call for call in calls if name in call.arguments]
    if len(having) == 1:
        return having[0], having[0].arguments[name]
    known = dict.fromkeys(key for call in calls for key in call.arguments)
    problem = f"{len(having)} calls with the argument {name!r}"
    remedy = f"Choose from {listing(known)}, or give" if known and not having else "Give"
    raise InputError(f"The response {text!r:.80} has {problem}. {remedy} a span of it instead.")


def _arguments_at(text: str, opening: int) -> dict[str, WrittenArgument]:
    found = members(text, opening)
    return {str(m.key): WrittenArgument(m.value, m.value_start, m.end) for m in found}


def _arguments_text(call: Mapping[str, Any]) -> str:
    inner = _inner(call)
    # Anthropic's key, and LangChain's.
    given = next((inner[key] for key in ("arguments", "input", "args") if key in inner), None)
    return given or "" if isinstance(given, str | None) else json.dumps(given, ensure_ascii=False)


def _inner(item: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = item.get("function") or item.get("custom")
    return inner if isinstance(inner, Mapping) else item


def _schema(function: Any) -> dict[str, Any]:
    schemas = require("transformers.utils.chat_template_utils")
    try:
        return schemas.get_json_schema(function)
    except (schemas.DocstringParsingException, schemas.TypeHintParsingException) as error:
        raise InputError(f"A function needs type hints and a docstring: {error}") from error
