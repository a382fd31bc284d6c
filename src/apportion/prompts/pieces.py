"""A conversation's text, cut where its players begin and end."""

from collections.abc import Sequence
from typing import NamedTuple

from apportion.prompts.conversation import Conversation, Element, Place, in_reading_order
from apportion.prompts.elements import BEFORE_MESSAGES
from apportion.prompts.tools import call_text


class Section(NamedTuple):
    """A message, or the tool definitions."""

    message: int
    speaker: str
    pieces: list[tuple[str, int | None]]  # each with its player's position or None


def cut_at_players(conversation: Conversation, places: Sequence[Place]) -> list[Section]:
    texts = conversation.texts
    pieces: list[list[tuple[str, int | None]]] = [[] for _ in texts]
    cursors, owners = [0] * len(texts), {}
    for part, player in in_reading_order(places):
        message, start, end = part[:3]
        if isinstance(part, Element):
            owners[part.kind, message, part.number] = player
        if start < end:
            text = texts[message]
            pieces[message] += [(text[cursors[message] : start], None), (text[start:end], player)]
            cursors[message] = end
    for own, text, cursor in zip(pieces, texts, cursors, strict=True):
        own.append((text[cursor:], None))
    for message, number in conversation.tool_calls:
        call = call_text(conversation.messages[message]["tool_calls"][number])
        owner = owners.get(("call", message, number), owners.get(("turn", message, 0)))
        pieces[message] += [("\n" * bool(number or texts[message]), None), (call, owner)]
    tools: list[tuple[str, int | None]] = []
    for number in range(len(conversation.tools)):
        owner = owners.get(("tool", BEFORE_MESSAGES, number))
        tools += [("\n" * bool(number), None), (conversation.tool_text(number), owner)]
    roles = ["prompt"] if conversation.is_string else [m["role"] for m in conversation.messages]
    sections = list(map(Section, range(len(texts)), roles, pieces))
    return [Section(BEFORE_MESSAGES, "tools", tools)] * bool(tools) + sections
