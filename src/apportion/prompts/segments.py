"""Cutting a text into paragraphs, sentences, words or tokens, as (start, end) offsets."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import TypeAlias
from unicodedata import east_asian_width

from apportion.prompts.extras import require

Bounds: TypeAlias = list[tuple[int, int]]

_BLANK_LINE = re.compile(r"\n[^\S\n]*\n|\u2029")
_CLINGING = re.compile(r"(?<=[!-~])[!-~]+")
_LINE_START = re.compile(r"\n[^\S\n]*(?=\S)")
# What numbers an item at the start of a line, as "1.", "## 2.1.", "**B.**" and "Step 3." do.
_ITEM = re.compile(
    r"^[ \t#>*_-]*(?:(?:Step|Rule) )?(?:\d{1,3}(?:\.\d+)*|[A-Za-z]|[IVX]+)\.[*_]*[ \t]+(?=\S)",
    re.MULTILINE,
)
_ITEM_IN_LINE = re.compile(r"(?:^|(?<=[.:;!?] ))(\d{1,3})\. +(?=\S)", re.MULTILINE)


def whole(text: str) -> Bounds:
    return _cut(text, [])


def lines(text: str) -> Bounds:
    return _cut(text, accumulate(map(len, text.splitlines(keepends=True))))


def paragraphs(text: str) -> Bounds:
    return _cut(text, (blank.end() for blank in _BLANK_LINE.finditer(text)))


@dataclass(frozen=True)
class Sentences:
    """Sentences as `players`.

    A line break also ends a sentence, unless the next line goes on in lower case; `"lines"` keeps
    such lines apart. The number of an item, as in "1. No jokes.", belongs to its sentence.

    Parameters
    ----------
    language : str, default "en"
        The code of the language whose abbreviations are known, such as "de".

    Examples
    --------
    >>> import apportion as ap
    >>> from apportion.prompts import Sentences
    >>> def echo(prompts):
    ...     return prompts
    >>> ap.explain_prompt(echo, "Das ist z.B. gut. Ja.", players=Sentences("de")).players
    ('Das ist z.B. gut.', 'Ja.')
    """

    language: str = "en"

    def __call__(self, text: str) -> Bounds:
        segmenter = require("sentencex")
        lines = [m.end() for m in _LINE_START.finditer(text) if not text[m.end()].islower()]
        cuts = []
        for start, end in _cut(text, [*lines, *(start for start, _ in paragraphs(text))]):
            found = segmenter.get_sentence_boundaries(self.language, text[start:end])
            cuts += [start, *(start + sentence["start_index"] for sentence in found)]
        return _cut(text, {_past_markup(text, cut) for cut in cuts} - _after_numbers(text))


def words(text: str) -> Bounds:
    """Words with their punctuation. Scripts that use no spaces are split by ICU's dictionaries."""
    cuts = []
    for run in re.finditer(r"\S+", text):
        cuts.append(position := run.start())
        if run.group().isascii():
            continue
        previous, has_word = "", False
        for piece in _pieces(run.group()):
            # ASCII punctuation joins: "well-known" and an address are one word each.
            joined = previous.isascii() and east_asian_width(piece[0]) != "W"
            if has_word and _is_word(piece) and not joined:
                cuts.append(position)
            previous, has_word = piece, has_word or _is_word(piece)
            position += len(piece)
    return _cut(text, cuts)


def terms(text: str) -> list[str]:
    """The words of a text without case or punctuation."""
    return [piece for piece in _pieces(text.casefold()) if _is_word(piece)]


def tokens(text: str, offsets: Iterable[tuple[int, int]]) -> Bounds:
    """Tokens from a tokenizer's offsets. Those that share a character count as one."""
    merged: Bounds = []
    for start, end in offsets:
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return [_trimmed(text, *bounds) or bounds for bounds in merged]


def token_bounds(text: str, beginnings: Iterable[str]) -> list[list[int]]:
    """The place in `text` of each token, from what its first 1, 2, ... tokens decode to."""
    bounds, start = [], 0
    for so_far in beginnings:
        # A token that ends inside a character decodes to a stand-in for that character.
        whole = max(start, len(commonprefix([so_far, text])))  # noqa: RUF071 (not paths)
        bounds.append([start, min(whole + (len(so_far) > whole), len(text))])
        start = whole
    return bounds


def _past_markup(text: str, cut: int) -> int:
    """What clings to a full stop, as in "**Done.**" or "Done.</b>", stays with its sentence."""
    clinging = _CLINGING.match(text, cut)
    return clinging.end() if clinging else cut


def _after_numbers(text: str) -> set[int]:
    """The offsets between an item's number and its text. Within a line, items must count up."""
    within = list(_ITEM_IN_LINE.finditer(text))
    numbers = {int(item[1]) for item in within}
    counted = [item for item in within if {int(item[1]) - 1, int(item[1]) + 1} & numbers]
    items = [*_ITEM.finditer(text), *counted]
    return {at for item in items for at in range(text.find(".", item.start()), item.end() + 1)}


def _pieces(text: str) -> Iterator[str]:
    return iter(require("icu4py.breakers").WordBreaker(text, "en"))


def _is_word(piece: str) -> bool:
    return any(map(str.isalnum, piece))


def _cut(text: str, cuts: Iterable[int]) -> Bounds:
    """The stretches between the cuts, without the white space around them."""
    stretches = pairwise(sorted({0, *cuts, len(text)}))
    return [bounds for start, end in stretches if (bounds := _trimmed(text, start, end))]


def _trimmed(text: str, start: int, end: int) -> tuple[int, int] | None:
    piece = text[start:end]
    start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
    return (start, end) if start < end else None
