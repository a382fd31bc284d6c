"""An archive's entries, once they are known to be whole and to fit together."""

import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from apportion.core.archive.faults import Damage
from apportion.core.archive.lines import OF_RESULT, Line, extended
from apportion.core.archive.records import ResultRecord, check_details, header_as
from apportion.core.archive.topics import check_entry
from apportion.core.manifest import Manifest, Question
from apportion.estimators.journal import Entry, Journal

# Each route knows a model in its own way.
_BY_ROUTE = {"model_fingerprint": True, "details": {"encoding"}}
_MAIN_TOPIC = {"linear": "linear-game", "combination": "combination-game", "drawn": "drawn-run"}


class Result(NamedTuple):
    record: ResultRecord
    arrays: dict[str, np.ndarray]
    journal: Journal  # what was stored before it; a later run that did not finish is no part of it


class Contents:
    def __init__(self, lines: Iterable[Line]) -> None:
        self._entries: list[Entry] = []
        seals = [""]
        for line in lines:
            self._entries.append(line.entry())
            seals.append(extended(seals[-1], line.topic, line.sha256))
        topics = [entry.topic for entry in self._entries]
        if topics[:1] != ["question"]:
            raise Damage("its question is missing")
        if max(map(topics.count, ("question", "result", "subject", "refits"))) > 1:
            raise Damage("its question or its result is there twice")
        self.question = header_as(Question, self._entries[0])
        check_details(self.question)
        n = len(self.question.players)
        sizes = {"players": n, "octets": (n + 7) // 8}
        if self.question.kind != "table":
            sizes["rows"] = 1

        self.result: Result | None = None
        if "result" in topics:
            place = topics.index("result")
            entry = self._entries[place]
            record = header_as(ResultRecord, entry)
            if record.seal not in (None, seals[place]):
                raise Damage("its result does not follow the entries that it rests on")
            _check_manifest(record.manifest, self.question)
            sizes |= _sizes_of(record, entry.arrays, is_fitted="refits" in topics[:place])
            self.result = Result(record, entry.arrays, Journal(self._entries[1:place]))
        for entry in self._entries:
            check_entry(entry, self.question.kind, sizes)
        if self.result and not _is_complete(self.result, sizes["rows"], sizes["outputs"]):
            raise Damage("entries that its result rests on are missing")

    def evaluations(self) -> list[Entry]:
        return [entry for entry in self._entries[1:] if entry.topic not in OF_RESULT]


def _check_manifest(manifest: Manifest, question: Question) -> None:
    ours, theirs = (q.model_dump(exclude=_BY_ROUTE) for q in (manifest.question, question))  # type: ignore[arg-type]
    # Also as text, since NaN is unequal to itself.
    if ours != theirs and json.dumps(ours, sort_keys=True) != json.dumps(theirs, sort_keys=True):
        raise Damage("its result answers another question than its own")


def _sizes_of(
    record: ResultRecord, arrays: dict[str, np.ndarray], is_fitted: bool
) -> dict[str, int]:
    """The numbers of rows and outputs, if the result's arrays agree on them."""
    manifest, values = record.manifest, arrays.get("values", np.empty(0))
    n, outputs = len(manifest.players), max(1, len(manifest.outputs))
    first, last = values.shape[: manifest.kind == "table"], (outputs,) * (outputs > 1)
    shapes = [(*first, terms, *last) for terms in record.term_counts(n)]
    expected = dict.fromkeys(["base_value", "prediction"], first + last)
    errors = ["stderr"] * (not record.exact) + ["fit_stderr"] * is_fitted
    expected |= dict.fromkeys(["values", *errors], values.shape)
    found = {name: array.shape for name, array in arrays.items() if array.dtype == np.float64}
    if values.shape not in shapes or not values.size or not expected.items() <= found.items():
        raise Damage("the arrays of its result do not fit its manifest")
    return {"rows": first[0] if first else 1, "outputs": outputs}


def _is_complete(result: Result, rows: int, outputs: int) -> bool:
    """Whether the entries are there that this kind of result is reanalysed from."""
    journal, manifest, kind = result.journal, result.record.manifest, result.record.evidence
    needed = {"table": "subject", "prompt": "answer"}.get(manifest.kind)
    if needed and not journal.at(needed):
        return False
    if kind == "tree":
        return bool(journal.at("tree-game")) and journal.rows("forest") == list(range(outputs))
    if kind in _MAIN_TOPIC:
        return bool(journal.at(_MAIN_TOPIC[kind]))
    if kind == "averaged" and manifest.estimator == "per-draw":
        runs = journal.at("draw-run")[-1:]
        shards = [e for e in journal.entries() if e.topic == "draw-shard"]
        ours = [e.arrays for e in shards if runs and e.header["run"] == runs[0].header["run"]]
        weights = sum(np.bincount(shard["row"], shard["weight"], rows) for shard in ours)
        return bool(np.allclose(weights, 1))
    if kind == "averaged" and manifest.estimator == "enumeration":
        starts = journal.rows("tables")
        counts = [len(journal.at("tables", row)[0].arrays["payoffs"]) for row in starts]
        if [*starts, rows] == [0, *np.cumsum(counts)]:
            return True
    if kind in ("plain", "averaged"):
        return all(_has_ends(journal, row, len(manifest.players)) for row in range(rows))
    return True


def _has_ends(journal: Journal, row: int, n: int) -> bool:
    batches = (entry.arrays["coalitions"] for entry in journal.at("coalitions", row))
    sizes = (np.bitwise_count(batch).sum(1) for batch in batches)
    return {0, n} <= {int(end) for batch in sizes for end in (batch.min(), batch.max())}
