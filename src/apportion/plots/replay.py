"""One row of a sampled run, fitted again to smaller parts of its own evaluations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from apportion.core.evidence import StoredEvaluations
from apportion.core.explanation import Explanation
from apportion.estimators.base import Solution
from apportion.estimators.drawn.replicate import LEAST_REPLICATES
from apportion.estimators.entries import (
    GUIDED_ROWS,
    LISTED_DRAWS,
    RANDOM_DRAWS,
    SAMPLED_DRAWS,
    as_entry,
    latest_run,
    stored_evaluations,
)
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.per_draw.schedule import FEW_PLAYERS, LEAST_REPEATS
from apportion.estimators.per_draw.shard import evenly_spread
from apportion.estimators.samplers import SAMPLERS, as_sampler

STAGES = 7


def replay(result: Explanation, row: int) -> list[Solution]:
    """Fits of growing size, the last to all of the row's evaluations; none where that cannot be."""
    manifest, n = result.manifest, len(result.players)
    estimand = manifest.rebuild_estimand().bind(result.players)
    if not isinstance(result.evidence, StoredEvaluations):
        return []
    own = result.evidence.take(np.array([row]))
    thinnings = {
        "drawn": (RANDOM_DRAWS, _drawn),
        "per-draw": (LISTED_DRAWS, _per_draw),
        "sampled-draws": (SAMPLED_DRAWS, _by_round),
        "guided": (GUIDED_ROWS, _guided),
    }
    if own.kind in thinnings:
        topic, thin = thinnings[own.kind]
        rest = [entry for entry in own.entries() if entry.topic != topic]
        stages = ([*rest, *thinned] for thinned in thin(latest_run(own.journal, topic)))
    elif manifest.estimator in SAMPLERS:
        least = as_sampler(manifest.estimator).bind(n, estimand, manifest.seed).least_budget
        stages = _by_coalition(own.journal, n, least)  # type: ignore[assignment]
    else:
        return []
    return [replace(own, journal=Journal(s)).solve(estimand, None, manifest) for s in stages]


def _by_coalition(journal: Journal, n: int, least: int) -> Iterator[list[Entry]]:
    history = stored_evaluations(journal, n)
    total, firsts = len(history), history.find(history.coalitions)
    # Samplers draw coalitions in complementary pairs, which an odd count would split.
    counts = np.unique(2 * np.ceil(np.geomspace(least, total, STAGES + 1)[1:-1] / 2)).astype(int)
    for count in [*counts[(counts >= least) & (counts < total)], total]:
        lines = np.flatnonzero(firsts < count)
        records = [history.records[line] for line in lines] if history.records else None
        yield [as_entry(history.coalitions[lines], history.payoffs[lines], records)]


def _drawn(runs: list[Entry]) -> Iterator[list[Entry]]:
    last = int(runs[0].arrays["replicates"][0])
    for count in np.unique(np.geomspace(min(LEAST_REPLICATES, last), last, STAGES).round()):
        counts = {"replicates": np.array([count], np.intp)}
        yield [runs[0]._replace(arrays=runs[0].arrays | counts)]


def _by_round(runs: list[Entry]) -> Iterator[list[Entry]]:
    arrays = runs[0].arrays
    for last in np.unique(arrays["round"]):
        kept = {name: arrays[name][arrays["round"] <= last] for name in arrays.keys() - {"active"}}
        yield [runs[0]._replace(arrays=arrays | kept)]


def _guided(rows: list[Entry]) -> Iterator[list[Entry]]:
    last = int(rows[0].arrays["rounds"][0])
    for count in np.unique(np.linspace(1, last, STAGES).round()):
        yield [rows[0]._replace(arrays=rows[0].arrays | {"rounds": np.array([count], np.intp)})]


def _per_draw(shards: list[Entry]) -> Iterator[list[Entry]]:
    most = max(_worth(shard).max() for shard in shards)
    for share in np.geomspace(min(1 / most, 1), 1, STAGES)[:-1]:
        thinned = [_thinned(shard, share) for shard in shards]
        # Error bars come from the draws that have more than one replicate.
        if sum((s.arrays["replicates"] - 1).clip(0).sum() for s in thinned) >= LEAST_REPEATS:
            yield thinned
    yield shards


def _live_counts(shard: Entry) -> np.ndarray:
    return np.bitwise_count(shard.arrays["live"]).sum(1, dtype=np.intp)


def _worth(shard: Entry) -> np.ndarray:
    """Each draw's replicates. One that was enumerated holds as many as that could have bought."""
    live = _live_counts(shard) * shard.arrays["enumerated"]
    bought = np.where(live > FEW_PLAYERS, 2**live // (2 * live.clip(1)), 1)
    return np.maximum(shard.arrays["replicates"], bought)


def _thinned(shard: Entry, share: float) -> Entry:
    enumerated = shard.arrays["enumerated"] & (_live_counts(shard) <= FEW_PLAYERS)
    counts = (share * _worth(shard) + evenly_spread(shard.arrays["place"])).astype(np.intp).clip(1)
    changes = {"replicates": counts * ~enumerated, "enumerated": enumerated}
    return shard._replace(arrays=shard.arrays | changes)
