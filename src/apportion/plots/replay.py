"""One row of a sampled run, fitted again to smaller parts of its own evaluations.

Runs over draws are cut down to journals of that row alone, which the estimators then read as usual.
"""

from collections.abc import Iterator

import numpy as np

from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest
from apportion.estimands import Estimand
from apportion.estimators.base import Evaluations, Solution
from apportion.estimators.drawn import refit_replicates
from apportion.estimators.drawn.replicate import LEAST_REPLICATES
from apportion.estimators.drawn.sampling import RUNS as DRAWN_RUN
from apportion.estimators.drawn.store import PAYOFFS as DRAWN_PAYOFFS
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import stored_evaluations
from apportion.estimators.noise import fit_with_noise, measure_noise
from apportion.estimators.per_draw import records, refit_draws
from apportion.estimators.per_draw.schedule import FEW_PLAYERS, LEAST_REPEATS
from apportion.estimators.per_draw.shard import evenly_spread
from apportion.estimators.plain import fit_evaluations
from apportion.estimators.samplers import SAMPLERS, make_sampler

STAGES = 7


def replay(result: Explanation, row: int) -> list[Solution]:
    """Fits of growing size, the last to all of the row's evaluations; none where that cannot be."""
    manifest, entries = result.manifest, result.evidence.entries()
    estimand, n = manifest.rebuild_estimand().bind(result.players), len(result.players)
    if result.evidence.kind == "drawn":
        return [refit_replicates(j, n, estimand, manifest.seed) for j in _drawn(entries, row)]
    if manifest.estimator == "per-draw":
        return [refit_draws(j, n, estimand, manifest.seed) for j in _per_draw(entries, row)]
    if manifest.estimator in SAMPLERS:
        return list(_by_coalition(stored_evaluations(Journal(entries), n, row), estimand, manifest))
    return []


def _by_coalition(
    history: Evaluations, estimand: Estimand, manifest: Manifest
) -> Iterator[Solution]:
    n, total = history.n, len(history)

    def fit(seen: Evaluations) -> Solution:
        return fit_evaluations(seen, make_sampler(manifest.estimator, n, estimand, manifest.seed))

    least = make_sampler(manifest.estimator, n, estimand, manifest.seed).least_budget
    # Samplers draw coalitions in complementary pairs, which an odd count would split.
    counts = np.unique(2 * np.ceil(np.geomspace(least, total, STAGES + 1)[1:-1] / 2)).astype(int)
    for count in [*counts[(counts >= least) & (counts < total)], total]:
        first = Evaluations(n)
        first.add(history.coalitions[:count], history.payoffs[:count])
        noise = measure_noise(first, history)
        noisy = noise.differing
        yield fit_with_noise(fit, first, noise, estimand, manifest.seed) if noisy else fit(first)


def _drawn(entries: list[Entry], row: int) -> Iterator[Journal]:
    run = [entry for entry in entries if entry.topic == DRAWN_RUN][-1]
    payoffs = [
        Entry(topic, 0, {"rows": np.zeros(1, np.intp), "payoffs": arrays["payoffs"][own]}, header)
        for topic, _, arrays, header in entries
        if topic == DRAWN_PAYOFFS and (own := arrays["rows"] == row).any()
    ]
    ends = {name: array[[row]] for name, array in run.arrays.items()}
    last = int(ends["replicates"][0])
    for count in np.unique(np.geomspace(min(LEAST_REPLICATES, last), last, STAGES).round()):
        counts = {"replicates": np.array([count], np.intp)}
        yield Journal([*payoffs, run._replace(arrays=ends | counts)])


def _per_draw(entries: list[Entry], row: int) -> Iterator[Journal]:
    header = [entry for entry in entries if entry.topic == records.RUN][-1].header
    own = [
        _row_of(entry, row)
        for entry in entries
        if entry.topic == records.PAYOFFS
        or (entry.topic == records.SHARD and entry.header["run"] == header["run"])
        if (entry.arrays["row"] == row).any()
    ]
    shards = [entry for entry in own if entry.topic == records.SHARD]
    rest = [entry for entry in own if entry.topic == records.PAYOFFS]
    rest.append(Entry(records.RUN, 0, {}, [header | {"rows": 1}]))
    most = max(_worth(shard).max() for shard in shards)
    for share in np.geomspace(min(1 / most, 1), 1, STAGES)[:-1]:
        thinned = [_thinned(shard, share) for shard in shards]
        # Error bars come from the draws that have more than one replicate.
        if sum((s.arrays["replicates"] - 1).clip(0).sum() for s in thinned) >= LEAST_REPEATS:
            yield Journal([*rest, *thinned])
    yield Journal([*rest, *shards])


def _row_of(entry: Entry, row: int) -> Entry:
    """The part of a shard or of a batch of payoffs that is about `row`, which becomes row 0."""
    own = entry.arrays["row"] == row
    lines = np.repeat(own, entry.arrays.get("count", 1))
    arrays = {
        name: array[lines if name in ("coalitions", "payoffs") else own]
        for name, array in entry.arrays.items()
    }
    return entry._replace(row=0, arrays=arrays | {"row": arrays["row"] - row})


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
