"""Exact values of the pairs that have few live players."""

from collections.abc import Callable

import numpy as np

from apportion.estimands import AsymmetricShapley, Cardinal, Estimand, Owen
from apportion.estimators.per_draw.payoffs import PairPayoffs
from apportion.estimators.replicates.bits import Words, copy_flipped
from apportion.game import BATCH_CELLS, Flags, Floats, Ints, batch_length, coalitions_at
from apportion.parallel.compiled import kernel


def enumerate_pairs(estimand: Estimand, known: PairPayoffs, pairs: Ints, live: Flags) -> Floats:
    """Values (pairs, terms, outputs) of a shard's `pairs`, whose live players are `live`."""
    n, sizes = live.shape[1], live.sum(1)
    values = np.zeros((len(pairs), estimand.term_count(n), known.outputs))
    for k in np.unique(sizes[sizes > 0]).tolist():
        same_size, step = np.flatnonzero(sizes == k), max(1, batch_length(n) >> k)
        for start in range(0, len(same_size), step):
            chosen = same_size[start : start + step]
            players = np.ascontiguousarray(live[chosen].nonzero()[1].reshape(-1, k))
            starts = np.arange(len(chosen) + 1) << k
            tables = known.payoffs(pairs[chosen], starts, _subsets(players, n))
            found = _of_tables(estimand, players, n, tables.reshape(len(chosen), 1 << k, -1))
            values[chosen[:, None], estimand.terms_among(players, n)] = found
    return values


def _of_tables(estimand: Estimand, players: Ints, n: int, tables: Floats) -> Floats:
    k = players.shape[1]
    values = np.zeros((len(tables), estimand.term_count(k), tables.shape[2]))
    # A semivalue weighs coalitions in the same way whichever players are live.
    alike = np.zeros_like(players) if isinstance(estimand, Cardinal) else players
    _, examples, kinds = np.unique(alike, axis=0, return_index=True, return_inverse=True)
    step = max(1, BATCH_CELLS // 16 // max(n, values.shape[1]))
    for kind, example in enumerate(examples):
        weigh = _restricted(estimand, players[example], n)
        for start in range(0, 1 << k, step):
            weights = weigh(coalitions_at(np.arange(start, min(start + step, 1 << k)), k))
            chosen = np.flatnonzero(kinds == kind)
            _add_weighted(np.ascontiguousarray(weights), start, tables, chosen, values)
    return values


def _restricted(estimand: Estimand, players: Ints, n: int) -> Callable[[Flags], Floats]:
    """The estimand's coefficients in a game on which only `players` have an effect."""
    if isinstance(estimand, Cardinal) or len(players) == n:
        return estimand.coefficients
    if isinstance(estimand, Owen | AsymmetricShapley):
        places: dict[object, int] = {player: at for at, player in enumerate(players.tolist())}
        groups = ([places[p] for p in group if p in places] for group in estimand.groups)
        return type(estimand)([group for group in groups if group]).coefficients

    def of_indicators(coalitions: Flags) -> Floats:
        present, absent = np.ones((2, len(coalitions), n))
        present[:, players], absent[:, players] = coalitions, ~coalitions
        return estimand.of_products(present, absent)[:, players]

    return of_indicators


@kernel
def _subsets(players: Ints, n: int) -> Words:
    k = players.shape[1]
    words = np.zeros((len(players) << k, (n + 63) // 64), dtype=np.uint64)
    for at in range(len(players)):
        for bit in range(k):
            for source in range(at << k, (at << k) + (1 << bit)):
                copy_flipped(words, source, source + (1 << bit), players[at, bit])
    return words


@kernel
def _add_weighted(
    weights: Floats, start: int, tables: Floats, chosen: Ints, values: Floats
) -> None:
    """A matrix product whose rounding, unlike that of BLAS, does not depend on the other pairs."""
    for at in chosen:
        for output in range(tables.shape[2]):
            for line in range(len(weights)):
                payoff = tables[at, start + line, output] - tables[at, 0, output]
                for term in range(weights.shape[1]):
                    values[at, term, output] += weights[line, term] * payoff
