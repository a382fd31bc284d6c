"""What stands in a prompt where a player is absent. Each rule defines a different game."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from apportion.errors import InputError, argument, choose
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import Conversation, Element, Span, Variant
from apportion.prompts.elements import field_cuts, without
from apportion.prompts.players import SPANS


@dataclass(frozen=True)
class PromptAbsence(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def apply(self, conversation: Conversation, absent: Sequence[Any], unit: str) -> Variant:
        """The prompt without the `absent` spans or patches, which are in reading order."""

    def parameters(self) -> dict[str, Any]:
        return asdict(self)


class Delete(PromptAbsence):
    """A chosen span loses exactly its characters. A unit also takes one of the gaps beside it."""

    name = "delete"

    def apply(
        self, conversation: Conversation, absent: Sequence[Span | Element], unit: str
    ) -> Variant:
        spans = [part for part in absent if isinstance(part, Span)]
        elements = [part for part in absent if isinstance(part, Element)]
        if unit == SPANS:
            edits = [(span, "") for span in spans]
        else:
            edits = [_closed_up(conversation, run, unit) for run in _runs(conversation, spans)]
        edits += [(span, "") for span in field_cuts(conversation, elements)]
        edited = conversation.edited(edits)
        return Variant(without(edited, elements) if elements else edited)


@dataclass(frozen=True)
class Placeholder(PromptAbsence):
    """An `absence` in which each absent player becomes one fixed text.

    Parameters
    ----------
    text : str, default "[...]"
        The replacement, which cannot be empty.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Placeholder
    >>> def echo(prompts):
    ...     return prompts
    >>> rule = Placeholder("?")
    >>> result = ap.explain_prompt(echo, "Ann has two cats", players=["two cats"], absence=rule)
    >>> sorted({record["text"] for record in result.records})
    ['Ann has ?', 'Ann has two cats']
    """

    name = "placeholder"
    text: str = "[...]"

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text:
            raise InputError(f'A {self.name} needs a text, such as "_", not {self.text!r}.')

    def apply(self, conversation: Conversation, absent: Sequence[Span], unit: str) -> Variant:
        edits = []
        for span in absent:
            text = conversation.text_of(span)
            edits.append((span, text.replace(text.strip() or text, self._stand_in(text), 1)))
        return Variant(conversation.edited(edits))

    def _stand_in(self, text: str) -> str:
        return self.text


class MaskToken(Placeholder):
    """Each absent player becomes the tokenizer's mask token."""

    name = "mask"


@dataclass(frozen=True)
class Filler(Placeholder):
    """An `absence` that replaces each word, so that the prompt keeps about its length.

    Parameters
    ----------
    text : str, default "_"
        The neutral word, which cannot be empty.

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Filler
    >>> def echo(prompts):
    ...     return prompts
    >>> rule = Filler()
    >>> result = ap.explain_prompt(echo, "Ann has two cats", players=["two cats"], absence=rule)
    >>> sorted({record["text"] for record in result.records})
    ['Ann has _ _', 'Ann has two cats']
    """

    name = "filler"
    text: str = "_"

    def _stand_in(self, text: str) -> str:
        lines = text.strip().split("\n")
        return "\n".join(" ".join(self.text for _ in line.split()) for line in lines) or self.text


class AttentionMask(PromptAbsence):
    """No token attends to an absent player's tokens. The others keep their positions."""

    name = "attention"

    def apply(self, conversation: Conversation, absent: Sequence[Span], unit: str) -> Variant:
        return Variant(conversation, tuple(absent))


def as_absence(absence: str | PromptAbsence, backend: Backend, **parameters: Any) -> PromptAbsence:
    rules: dict[str, Callable[..., PromptAbsence]] = {
        "delete": Delete,
        "placeholder": Placeholder,
        "mask": lambda text=None: MaskToken(text or backend.mask_token()),
        "filler": Filler,
        "attention": AttentionMask,
    }
    if not isinstance(absence, PromptAbsence):
        absence = choose("absence", absence, rules)(**parameters)
    if isinstance(absence, AttentionMask) and "attention" not in backend.abilities:
        raise InputError(
            f"{argument('absence', 'attention')} needs a local model that takes an attention mask "
            'and positions. Use "delete", "placeholder" or "filler".'
        )
    return absence


def _runs(conversation: Conversation, spans: Sequence[Span]) -> list[list[Span]]:
    """The spans, grouped where only white space lies between them."""
    runs: list[list[Span]] = []
    for span in spans:
        last = runs[-1][-1] if runs else None
        text = conversation.texts[span.message]
        if last and last.message == span.message and not text[last.end : span.start].strip():
            runs[-1].append(span)
        else:
            runs.append([span])
    return runs


def _closed_up(conversation: Conversation, run: list[Span], unit: str) -> tuple[Span, str]:
    """The edit that removes a run, and keeps the strongest of the gaps in and around it."""
    text = conversation.texts[run[0].message]
    start, end = run[0].start, run[-1].end
    while start and text[start - 1].isspace():
        start -= 1
    while end < len(text) and text[end].isspace():
        end += 1
    lefts, rights = [start, *(span.end for span in run)], [*(span.start for span in run), end]
    gaps = [text[left:right] for left, right in zip(lefts, rights, strict=True)]
    # Of equal gaps the last wins, since it holds the indentation of what follows.
    gap = max(reversed(gaps), key=lambda gap: (gap.count("\n"), bool(gap)))
    if start == 0 and end == len(text):
        gap = ""
    elif (start == 0 or end == len(text)) and (unit == "paragraphs" or "\n" not in gap):
        gap = gaps[0] if start == 0 else gaps[-1]
    return Span(run[0].message, start, end), gap
