"""The form that the answer to each of the audit's questions takes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from apportion.auditing.compare import Comparison
from apportion.core.printing import printable

Verdict = Literal["holds", "caution", "unanswered"]
# A choice matters where it changes the reasons of more than this share of the rows.
MATERIAL = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Answer:
    """`finding` answers `question` in plain words. The rest is its evidence and its limits."""

    question: str
    verdict: Verdict
    finding: str
    notes: tuple[str, ...] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    comparison: Comparison | None = None

    def __repr__(self) -> str:
        return printable(f"{self.question} [{self.verdict}] {self.finding}")


def caution_if(condition: object) -> Verdict:
    return "caution" if condition else "holds"


def quoted(name: object) -> str:
    """A user's name in a sentence, where it must not read as the sentence's own words."""
    return f'"{name}"'


def in_words(names: Iterable[Any], most: int = 5, spell: Callable[[Any], str] = quoted) -> str:
    """As in "a, b and c", cut short where there are many."""
    words = list(map(spell, names))
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def share_of_rows(count: int, rows: int) -> str:
    if rows == 1:
        return "the one row" if count else "no row"
    return f"{count:,} of {rows:,} rows ({count / rows:.0%})"
