"""The one protocol through which estimators see a game. It says nothing about models.

A game has rows, and each row has draws, such as the rows of a background. It gives the payoff of a
coalition for one row and one draw. A row's own payoff is the mean over its draws. A plain game has
one row and one draw.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from apportion.errors import InputError, ModelError, listing

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Label: TypeAlias = str | int
# "single": one draw. A noisy game takes other draw numbers as requests for independent repeats.
# "listed": a row's draws are those of `Game.pairs`.
# "random": draws come from a distribution, and `Batch.key` says which.
DrawKind: TypeAlias = Literal["single", "listed", "random"]

# Most cells (coalitions x players) that one batch may hold.
BATCH_CELLS = 1 << 22


class Draws(NamedTuple):
    """Names a set of random draws. Each part of it is unbiased, and other keys are independent."""

    key: int
    parts: int
    points: int  # in each part: a power of two, from 2 up


class Batch(NamedTuple):
    """The payoffs that are asked for: one for each (row, draw, coalition)."""

    row: Ints  # (k,)
    draw: Ints  # (k,)
    words: NDArray[np.uint64]  # (k, ceil(n / 64)) the coalitions, with player i as bit i
    n: int
    key: Draws | None = None  # for random draws; `draw` is then a part of these
    guided: bool = False  # whether it asks for `Game.guide`

    @property
    def coalitions(self) -> Flags:
        """(k, n)"""
        octets = self.words.view(np.uint8)
        return np.unpackbits(octets, axis=1, count=self.n, bitorder="little").view(np.bool_)

    def take(self, lines: Ints | slice) -> Self:
        words = self.words[lines] if isinstance(lines, slice) else self.words.take(lines, axis=0)
        return self._replace(row=self.row[lines], draw=self.draw[lines], words=words)


class Outcome(NamedTuple):
    """The payoffs of some of a batch."""

    positions: Ints | slice  # which of its lines
    payoffs: Floats  # (k, outputs)
    records: Sequence[Any] | None = None  # per line, JSON data that the payoff came from


class Pairs(NamedTuple):
    """Rows matched with their draws, sorted by row. Each pair is a game of its own."""

    row: Ints  # (pairs,)
    draw: Ints  # (pairs,)
    weight: Floats  # (pairs,) adding up to 1 within a row
    live: Flags  # (pairs, n) false where the player cannot change the pair's payoff


class DrawTable(NamedTuple):
    """The draws that all rows share, and what tells which of them are alike."""

    weights: Floats  # (draws,) adding up to 1
    scores: Floats  # (draws, any)
    cells: Floats  # (draws, any)


class WalkOutline(NamedTuple):
    """Two walks of each of some pairs. A walk changes each live player once, one at a time."""

    firsts: NDArray[np.uint64]  # (pairs, words) the coalition from which both start
    starts: Ints  # (pairs + 1,) where each pair's 2 x (live + 1) coalitions begin
    orders: Ints  # (pairs, 2, n) the live players in turn; what follows them is not read


class Game(ABC):
    """A subclass sets `n` and defines `evaluate`. One with several draws also defines `ends`."""

    n: int
    rows = 1
    draw_kind: DrawKind = "single"
    # The usual number of draws of a row. One unit of budget buys that many.
    draws = 1
    # Whether all rows have the same listed draws. Many of them may then be sampled, through
    # `draw_table`, `live` and `base_values`.
    shares_draws = False
    # How many payoffs take as long as one draw's part of `tables`; 0 for a game that has none.
    table_cost = 0.0
    # Whether `walks` costs far less than the payoffs that it gives. Its draws must be shared.
    offers_walks = False
    # Whether it has `interleaved_walks` too.
    interleaves = False
    # Whether several threads may play it at once, and gain from that.
    is_thread_safe = False
    # The model rows that the payoff of one draw takes.
    cost = 1
    # For random draws: how many make it worth preparing a coalition for a row,
    points = 1
    # and whether `ends` gives the empty coalition's payoff. If not, the estimator draws it.
    knows_base_value = True
    # How many of a row's stored payoffs a resumed run evaluates again.
    probes = 4
    # How far a payoff may move in another run, as a share of the largest.
    rounding = 0.0
    # Whether a payoff may differ at random when it is evaluated again.
    may_be_noisy = False
    # About how many payoffs take as long as one line of `guide`; 0 for a game that has none.
    guide_cost = 0.0
    # Whether its calls run elsewhere, so that `expect` can begin them while the caller computes.
    prefetches = False
    _last_pairs: Pairs | None = None

    @abstractmethod
    def evaluate(self, batch: Batch) -> Iterable[Outcome]:
        """The payoff of each line, in any order and grouping.

        Each outcome is archived as it is yielded, so a costly game should yield often.
        """

    def expect(self, batch: Batch) -> None:  # noqa: B027
        """These lines follow the next batch. A game that prefetches begins them with it."""

    def guide(self, batch: Batch) -> Iterable[Outcome]:
        """As `evaluate`, with (1 + n) x outputs numbers in each line.

        The line's payoff comes first. Then, for each player i, comes a cheap approximation of
        v(S + i) - v(S - i). That only steers a sampler, so it may be wrong.
        """
        raise NotImplementedError

    def steps(self, pairs: Pairs) -> Floats:
        """(pairs, n) how far a player is from its draw, in any unit; 0 just where it is not live.

        A guide is taken to be about proportional to that.
        """
        return pairs.live.astype(np.float64)

    @property
    def active(self) -> Flags:
        """(n,) false for the players that are live in no pair, whatever the rows."""
        return np.ones(self.n, dtype=bool)

    def pairs(self, rows: Ints) -> Pairs:
        """By default each row has one draw, in which every player is live."""
        live = np.ones((len(rows), self.n), dtype=bool)
        return Pairs(rows, np.zeros_like(rows), np.ones(len(rows)), live)

    def pairs_of(self, row: int) -> Pairs:
        """One row's pairs, kept for its next batch, since finding them may take a search."""
        if (pairs := self._last_pairs) is None or pairs.row[0] != row:
            pairs = self._last_pairs = self.pairs(np.array([row]))
        return pairs

    def ends(self, pairs: Pairs) -> tuple[Floats, Floats]:
        """Payoffs (pairs, outputs) of the empty and of the full coalition, which are cheap."""
        raise NotImplementedError

    def tables(self, rows: Ints) -> Floats:
        """The rows' own payoffs (rows, 2^active, outputs). Bit i is the ith active player."""
        raise NotImplementedError

    def walks(self, row: Ints, draw: Ints, outline: WalkOutline) -> Floats:
        """The payoffs (coalitions, outputs) along these pairs' walks."""
        raise NotImplementedError

    def interleaved_walks(
        self, row: Ints, draw: Ints, outline: WalkOutline
    ) -> tuple[Floats, Floats]:
        """As `walks`, of orderings and their reverses. With them come the mean gains
        (pairs, n, outputs) over all the places that a few players of each pair could take."""
        raise NotImplementedError

    def draw_table(self) -> DrawTable:
        raise NotImplementedError

    def live(self, row: Ints, draw: Ints) -> Flags:
        """As `Pairs.live`, of just these pairs."""
        raise NotImplementedError

    def base_values(self, rows: Ints) -> Floats:
        """The empty coalition's payoff (rows, outputs) over all draws."""
        raise NotImplementedError

    def seeds(self, rows: Ints) -> NDArray[np.uint64]:
        """A key for each row's random design that does not depend on the other rows."""
        return rows.astype(np.uint64)

    def reference_scores(self) -> dict[str, Floats]:
        """Outputs (k, width) that cost little, by which an archive knows the model.

        Their names, which begin with "scores", are the topics that they are stored under.
        """
        return {}


class FunctionGame(Game):
    """A user's function of a batch of coalitions, called about once a second if it is slow."""

    def __init__(self, function: Callable[[Flags], ArrayLike], n: int) -> None:
        self.n = n
        self._function = function
        self._length = 16
        self._shape: tuple[int, ...] | None = None

    def evaluate(self, batch: Batch) -> Iterator[Outcome]:
        start = 0
        while start < len(batch.row):
            lines = slice(start, start + self._length)
            coalitions, began = batch.take(lines).coalitions, time.perf_counter()
            payoffs = as_payoffs(self._function(coalitions), len(coalitions), "game", self._shape)
            affordable = int(len(payoffs) / max(time.perf_counter() - began, 1e-6))
            self._length = max(1, min(affordable, 8 * self._length, BATCH_CELLS // self.n))
            self._shape = payoffs.shape[1:]
            yield Outcome(lines, payoffs.reshape(len(payoffs), -1))
            start = lines.stop


def batch_length(n: int) -> int:
    """The most payoffs of single draws to evaluate at once."""
    return max(1, min(1 << 15, BATCH_CELLS // max(n, 1)))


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
