"""The payoffs of whole walks, from a game that can give them at once.

With many players, listing, hashing and storing the coalitions would cost far more than that. So a
walk's payoffs are filed under its line of the sample, and serve only a refit of the same run.
"""

from typing import Any

import numpy as np

from apportion.estimators.entries import WALKS
from apportion.estimators.journal import Entry
from apportion.estimators.per_draw.shard import Shard
from apportion.estimators.replicates.tally import Rows
from apportion.estimators.schema import MISSING_ENTRIES, DamageError
from apportion.estimators.store import Store
from apportion.game import Floats, WalkOutline

# About so many payoffs are asked for at once.
WALK_BATCH = 1 << 17


def walked_payoffs(
    store: Store, run: dict[str, Any], shard: Shard, walks: WalkOutline
) -> tuple[Floats, Floats | None]:
    """(coalitions, outputs) of one replicate for each of the shard's lines, and in a run that
    interleaves, their mean gains (lines, n, outputs)."""
    rows, counts, gains = Rows(shard.row), np.diff(walks.starts), None
    spans = list(map(slice, rows.first, rows.first + rows.sizes))
    if not store.game.offers_walks:  # the game is no longer there
        parts = [
            part for own in spans for part in _stored(store, run, shard.take(own), counts[own])
        ]
        payoffs, *means = map(np.concatenate, zip(*parts, strict=True))
        return payoffs, means[0] if means else None
    if run.get("interleaved"):
        payoffs, gains = store.game.interleaved_walks(shard.row, shard.draw, walks)
    else:
        payoffs = store.game.walks(shard.row, shard.draw, walks)
    # The values must add up to the model's own output, from which a parsed one differs by rounding.
    whole = np.flatnonzero(~walks.firsts.any(1))
    for first in (walks.starts[whole], walks.starts[whole] + counts[whole] // 2):
        payoffs[first + counts[whole] // 2 - 1] = shard.full[whole]
        payoffs[first] = shard.empty[whole]
    if gains is not None:
        gap = (shard.full - shard.empty - gains.sum(1)) / shard.live.sum(1, keepdims=True).clip(1)
        gains = gains + shard.live[..., None] * gap[:, None]
    for own in spans:
        arrays = {"row": shard.row[own], "place": shard.place[own], "count": counts[own]}
        arrays["payoffs"] = payoffs[walks.starts[own.start] : walks.starts[own.stop]]
        if gains is not None:
            arrays["gains"] = gains[own]
        store.journal.add(Entry(WALKS, int(shard.row[own.start]), arrays, [run]))
    return payoffs, gains


def _stored(
    store: Store, run: dict[str, Any], shard: Shard, counts: np.ndarray
) -> list[list[Floats]]:
    """The payoffs and any gains of consecutive lines of one row, entry by entry."""
    low, high, parts = shard.place[0], shard.place[-1], []
    found: list[tuple[int, int]] = []
    for entry in store.journal.at(WALKS, int(shard.row[0])):
        place, count = entry.arrays["place"], entry.arrays["count"]
        if entry.header["run"] == run["run"] and place[0] <= high and low <= place[-1]:
            wanted = (low <= place) & (place <= high)
            parts.append([entry.arrays["payoffs"][wanted.repeat(count)]])
            if run.get("interleaved"):
                parts[-1].append(entry.arrays["gains"][wanted])
            found += zip(place[wanted].tolist(), count[wanted].tolist(), strict=True)
    if found != list(zip(shard.place.tolist(), counts.tolist(), strict=True)):
        raise DamageError(MISSING_ENTRIES)
    return parts
