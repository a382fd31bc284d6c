"""The solver for more draws than a tolerance needs: each row takes a stratified sample of them.

The game and its base value stay those of all the draws. A line of the sample is one draw with one
replicate. Rounds of lines are added until the row is precise enough, and each gives most lines to
the bands of draws that the earlier ones found noisy.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from apportion.estimands import Estimand
from apportion.estimators.base import Solution, Stopping, joined
from apportion.estimators.entries import SAMPLED_DRAWS, WALKS, latest_run, next_run
from apportion.estimators.journal import Entry
from apportion.estimators.per_draw.payoffs import PairPayoffs
from apportion.estimators.per_draw.rounds import Rounds
from apportion.estimators.per_draw.runs import design_of, run_record, undetermined
from apportion.estimators.per_draw.shard import Shard
from apportion.estimators.per_draw.strata import DrawStrata
from apportion.estimators.per_draw.walked import WALK_BATCH, walked_payoffs
from apportion.estimators.replicates.base import Design, Replicates, starts_of
from apportion.estimators.replicates.bits import subkeys
from apportion.estimators.replicates.tally import Rows
from apportion.estimators.replicates.walks import (
    LEAST_EFFECTIVE,
    BalancedOrderings,
    Reweighted,
    Walks,
)
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.store import Store
from apportion.estimators.variance import ratio
from apportion.game import BATCH_CELLS, Floats, Ints, Pairs, batch_length

# The most rows whose rounds are evaluated together.
_BLOCK_ROWS = 32
# How much a round may add, as a multiple of the lines before it.
_GROWTH = np.geomspace(0.12, 8, 60)
# A band that has been calm still counts as having this share of the usual variance.
_CALM_SHARE = 0.05
# A row whose payoffs are all equal stops at this many lines.
_MOST_FLAT_LINES = 1 << 12
# Interleaved lines are so precise that the choice of draws would be all of the error, so they take
# each draw twice. That pays for up to so many draws over the tolerance^2.
_MOST_INTERLEAVED_DRAWS = 0.1
# Their first round has at least so many strata, which leaves enough orderings to reweight.
_INTERLEAVED_STRATA = 32


class LineEstimates(NamedTuple):
    """By line."""

    values: Floats  # (lines, terms, outputs), each unbiased for its pair
    spread: Floats  # the range of the payoffs seen
    used: Ints  # the payoffs that it took, besides both ends


class SampledDraws:
    evidence_kind = topic = SAMPLED_DRAWS
    # The first round has about four lines in each.
    bands = 8

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        game = store.game
        run = run_record(next_run(store.journal, self.topic, WALKS), game, estimand, stopping, seed)
        design, tolerance = _design(estimand, game.n, run), stopping.tolerance or 0
        run["walks"] = game.offers_walks and isinstance(design, Walks)
        is_short = bool(0 < game.draws * tolerance**2 <= _MOST_INTERLEAVED_DRAWS)
        run["interleaved"] = type(design) is BalancedOrderings and is_short and game.interleaves
        strata = DrawStrata(game.draw_table(), None if run["interleaved"] else self.bands)
        return joined(store.by_rows(partial(self._run_rows, strata, estimand, stopping, run)))

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        parts, ids, n = [], [], store.game.n
        for entry in latest_run(store.journal, self.topic):
            arrays, run, shard = entry.arrays, entry.header, Shard.stored(entry.arrays, n)
            rows = Rows(shard.row)
            if not np.allclose(rows.total(shard.weight), rows.most(arrays["round"]) + 1):
                raise DamageError(MISSING_ENTRIES)
            self._check_determined(estimand, run, shard)
            base, interleaved = arrays["base"][rows.first], run.get("interleaved", False)
            rounds = Rounds(estimand, arrays["active"], rows.ids, base, interleaved)
            for number in np.unique(arrays["round"]):
                self._add(store, estimand, run, shard.take(arrays["round"] == number), rounds)
            parts.append(rounds.solution(int(shard.draws[0])))
            ids.append(rows.ids)
        if not ids or len(found := np.unique(np.concatenate(ids))) <= found[-1]:
            raise DamageError(MISSING_ENTRIES)
        return joined(parts, ids)

    def _check_determined(self, estimand: Estimand, run: dict[str, Any], shard: Shard) -> None:
        design = design_of(estimand, shard.live.shape[1], run)
        if isinstance(design, Reweighted):
            worth = Rows(shard.row).total(design.efficiency(shard.live.sum(1)))
            if worth.min() < LEAST_EFFECTIVE:
                raise undetermined(estimand, run)

    def _run_rows(
        self,
        strata: DrawStrata,
        estimand: Estimand,
        stopping: Stopping,
        run: dict[str, Any],
        store: Store,
        block: range,
    ) -> Solution:
        # A round holds the live players of all its lines, of which a row may have thousands.
        step = int(np.clip(BATCH_CELLS // store.game.n >> 10, 1, _BLOCK_ROWS))
        blocks = (np.arange(start, min(start + step, block.stop)) for start in block[::step])
        return joined([self._sample(store, estimand, stopping, run, strata, ids) for ids in blocks])

    def _sample(
        self,
        store: Store,
        estimand: Estimand,
        stopping: Stopping,
        run: dict[str, Any],
        strata: DrawStrata,
        ids: Ints,
    ) -> Solution:
        game, bands, base = store.game, len(strata.weights), store.game.base_values(ids)
        rounds, shards = Rounds(estimand, game.active, ids, base, run["interleaved"]), []
        cost = max(1, int(_design(estimand, game.n, run).cost(np.array([run["active"]]))[0]))
        # By row and band: the summed variances of the strata so far, and their number.
        noise, seen = np.zeros((2, len(ids), bands))
        rows, done = np.arange(len(ids)), np.zeros(len(ids))
        least = _INTERLEAVED_STRATA if run["interleaved"] else self.bands
        counts = np.tile(1 + np.rint(strata.weights * least).astype(np.intp), (len(ids), 1))
        while len(rows):
            cell, shard = _draw(store, strata, counts, ids[rows], rounds.lines[rows], run["seed"])
            shards.append(shard)
            variances = self._add(store, estimand, run, shard, rounds)
            noise[rows] += np.bincount(cell[::2], variances).reshape(counts.shape)
            seen[rows] += counts
            growth = _growth(stopping, *rounds.estimates(), rounds.spread)
            # The first round is not yet allocated by variance, so it overstates the need.
            wanted = rounds.lines * growth / (2 if len(shards) == 1 else 1)
            affordable = ((stopping.budget - 2) * game.draws - rounds.used) // cost - 2 * bands
            affordable[(rounds.spread == 0) & (rounds.lines >= _MOST_FLAT_LINES)] = 0
            going = (growth > 0) & (affordable > 0)
            shares = np.maximum(done, np.where(going, (growth < _GROWTH[-1]) / (1 + growth), 1))
            store.advance((shares - done).sum())
            rows, done = np.flatnonzero(going), shares
            lines = np.minimum(wanted, affordable)[rows, None]
            counts = 1 + (lines / 2 * _neyman(strata.weights, noise, seen)[rows]).astype(np.intp)
        store.journal.add(self._entry(shards, run, game.active, ids, base))
        return rounds.solution(game.draws, converged=not growth.any())

    def _add(
        self, store: Store, estimand: Estimand, run: dict[str, Any], shard: Shard, rounds: Rounds
    ) -> Floats:
        """Add a round, and return the variance within each of its strata."""
        weight, n = rounds.begin(shard), store.game.n
        design, length = _design(estimand, n, run), WALK_BATCH if run["walks"] else batch_length(n)
        least = 1 + length * estimand.term_count(n) * shard.full.shape[1] // BATCH_CELLS
        variances = []
        for lines in _batches(np.maximum(design.cost(shard.live.sum(1)), least), length):
            found = _estimate_lines(store, estimand, design, run, shard.take(lines))
            variances.append(rounds.add(shard.row[lines], weight[lines], *found))
        return np.concatenate(variances)

    def _entry(
        self, shards: list[Shard], run: dict[str, Any], active: np.ndarray, ids: Ints, base: Floats
    ) -> Entry:
        whole = Shard._make(map(np.concatenate, zip(*shards, strict=True)))
        order = whole.row.argsort(kind="stable")
        number = np.arange(len(shards)).repeat([len(shard.row) for shard in shards])[order]
        arrays = whole.take(order).arrays() | {"round": number, "active": active}
        arrays["base"] = base[ids.searchsorted(arrays["row"])]
        return Entry(self.topic, int(ids[0]), arrays, [run])


def _design(estimand: Estimand, n: int, run: dict[str, Any]) -> Design:
    if (design := design_of(estimand, n, run)) is None:
        raise undetermined(estimand, run)
    return design


def _estimate_lines(
    store: Store, estimand: Estimand, design: Design, run: dict[str, Any], shard: Shard
) -> LineEstimates:
    at = np.flatnonzero(shard.live.any(1) | run["walks"])
    names = shard.streams(run["seed"])[at], shard.place[at], shard.draws[at]
    replicates = Replicates(shard.live[at], *names, np.zeros_like(at))
    if run["walks"] and isinstance(design, Walks):
        outline = design.outline(replicates)
        (payoffs, gains), starts = walked_payoffs(store, run, shard, outline), outline.starts[:-1]
        spread = np.maximum.reduceat(payoffs, starts) - np.minimum.reduceat(payoffs, starts)
        if gains is None or isinstance(design, Reweighted):
            halves = design.gains(outline, payoffs)
            gains = (halves[:, 0] + halves[:, 1]) / 2
        return LineEstimates(gains, spread.max(1), design.cost(shard.live.sum(1)))
    known = PairPayoffs(store, shard)
    values = np.zeros((len(shard.row), estimand.term_count(store.game.n), known.outputs))
    before = known.used.copy()
    if len(at):
        layout = design.lay_out(replicates)
        halves = design.read(layout, known.payoffs(at, layout.starts, layout.coalitions))
        values[at] = (halves[:, 0] + halves[:, 1]) / 2
    return LineEstimates(values, known.spread, known.used - before)


def _draw(
    store: Store, strata: DrawStrata, counts: Ints, ids: Ints, earlier: Ints, seed: int
) -> tuple[Ints, Shard]:
    """A round with `counts` (rows, bands) of strata, and the position of each line's among them."""
    game, (cell, number, weight) = store.game, strata.cut(counts)
    at, band = np.divmod(cell, counts.shape[1])
    place = np.arange(len(at)) + (earlier - starts_of(2 * counts.sum(1))[:-1])[at]
    seeds = game.seeds(ids)
    keys = subkeys(subkeys(~seeds, np.full(len(ids), seed))[at], place)
    draw = strata.draws_at(band, 2 * weight * (number + (keys >> np.uint64(11)) * 2.0**-53))
    pairs = Pairs(ids[at], draw, weight, game.live(ids[at], draw))
    names = pairs.row, draw, place, np.full(len(at), game.draws), seeds[at]
    return cell, Shard(*names, weight, pairs.live, *game.ends(pairs))


def _batches(costs: Ints, length: int) -> Iterator[slice]:
    """Runs of whole strata that take about `length` payoffs."""
    batch = starts_of(costs[::2] + costs[1::2])[:-1] // length
    cuts = 2 * np.flatnonzero(np.diff(batch, prepend=-1, append=-1))
    return map(slice, cuts[:-1], cuts[1:])


def _growth(stopping: Stopping, values: Floats, stderr: Floats, spread: Floats) -> Floats:
    """For each row, the multiple of its lines that it still needs: 0 if it is precise enough."""
    steps, (size, error) = np.append(0, _GROWTH), np.linalg.norm([values, stderr], axis=(2, 3))
    errors = np.outer((1 + steps) ** -0.5, error)
    met = stopping.met(size[:, None, None], errors[..., None, None], spread)
    return np.where(met.any(0), steps[met.argmax(0)], steps[-1])


def _neyman(weights: Floats, noise: Floats, seen: Floats) -> Floats:
    """Each band's share (rows, bands) of a round. Its neighbours steady its variance."""
    variances = np.divide(*convolve1d([noise, seen], [1, 2, 1], mode="constant"))
    usual = (variances * weights).sum(1, keepdims=True)
    shares = weights * np.sqrt(ratio(variances, usual) + _CALM_SHARE)
    return shares / shares.sum(1, keepdims=True)
