"""A chat request's fields beside its messages."""

from collections.abc import Mapping
from typing import Any

from apportion.errors import InputError
from apportion.prompts.messages import copied
from apportion.prompts.tools import read_tools

# Servers refuse these in a request without tools.
TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_REFUSED = {
    "system": "Make its text the first message.",
    "functions": 'Give them as "tools".',
    **dict.fromkeys(
        ("api_key", "headers", "extra_headers"),
        "Take it out, since a result and its archive keep the request.",
    ),
}


def read_request(request: Mapping[str, Any], tools: Any) -> dict[str, Any]:
    """A checked copy of all fields but the messages, with `tools` if those were given apart."""
    fields = {name: field for name, field in request.items() if name != "messages"}
    for name in sorted(fields.keys() & _REFUSED):
        raise InputError(f'The request has a "{name}" key. {_REFUSED[name]}')
    if tools is not None and fields.get("tools") is not None:
        raise InputError("Both the request and tools give tools. Drop one of the two.")
    if (tools := fields.get("tools") if tools is None else tools) is not None:
        fields["tools"] = read_tools(tools)
    return copied(fields)


def with_options(options: Mapping[str, Any], request: Mapping[str, Any]) -> dict[str, Any]:
    """What is sent to a server: a model's options and a prompt's request."""
    body = {**options, **request}
    return {
        name: field for name, field in body.items() if body.get("tools") or name not in TOOL_FIELDS
    }
