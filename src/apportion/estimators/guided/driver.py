"""Growing a guided sample until each row is precise enough, and reading a finished run again."""

from functools import partial
from typing import Any

import numpy as np

from apportion.estimands import Estimand, Semivalue, Shapley
from apportion.estimators.base import Solution, Stopping, joined
from apportion.estimators.entries import GUIDED_PAIRS, GUIDED_ROWS, latest_run, next_run
from apportion.estimators.guided.pool import Pool
from apportion.estimators.guided.sample import FIRST_FLIPS, LEAST_REPLICATES, GuidedSample
from apportion.estimators.per_draw.runs import design_of, run_record, undetermined
from apportion.estimators.replicates.walks import LEAST_EFFECTIVE, Reweighted
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.store import Store
from apportion.game import BATCH_CELLS, Flags, Floats


class Guided:
    name = evidence_kind = "guided"

    @staticmethod
    def supports(estimand: Estimand, n: int) -> bool:
        """Whether its rule is a distribution, from which coalitions can be drawn."""
        if isinstance(estimand, Shapley):
            return True
        return isinstance(estimand, Semivalue) and bool(estimand.checked_rule(n)[1].min() >= 0)

    @staticmethod
    def least_payoffs(active: int) -> int:
        """Of a row's first round."""
        return 2 * (LEAST_REPLICATES * (1 + FIRST_FLIPS) + active)

    @classmethod
    def least_budget(cls, active: int, draws: int) -> int:
        return 2 + -(-cls.least_payoffs(active) // draws)

    def run(self, store: Store, estimand: Estimand, stopping: Stopping, seed: int) -> Solution:
        run = run_record(next_run(store.journal, GUIDED_ROWS), store.game, estimand, stopping, seed)
        run |= {"tolerance": stopping.tolerance, "guide_cost": float(store.game.guide_cost)}
        return joined(store.by_rows(partial(_sample_rows, estimand, run)))

    def refit(self, store: Store, estimand: Estimand, seed: int) -> Solution:
        pairs = {entry.row: entry for entry in latest_run(store.journal, GUIDED_PAIRS)}
        parts, ids = [], []
        for entry in latest_run(store.journal, GUIDED_ROWS):
            run, own = entry.header, pairs.get(entry.row)
            if not (own and np.array_equal(np.unique(own.arrays["row"]), entry.arrays["row"])):
                raise DamageError(MISSING_ENTRIES)
            parts.append(
                _replay(store, Pool.stored(entry, own), run, estimand, entry.arrays["rounds"])
            )
            ids.append(entry.arrays["row"])
        if not ids or len(found := np.unique(np.concatenate(ids))) <= found[-1]:
            raise DamageError(MISSING_ENTRIES)
        return joined(parts, ids)


def _sample_rows(estimand: Any, run: dict[str, Any], store: Store, block: range) -> Solution:
    game, parts = store.game, []
    # A guide's cost grows with the outputs, as the sums of a pair do.
    step = max(1, int(BATCH_CELLS // 4 // (game.draws * game.n * game.guide_cost)))
    for start in block[::step]:
        pool = Pool.of(game, np.arange(start, min(start + step, block.stop)))
        sample = GuidedSample(store, pool, run, estimand)
        met = ended = np.zeros(len(pool.rows.row), dtype=bool)
        done = 0.0
        while len(left := np.flatnonzero(~ended)):
            sample.grow(left)
            met = sample.stopping.met(sample.values, np.sqrt(sample.variances), sample.spread)
            met |= ~pool.rows.live.any(1) & (sample.rounds > 0)
            excess = sample.excess()
            ended = met & (excess <= 1) | sample.is_spent
            share = max(done, _progress(sample, excess, ended))
            store.advance(share - done)
            done = share
        for entry in pool.entries(sample.counts > 0, sample.rounds, run):
            store.journal.add(entry)
        parts.append(_solution(sample, converged=not run["tolerance"] or bool(met.all())))
    return joined(parts)


def _progress(sample: GuidedSample, excess: Floats, ended: Flags) -> float:
    """In rows. Variance falls as the work grows."""
    spent = sample.used / (sample.stopping.budget * sample.pool.rows.draws)
    shares = np.maximum(spent, (excess > 0) / np.maximum(excess, 1))
    return float(np.where(ended, 1, shares).sum())


def _replay(
    store: Store, pool: Pool, run: dict[str, Any], estimand: Any, rounds: np.ndarray
) -> Solution:
    if (design := design_of(estimand, store.game.n, run)) is None:
        raise undetermined(estimand, run)
    sample = GuidedSample(store, pool, run, estimand, isinstance(design, Reweighted))
    while len(left := np.flatnonzero((sample.rounds < rounds) & ~sample.is_spent)):
        sample.grow(left)
    if isinstance(design, Reweighted):
        halves = 2 * sample.replicates.min()
        worth = halves * design.efficiency(np.array([store.game.n]))[0]
        if worth < LEAST_EFFECTIVE:
            raise undetermined(estimand, run)
    return _solution(sample)


def _solution(sample: GuidedSample, converged: bool = True) -> Solution:
    rows, (values, variances) = sample.pool.rows, sample.result()
    used = 2 + int(np.ceil((sample.used / rows.draws).max()))
    return Solution(Guided.name, values, np.sqrt(variances), rows.empty, rows.full, used, converged)
