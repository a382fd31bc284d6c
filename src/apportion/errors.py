"""Every error that apportion raises. A message gives the value received and the remedy."""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import TypeVar

T = TypeVar("T")

# What `argument` puts in a message: a name, a value and their spelling in Python. Unicode keeps
# these noncharacters for a program's own use, and `repr` escapes them in a user's text.
_ARGUMENT = re.compile("\ufdd0(.*?)\ufdd1(.*?)\ufdd1(.*?)\ufdd2", re.DOTALL)


def argument(name: str, value: object = None, *, python: str | None = None) -> str:
    """An argument, to be named in the message of an `ApportionError` and nowhere else.

    The library spells it `budget="all"`, and the command `--budget all`. `python` replaces the
    library's spelling.

    >>> str(InputError(f"Pass {argument('budget', 'all')} or {argument('background')}."))
    'Pass budget="all" or background=.'
    """
    text = "" if value is None else str(value)
    literal = f'"{value}"' if isinstance(value, str) else text
    return f"\ufdd0{name}\ufdd1{text}\ufdd1{python or f'{name}={literal}'}\ufdd2"


class ApportionError(Exception):
    """The base of every error that apportion raises.

    Parameters
    ----------
    message : str
        What went wrong, and the remedy.

    Examples
    --------
    >>> import apportion as ap
    >>> issubclass(ap.InputError, ap.ApportionError)
    True
    """

    def __init__(self, message: str = "") -> None:
        self._message = str(message)
        super().__init__(_ARGUMENT.sub(r"\3", self._message))

    def prefix(self, text: str) -> None:
        """Begin the message with `text`, such as the name of the input that it is about."""
        ApportionError.__init__(self, text + self._message)

    def spelled(self, spell: Callable[[str, str], str]) -> str:
        """The message, with each argument that it names written as `spell(name, value)`."""
        return _ARGUMENT.sub(lambda found: spell(found[1], found[2]), self._message)


class InputError(ApportionError, ValueError):
    """An argument is malformed, or the arguments make no sense together. It is a `ValueError`.

    Examples
    --------
    >>> import apportion as ap
    >>> try:
    ...     ap.Share(2)
    ... except ap.InputError as error:
    ...     print(str(error)[:37])
    A Share must be above 0 and at most 1
    """


class ModelError(ApportionError):
    """A model or game cannot be called, or returned something unusable.

    Examples
    --------
    >>> import apportion as ap
    >>> try:
    ...     ap.solve(lambda S: 1.0, 3)
    ... except ap.ModelError as error:
    ...     print(str(error)[:26])
    The game returned shape ()
    """


class BudgetError(ApportionError):
    """A request is past a limit, or the evaluations allowed or at hand do not determine it.

    Examples
    --------
    >>> import apportion as ap
    >>> try:
    ...     ap.solve(lambda S: S.sum(axis=1), 20, budget=5)
    ... except ap.BudgetError as error:
    ...     print(str(error)[:41])
    A budget of 5 is too small for 20 players
    """


class ArchiveError(ApportionError):
    """An archive cannot be read, written or resumed. What it holds is kept.

    Examples
    --------
    >>> import apportion as ap
    >>> try:
    ...     ap.load("absent.sqlite")
    ... except ap.ArchiveError as error:
    ...     print(str(error)[:32])
    There is no file 'absent.sqlite'
    """


class WorkerError(ApportionError):
    """An executor lost a task, or could not take one. A run with an archive can resume.

    Examples
    --------
    >>> import apportion as ap
    >>> from concurrent.futures import ThreadPoolExecutor
    >>> closed = ThreadPoolExecutor()
    >>> closed.shutdown()
    >>> try:
    ...     ap.solve(lambda S: S.sum(axis=1), 3, executor=closed)
    ... except ap.WorkerError as error:
    ...     print(str(error)[:36])
    The executor could not finish a task
    """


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
