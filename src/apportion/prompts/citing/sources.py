"""Sources as users hold them, and their places in a prompt."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, TypeAlias

from apportion.errors import InputError, listing
from apportion.game import Label
from apportion.prompts.conversation import Conversation, Span

Sources: TypeAlias = str | Iterable[Any] | Mapping[Any, Any]
Named: TypeAlias = list[tuple[Label, str]]

GAP = "\n\n"
# Where the documents of LangChain, LlamaIndex and Haystack keep their text.
TEXT_FIELDS = "page_content", "text", "content"


def named_texts(sources: Any) -> Named:
    """The name and text of each source that has text. A list's names are its positions."""
    sources = [sources] if isinstance(sources, str) else sources
    is_table = hasattr(sources, "columns")
    if not isinstance(sources, Iterable) or isinstance(sources, set | bytes) or is_table:
        raise InputError(
            f"sources must be a list or a dict of texts, or a column of them, not a "
            f"{type(sources).__name__}."
        )
    named: Named = []
    for name, source in sources.items() if hasattr(sources, "items") else enumerate(sources):
        if (text := _text_of(source)) is None:
            raise InputError(
                f"The source {name!r} is {source!r:.80}. Pass a text, or a document that has one "
                f"as {listing(TEXT_FIELDS)}."
            )
        if text.strip():
            named.append((int(name) if isinstance(name, Integral) else str(name), str(text)))
    if not named:
        raise InputError("sources holds no text. Give at least one source.")
    return named


def laid_out(named: Named, question: str) -> tuple[Conversation, list[Span]]:
    """One user message: the sources and then the question, with blank lines between them."""
    if not (isinstance(question, str) and question.strip()):
        raise InputError(
            f"question must be a text, not {question!r:.80}. The sources come before it. For "
            "messages that hold the sources, use prompt=."
        )
    spans, start = [], 0
    for _, text in named:
        spans.append(Span(0, start + indent(text), start + len(text.rstrip())))
        start += len(text) + len(GAP)
    return Conversation.of(GAP.join([*(text for _, text in named), question])), spans


def found_in(named: Named, conversation: Conversation) -> list[Span]:
    """Equal sources take their occurrences in order. A longer one is looked for first."""
    numbers: dict[str, list[int]] = {}
    for number, (_, text) in enumerate(named):
        numbers.setdefault(text.strip(), []).append(number)
    free = [Span(number, 0, len(text)) for number, text in enumerate(conversation.texts)]
    spans: dict[int, Span] = {}
    for text in sorted(numbers, key=len, reverse=True):
        found = [span for region in free for span in _occurrences(conversation, region, text)]
        if len(found) != len(numbers[text]):
            raise InputError(
                f"The source {named[numbers[text][0]][0]!r} is given {len(numbers[text])} time(s), "
                f"and the prompt holds its text {len(found)} time(s) outside longer sources. Give "
                "each source exactly as, and as often as, the prompt has it; in JSON, with its "
                "escapes."
            )
        spans |= dict(zip(numbers[text], found, strict=True))
        free = [rest for region in free for rest in _around(region, found)]
    return [spans[number] for number in range(len(named))]


def indent(text: str) -> int:
    """The white space before a source, which is not part of its span."""
    return len(text) - len(text.lstrip())


def _text_of(source: Any) -> str | None:
    is_dict = isinstance(source, Mapping)
    fields = (source.get(name) if is_dict else getattr(source, name, None) for name in TEXT_FIELDS)
    return next((text for text in (source, *fields) if isinstance(text, str)), None)


def _occurrences(conversation: Conversation, region: Span, piece: str) -> Iterator[Span]:
    text, start = conversation.texts[region.message], region.start
    while (start := text.find(piece, start, region.end)) >= 0:
        yield Span(region.message, start, start := start + len(piece))


def _around(region: Span, taken: list[Span]) -> Iterator[Span]:
    start = region.start
    for span in taken:
        if span.message == region.message and start <= span.start < region.end:
            yield Span(region.message, start, span.start)
            start = span.end
    yield Span(region.message, start, region.end)
