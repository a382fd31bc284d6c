"""Which parts of a conversation are players. All others are present in every coalition."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from operator import index
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from apportion.core.manifest import fingerprint
from apportion.errors import InputError, choose, listing
from apportion.prompts import segments
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import (
    Conversation,
    Element,
    JoinedParts,
    Patch,
    Place,
    Span,
    parts_of,
)
from apportion.prompts.elements import SELECTIONS, Selection, text_of
from apportion.prompts.media.speech import SpokenWords
from apportion.prompts.media.units import Grid, Superpixels, Unit, WholeImage, WholeSound, Windows
from apportion.prompts.messages import ROLES
from apportion.prompts.modalities import by_modality

Splitter: TypeAlias = Callable[[str], Iterable[tuple[int, int]]]
PlayerChoice: TypeAlias = str | Unit | Selection | Splitter | Sequence[Any] | Mapping[str, Any]

# The unit of players that the user chose one by one.
SPANS = "spans"
_UNITS: dict[str, Unit | None] = {
    **dict.fromkeys(("tokens", "words", "sentences", "lines", "paragraphs", "messages")),
    **dict.fromkeys(SELECTIONS),
    **{
        unit.name: unit
        for unit in (Grid(), Superpixels(), WholeImage(), Windows(), SpokenWords(), WholeSound())
    },
}
_DEFAULT_UNITS = {"image": Grid(), "audio": Windows()}


class Players(NamedTuple):
    """Those of the text come first, and then those of each medium in turn."""

    unit: str  # of the text, if that has players
    spans: tuple[Place, ...]
    labels: tuple[str, ...]
    layouts: Mapping[int, np.ndarray] = MappingProxyType({})  # by the number of a medium


def find_players(
    conversation: Conversation,
    choice: PlayerChoice | None,
    roles: str | Iterable[str] | None,
    backend: Backend,
) -> Players:
    roles = roles if roles is None or isinstance(roles, str) else list(roles)
    messages = _messages(conversation, roles)
    choice, selections = _split_off_selections(choice)
    has_text = any(conversation.text_of(span).strip() for span in messages)
    open_to = {span.message for span in messages}
    media = {n: a for n, a in enumerate(conversation.attachments) if a.message in open_to}
    kinds = {attachment.medium.kind for attachment in media.values()}
    choices: dict[str, Any] = {}
    if choice is None and not selections:
        choices = {kind: _DEFAULT_UNITS[kind] for kind in sorted(kinds)}
        choices |= {"text": "sentences"} if has_text or not kinds else {}
    elif isinstance(choice, str) and choice == "words" and "audio" in kinds and not has_text:
        choices = {"audio": SpokenWords()}
    elif choice is not None:
        choices = by_modality("players", choice, conversation, _UNITS)
    text, more = _split_off_selections(choices.pop("text", None))
    found = _selected(conversation, selections + more, None if roles is None else open_to)
    if roles is not None and found.unit == "tools" and text is None and not choices:
        raise InputError("roles does not apply to tools, which are in no message. Drop it.")
    if text is not None:
        found = _with_text(found, conversation, text, roles, backend)
    spans, names, layouts = list(found.spans), list(found.labels), {}
    units: dict[int, Unit] = {}
    for kind, chosen in choices.items():
        numbers = [n for n, attachment in media.items() if attachment.medium.kind == kind]
        each = chosen if isinstance(chosen, list) else [chosen] * max(1, len(numbers))
        if len(each) != len(numbers):
            raise InputError(
                f"players has {len(each)} choice(s) for {kind}, and the messages that may hold "
                f"players have {len(numbers)} such part(s). Change players or roles."
            )
        units |= {number: unit for number, unit in zip(numbers, each, strict=True) if unit}
    for number, unit in sorted(units.items()):
        message, offset, medium = media[number]
        layouts[number], pieces = unit.divide(medium, backend)
        key = fingerprint(layouts[number])
        spans += [Patch(message, offset, offset, number, i, key) for i in range(len(pieces))]
        prefix = f"{conversation.name_of(number)}: " * (len(conversation.media) > 1)
        names += [prefix + piece for piece in pieces]
    if not spans:
        raise InputError("There are no players. Choose a unit for at least one modality.")
    _check_disjoint(spans)
    unit_name = found.unit or " + ".join(dict.fromkeys(unit.name for unit in units.values()))
    return Players(unit_name, tuple(spans), _numbered(names), layouts)


def _split_off_selections(choice: Any) -> tuple[Any, list[Selection]]:
    """What else is chosen, and the selections in such as "tools+sentences"."""
    if isinstance(choice, Selection):
        return None, [choice]
    if not isinstance(choice, str):
        return choice, []
    names = [name.strip() for name in choice.split("+")]
    rest = [name for name in names if name not in SELECTIONS]
    return "+".join(rest) if rest else None, [SELECTIONS[n] for n in names if n in SELECTIONS]


def _selected(
    conversation: Conversation, selections: list[Selection], open_to: set[int] | None
) -> Players:
    """`open_to` are the messages of the chosen roles. Tools have no role."""
    found = [
        candidate
        for selection in selections
        for candidate in selection.find(conversation)
        if open_to is None or any(p.kind == "tool" or p.message in open_to for p in candidate.parts)
    ]
    places = tuple(_joined(candidate.parts) for candidate in found)
    unit = " + ".join(selection.name for selection in selections)
    return Players(unit, places, tuple(candidate.label for candidate in found))


def _with_text(
    found: Players,
    conversation: Conversation,
    choice: Any,
    roles: str | Iterable[str] | None,
    backend: Backend,
) -> Players:
    """`found` and the players of the text, in the messages whose text `found` leaves alone."""
    if isinstance(choice, str) or callable(choice):
        parts = [part for place in found.spans for part in parts_of(place)]
        taken = {part.message for part in parts if part.start < part.end}
        regions = [span for span in _messages(conversation, roles) if span.message not in taken]
        if taken and not any(span.end for span in regions):
            raise InputError(
                f"The {found.unit} hold all of the text. Drop {choice!r} from players."
            )
        if choice != "messages":
            regions = [run for region in regions for run in _runs(conversation, region, choice)]
        own = split_into_players(conversation, choice, regions, backend)
        return Players(own.unit, found.spans + own.spans, found.labels + own.labels)
    if roles is not None:
        raise InputError("roles does not apply to chosen spans, which fix the players. Drop it.")
    if not isinstance(choice, Iterable) or isinstance(choice, set):
        raise InputError(f"players must be a unit's name or a list of spans, not {choice!r:.80}.")
    chosen = choice.values() if isinstance(choice, Mapping) else choice
    spans = [_joined(_as_parts(conversation, item)) for item in chosen]
    names = list(map(str, choice)) if isinstance(choice, Mapping) else None
    return _checked(conversation, SPANS, spans, names)


def split_into_players(
    conversation: Conversation,
    unit: str | Splitter,
    regions: Iterable[Span],
    backend: Backend,
    whole: str = "messages",
) -> Players:
    """One player for each unit of text inside the regions. The unit `whole` is a region."""
    splitters: dict[str, Splitter] = {
        "tokens": lambda text: segments.tokens(text, backend.token_offsets(text)),
        "words": segments.words,
        "sentences": segments.Sentences(),
        "lines": segments.lines,
        "paragraphs": segments.paragraphs,
        whole: segments.whole,
    }
    if isinstance(unit, str):
        name, split = unit, choose("players", unit, splitters)
    elif callable(unit):
        name, split = "sentences" if isinstance(unit, segments.Sentences) else SPANS, unit
    else:
        raise InputError(f"players must be a unit's name or a function, not {unit!r:.80}.")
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
    present = [message["role"] for message in conversation.messages]
    known = present if conversation.is_pair else ROLES
    wanted = known if roles is None else [roles] if isinstance(roles, str) else list(roles)
    for role in wanted:
        choose("role", role, dict.fromkeys(known))
    if not set(wanted) & set(present):
        raise InputError(
            f"No message has one of the roles {list(wanted)}. Choose from "
            f"{listing(dict.fromkeys(present))}."
        )
    texts = enumerate(conversation.texts)
    return [Span(number, 0, len(text)) for number, text in texts if present[number] in wanted]


def _runs(conversation: Conversation, message: Span, unit: str | Splitter) -> list[Span]:
    """No unit runs across an image or a sound, nor do two parts' words merge into one."""
    cuts = {a.offset for a in conversation.attachments if a.message == message.message}
    if unit in ("words", "sentences", "lines", "paragraphs") or isinstance(
        unit, segments.Sentences
    ):
        cuts.update(conversation.seams(message.message))
    edges = sorted({message.start, *cuts, message.end})
    return [Span(message.message, start, end) for start, end in pairwise(edges)]


def _as_parts(conversation: Conversation, item: Any) -> list[Span | Element]:
    """A chosen player is a span, a piece of the prompt, a selection, or a list of those."""
    if isinstance(item, Selection):
        return [part for candidate in item.find(conversation) for part in candidate.parts]
    if isinstance(item, Element | JoinedParts):  # from a result's spans
        raise InputError(
            "Choose turns, tools, calls and fields with Turns, Tools, Calls or Fields."
        )
    if isinstance(item, list | tuple) and item and not isinstance(item[0], Integral):
        return [part for each in item for part in _as_parts(conversation, each)]
    return [_as_span(conversation, item)]


def _joined(parts: Sequence[Span | Element]) -> Place:
    first, *others = ordered = sorted(parts, key=lambda part: part[:3])
    return JoinedParts(*first[:3], tuple(ordered)) if others else first


def _as_span(conversation: Conversation, item: Any) -> Span:
    texts = conversation.texts
    if isinstance(item, str):
        return find_once(item, texts, "prompt")
    try:
        span = Span(*map(index, item))
    except TypeError as error:
        raise InputError(
            "A player is (message index, start, end), a piece of the prompt, such as Turns(1, 2), "
            f"or a list of those, not {item!r:.80}."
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
    conversation: Conversation, unit: str, spans: Sequence[Place], names: list[str] | None = None
) -> Players:
    if not spans:
        raise InputError("There are no players. Give a prompt with text, or at least one span.")
    _check_disjoint(spans)
    texts = names or [text_of(conversation, span).strip() or " " for span in spans]
    return Players(unit, tuple(spans), _numbered(texts))


def _check_disjoint(places: Sequence[Place]) -> None:
    parts = [part for place in places for part in parts_of(place)]
    whole = {p.message: p for p in parts if isinstance(p, Element) and p.kind == "turn"}
    texts = sorted((part for part in parts if part.start < part.end), key=lambda part: part[:3])
    clashes = [(a, b) for a, b in pairwise(texts) if a.message == b.message and b.start < a.end]
    clashes += [
        (whole[part.message], part) for part in parts if whole.get(part.message, part) != part
    ]
    clashes += [(part, part) for part, count in Counter(parts).items() if count > 1]
    for first, second in clashes:
        raise InputError(
            f"{first} and {second} overlap. Give each part of the prompt to at most one player."
        )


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
