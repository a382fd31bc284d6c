"""Which spans of a conversation are players. All other text is present in every coalition."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from operator import index
from typing import Any, NamedTuple, TypeAlias

from apportion.errors import InputError, choose, listing
from apportion.prompts import segments
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import ROLES, Conversation, Span

Splitter: TypeAlias = Callable[[str], Iterable[tuple[int, int]]]
Chosen: TypeAlias = str | tuple[int, int, int]
PlayerChoice: TypeAlias = str | Splitter | Sequence[Chosen] | Mapping[str, Chosen]

# The unit of players that the user chose one by one.
SPANS = "spans"


class Players(NamedTuple):
    unit: str
    spans: tuple[Span, ...]
    labels: tuple[str, ...]


def find_players(
    conversation: Conversation,
    choice: PlayerChoice,
    roles: str | Iterable[str] | None,
    backend: Backend,
) -> Players:
    if isinstance(choice, str) or callable(choice):
        return split_into_players(conversation, choice, _messages(conversation, roles), backend)
    if roles is not None:
        raise InputError("roles does not apply to chosen spans, which fix the players. Drop it.")
    if not isinstance(choice, Iterable) or isinstance(choice, set):
        raise InputError(f"players must be a unit's name or a list of spans, not {choice!r:.80}.")
    chosen = choice.values() if isinstance(choice, Mapping) else choice
    spans = [_as_span(conversation, item) for item in chosen]
    names = list(map(str, choice)) if isinstance(choice, Mapping) else None
    return _checked(conversation, SPANS, spans, names)


def split_into_players(
    conversation: Conversation, unit: str | Splitter, regions: Iterable[Span], backend: Backend
) -> Players:
    """One player for each unit of text inside the regions."""
    splitters: dict[str, Splitter] = {
        "tokens": lambda text: segments.tokens(text, backend.token_offsets(text)),
        "words": segments.words,
        "sentences": segments.Sentences(),
        "paragraphs": segments.paragraphs,
        "messages": segments.whole,
    }
    if isinstance(unit, str):
        name, split = unit, choose("players", unit, splitters)
    else:
        name, split = "sentences" if isinstance(unit, segments.Sentences) else SPANS, unit
    spans = [
        _as_span(conversation, (region.message, region.start + start, region.start + end))
        for region in regions
        for start, end in split(conversation.text_of(region))
    ]
    return _checked(conversation, name, spans)


def find_once(piece: str, texts: Sequence[str], where: str) -> Span:
    """The one place where `piece` stands in the texts."""
    holders = [number for number, text in enumerate(texts) if piece and piece in text]
    if len(holders) == 1:
        start = texts[holders[0]].find(piece)
        if start == texts[holders[0]].rfind(piece):
            return Span(holders[0], start, start + len(piece))
    problem = "occurs more than once" if holders else "does not occur"
    raise InputError(f"{piece!r:.80} {problem} in the {where}. Give its character offsets instead.")


def _messages(conversation: Conversation, roles: str | Iterable[str] | None) -> list[Span]:
    wanted = ROLES if roles is None else [roles] if isinstance(roles, str) else list(roles)
    for role in wanted:
        choose("role", role, dict.fromkeys(ROLES))
    present = [message["role"] for message in conversation.messages]
    if not set(wanted) & set(present):
        raise InputError(
            f"No message has one of the roles {list(wanted)}. Choose from "
            f"{listing(dict.fromkeys(present))}."
        )
    texts = enumerate(conversation.texts)
    return [Span(number, 0, len(text)) for number, text in texts if present[number] in wanted]


def _as_span(conversation: Conversation, item: Any) -> Span:
    texts = conversation.texts
    if isinstance(item, str):
        return find_once(item, texts, "prompt")
    try:
        span = Span(*map(index, item))
    except TypeError as error:
        raise InputError(
            f"A player is (message index, start, end) or a piece of the prompt, not {item!r:.80}."
        ) from error
    if span.message not in range(len(texts)):
        raise InputError(f"The span {tuple(span)} needs a message index below {len(texts)}.")
    if not 0 <= span.start < span.end <= len(texts[span.message]):
        raise InputError(
            f"The span {tuple(span)} needs 0 <= start < end <= {len(texts[span.message])}, the "
            "length of its message."
        )
    return span


def _checked(
    conversation: Conversation, unit: str, spans: list[Span], names: list[str] | None = None
) -> Players:
    if not spans:
        raise InputError("There are no players. Give a prompt with text, or at least one span.")
    for first, second in pairwise(sorted(spans)):
        if first.message == second.message and second.start < first.end:
            raise InputError(
                f"The spans {tuple(first)} and {tuple(second)} overlap. Give each character to at "
                "most one player."
            )
    texts = names or [conversation.text_of(span).strip() or " " for span in spans]
    return Players(unit, tuple(spans), _numbered(texts))


def _numbered(texts: list[str]) -> tuple[str, ...]:
    """Distinct labels: a text that repeats becomes "the", "the (2)" and so on."""
    counts: Counter[str] = Counter()
    labels: dict[str, None] = {}
    for text in texts:
        label = text
        while label in labels:
            counts[text] += 1
            label = f"{text} ({counts[text] + 1})"
        labels[label] = None
    return tuple(labels)
