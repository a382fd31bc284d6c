"""Exact values from every coalition.

A pair of a row and a draw needs only the coalitions of its live players. Each of those payoffs then
stands for all the coalitions that differ from it in the other players.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from apportion.errors import BudgetError, argument
from apportion.estimands import Cardinal, Estimand
from apportion.estimators.base import Estimate, Evaluations, Solution, Stopping, joined
from apportion.estimators.entries import CHECKPOINT, TABLES, stored_evaluations
from apportion.estimators.estimator import Estimator, from_table
from apportion.estimators.journal import Entry
from apportion.estimators.replicates.bits import Words, pack
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.store import Cache, Store
from apportion.game import BATCH_CELLS, Batch, Flags, Floats, Ints, batch_length, coalitions_at
from apportion.parallel.compiled import kernel

# A table of 2^25 payoffs takes 270 MB per output.
MOST_ENUMERATED = 25
# A game that makes its own tables is asked for at most this many rows at once.
_TABLED_ROWS = 32


def check_enumerable(n: int, most: int = MOST_ENUMERATED) -> None:
    if n > most:
        raise BudgetError(
            f"Enumerating {n} players takes 2^{n} evaluations, and the limit is {most} players. "
            "Pass a budget or a tolerance to sample, or merge players into groups."
        )


class Enumeration(Estimator):
    """Of a plain game."""

    name = "enumeration"

    @property
    def least_budget(self) -> int:
        return 2**self.n

    def propose(self, seen: Evaluations) -> Iterator[Flags]:
        step, size = BATCH_CELLS // self.n, 1 << self.n
        for start in range(0, size, step):
            yield coalitions_at(np.arange(start, min(start + step, size)), self.n)

    def fit(self, seen: Evaluations) -> Estimate:
        raise BudgetError(
            f"Enumeration cannot work from {len(seen):,} of the 2^{self.n} coalitions. Choose a "
            f"sampler, or run again with {argument('estimator', self.name)}."
        )

    def _run_row(
        self, store: Store, payoffs: Callable[[Flags], Floats], stopping: Stopping
    ) -> Solution:
        # A table needs no list of its coalitions, which would take far more memory.
        table = np.concatenate([payoffs(batch) for batch in self.propose(Evaluations(self.n))])
        if not stopping.repeats:
            return from_table(table, self.estimand)
        return self._conclude(store, stored_evaluations(store.journal, self.n).distinct(), stopping)


class PairEnumeration:
    """Of a game with listed draws. It keeps each row's table, and not each draw's."""

    evidence_kind = "tables"

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        game, size = store.game, 1 << int(store.game.active.sum())
        step = max(1, BATCH_CELLS // 4 // (game.draws * max(size, game.n)))
        if game.table_cost:
            step = int(np.clip(BATCH_CELLS // 4 // max(size, game.draws * game.n), 1, _TABLED_ROWS))
        return joined(store.by_rows(partial(_enumerate_rows, estimand, step), step))

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        if not (entries := store.journal.entries(TABLES)):
            raise DamageError(MISSING_ENTRIES)
        rows = [entry.arrays["row"] for entry in entries]
        return joined([_solve(entry, estimand) for entry in entries], rows)


def _enumerate_rows(estimand: Estimand, step: int, store: Store, block: range) -> Solution:
    parts = []
    for first in block[::step]:
        rows = np.arange(first, min(first + step, block.stop))
        stored = (entry for entry in store.earlier([first]) if entry.topic == TABLES)
        entry = next((e for e in stored if np.array_equal(e.arrays["row"], rows)), None)
        if entry is None:
            arrays = {"row": rows, "payoffs": _tables(store, rows), "active": store.game.active}
            store.journal.add(entry := Entry(TABLES, first, arrays))
        parts.append(_solve(entry, estimand))
    return joined(parts)


def _solve(entry: Entry, estimand: Estimand) -> Solution:
    tables, active = entry.arrays["payoffs"], entry.arrays["active"]
    rows, size, outputs = tables.shape
    n, games = len(active), tables.transpose(1, 0, 2).reshape(size, -1)
    if isinstance(estimand, Cardinal):
        values = np.zeros((estimand.term_count(n), rows * outputs))
        if active.any():
            values[estimand.terms_among(np.flatnonzero(active), n)] = estimand.of_table(games)
    else:
        # Other estimands may depend on how many players there are, even idle ones.
        check_enumerable(n)
        values = estimand.of_table(games[_indices(coalitions_at(np.arange(1 << n), n)[:, active])])
    values = values.reshape(-1, rows, outputs).transpose(1, 0, 2)
    return Solution("enumeration", values, None, tables[:, 0], tables[:, -1], size)


def _tables(store: Store, rows: Ints) -> Floats:
    """The payoffs (rows, 2^active, outputs) of consecutive rows."""
    game, active = store.game, store.game.active
    if game.table_cost:
        tables = game.tables(rows)
        store.advance(len(rows))
        return tables
    pairs = game.pairs(rows)
    live, (empty, full) = _indices(pairs.live[:, active]), game.ends(pairs)
    tables = np.zeros((len(rows), 1 << int(active.sum()), empty.shape[1]))
    add, everyone = partial(_add_to_tables, tables, pairs.row - rows[0], live), np.arange(len(live))
    add(pairs.weight, everyone, np.zeros_like(live), empty)
    add(pairs.weight * (live > 0), everyone, live, full)

    # The coalitions between the ends, of one pair after another, make one sequence of steps.
    starts = np.append(0, np.maximum((1 << pairs.live.sum(1)) - 2, 0).cumsum())
    cache, length, total = Cache(store, pairs.row, pairs.draw), batch_length(game.n), starts[-1]
    for start in range(0, total, length):
        which, indices = _steps(starts, live, start, min(start + length, total))
        batch = Batch(pairs.row[which], pairs.draw[which], _words(indices, active), game.n)
        add(pairs.weight, which, indices, cache.payoffs(batch, CHECKPOINT, len(rows) / total))
    return tables


def _indices(coalitions: Flags) -> Ints:
    return coalitions @ (1 << np.arange(coalitions.shape[1]))


def _words(indices: Ints, active: Flags) -> Words:
    """Coalitions of all players, from indices over the active ones."""
    if active.all():
        return indices.view(np.uint64)[:, None]
    coalitions = np.zeros((len(indices), len(active)), dtype=bool)
    coalitions[:, active] = coalitions_at(indices, int(active.sum()))
    return pack(coalitions)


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
def _add_to_tables(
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
