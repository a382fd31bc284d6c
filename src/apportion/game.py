"""The protocols through which estimators see a game.

A `Game` pays each coalition. An `AveragedGame` holds one game per row, each a weighted mean over
draws, and can be asked for a single draw's payoff. A `RandomGame` holds one game per row too, but
can only estimate its payoffs. None of them says anything about models.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from apportion.errors import InputError, ModelError, listing

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Label: TypeAlias = str | int

# Most cells (coalitions x players) that one batch may hold.
BATCH_CELLS = 1 << 22


class Outcome(NamedTuple):
    """The payoffs of some of the coalitions asked for."""

    positions: Ints  # (k,) which of them
    payoffs: Floats  # (k, outputs)
    records: Sequence[Any] | None = None  # per coalition, JSON data that the payoff came from


class Game(Protocol):
    @property
    def n(self) -> int: ...

    def evaluate(self, coalitions: Flags) -> Iterable[Outcome]:
        """Pay each of the distinct coalitions (k, n) once, in any order and grouping.

        Each outcome is archived as it is yielded, so a costly game should yield often.
        """


class Pairs(NamedTuple):
    """Rows matched with their draws, sorted by row. Each pair is a game of its own."""

    row: Ints  # (pairs,)
    draw: Ints  # (pairs,)
    weight: Floats  # (pairs,) adding up to 1 within a row
    live: Flags  # (pairs, n) false where the player cannot change the pair's payoff


class AveragedGame(Protocol):
    @property
    def n(self) -> int: ...

    @property
    def rows(self) -> int: ...

    @property
    def draws(self) -> int:
        """The usual number of draws of a row. One unit of budget buys that many payoffs."""

    @property
    def active(self) -> Flags:
        """(n,) false for the players that are live in no pair, whatever the rows."""

    def seeds(self, rows: Ints) -> NDArray[np.uint64]:
        """A key for each row's random design that does not depend on the other rows."""

    def pairs(self, rows: Ints) -> Pairs: ...

    def ends(self, pairs: Pairs) -> tuple[Floats, Floats]:
        """Payoffs (pairs, outputs) of the empty and of the full coalition. These are cheap."""

    def evaluate(self, pairs: Pairs, which: Ints, coalitions: Flags) -> Floats:
        """Payoffs (k, outputs) of `coalitions[i]` in pair `which[i]`; fastest if sorted by pair."""


class Draws(NamedTuple):
    """Names a set of random draws. Each part of it is unbiased, and other keys are independent."""

    key: int
    parts: int
    points: int  # in each part: a power of two, from 2 up


class Ends(NamedTuple):
    """The payoffs (rows, outputs) of the empty and of the full coalition."""

    empty: Floats
    empty_stderr: Floats  # infinite where the estimator must draw the empty coalition's payoff
    full: Floats


@runtime_checkable
class RandomGame(Protocol):
    @property
    def n(self) -> int: ...

    @property
    def unit(self) -> int:
        """How many draws one unit of budget buys."""

    @property
    def points(self) -> int:
        """The draws that make it worth preparing a coalition for a row."""

    def ends(self) -> Ends: ...

    def evaluate(self, rows: Ints, coalitions: Flags, draws: Draws, part: Ints) -> Floats:
        """Estimates (rows, k, outputs) of the payoffs, that of `coalitions[i]` from `part[i]`."""


class FunctionGame:
    """A user's function of a batch of coalitions, called about once a second if it is slow."""

    def __init__(self, function: Callable[[Flags], ArrayLike], n: int) -> None:
        self.n = n
        self._function = function
        self._batch = 16
        self._shape: tuple[int, ...] | None = None

    def evaluate(self, coalitions: Flags) -> Iterator[Outcome]:
        start = 0
        while start < len(coalitions):
            batch = coalitions[start : start + self._batch].copy()  # the function may write to it
            began = time.perf_counter()
            payoffs = as_payoffs(self._function(batch), len(batch), "game", self._shape)
            affordable = int(len(batch) / max(time.perf_counter() - began, 1e-6))
            self._batch = max(1, min(affordable, 8 * self._batch, BATCH_CELLS // self.n))
            self._shape = payoffs.shape[1:]
            yield Outcome(np.arange(start, start + len(batch)), payoffs.reshape(len(batch), -1))
            start += len(batch)


def as_payoffs(
    output: object, count: int, source: str, shape: tuple[int, ...] | None = None
) -> Floats:
    """`output` as finite floats (count,) or (count, outputs); `shape` is an earlier entry's."""
    try:
        if np.iscomplexobj(output):  # type: ignore[arg-type]
            raise TypeError("these are complex")
        payoffs = np.array(output, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"The {source} must return numbers, such as scores or probabilities: {error}"
        ) from error
    if payoffs.ndim not in (1, 2) or len(payoffs) != count or 0 in payoffs.shape[1:]:
        raise ModelError(
            f"The {source} returned shape {payoffs.shape} for a batch of {count}. "
            f"It must take a whole batch, and return shape ({count},) or ({count}, outputs)."
        )
    if shape is not None and payoffs.shape[1:] != shape:
        raise ModelError(
            f"The {source} returned shape {payoffs.shape} where {(count, *shape)} was expected "
            "from its earlier calls. It must return the same outputs for every batch."
        )
    finite = np.isfinite(payoffs)
    if not finite.all():
        raise ModelError(
            f"The {source} returned {payoffs[~finite][0]}, and an attribution needs finite "
            f"numbers. Make it return one for every input, also those with absent players."
        )
    return payoffs


def as_label(name: object) -> Label:
    """A name as it is printed and stored: an integer or text."""
    is_integer = isinstance(name, int | np.integer) and not isinstance(name, bool)
    return int(name) if is_integer else str(name)  # type: ignore[call-overload]


def locate(wanted: Iterable[object], labels: Sequence[Label], what: str) -> list[int]:
    """The position of each wanted label. An integer that is no label is a position."""
    places: dict[Label, list[int]] = {}
    for position, label in enumerate(labels):
        places.setdefault(label, []).append(position)
    # Among columns 0, 1 and 3, the number 2 is a column that is not there, and no position.
    numbered = any(label in range(len(labels)) for label in labels if isinstance(label, int))
    positions = []
    for label in map(as_label, wanted):
        is_position = isinstance(label, int) and 0 <= label < len(labels)
        is_position = is_position and not (numbered and isinstance(labels[int(label)], int))
        found = places.get(label, [label] if is_position else [])
        if len(found) != 1:
            problem = "is ambiguous; give its position" if found else "does not exist"
            raise InputError(f"The {what} {label!r} {problem}. There are {listing(labels)}.")
        positions.append(int(found[0]))
    return positions


def coalitions_at(indices: Ints, n: int) -> Flags:
    """The coalitions (k, n) whose player i is bit i of each index."""
    octets = indices.astype("<u8").view(np.uint8).reshape(-1, 8)
    return np.unpackbits(octets, axis=1, count=n, bitorder="little").view(np.bool_)
