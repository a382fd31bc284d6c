"""The entries that estimators write to a journal. docs/archives.md describes their arrays.

A payoff is filed under its row, draw and coalition, whichever estimator asked for it. Each entry
that is about rows lists them in its array `row`, so one function selects rows from all of them.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, StrictBool, StrictInt

from apportion.estimators.base import Evaluations
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.replicates.bits import as_octets, from_octets, pack, unpack
from apportion.estimators.schema import check_agreement, check_arrays, header_as, validated
from apportion.game import Batch, Draws, Flags, Floats, Ints

PAYOFFS = "payoffs"
# Payoffs that only a resumed run needs, as a table of `TABLES` sums them up.
CHECKPOINT = "checkpoint"
TABLES = "tables"
# What `Game.guide` gave, in the form of payoffs.
GUIDES = "guides"
# How many replicates each pair or row got, for listed and for random draws.
LISTED_DRAWS, RANDOM_DRAWS = "listed-draws", "random-draws"
# The draws that each row took from a long list.
SAMPLED_DRAWS = "sampled-draws"
# The payoffs along the walks of some of those, where a game gives them at once.
WALKS = "walks"
# The rows of a guided run, and those of their pairs that it sampled.
GUIDED_ROWS, GUIDED_PAIRS = "guided-rows", "guided-pairs"
# The prefix of the topics of `Game.reference_scores`.
SCORES = "scores"
# In place of a draw: the row's own payoff, which is the mean over its draws.
MEAN = -1

Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Positive = Annotated[Count, Field(ge=1)]


class RunRecord(BaseModel):
    run: Count  # a serial number; the latest run of a row is that of its result
    seed: Count | None  # None stands for the manifest's
    estimand: str


class ListedRecord(RunRecord):
    parameters: dict[str, Any]
    active: Count
    budget: Count


class SampledRecord(ListedRecord):
    seed: Count
    walks: StrictBool
    interleaved: StrictBool = False


class GuidedRecord(ListedRecord):
    seed: Count
    tolerance: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None
    guide_cost: Annotated[float, Field(gt=0, allow_inf_nan=False)]


class RandomRecord(RunRecord):
    shape: tuple[
        StrictBool,
        Annotated[Positive, Field(le=1 << 10)],
        Annotated[Positive, Field(le=1 << 20)],
        Annotated[Count, Field(le=1 << 20)],
    ]
    unit: Positive
    spent: Count
    converged: StrictBool


_LINES = {"row": "rows k", "draw": "int64 k"}
_ENDS = {"row": "rows k", "empty": "finite k outputs", "full": "finite k outputs"}
_PAYOFFS = _LINES | {
    "count": "count k",
    "coalitions": "uint8 lines octets",
    "payoffs": "finite lines outputs",
}
_SHARD = _LINES | _ENDS | {"place": "count k", "draws": "count k", "seed": "uint64 k"}
_SHARD |= {"weight": "finite k", "live": "uint8 k octets"}
_LAYOUTS = {
    PAYOFFS: _PAYOFFS,
    CHECKPOINT: _PAYOFFS,
    GUIDES: _PAYOFFS | {"payoffs": "finite lines width"},
    TABLES: {"row": "rows k", "payoffs": "finite k size outputs", "active": "bool players"},
    LISTED_DRAWS: _SHARD | {"replicates": "count k", "enumerated": "bool k"},
    SAMPLED_DRAWS: _SHARD
    | {"round": "count k", "base": "finite k outputs", "active": "bool players"},
    WALKS: {"row": "rows k", "place": "count k", "count": "count k"}
    | {"payoffs": "finite lines outputs"},
    GUIDED_ROWS: _ENDS
    | dict.fromkeys(["draws", "rounds"], "count k")
    | {"seed": "uint64 k", "live": "bool k players", "mean_steps": "finite k players"},
    GUIDED_PAIRS: _LINES | {"weight": "finite k", "steps": "finite k players"},
    RANDOM_DRAWS: _ENDS | {"replicates": "count k", "empty_stderr": "float k outputs"},
}


def check_entry(entry: Entry, sizes: dict[str, int]) -> None:
    """Refuse an entry of one of these topics that no estimator can have written."""
    topic, _, arrays, records = entry
    if topic.startswith(SCORES):
        check_arrays(entry, {"scores": "finite k width"}, sizes)
    if topic not in _LAYOUTS:
        return
    keyed = {"key": "uint64 fields"} if "key" in arrays else {}
    if topic == WALKS and header_as(SampledRecord, entry).interleaved:
        keyed = keyed | {"gains": "finite k players outputs"}
    found = check_arrays(entry, _LAYOUTS[topic] | keyed, sizes)
    agrees = found.get("fields", 3) == 3 and entry.row == arrays["row"][0]
    if topic == TABLES:
        agrees &= found["size"] == 1 << int(arrays["active"].sum())
    elif topic == LISTED_DRAWS:
        agrees &= header_as(ListedRecord, entry).active <= found["players"]
        agrees &= (np.diff(arrays["row"]) >= 0).all() and (arrays["place"] < arrays["draws"]).all()
    elif topic == SAMPLED_DRAWS:
        agrees &= header_as(SampledRecord, entry).active == arrays["active"].sum()
        agrees &= (np.diff(arrays["row"]) >= 0).all() and arrays["draws"].all()
        # The two lines of a stratum stand together.
        agrees &= all(np.array_equal(arrays[a][::2], arrays[a][1::2]) for a in ("row", "round"))
    elif topic == WALKS:
        agrees &= header_as(SampledRecord, entry).walks
        agrees &= sum(arrays["count"].tolist()) == found["lines"]
    elif topic in (GUIDED_ROWS, GUIDED_PAIRS):
        header_as(GuidedRecord, entry)
        agrees &= (np.diff(arrays["row"]) >= 0).all()
        shares = arrays["weight"] if topic == GUIDED_PAIRS else 1 / arrays["draws"].clip(0.5)
        agrees &= ((shares > 0) & (shares <= 1)).all()
    elif topic == RANDOM_DRAWS:
        header_as(RandomRecord, entry)
    else:
        validated(list[dict[str, Any]] | None, records, f"its {topic!r} entry")
        agrees &= sum(arrays["count"].tolist()) == found["lines"] and arrays["count"].all()
        if topic == GUIDES:
            outputs, rest = divmod(found["width"], 1 + found["players"])
            agrees &= not rest and outputs == sizes.setdefault("outputs", outputs)
        agrees &= records is None or len(records) == found["lines"]
    check_agreement(entry, agrees)


def row_batch(row: int, coalitions: Flags, draws: Ints | int = MEAN) -> Batch:
    count, n = coalitions.shape
    return Batch(np.full(count, row), np.full(count, draws), pack(coalitions), n)


def payoffs_entry(
    batch: Batch, payoffs: Floats, records: Sequence[Any] | None = None, topic: str = PAYOFFS
) -> Entry:
    row, draw = batch.row, batch.draw
    changes = (row[1:] != row[:-1]) | (draw[1:] != draw[:-1])
    bounds = np.concatenate([[True], changes, [True]]).nonzero()[0]
    with np.errstate(over="ignore"):
        single = payoffs.astype(np.float32)
    arrays: dict[str, np.ndarray] = {
        "row": row[bounds[:-1]],
        "draw": draw[bounds[:-1]],
        "count": bounds[1:] - bounds[:-1],
        "coalitions": as_octets(batch.words, batch.n),
        "payoffs": single if np.array_equal(single, payoffs) else payoffs.copy(),
    }
    if batch.key:
        arrays["key"] = np.array(batch.key, dtype=np.uint64)
    return Entry(topic, int(row[0]), arrays, None if records is None else list(records))


def as_entry(coalitions: Flags, payoffs: Floats, records: Sequence[Any] | None = None) -> Entry:
    """Payoffs of a plain game."""
    return payoffs_entry(row_batch(0, coalitions), payoffs, records)


def key_of(entry: Entry) -> Draws | None:
    return Draws(*entry.arrays["key"].tolist()) if "key" in entry.arrays else None


def batch_of(entry: Entry, n: int) -> tuple[Batch, Floats]:
    """The inverse of `payoffs_entry`."""
    arrays = entry.arrays
    row, draw = (arrays[name].repeat(arrays["count"]) for name in ("row", "draw"))
    batch = Batch(row, draw, from_octets(arrays["coalitions"]), n, key_of(entry))
    return batch, arrays["payoffs"].astype(np.float64)


def holds_means(entry: Entry) -> bool:
    return entry.arrays["draw"][0] == MEAN


def rows_with_means(journal: Journal) -> list[int]:
    return sorted({entry.row for entry in journal.entries(PAYOFFS) if holds_means(entry)})


def stored_evaluations(journal: Journal, n: int, row: int = 0) -> Evaluations:
    """All of one row's own payoffs that `journal` holds, with any repeats."""
    entries = list(filter(holds_means, journal.at(PAYOFFS, row)))
    if not entries:
        return Evaluations(n)
    coalitions = unpack(from_octets(np.concatenate([e.arrays["coalitions"] for e in entries])), n)
    payoffs = np.concatenate([entry.arrays["payoffs"] for entry in entries], dtype=np.float64)
    records = [record for entry in entries for record in entry.records or ()]
    sizes = coalitions.sum(1)
    order = np.lexsort((sizes != n, sizes != 0))
    records = records and [records[i] for i in order]
    return Evaluations.with_repeats(coalitions[order], payoffs[order], records)


def next_run(journal: Journal, *topics: str) -> int:
    return 1 + max((entry.header["run"] for entry in journal.entries(*topics)), default=0)


def latest_run(journal: Journal, topic: str) -> list[Entry]:
    """The entries that the last run over their rows wrote."""
    entries = sorted(journal.entries(topic), key=lambda entry: entry.header["run"])
    runs = {row: e.header["run"] for e in entries for row in np.unique(e.arrays["row"]).tolist()}
    return [entry for entry in entries if runs[entry.row] == entry.header["run"]]


def take_rows(entries: Sequence[Entry], rows: Ints) -> Iterator[Entry]:
    """What the entries hold about `rows`, which are numbered again from 0."""
    left = np.arange(len(rows))
    while len(left):  # a row that is taken again gets entries of its own
        old, places = np.unique(rows[left], return_index=True)
        new, left = left[places], np.delete(left, places)
        for entry in (entry for entry in entries if "row" in entry.arrays):
            found = np.searchsorted(old, entry.arrays["row"]) % len(old)
            if len(lines := np.flatnonzero(old[found] == entry.arrays["row"])):
                lines = lines[new[found[lines]].argsort(kind="stable")]
                yield _take_lines(entry, lines, new[found[lines]])


def _take_lines(entry: Entry, lines: Ints, rows: Ints) -> Entry:
    arrays, records = entry.arrays, entry.records
    chosen: dict[str, Any] = {"key": ..., "active": ...}  # these are about the whole entry
    if "count" in arrays:
        counts, ends = arrays["count"][lines], arrays["count"].cumsum()[lines]
        payoffs = np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)
        chosen |= {"coalitions": payoffs, "payoffs": payoffs}
        if entry.topic != WALKS:  # whose one record is about the run
            records = records and [records[line] for line in payoffs]
    taken = {name: array[chosen.get(name, lines)] for name, array in arrays.items()}
    return Entry(entry.topic, int(rows[0]), taken | {"row": rows}, records)
