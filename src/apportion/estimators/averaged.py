"""Enumerating an averaged game, and seeing one of its rows as a plain game.

A pair needs only the coalitions of its live players. Each of those payoffs then stands for all the
coalitions that differ from it in the other players.
"""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np

from apportion.estimands import Diagonal, Estimand
from apportion.estimators.base import Solution
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import confirm_same_payoffs
from apportion.estimators.plain import check_enumerable
from apportion.estimators.spreading import by_rows
from apportion.game import (
    BATCH_CELLS,
    AveragedGame,
    Flags,
    Floats,
    Ints,
    Outcome,
    coalitions_at,
)
from apportion.parallel.compiled import kernel

TABLES, BATCHES = "tables", "table-batch"
BATCH = 1 << 15


def enumerate_rows(
    game: AveragedGame, estimand: Estimand, journal: Journal, executor: Executor | None = None
) -> Solution:
    size = 1 << int(game.active.sum())
    step = max(1, BATCH_CELLS // 4 // (game.draws * max(size, game.n)))
    _confirm_same_game(game, np.arange(min(step, game.rows)), journal)

    def stored(rows: range) -> list[Entry]:
        return journal.among(rows[::step], TABLES, BATCHES)

    solve = partial(_enumerate_block, estimand=estimand, step=step)
    return joined(by_rows(solve, game, journal, executor, stored, step))


def _enumerate_block(
    game: AveragedGame,
    block: range,
    journal: Journal,
    advance: Callable[[float], object],
    estimand: Estimand,
    step: int,
) -> Solution:
    parts = []
    for first in block[::step]:
        if stored := journal.at(TABLES, first):
            entry = stored[0]
        else:
            tables = _tables(
                game, np.arange(first, min(first + step, block.stop)), journal, advance
            )
            entry = Entry(TABLES, first, {"payoffs": tables, "active": game.active})
            journal.add(entry)
        parts.append(_solve(entry, estimand))
    return joined(parts)


def refit_tables(journal: Journal, estimand: Estimand) -> Solution:
    return joined([_solve(journal.at(TABLES, row)[0], estimand) for row in journal.rows(TABLES)])


def joined(parts: list[Solution]) -> Solution:
    """One solution from those of consecutive rows."""
    if len(parts) == 1:
        return parts[0]
    sampled = [part for part in parts if part.stderr is not None]
    errors = [np.zeros_like(p.values) if p.stderr is None else p.stderr for p in parts if sampled]
    return Solution(
        (sampled or parts)[0].estimator,
        np.concatenate([part.values for part in parts]),
        np.concatenate(errors) if sampled else None,
        np.concatenate([part.base_value for part in parts]),
        np.concatenate([part.prediction for part in parts]),
        max(part.evaluations for part in parts),
        all(part.converged for part in parts),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


class RowGame:
    """One row of an averaged game: each payoff is the mean over all of the row's draws."""

    def __init__(self, game: AveragedGame, row: int) -> None:
        self.n, self._game = game.n, game
        self._pairs = game.pairs(np.array([row]))

    def evaluate(self, coalitions: Flags) -> Iterator[Outcome]:
        draws = len(self._pairs.draw)
        step = max(1, min(BATCH, BATCH_CELLS // self.n) // draws)
        sizes = coalitions.sum(1)
        for size, payoffs in zip((0, self.n), self._game.ends(self._pairs), strict=True):
            if len(positions := np.flatnonzero(sizes == size)):
                yield Outcome(positions, (self._pairs.weight @ payoffs)[None])
        between = np.flatnonzero(sizes % self.n)
        for start in range(0, len(between), step):
            positions = between[start : start + step]
            batch = coalitions[positions]
            which = np.arange(draws).repeat(len(batch))
            payoffs = self._game.evaluate(self._pairs, which, np.tile(batch, (draws, 1)))
            means = np.tensordot(self._pairs.weight, payoffs.reshape(draws, len(batch), -1), 1)
            yield Outcome(positions, means)


def _solve(entry: Entry, estimand: Estimand) -> Solution:
    tables, active = entry.arrays["payoffs"], entry.arrays["active"]
    rows, size, outputs = tables.shape
    n, games = len(active), tables.transpose(1, 0, 2).reshape(size, -1)
    if isinstance(estimand, Diagonal):
        values = np.zeros((estimand.term_count(n), rows * outputs))
        if active.any():
            values[estimand.terms_among(np.flatnonzero(active), n)] = estimand.of_table(games)
    else:
        # Other estimands may depend on how many players there are, even idle ones.
        check_enumerable(n)
        values = estimand.of_table(games[_indices(coalitions_at(np.arange(1 << n), n)[:, active])])
    values = values.reshape(-1, rows, outputs).transpose(1, 0, 2)
    return Solution("enumeration", values, None, tables[:, 0], tables[:, -1], size)


def _indices(coalitions: Flags) -> Ints:
    return coalitions @ (1 << np.arange(coalitions.shape[1]))


class _Schedule:
    """The coalitions of some pairs, other than the empty and the full one, as one sequence."""

    def __init__(self, game: AveragedGame, rows: Ints) -> None:
        self.game, self.pairs = game, game.pairs(rows)
        self.live = _indices(self.pairs.live[:, game.active])
        counts = np.maximum((1 << self.pairs.live.sum(1)) - 2, 0)
        self.starts = np.concatenate([[0], counts.cumsum()])
        self.step = max(1, min(BATCH, BATCH_CELLS // game.n))
        # A parsed model may have fewer live players than the model itself, and so other steps.
        self.name = hashlib.sha256(self.live.tobytes()).hexdigest()[:32]

    def stored(self, journal: Journal) -> dict[int, Floats]:
        """The payoffs of each of these batches that `journal` holds, by their first step."""
        entries = [
            e for e in journal.at(BATCHES, self.pairs.row[0]) if e.header in (None, self.name)
        ]
        batches = ((int(e.arrays["start"]), e.arrays["payoffs"]) for e in entries)
        return {at: b for at, b in batches if len(b) == min(self.step, self.starts[-1] - at)}

    def between(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """The pair and the coalition, as an index over the active players, of each step."""
        return _steps(self.starts, self.live, start, min(stop, self.starts[-1]))

    def evaluate(self, which: Ints, indices: Ints) -> Floats:
        active = self.game.active
        coalitions = coalitions_at(indices, int(active.sum()))
        if not active.all():
            members, coalitions = coalitions, np.zeros((len(which), len(active)), dtype=bool)
            coalitions[:, active] = members
        return self.game.evaluate(self.pairs, which, coalitions)


def _tables(
    game: AveragedGame, rows: Ints, journal: Journal, advance: Callable[[float], object]
) -> Floats:
    """The payoffs (rows, 2^active, outputs) of consecutive rows."""
    schedule = _Schedule(game, rows)
    pairs, live = schedule.pairs, schedule.live
    empty, full = game.ends(pairs)
    tables = np.zeros((len(rows), 1 << int(game.active.sum()), empty.shape[1]))
    table_of, everyone = pairs.row - rows[0], np.arange(len(live))
    _spread(tables, table_of, live, pairs.weight, everyone, np.zeros_like(live), empty)
    _spread(tables, table_of, live, pairs.weight * (live > 0), everyone, live, full)

    stored, step, total = schedule.stored(journal), schedule.step, schedule.starts[-1]
    for start in range(0, total, step):
        which, indices = schedule.between(start, start + step)
        if (payoffs := stored.get(start)) is None:
            payoffs = schedule.evaluate(which, indices)
            arrays = {"start": np.array(start), "payoffs": payoffs}
            journal.archive_only(Entry(BATCHES, rows[0], arrays, [schedule.name]))
        _spread(tables, table_of, live, pairs.weight, which, indices, payoffs)
        advance(len(rows) * len(which) / total)
    return tables


def _confirm_same_game(game: AveragedGame, rows: Ints, journal: Journal) -> None:
    schedule = _Schedule(game, rows) if journal.at(BATCHES, 0) else None
    if schedule and (stored := schedule.stored(journal).get(0)) is not None:
        which, indices = schedule.between(0, len(stored))
        probes = np.linspace(0, len(stored) - 1, min(game.draws, len(stored))).astype(np.intp)
        fresh = schedule.evaluate(which[probes], indices[probes])
        confirm_same_payoffs(stored[probes], fresh, stored)
    elif tables := journal.at(TABLES, 0):
        table, alternate = tables[0].arrays["payoffs"][0], game.active.cumsum() % 2 == 1
        halves = np.array([alternate, ~alternate])
        for positions, fresh, _ in RowGame(game, 0).evaluate(halves):
            confirm_same_payoffs(table[_indices(halves[positions][:, game.active])], fresh, table)


@kernel
def _steps(starts: Ints, live: Ints, start: int, stop: int) -> tuple[Ints, Ints]:
    which, indices = np.empty(stop - start, np.intp), np.empty(stop - start, np.intp)
    pair = np.searchsorted(starts, start, "right") - 1
    subset, skipped, rest = 0, start - starts[pair], live[pair]
    while skipped:  # deal the count's bits out to the live players
        subset |= (rest & -rest) * (skipped & 1)
        skipped, rest = skipped >> 1, rest & (rest - 1)
    for step in range(start, stop):
        while step == starts[pair + 1]:
            pair, subset = pair + 1, 0
        subset = (subset - live[pair]) & live[pair]
        which[step - start], indices[step - start] = pair, subset
    return which, indices


@kernel
def _spread(
    tables: Floats,
    table_of: Ints,
    live: Ints,
    weights: Floats,
    which: Ints,
    indices: Ints,
    payoffs: Floats,
) -> None:
    """Add each weighted payoff to all the coalitions that it stands for."""
    for step, pair in enumerate(which):
        idle = (tables.shape[1] - 1) & ~live[pair]
        for output in range(tables.shape[2]):
            share, subset = weights[pair] * payoffs[step, output], idle
            while True:
                tables[table_of[pair], indices[step] | subset, output] += share
                if subset == 0:
                    break
                subset = (subset - 1) & idle
