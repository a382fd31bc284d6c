"""Sampling shard by shard until each row is precise enough, and reading a finished run again."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping, joined
from apportion.estimators.entries import LISTED_DRAWS, key_of, latest_run, next_run
from apportion.estimators.journal import Entry
from apportion.estimators.per_draw.payoffs import PairPayoffs
from apportion.estimators.per_draw.runs import design_of, run_record, undetermined
from apportion.estimators.per_draw.sample import Sample, Totals
from apportion.estimators.per_draw.schedule import Costs, Schedule
from apportion.estimators.per_draw.shard import Shard, shuffled_places
from apportion.estimators.replicates.choice import choose_design
from apportion.estimators.replicates.tally import Rows
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, BalancedOrderings, Reweighted
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.store import Store
from apportion.estimators.variance import ratio
from apportion.game import BATCH_CELLS, Floats, Game

# The most pairs of one row in a shard, and the most payoffs that a shard may come to hold.
_SHARD_PAIRS = 1 << 10
_SHARD_PAYOFFS = 1 << 24
# The shares of a row's variance that one round may aim to leave. Small steps would waste rounds,
# and large ones would trust a rough estimate too far.
_STEPS = np.geomspace(0.96, 0.3, 40)
# A budget above this is never reached, and need not fit in an integer.
_BOUNDLESS = 1 << 40


class PerDraw:
    evidence_kind = "per-draw"

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        active = int(store.game.active.sum())
        stopping = Stopping(
            min(stopping.budget, 2 ** max(active, 1), _BOUNDLESS), stopping.tolerance
        )
        number = next_run(store.journal, LISTED_DRAWS)
        run = run_record(number, store.game, estimand, stopping, seed)
        return joined(store.by_rows(partial(_sample_rows, estimand, stopping, run)))

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        """The replicates are laid out again, and read for this estimand."""
        n, entries = store.game.n, latest_run(store.journal, LISTED_DRAWS)
        rows = 1 + max((entry.arrays["row"][-1] for entry in entries), default=0)
        outputs = entries[0].arrays["full"].shape[1] if entries else 1
        totals, effective = Totals(range(rows), estimand.term_count(n), outputs), np.zeros(rows)
        for entry in entries:
            shard, run = Shard.stored(entry.arrays, n), entry.header
            design = design_of(estimand, n, run)
            counts, enumerated = entry.arrays["replicates"], entry.arrays["enumerated"]
            if design is None and not enumerated.all():
                raise undetermined(estimand, run)
            known = PairPayoffs(store, shard, key_of(entry))
            own_seed = seed if run["seed"] is None else run["seed"]
            sample = Sample(shard, estimand, design or BalancedOrderings(), own_seed, known)
            sample.grow(counts, enumerated)
            totals.add(sample)
            worth = np.full(len(counts), LEAST_EFFECTIVE)
            if isinstance(design, Reweighted):
                worth = np.where(enumerated, 1, counts * design.efficiency(sample.sizes))
            effective[sample.rows.ids] += sample.rows.total(worth)
        if not np.allclose(totals.weight, 1):
            raise DamageError(MISSING_ENTRIES)
        if (effective[~totals.exact] < LEAST_EFFECTIVE).any():
            raise undetermined(estimand, run)
        return totals.solution()


def _sample_rows(
    estimand: Estimand, stopping: Stopping, run: dict[str, Any], store: Store, block: range
) -> Solution:
    n, terms, totals = store.game.n, estimand.term_count(store.game.n), None
    design = choose_design(estimand, n, run["active"], stopping.budget)
    most_pairs = max(1, min(_SHARD_PAYOFFS // stopping.budget, BATCH_CELLS // 4 // terms))
    for shard in _shards(store.game, block, most_pairs):
        totals = totals or Totals(block, terms, shard.empty.shape[1])
        payoffs = PairPayoffs(store, shard, budget=stopping.budget)
        sample = Sample(shard, estimand, design, run["seed"], payoffs)
        _fill(sample, totals, stopping, payoffs.reached)
        totals.add(sample)
        arrays = shard.arrays() | {
            "replicates": sample.tally.count,
            "enumerated": sample.enumerated,
        }
        store.journal.add(Entry(LISTED_DRAWS, int(shard.row[0]), arrays, [run]))
        payoffs.reached(1)
    assert totals, "a block has at least one row"
    met = stopping.met(totals.values, np.sqrt(totals.variances), totals.spread) | totals.exact
    return totals.solution(converged=not stopping.tolerance or bool(met.all()))


def _shards(game: Game, block: range, most_pairs: int) -> Iterator[Shard]:
    """How a row is cut depends on that row alone."""
    step = max(1, min(most_pairs, 2 * _SHARD_PAIRS) // game.draws)
    for start in block[::step]:
        pairs = game.pairs(np.arange(start, min(start + step, block.stop)))
        rows = Rows(pairs.row)
        place, draws = shuffled_places(pairs.row), rows.repeat(rows.sizes)
        names = pairs.row, pairs.draw, place, draws, rows.repeat(game.seeds(rows.ids))
        whole = Shard(*names, pairs.weight, pairs.live, *game.ends(pairs))
        part = place * -(-draws // min(most_pairs, _SHARD_PAIRS)) // draws
        for index in range(part.max() + 1):
            shard = whole.take(part == index)
            shard.live[shard.weight == 0] = False
            yield shard


def _fill(
    sample: Sample, totals: Totals, stopping: Stopping, reached: Callable[[float], None]
) -> None:
    """Grow the sample until each of its rows is precise enough, exact or out of budget."""
    tally = sample.tally
    costs = Costs.of(sample.sizes, sample.design.cost(sample.sizes), stopping.budget)
    sample.grow(np.ones_like(tally.count), costs.last == 1)
    if tally.exact.all():
        return
    schedule = Schedule(sample, costs, stopping.budget)
    rows = np.arange(len(sample.rows.ids))
    aims = np.full(len(rows), 1.0 if stopping.tolerance else 0.0)
    while len(rows):
        schedule.advance(rows, aims)
        sample.grow(schedule.counts, schedule.counts == costs.last)
        if len(rows := rows[~schedule.spent[rows]]):
            aims = _aims(sample, totals, stopping)[rows]
            rows, aims = rows[aims < 1], aims[aims < 1]
            # Variance falls as the work grows, so a row's aim is about the share that it has done.
            reached(1 - (1 - aims * (aims > _STEPS[-1])).sum() / len(sample.rows.ids))


def _aims(sample: Sample, totals: Totals, stopping: Stopping) -> Floats:
    """For each row, the share of its variance to leave next: 1 if it is precise enough.

    A row's last shard tests the tolerance itself. An earlier one may use most of the share of the
    allowed variance that it has of the row's weight, which leaves the last one a reserve.
    """
    values, variances, weight, spread = totals.with_sample(sample)
    ids, steps = totals.places(sample), np.append(1.0, _STEPS)
    size = ratio(np.linalg.norm(values, axis=(1, 2)), weight)
    settled = totals.variances[ids].sum((1, 2))
    own = np.outer(steps, variances.sum((1, 2)) - settled)
    scaled = ratio(own, 0.9 * (weight - totals.weight[ids]))
    errors = np.sqrt(np.where(np.isclose(weight, 1), settled + own, scaled))
    met = stopping.met(size[:, None, None], errors[..., None, None], spread)
    return np.where(met.any(0), steps[met.argmax(0)], steps[-1])
