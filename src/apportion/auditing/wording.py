"""Names and counts inside the audit's sentences."""

from collections.abc import Callable, Iterable
from typing import Any


def quoted(name: object) -> str:
    """A user's name in a sentence, where it must not read as the sentence's own words."""
    return f'"{name}"'


def in_words(names: Iterable[Any], most: int = 5, spell: Callable[[Any], str] = quoted) -> str:
    """As in "a, b and c", cut short where there are many."""
    words = list(map(spell, names))
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def percent(share: float) -> str:
    """With a decimal near the ends, where rounding could cross a threshold, or give none or all."""
    return f"{share:.1%}" if 0 < share < 0.105 or 0.99 < share < 1 else f"{share:.0%}"


def share_of_rows(count: int, rows: int, kind: str = "row") -> str:
    if rows == 1:
        return f"the one {kind}" if count else f"no {kind}"
    return f"{count:,} of {rows:,} {kind}s ({percent(count / rows)})"
