"""Every error that apportion raises. A message gives the value received and the remedy."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")


class ApportionError(Exception):
    """The base of every error raised."""


class InputError(ApportionError, ValueError):
    """An argument is malformed, or the arguments make no sense together."""


class ModelError(ApportionError):
    """A model or game cannot be called, or returned something unusable."""


class BudgetError(ApportionError):
    """The request cannot be answered from the evaluations allowed or at hand."""


class ArchiveError(ApportionError):
    """An archive cannot be read, written or resumed."""


class WorkerError(ApportionError):
    """An executor lost a task, or could not take one."""


def choose(option: str, name: object, choices: Mapping[str, T]) -> T:
    """The choice called `name`, or an error that lists the choices."""
    if isinstance(name, str) and name in choices:
        return choices[name]
    close = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"Unknown {option} {name!r}.{hint} Choose from {listing(choices, 20)}.")


def listing(items: Iterable[object], most: int = 8) -> str:
    """Items quoted for a message, cut short when there are many."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
