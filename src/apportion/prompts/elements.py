"""Players that are removed whole: turns, tool definitions, tool calls and the fields of JSON."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from math import inf
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

from apportion.errors import InputError, listing
from apportion.prompts import json_fields
from apportion.prompts.conversation import Conversation, Element, Place, Span, parts_of
from apportion.prompts.tools import call_text, name_of

# The message number of a tool definition, which templates write before all messages.
BEFORE_MESSAGES = -1


class Choosable(NamedTuple):
    """A player that a selection offers."""

    keys: tuple[Any, ...]  # what a user may call it
    label: str
    parts: tuple[Element, ...]


class Selection(ABC):
    """As `players`, each chosen element is a player. In a list or dict, together they are one."""

    name: ClassVar[str]
    chosen: tuple[Any, ...]

    @abstractmethod
    def _candidates(self, conversation: Conversation) -> Iterator[Choosable]: ...

    def find(self, conversation: Conversation) -> list[Choosable]:
        offered = list(self._candidates(conversation))
        if not offered:
            raise InputError(f"The prompt has no {self.name}. {_WHERE[self.name]}")
        found = [] if self.chosen else offered
        for key in self.chosen:
            if not (own := [candidate for candidate in offered if key in candidate.keys]):
                known = listing(dict.fromkeys(candidate.keys[0] for candidate in offered))
                raise InputError(f"{key!r} is none of the {self.name}. Choose from {known}.")
            found += own
        return found

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.chosen))})"


class Turns(Selection):
    """Whole messages as `players`. An absent one is removed with its role, and leaves no gap.

    Parameters
    ----------
    *messages : int
        Their positions, which may count from the end. By default every message is a player,
        except that a message with tool calls and their results are one.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Turns
    >>> chat = [("user", "Peru?"), ("assistant", "Lima"), ("user", "Chile?")]
    >>> def count(chats):
    ...     return [len(chat) for chat in chats]
    >>> ap.explain_prompt(count, chat, players={"example": Turns(0, 1)}).values
    array([2.])
    """

    name = "turns"

    def __init__(self, *messages: int) -> None:
        if not all(isinstance(number, Integral) for number in messages):
            raise InputError(f"Turns takes positions of messages, as in Turns(1, 2): {messages}.")
        self.chosen = messages

    def _candidates(self, conversation: Conversation) -> Iterator[Choosable]:
        # Servers refuse a call without its result, and a result without its call.
        callers = {} if self.chosen else _callers(conversation)
        turns: dict[int, list[Element]] = {}
        for number in range(count := len(conversation.messages)):
            first = callers[number][0] if number in callers else number
            turns.setdefault(first, []).append(_turn(conversation, number))
        for number, parts in turns.items():
            label = f"{conversation.messages[number]['role']}: {text_of(conversation, parts[0])}"
            yield Choosable((number, number - count), label.strip(), tuple(parts))


class Tools(Selection):
    """Tool definitions as `players`. An absent one is left out of the list of tools.

    Parameters
    ----------
    *names : str
        The tools' names. By default all.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Tools
    >>> tools = [{"type": "function", "function": {"name": n}} for n in ("read", "send", "add")]
    >>> def count(requests):
    ...     return [len(request["tools"]) for request in requests]
    >>> players = {"mail": Tools("read", "send"), "sums": Tools("add")}
    >>> ap.explain_prompt(count, "Tell Bo.", tools=tools, players=players).values
    array([2., 1.])
    """

    name = "tools"

    def __init__(self, *names: str) -> None:
        self.chosen = names

    def _candidates(self, conversation: Conversation) -> Iterator[Choosable]:
        if isinstance((conversation.request or {}).get("tool_choice"), dict):
            raise InputError("tool_choice names a tool, which then cannot be absent. Drop it.")
        for number, name in enumerate(map(name_of, conversation.tools)):
            yield Choosable((name,), name, (Element(BEFORE_MESSAGES, 0, 0, "tool", number),))


class Calls(Selection):
    """Earlier tool calls as `players`. An absent one is removed together with its result.

    Parameters
    ----------
    *calls : str
        A call's id, or a tool's name for all calls of it. By default all.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Calls
    >>> call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    >>> chat = [("user", "Rain?"), {"role": "assistant", "tool_calls": [call]}, ("tool", "Yes")]
    >>> def count(chats):
    ...     return [len(chat) for chat in chats]
    >>> result = ap.explain_prompt(count, chat, players=Calls("look"))
    >>> result.players, result.values
    (('look({})',), array([2.]))
    """

    name = "calls"

    def __init__(self, *calls: str) -> None:
        self.chosen = calls

    def _candidates(self, conversation: Conversation) -> Iterator[Choosable]:
        results: dict[tuple[int, int], list[Element]] = {}
        for number, caller in _callers(conversation).items():
            results.setdefault(caller, []).append(_turn(conversation, number))
        for message, number in conversation.tool_calls:
            call = conversation.messages[message]["tool_calls"][number]
            end = len(conversation.texts[message])
            parts = Element(message, end, end, "call", number), *results.get((message, number), ())
            yield Choosable((name_of(call), call.get("id")), call_text(call), parts)


class Fields(Selection):
    """The fields of messages that are JSON, such as tools' results, as `players`.

    An absent field loses its key, its value and a comma. The other characters stay as they are.

    Parameters
    ----------
    *paths : str
        Such as "city" or "rows[0].id", at any depth. By default all fields that hold no others,
        where a list of plain values is one.
    depth : int, optional
        Without `paths`, the deepest level that is split: with 1, each top-level key is a player.
        Down to there, the items of any list are fields.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Fields
    >>> text = '{"rows": [{"id": 7, "tags": ["a"]}], "more": false}'
    >>> ap.explain_prompt(list, text, players=Fields()).players
    ('rows[0].id', 'rows[0].tags', 'more')
    >>> ap.explain_prompt(list, text, players=Fields(depth=2)).players
    ('rows[0]', 'more')
    """

    name = "fields"

    def __init__(self, *paths: str, depth: int | None = None) -> None:
        if depth is not None and (paths or not isinstance(depth, Integral) or depth < 1):
            raise InputError(f"depth must be a positive integer, without paths, not {depth!r}.")
        self.chosen, self.depth = paths, depth

    def _candidates(self, conversation: Conversation) -> Iterator[Choosable]:
        for number, text in enumerate(conversation.texts):
            for path, member, is_last in json_fields.fields(
                text, inf if self.chosen else self.depth
            ):
                if is_last or self.chosen:
                    field = Element(number, member.start, member.end, "field", 0)
                    yield Choosable((path,), path, (field,))


SELECTIONS = {kind.name: kind() for kind in (Turns, Tools, Calls, Fields)}
_WHERE = {
    "tools": 'Pass tools=, or a request with "tools". Those of a model\'s options are fixed.',
    "calls": 'They are the "tool_calls" of earlier messages.',
    "fields": "A message has them if its whole text is a JSON object or array.",
}


def text_of(conversation: Conversation, place: Place) -> str:
    """The text of a player, with a line for each of its parts and calls."""
    lines = []
    for part in parts_of(place):
        kind, number = part[3:] if isinstance(part, Element) else ("", 0)
        if kind == "tool":
            lines.append(conversation.tool_text(number))
            continue
        calls = conversation.messages[part.message].get("tool_calls") or []
        own = calls if kind == "turn" else calls[number : number + (kind == "call")]
        lines += [conversation.text_of(Span(*part[:3])), *map(call_text, own)]
    return "\n".join(filter(None, lines))


def field_cuts(conversation: Conversation, absent: Sequence[Element]) -> Iterator[Span]:
    """The characters that go with the absent fields, which are in reading order."""
    fields = (element for element in absent if element.kind == "field")
    for message, own in groupby(fields, lambda field: field.message):
        bounds = json_fields.cuts(conversation.texts[message], [field[1:3] for field in own])
        yield from (Span(message, start, end) for start, end in bounds)


def without(conversation: Conversation, absent: Sequence[Element]) -> Conversation:
    """The conversation without these turns, tools and calls. A message that had only calls goes."""
    gone = {(element.kind, element.message, element.number) for element in absent}
    kept = {}
    for number, message in enumerate(conversation.messages):
        calls = message.get("tool_calls") or []
        left = [call for k, call in enumerate(calls) if ("call", number, k) not in gone]
        if ("turn", number, 0) in gone or (calls and not left and not message.get("content")):
            continue
        kept[number] = message | {"tool_calls": left} if left else message
        if calls and not left:
            kept[number] = {key: field for key, field in message.items() if key != "tool_calls"}
    forms = tuple(form for number, form in enumerate(conversation.forms) if number in kept)
    tools = (number for kind, _, number in gone if kind == "tool")
    return replace(conversation, messages=tuple(kept.values()), forms=forms).without_tools(*tools)


def _turn(conversation: Conversation, number: int) -> Element:
    return Element(number, 0, len(conversation.texts[number]), "turn", 0)


def _callers(conversation: Conversation) -> dict[int, tuple[int, int]]:
    """By the number of a result: its call, found by its id or else in order."""
    callers = {}
    waiting: list[tuple[Any, tuple[int, int]]] = []
    for number, message in enumerate(conversation.messages):
        if calls := message.get("tool_calls"):
            if not all(isinstance(call, dict) for call in calls):
                raise InputError(f'The "tool_calls" of message {number} must be a list of dicts.')
            waiting = [(call.get("id"), (number, k)) for k, call in enumerate(calls)]
        elif message["role"] == "tool" and waiting:
            ids, own = [key for key, _ in waiting], message.get("tool_call_id")
            callers[number] = waiting.pop(ids.index(own) if own in ids else 0)[1]
    return callers
