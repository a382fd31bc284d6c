"""Sampling an averaged game, shard by shard, until each row is precise enough."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial

import numpy as np

from apportion.errors import BudgetError
from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping
from apportion.estimators.journal import Journal
from apportion.estimators.per_draw.records import Earlier, payoffs_entry, run_entry, shard_entry
from apportion.estimators.per_draw.sample import Sample, Totals
from apportion.estimators.per_draw.schedule import Prices, Schedule
from apportion.estimators.per_draw.shard import Shard, shuffled_places
from apportion.estimators.per_draw.store import Payer, batch_length
from apportion.estimators.replicates.bits import Words, unpack
from apportion.estimators.replicates.choice import choose_design, least_budget
from apportion.estimators.replicates.tally import Rows
from apportion.estimators.spreading import by_rows
from apportion.estimators.variance import ratio
from apportion.game import BATCH_CELLS, AveragedGame, Floats, Ints, Pairs

# The most pairs of one row in a shard, and the most payoffs that a shard may come to hold.
_SHARD_PAIRS = 1 << 10
_SHARD_PAYOFFS = 1 << 24
# The shares of a row's variance that one round may aim to leave. Small steps would waste rounds,
# and large ones would trust a rough estimate too far.
_STEPS = np.geomspace(0.96, 0.3, 40)
# A budget above this is never reached, and need not fit in an integer.
_BOUNDLESS = 1 << 40


def sample_draws(
    game: AveragedGame,
    estimand: Estimand,
    stopping: Stopping,
    seed: int,
    journal: Journal,
    executor: Executor | None = None,
) -> Solution:
    """Each row's values of a bound estimand. What `journal` holds is not evaluated again."""
    n, active = game.n, int(game.active.sum())
    if stopping.budget < (least := least_budget(estimand, n, active)):
        raise BudgetError(
            f"A budget of {stopping.budget} cannot say something about each of {active} players: "
            f"the per-draw estimator needs at least {least} for {estimand.name}. Raise the budget, "
            "or merge players into groups."
        )
    budget, earlier = min(stopping.budget, 2 ** max(active, 1), _BOUNDLESS), Earlier(journal)
    earlier.confirm_same_game(game)
    run, each = earlier.next_run, Stopping(budget, stopping.tolerance)
    solve = partial(_sample_block, estimand=estimand, stopping=each, seed=seed, run=run)
    totals = Totals.joined(by_rows(solve, game, journal, executor, earlier.payoffs_of))
    journal.add(run_entry(run, estimand, game.rows, active, budget))
    met = stopping.met(totals.values, np.sqrt(totals.variances), totals.spread) | totals.exact
    return totals.solution(converged=not stopping.tolerance or bool(met.all()))


def _sample_block(
    game: AveragedGame,
    block: range,
    journal: Journal,
    advance: Callable[[float], object],
    estimand: Estimand,
    stopping: Stopping,
    seed: int,
    run: int,
) -> Totals:
    design = choose_design(estimand, game.n, int(game.active.sum()), stopping.budget)
    earlier, terms, totals = Earlier(journal), estimand.term_count(game.n), None
    room = max(1, min(_SHARD_PAYOFFS // stopping.budget, BATCH_CELLS // 4 // terms))
    for shard, pay in _shards(game, block, journal, room):
        totals = totals or Totals(block, terms, shard.empty.shape[1])
        sample = Sample(shard, estimand, design, seed, pay)
        earlier.restore(sample)
        _fill(sample, totals, stopping)
        totals.add(sample)
        journal.add(shard_entry(sample, run))
        advance(shard.weight.sum())
    assert totals, "a block has at least one row"
    return totals


def _shards(
    game: AveragedGame, block: range, journal: Journal, room: int
) -> Iterator[tuple[Shard, Payer]]:
    """Shards of about `room` pairs at most. How a row is cut depends on that row alone."""
    step = max(1, min(room, 2 * _SHARD_PAIRS) // game.draws)
    for start in block[::step]:
        pairs = game.pairs(np.arange(start, min(start + step, block.stop)))
        rows = Rows(pairs.row)
        place, draws = shuffled_places(pairs.row), rows.repeat(rows.sizes)
        names = pairs.row, place, draws, rows.repeat(game.seeds(rows.ids))
        whole = Shard(*names, pairs.weight, pairs.live, *game.ends(pairs))
        part = place * -(-draws // min(room, _SHARD_PAIRS)) // draws
        for index in range(part.max() + 1):
            chosen = np.flatnonzero(part == index)
            shard = Shard._make(array[chosen] for array in whole)
            shard.live[shard.weight == 0] = False
            yield shard, partial(_pay, game, journal, pairs, chosen, shard)


def _pay(
    game: AveragedGame,
    journal: Journal,
    pairs: Pairs,
    chosen: Ints,
    shard: Shard,
    owners: Ints,
    coalitions: Words,
) -> Floats:
    parts, batches = [], max(1, -(-len(owners) // batch_length(game.n)))
    for which, words in zip(
        *(np.array_split(a, batches) for a in (owners, coalitions)), strict=True
    ):
        parts.append(game.evaluate(pairs, chosen[which], unpack(words, game.n)))
        journal.add(payoffs_entry(shard, which, words, parts[-1]))
    return np.concatenate(parts)


def _fill(sample: Sample, totals: Totals, stopping: Stopping) -> None:
    """Grow the sample until each of its rows is precise enough, exact or out of budget."""
    tally = sample.tally
    prices = Prices.of(sample.sizes, sample.design.cost(sample.sizes), stopping.budget)
    sample.grow(np.ones_like(tally.count), prices.last == 1)
    if tally.exact.all():
        return
    schedule = Schedule(sample, prices, stopping.budget)
    rows = np.arange(len(sample.rows.ids))
    aims = np.full(len(rows), 1.0 if stopping.tolerance else 0.0)
    while len(rows):
        schedule.advance(rows, aims)
        sample.grow(schedule.counts, schedule.counts == prices.last)
        if len(rows := rows[~schedule.spent[rows]]):
            aims = _aims(sample, totals, stopping)[rows]
            rows, aims = rows[aims < 1], aims[aims < 1]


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
