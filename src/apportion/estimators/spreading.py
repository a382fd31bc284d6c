"""Spreading a game's work over an executor, without changing what is evaluated or recorded.

Rows are solved independently, so many rows go to the workers in blocks, and the journal entries
come back with each block. Otherwise the estimator stays here, and each of its batches is divided.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from apportion.estimators.journal import Entry, Journal
from apportion.estimators.progress import progress
from apportion.game import (
    AveragedGame,
    Draws,
    Flags,
    Floats,
    Game,
    Ints,
    Outcome,
    Pairs,
    RandomGame,
)
from apportion.parallel.parcels import Failure
from apportion.parallel.workers import Workers

R = TypeVar("R")

# Solves some rows of a game, and tells its last argument how many rows it has done.
RowSolver: TypeAlias = Callable[[AveragedGame, range, Journal, Callable[[float], object]], R]
# With fewer blocks of rows than this, most workers of a cluster would have none.
LEAST_BLOCKS = 16


class SpreadGame:
    def __init__(self, game: Game, executor: Executor) -> None:
        self.n, self._workers = game.n, Workers(executor, game)

    def evaluate(self, coalitions: Flags) -> Iterator[Outcome]:
        pieces = self._workers.over(_outcomes, len(coalitions), coalitions.__getitem__)
        for span, outcomes in pieces:
            for outcome in outcomes:
                yield outcome._replace(positions=outcome.positions + span.start)


def _outcomes(game: Game, coalitions: Flags) -> list[Outcome]:
    return list(game.evaluate(coalitions))


class _Divided:
    """A game of many rows whose payoffs come from workers. The rest is answered here."""

    def __init__(self, game: AveragedGame | RandomGame, executor: Executor) -> None:
        self._game, self._workers = game, Workers(executor, game)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._game, name)

    def _payoffs(self, count: int, arguments: Callable[[slice], tuple], axis: int) -> Floats:
        if not count:
            return _evaluate(self._game, arguments(slice(0)))
        return np.concatenate(in_order(self._workers.over(_evaluate, count, arguments)), axis)


class _DividedAveraged(_Divided):
    def evaluate(self, pairs: Pairs, which: Ints, coalitions: Flags) -> Floats:
        def arguments(span: slice) -> tuple:
            used, position = np.unique(which[span], return_inverse=True)
            return Pairs._make(array[used] for array in pairs), position, coalitions[span]

        return self._payoffs(len(which), arguments, axis=0)


class _DividedRandom(_Divided):
    def evaluate(self, rows: Ints, coalitions: Flags, draws: Draws, part: Ints) -> Floats:
        return self._payoffs(len(part), lambda s: (rows, coalitions[s], draws, part[s]), axis=1)


def _evaluate(game: Any, arguments: tuple) -> Floats:
    return game.evaluate(*arguments)


def spread_draws(game: RandomGame, executor: Executor | None) -> RandomGame:
    """Divided by coalition, since each is prepared once for all rows."""
    return game if executor is None else cast(RandomGame, _DividedRandom(game, executor))


def by_rows(
    solve: RowSolver[R],
    game: AveragedGame,
    journal: Journal,
    executor: Executor | None,
    stored: Callable[[range], list[Entry]],
    unit: int = 1,
) -> list[R]:
    """`solve` of consecutive blocks of rows, each of whole units.

    `stored` finds the journal's entries that a block can use.
    """
    with progress(game.rows, "rows") as bar:
        if executor is None or game.rows < LEAST_BLOCKS * unit:
            played = cast(AveragedGame, _DividedAveraged(game, executor)) if executor else game
            return [solve(played, range(game.rows), journal, bar.update)]

        def block(span: slice) -> _Block:
            rows = range(game.rows)[span]
            return _Block(rows, stored(rows), journal.complete, journal.write is not None)

        workers, parts, errors = Workers(executor, partial(solve, game)), [], []
        for rows, (part, calls, failure) in workers.over(_solve_block, game.rows, block, unit):
            for added, entry in calls:
                (journal.add if added else journal.archive_only)(entry)
            if failure:
                workers.stop()
                errors.append(failure.error)
            parts.append((rows, part))
            bar.update(rows.stop - rows.start)
        if errors:
            raise errors[0]
        return in_order(parts)


class _Block(NamedTuple):
    rows: range
    stored: list[Entry]
    kept: bool  # whether the run's journal still keeps entries in memory
    archived: bool


class _Relay(Journal):
    """A worker's journal, which remembers the calls that the run's journal is to repeat."""

    def __init__(self, block: _Block) -> None:
        super().__init__(block.stored)
        self._block = block
        self.calls: list[tuple[bool, Entry]] = []

    def add(self, entry: Entry) -> None:
        super().add(entry)
        if self._block.kept or self._block.archived:
            self.calls.append((True, entry))

    def archive_only(self, entry: Entry) -> None:
        if self._block.archived:
            self.calls.append((False, entry))


def _solve_block(solve: Callable, block: _Block) -> tuple[Any, list, Failure | None]:
    """What was paid for comes back even if the model then failed."""
    relay = _Relay(block)
    try:
        return solve(block.rows, relay, lambda rows: None), relay.calls, None
    except Exception as error:
        return None, relay.calls, Failure(error)


def in_order(parts: Iterable[tuple[slice, R]]) -> list[R]:
    return [part for _, part in sorted(parts, key=lambda pair: pair[0].start)]
