"""What per-draw writes to a journal. The arrays are listed in docs/samplers.md.

Payoffs are filed under row, pair and coalition, not under the step that asked for them. A resumed
run just starts again, and finds what has been paid for.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from apportion.estimands import Estimand
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import confirm_same_payoffs
from apportion.estimators.per_draw.sample import Sample
from apportion.estimators.per_draw.shard import Shard, shuffled_places
from apportion.estimators.replicates.base import starts_of
from apportion.estimators.replicates.bits import Words, as_octets, from_octets, pack, unpack
from apportion.game import AveragedGame, Flags, Floats, Ints

PAYOFFS, SHARD, RUN = "draw-payoffs", "draw-shard", "draw-run"


def payoffs_entry(shard: Shard, pairs: Ints, coalitions: Words, payoffs: Floats) -> Entry:
    first = np.flatnonzero(np.diff(pairs, prepend=-1))
    single = payoffs.astype(np.float32) if np.abs(payoffs).max() < 1e38 else payoffs
    arrays: dict[str, np.ndarray] = {
        "row": shard.row[pairs[first]],
        "place": shard.place[pairs[first]],
        "count": np.diff(first, append=len(pairs)),
        "coalitions": as_octets(coalitions, shard.live.shape[1]).copy(),
        "payoffs": single if np.array_equal(single, payoffs) else payoffs.copy(),
    }
    return Entry(PAYOFFS, int(shard.row[0]), arrays)


def shard_entry(sample: Sample, run: int) -> Entry:
    shard = sample.shard
    arrays = shard._asdict() | {"live": as_octets(pack(shard.live), shard.live.shape[1])}
    arrays |= {"replicates": sample.tally.count, "enumerated": sample.enumerated}
    return Entry(SHARD, int(shard.row[0]), arrays, [{"run": run}])


def run_entry(run: int, estimand: Estimand, rows: int, active: int, budget: int) -> Entry:
    facts = {"run": run, "rows": rows, "active": active, "budget": budget}
    return Entry(RUN, 0, {}, [facts | described(estimand)])


def described(estimand: Estimand) -> dict[str, Any]:
    """The estimand as it will read back from an archive."""
    parameters = json.dumps(estimand.parameters(), default=lambda array: array.tolist())
    return {"estimand": estimand.name, "parameters": json.loads(parameters)}


class Earlier:
    """What a journal held before this run."""

    def __init__(self, journal: Journal) -> None:
        self._shards, self.runs = _of_topic(journal, SHARD), _of_topic(journal, RUN)
        self._payoffs = _of_topic(journal, PAYOFFS)
        self._by_row: dict[int, list[int]] = defaultdict(list)
        for index, entry in enumerate(self._payoffs):
            for row in np.unique(entry.arrays["row"]).tolist():
                self._by_row[row].append(index)

    @property
    def next_run(self) -> int:
        return 1 + max((entry.header["run"] for entry in self._shards), default=0)

    def shards(self, run: int, n: int) -> Iterator[tuple[Shard, Ints, Flags]]:
        """Each shard of a run, with its counts of replicates and its enumerated pairs."""
        for _, _, arrays, _ in (e for e in self._shards if e.header["run"] == run):
            live = unpack(from_octets(arrays["live"]), n)
            shard = Shard(**{name: arrays[name] for name in Shard._fields})._replace(live=live)
            yield shard, arrays["replicates"], arrays["enumerated"]

    def payoffs_of(self, rows: Iterable[int]) -> list[Entry]:
        indices = {index for row in rows for index in self._by_row.get(row, ())}
        return [self._payoffs[index] for index in sorted(indices)]

    def restore(self, sample: Sample) -> None:
        """Give the sample's store all the payoffs of its pairs."""
        if not (entries := self.payoffs_of(sample.rows.ids.tolist())):
            return
        names = sample.shard.row << 32 | sample.shard.place
        order = names.argsort()
        for _, _, arrays, _ in entries:
            theirs = arrays["row"] << 32 | arrays["place"]
            pairs = order[np.searchsorted(names, theirs, sorter=order) % len(names)]
            if (ours := names[pairs] == theirs).any():
                lines, starts = np.repeat(ours, arrays["count"]), starts_of(arrays["count"][ours])
                coalitions = from_octets(arrays["coalitions"][lines])
                sample.store.remember(pairs[ours], starts, coalitions, arrays["payoffs"][lines])

    def confirm_same_game(self, game: AveragedGame) -> None:
        """Evaluate two stored coalitions again: those of a batch's least and greatest payoffs."""
        if not self._payoffs:
            return
        arrays = self._payoffs[0].arrays
        payoffs = arrays["payoffs"].astype(np.float64)
        lines = np.unique([payoffs.sum(1).argmin(), payoffs.sum(1).argmax()])
        row, place = (np.repeat(arrays[name], arrays["count"])[lines] for name in ("row", "place"))
        pairs = game.pairs(np.unique(row))
        named = (pairs.row == row[:, None]) & (shuffled_places(pairs.row) == place[:, None])
        coalitions = unpack(from_octets(arrays["coalitions"][lines]), game.n)
        fresh = game.evaluate(pairs, named.argmax(1), coalitions)
        confirm_same_payoffs(payoffs[lines], fresh, payoffs)


def _of_topic(journal: Journal, topic: str) -> list[Entry]:
    return [entry for row in journal.rows(topic) for entry in journal.at(topic, row)]
