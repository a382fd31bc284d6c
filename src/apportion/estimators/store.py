"""The one place where a game is evaluated.

A `Store` calls the game, here or on an executor, and writes each payoff to the journal. A `Cache`
over some of its rows serves the payoffs that are known, so a resumed run simply starts again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from operator import call
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.distinct import Distinct
from apportion.estimators.entries import (
    CHECKPOINT,
    GUIDES,
    MEAN,
    PAYOFFS,
    TABLES,
    batch_of,
    key_of,
    payoffs_entry,
)
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.replicates.bits import Words, scramble, subkey
from apportion.game import Batch, Draws, Floats, Game, Ints, Outcome, batch_length
from apportion.parallel.broadcast import Failure
from apportion.parallel.compiled import kernel
from apportion.parallel.threads import blas_threads, in_threads, thread_count
from apportion.parallel.workers import Workers

R = TypeVar("R")

# With fewer blocks of rows than this, most workers of a cluster would have none.
LEAST_BLOCKS = 16


class Store:
    def __init__(self, game: Game, journal: Journal, executor: Executor | None = None) -> None:
        self.game, self.journal, self._executor = game, journal, executor
        self._workers = executor and Workers(executor, game)
        # Where checkpoints go. Only a resumed run needs them, so memory does not keep them.
        self.checkpoint = journal.write
        # Told how many rows' worth of work has been done.
        self.advance: Callable[[float], object] = lambda rows: None
        self._earlier = journal.entries(PAYOFFS, CHECKPOINT, TABLES, GUIDES)
        self._index: dict[tuple[Draws | None, int], list[int]] = defaultdict(list)
        for position, entry in enumerate(self._earlier):
            key = key_of(entry)
            for row in set(entry.arrays["row"].tolist()):
                self._index[key, row].append(position)

    def earlier(self, rows: Iterable[int], key: Draws | None = None) -> list[Entry]:
        """The entries of payoffs about these rows that the journal held before this run."""
        rows = rows if self._index else ()
        found = {at for row in rows for at in self._index.get((key, row), ())}
        return [self._earlier[position] for position in sorted(found)]

    def outcomes(self, batch: Batch) -> Iterator[Outcome]:
        """Call the game, and store nothing."""
        if not self._workers:
            yield from _outcomes(self.game, batch)
            return
        lines = np.arange(len(batch.row))
        for span, outcomes in self._workers.over(_all_outcomes, len(lines), batch.take):
            yield from (o._replace(positions=lines[span][o.positions]) for o in outcomes)

    def evaluate(self, batch: Batch, topic: str = PAYOFFS, share: float = 0.0) -> Floats:
        """Call the game, and store outcomes as they come. A payoff is `share` of a row's work."""
        topic = GUIDES if batch.guided else topic
        write = self.checkpoint if topic == CHECKPOINT else self.journal.add
        # A noisy game's repeats are all evaluations of its one draw.
        is_plain, outcomes = self.game.draw_kind == "single", []
        filed = batch._replace(draw=np.full_like(batch.draw, MEAN)) if is_plain else batch
        for outcome in self.outcomes(batch):
            if write:
                write(payoffs_entry(filed.take(outcome.positions), *outcome[1:], topic))
            self.advance(share * len(outcome.payoffs))
            outcomes.append(outcome)
        return in_batch_order(outcomes)

    def by_rows(self, solve: Callable[["Store", range], R], unit: int = 1) -> list[R]:
        """`solve` of consecutive blocks of rows, each a multiple of `unit`.

        Rows are solved independently, so many rows go to an executor's workers in blocks, and their
        entries come back with them. With few rows, each batch is divided among the workers.
        """
        rows, journal = range(self.game.rows), self.journal
        # An archive is written by the thread that opened it.
        may_thread = self.game.is_thread_safe and not (self._executor or journal.write)
        if may_thread and (count := min(thread_count(), len(rows) // unit)) > 1:
            cuts = [len(rows) * part // count // unit * unit for part in range(count)]
            blocks = map(range, cuts, [*cuts[1:], len(rows)])
            with blas_threads(1):
                return in_threads(partial(solve, self), blocks)
        if self._executor is None or len(rows) < LEAST_BLOCKS * unit:
            return [solve(self, rows)]

        def block(span: slice) -> _RowBlock:
            is_archived = self.checkpoint is not None
            return _RowBlock(rows[span], self.earlier(rows[span]), journal.complete, is_archived)

        workers = Workers(self._executor, partial(_solve_block, solve, self.game))
        parts, errors = [], []
        for span, (part, entries, failure) in workers.over(call, len(rows), block, unit):
            for entry in entries:
                (self.checkpoint if entry.topic == CHECKPOINT else journal.add)(entry)  # type: ignore[misc]
            if failure:
                workers.stop()
                errors.append(failure.error)
            parts.append((span, part))
            self.advance(len(rows[span]))
        if errors:
            raise errors[0]
        return in_order(parts)


class Solver(Protocol):
    """A way to get values from a store: a design, and the fit that goes with it."""

    # The kind of evidence that it leaves.
    evidence_kind: str

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        """Each row's values of a bound estimand."""

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        """The same from what an earlier run with `seed` stored. The game is no longer there."""


class Cache:
    """The known payoffs of some pairs of a row and a draw, or of all the draws of some rows.

    A payoff is found by a 64-bit hash, so it takes the same memory for any number of players. For
    up to 64 players, two coalitions of a pair never share a hash.
    """

    def __init__(
        self,
        store: Store,
        row: Ints,
        draw: Ints | None = None,
        key: Draws | None = None,
        guided: bool = False,
    ) -> None:
        """With `guided`, it serves only batches that are."""
        self._store, self._hashes = store, Distinct(64)
        self.values = np.empty((0, 0))  # by position; longer than `len(self)`
        for entry in store.earlier(set(row.tolist()), key):
            if entry.topic == TABLES or (entry.topic == GUIDES) != guided:
                continue
            theirs, ours = entry.arrays["row"] << 32, row << 32
            if draw is not None:
                theirs, ours = theirs + entry.arrays["draw"], ours + draw
            if len(lines := np.flatnonzero(np.isin(theirs, ours).repeat(entry.arrays["count"]))):
                batch, payoffs = batch_of(entry, store.game.n)
                self.keep(batch.take(lines), payoffs[lines])

    def __len__(self) -> int:
        return len(self._hashes)

    def payoffs(self, batch: Batch, topic: str = PAYOFFS, share: float = 0.0) -> Floats:
        """The payoffs (k, outputs) of lines that will not be asked for again, and are not kept."""
        if not len(self):
            return self._store.evaluate(batch, topic, share)
        positions = self._hashes.find(_hashed(*batch[:3]))
        payoffs, missing = self.values[positions], np.flatnonzero(positions < 0)
        self._store.advance(share * (len(positions) - len(missing)))
        if len(missing):
            payoffs[missing] = self._store.evaluate(batch.take(missing), topic, share)
        return payoffs

    def expect(self, batch: Batch) -> None:
        """Say which of a plain game's payoffs will be asked for after the next ones."""
        missing = np.flatnonzero(self._hashes.find(_hashed(*batch[:3])) < 0)
        self._store.game.expect(batch.take(missing)._replace(draw=np.zeros_like(missing)))

    def keep(self, batch: Batch, payoffs: Floats | None = None) -> Ints:
        """Each line's position in `values`. New lines are evaluated once, or given `payoffs`."""
        positions, new = self._hashes.add(_hashed(*batch[:3]))
        if len(new):
            found = self._store.evaluate(batch.take(new)) if payoffs is None else payoffs[new]
            start = len(self) - len(new)
            if len(self) > len(self.values):
                earlier, self.values = self.values, np.empty((4 * len(self), found.shape[1]))
                self.values[:start] = earlier[:start].reshape(start, found.shape[1])
            self.values[start : len(self)] = found
        return positions


def in_batch_order(outcomes: Iterable[Outcome]) -> Floats:
    first, *rest = parts = list(outcomes)
    if not rest and isinstance(first.positions, slice):
        return first.payoffs
    payoffs = np.empty((sum(len(part.payoffs) for part in parts), first.payoffs.shape[1]))
    for part in parts:
        payoffs[part.positions] = part.payoffs
    return payoffs


def in_order(parts: Iterable[tuple[slice, R]]) -> list[R]:
    return [part for _, part in sorted(parts, key=lambda pair: pair[0].start)]


def _outcomes(game: Game, batch: Batch) -> Iterable[Outcome]:
    evaluate = game.guide if batch.guided else game.evaluate
    if batch.draw[0] != MEAN:
        return evaluate(batch)
    if game.draw_kind == "single":
        return evaluate(batch._replace(draw=np.zeros_like(batch.draw)))
    return row_means(game, batch)


def _all_outcomes(game: Game, batch: Batch) -> list[Outcome]:
    return list(_outcomes(game, batch))


def row_means(game: Game, batch: Batch) -> Iterator[Outcome]:
    """The payoffs of one row, each the mean over all of its draws."""
    pairs, sizes = game.pairs_of(batch.row[0]), np.bitwise_count(batch.words).sum(1, dtype=np.intp)
    is_end, draws = sizes % game.n == 0, len(pairs.draw)
    if is_end.any():
        ends = pairs.weight @ np.array(game.ends(pairs))
        yield Outcome(np.flatnonzero(is_end), ends[sizes[is_end] // game.n])
    between, step = np.flatnonzero(~is_end), max(1, batch_length(game.n) // draws)
    for start in range(0, len(between), step):
        positions = between[start : start + step]
        count, words = len(positions), np.tile(batch.words[positions], (draws, 1))
        each = Batch(pairs.row.repeat(count), pairs.draw.repeat(count), words, game.n)
        payoffs = in_batch_order(game.evaluate(each)).reshape(draws, -1)
        yield Outcome(positions, (pairs.weight @ payoffs).reshape(count, -1))


class _RowBlock(NamedTuple):
    rows: range
    earlier: list[Entry]
    is_kept: bool  # whether the run's journal still keeps entries in memory
    is_archived: bool


def _solve_block(
    solve: Callable, game: Game, block: _RowBlock
) -> tuple[Any, list[Entry], Failure | None]:
    """On a worker. The new entries come back even if the model then failed."""
    entries: list[Entry] = []
    write = entries.append if block.is_kept or block.is_archived else None
    store = Store(game, Journal(block.earlier, write))
    store.checkpoint = write if block.is_archived else None
    try:
        return solve(store, block.rows), entries, None
    except Exception as error:
        return None, entries, Failure(error)


@kernel
def _hashed(row: Ints, draw: Ints, words: Words) -> Words:
    hashes, salt = np.empty((len(row), 1), dtype=np.uint64), np.uint64(0)
    for line in range(len(row)):
        if line == 0 or row[line] != row[line - 1] or draw[line] != draw[line - 1]:
            salt = subkey(subkey(np.uint64(0), row[line]), draw[line] + 1)
        key = salt
        for word in range(words.shape[1]):
            key = scramble(key ^ words[line, word])
        hashes[line, 0] = key
    return hashes
