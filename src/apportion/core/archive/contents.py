"""An archive's entries, once they are known to be whole and to fit together."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, StrictBool, model_validator

from apportion.core.archive import format1
from apportion.core.archive.lines import RESULT, Line, extended, is_of_result
from apportion.core.manifest import Manifest, Question
from apportion.estimands import BY_NAME
from apportion.estimands.interactions import MOST_ORDER
from apportion.estimands.terms import MOST_RANKS, TermIndex
from apportion.estimators.entries import check_entry
from apportion.estimators.journal import Entry, Journal
from apportion.estimators.schema import DamageError, header_as

# The kind of question of a set of games, and the topic that lists those of its result.
SET, MEMBERS = "prompts", f"{RESULT}/members"


class SetRecord(BaseModel):
    games: list[str]
    labels: list[Any]
    seal: str


class ResultRecord(BaseModel):
    """Keys that a later release adds are ignored."""

    manifest: Manifest
    exact: StrictBool
    converged: StrictBool
    evidence: str
    seal: str | None = None
    # Where it keeps only some terms, whose ranks are the array "terms".
    order: Annotated[int, Field(strict=True, ge=2, le=MOST_ORDER)] | None = None

    @model_validator(mode="after")
    def _names_a_method(self) -> Self:
        if not 0 <= self.manifest.seed < 2**63:
            raise ValueError("the seed is out of range")
        try:
            if self.manifest.estimand in BY_NAME:
                self.manifest.rebuild_estimand()
        except TypeError as error:
            raise ValueError("the estimand has other parameters") from error
        return self


class Contents:
    @classmethod
    def of(cls, lines: Iterable[Line]) -> Self:
        entries, seals = [], [""]
        for line in lines:
            entries.append(line.entry())
            seals.append(extended(seals[-1], line.topic, line.sha256))
        return cls(entries, seals)

    def __init__(self, entries: list[Entry], seals: list[str] | None = None) -> None:
        """`seals` are those before each entry. The games of a set have none of their own."""
        topics = [entry.topic for entry in entries]
        if topics[:1] != ["question"]:
            raise DamageError("its question is missing")
        if max(map(topics.count, ("question", RESULT))) > 1:
            raise DamageError("its question or its result is there twice")
        self.question: Question = header_as(Question, entries[0])
        # Of a set: each game by its key, and the list of those that its result holds.
        self.games: dict[str, Contents] = {}
        self.members: SetRecord | None = None
        if self.question.kind == SET and seals:
            self._read_set(entries, seals)
        elif not self.question.players:
            raise DamageError("its question has no players")
        n = len(self.question.players)
        sizes = {"players": n, "octets": (n + 7) // 8} | (
            {} if self.question.has_rows else {"rows": 1}
        )

        # The result, if there is one, with its arrays.
        self.record: ResultRecord | None = None
        place = topics.index(RESULT) if RESULT in topics else len(entries)
        if place < len(entries):
            self.record, self.arrays = (
                header_as(ResultRecord, entries[place]),
                entries[place].arrays,
            )
            sizes |= _sizes_of(self.record, self.arrays)
            if seals and self.record.seal not in (None, seals[place]):
                raise DamageError("its result does not follow the entries that it rests on")
            if not self.record.manifest.is_same_game(self.question):
                raise DamageError("its result answers another question than its own")
        # A later run that did not finish is no part of the result.
        before, after = (_evaluations(part, sizes) for part in (entries[1:place], entries[place:]))
        self.evaluations = before + after
        own = (entry for entry in entries[:place] if is_of_result(entry.topic))
        own = (entry._replace(topic=entry.topic.removeprefix(f"{RESULT}/")) for entry in own)
        self.journal = Journal([*before, *own])

    def _read_set(self, entries: list[Entry], seals: list[str]) -> None:
        grouped: dict[str, list[Entry]] = {}
        for entry, seal in zip(entries[1:], seals[1:], strict=False):
            if entry.topic == MEMBERS:
                self.members = header_as(SetRecord, entry)
                if self.members.seal != seal:
                    raise DamageError("its result does not follow the entries that it rests on")
            else:
                key, _, topic = entry.topic.removeprefix(f"{RESULT}/").partition("/")
                grouped.setdefault(key, []).append(entry._replace(topic=topic))
        self.games = {key: Contents(own) for key, own in grouped.items()}
        finished = {key for key, game in self.games.items() if game.record}
        if (members := self.members) and not (
            set(members.games) == finished and len(members.labels) == len(members.games) > 0
        ):
            raise DamageError("the result of one of its prompts is missing")


def _evaluations(entries: list[Entry], sizes: dict[str, int]) -> list[Entry]:
    entries = format1.upgraded([entry for entry in entries if not is_of_result(entry.topic)], sizes)
    for entry in entries:
        check_entry(entry, sizes)
    return entries


def kept_terms(record: ResultRecord, arrays: dict[str, np.ndarray]) -> TermIndex | None:
    if record.order is None:
        return None
    n, ranks = len(record.manifest.players), arrays.get("terms", np.empty(0))
    count = TermIndex(n, record.order).count
    is_list = ranks.dtype == np.int64 and ranks.ndim == 1 and (np.diff(ranks) > 0).all()
    if not (is_list and np.array_equal(ranks[:n], range(n)) and ranks[-1] < count <= MOST_RANKS):
        raise DamageError("the list of its terms does not fit its manifest")
    return TermIndex(n, record.order, ranks)


def _sizes_of(record: ResultRecord, arrays: dict[str, np.ndarray]) -> dict[str, int]:
    """The numbers of rows and outputs, if the result's arrays agree on them."""
    manifest, values = record.manifest, arrays.get("values", np.empty(0))
    n, outputs = len(manifest.players), max(1, len(manifest.outputs))
    first, last = values.shape[: manifest.has_rows], (outputs,) * (outputs > 1)
    # A user's own estimand may be of any order.
    terms = TermIndex.of_length(n, min(values.shape[len(first) :][:1], default=0))
    if manifest.estimand in BY_NAME:
        terms = manifest.rebuild_estimand().term_index(n)
    terms = kept_terms(record, arrays) or terms
    like_values = (
        ["values"] + ["stderr"] * (not record.exact) + ["fit_stderr"] * ("fit_stderr" in arrays)
    )
    expected = dict.fromkeys(["base_value", "prediction"], first + last)
    expected |= dict.fromkeys(like_values, (*first, terms.count, *last))
    found = {name: array.shape for name, array in arrays.items() if array.dtype == np.float64}
    if not (values.size and expected.items() <= found.items()):
        raise DamageError("the arrays of its result do not fit its manifest")
    return {"rows": first[0] if first else 1, "outputs": outputs}
