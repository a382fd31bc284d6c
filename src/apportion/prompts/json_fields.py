"""The members of JSON text, by their offsets, so that the rest keeps its spelling and layout."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_DECODER = json.JSONDecoder()
_SEPARATOR = re.compile(r"\s*[,:]?\s*")
_COMMA = re.compile(r"\s*,\s*")


class Member(NamedTuple):
    """A key of an object with its value, or an item of an array."""

    key: str | int
    value: Any
    start: int
    value_start: int
    end: int


def decoded(text: str, start: int) -> tuple[Any, int]:
    """The JSON value at `start` and its end; (None, start) if there is none."""
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start


def members(text: str, opening: int) -> Iterator[Member]:
    """Those of the valid object or array whose bracket stands at `opening`."""
    start, number = _past_separator(text, opening + 1), 0
    while text[start] not in "]}":
        key, value_start = number, start
        if text[opening] == "{":
            key, end = decoded(text, start)
            value_start = _past_separator(text, end)
        value, end = _DECODER.raw_decode(text, value_start)
        yield Member(key, value, start, value_start, end)
        start, number = _past_separator(text, end), number + 1


def fields(text: str, depth: float | None = None) -> Iterator[tuple[str, Member, bool]]:
    """Each member's path, such as "rows[0].id", and whether it is the last level to be split.

    There are none unless the whole text is an object or an array. Without a `depth`, a list of
    plain values, such as tags or coordinates, is not split.
    """
    opening = len(text) - len(text.lstrip())
    value, end = decoded(text, opening)
    if not isinstance(value, dict | list) or text[end:].strip():
        return
    levels = [("", members(text, opening))]
    while levels:
        parent, rest = levels[-1]
        if (member := next(rest, None)) is None:
            levels.pop()
            continue
        key = member.key
        path = f"{parent}[{key}]" if isinstance(key, int) else f"{parent}{'.' * bool(parent)}{key}"
        splits = _has_fields(member.value, depth is not None) and len(levels) != depth
        yield path, member, not splits
        if splits:
            levels.append((path, members(text, member.value_start)))


def cuts(text: str, absent: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """What to delete so that the text lacks these members, which are in order, and stays JSON."""
    runs: list[tuple[int, int]] = []
    for start, end in absent:
        is_next = runs and _COMMA.fullmatch(text, runs[-1][1], start)
        runs.append((runs.pop()[0] if is_next else start, end))
    return [_with_comma(text, *run) for run in runs]


def _with_comma(text: str, start: int, end: int) -> tuple[int, int]:
    if following := _COMMA.match(text, end):
        return start, following.end()
    before = start - 1
    while text[before].isspace():
        before -= 1
    return before if text[before] == "," else start, end


def _has_fields(value: Any, splits_plain: bool) -> bool:
    if isinstance(value, list) and not splits_plain:
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict | list) and bool(value)


def _past_separator(text: str, position: int) -> int:
    found = _SEPARATOR.match(text, position)
    return found.end() if found else position
