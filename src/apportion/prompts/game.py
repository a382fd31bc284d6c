"""The game of a prompt: coalition -> variant of the prompt -> the model's record -> payoff."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from apportion.estimators.journal import Entry, Journal
from apportion.estimators.ledger import stored_evaluations
from apportion.game import Flags, Floats, Outcome, as_payoffs
from apportion.prompts.absence import Absence
from apportion.prompts.backend import Answer, Backend, Record, Task
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.players import Players
from apportion.prompts.values import Value
from apportion.solving.manifest import fingerprint

# Journal topics: the response that is explained, and records whose value function failed.
ANSWER, UNSCORED = "answer", "unscored"
# Most characters of prompts that are rendered at a time.
CHUNK_CHARACTERS = 1 << 21
DEFAULT_NEW_TOKENS = 64
# Rounding above this, as in half precision, often flips a greedy token between batches.
COARSE_ROUNDING = 1e-3


@dataclass(frozen=True)
class Rules:
    """Everything that defines the game, but for the model's own answer."""

    backend: Backend
    conversation: Conversation
    players: Players
    absence: Absence
    value: Value
    max_new_tokens: int


class PromptGame:
    def __init__(self, rules: Rules, answer: Answer, journal: Journal) -> None:
        spans = rules.players.spans
        self.n = len(spans)
        self._rules, self._journal = rules, journal
        self._task = Task(rules.conversation, answer, rules.max_new_tokens)
        self._observer = rules.backend.observer(rules.value.request, self._task)
        self._reading_order = np.array(sorted(range(self.n), key=spans.__getitem__))
        self._stored = stored_evaluations(journal, self.n)
        # By the fingerprint of a variant: coalitions that read the same are observed once.
        self._records: dict[str, Record] = {
            key: record for entry in journal.at(UNSCORED) for key, record in entry.header.items()
        }

    def evaluate(self, coalitions: Flags) -> Iterator[Outcome]:
        # Coalitions that begin alike go together, for backends that share a prefix's work.
        order = np.lexsort(coalitions[:, self._reading_order[::-1]].T)
        step = max(1, CHUNK_CHARACTERS // (len(self._rules.conversation.as_json) + 256))
        for start in range(0, len(order), step):
            places: dict[str, list[int]] = {}
            variants: dict[str, Variant] = {}
            for place in order[start : start + step]:
                variant = self._variant(coalitions[place])
                key = fingerprint(variant.conversation.as_json, repr(variant.hidden))
                places.setdefault(key, []).append(place)
                variants[key] = variant
                self._recall_text(key, coalitions[place])
            for keys in self._observe(variants):
                positions = np.concatenate([places[key] for key in keys])
                repeats = np.repeat(np.arange(len(keys)), [len(places[key]) for key in keys])
                payoffs = self._as_stored(coalitions[positions], self._pay(keys)[repeats])
                yield Outcome(positions, payoffs, [self._records[keys[i]] for i in repeats])

    def _variant(self, coalition: Flags) -> Variant:
        rules, order = self._rules, self._reading_order
        absent = [rules.players.spans[player] for player in order[~coalition[order]]]
        return rules.absence.apply(rules.conversation, absent, rules.players.unit)

    def _observe(self, variants: dict[str, Variant]) -> Iterator[list[str]]:
        """The keys of the variants, in groups, as their records come in."""
        new = [key for key in variants if key not in self._records]
        if known := [key for key in variants if key in self._records]:
            yield known
        for group in self._observer([variants[key] for key in new]) if new else ():
            self._records |= {new[place]: record for place, record in group}
            yield [new[place] for place, _ in group]

    def _pay(self, keys: list[str]) -> Floats:
        records = {key: self._records[key] for key in keys}
        try:
            return payoffs_of(self._rules.value, list(records.values()), self._task)
        except BaseException:
            # A judge that fails must not cost the generations that were paid for.
            self._journal.add(Entry(UNSCORED, 0, {}, [records]))
            raise

    def _recall_text(self, key: str, coalition: Flags) -> None:
        """Reuse an archive's generation if the model is too coarse to write it again."""
        if self._rules.backend.rounding() > COARSE_ROUNDING and len(self._stored):
            [found] = self._stored.find(coalition[None])
            if found >= 0 and "text" in self._stored.records[found]:
                self._records[key] = self._stored.records[found]

    def _as_stored(self, coalitions: Flags, payoffs: Floats) -> Floats:
        """Repeat an archive's payoffs where the fresh ones differ only by the model's rounding.

        A resumed run evaluates a few stored coalitions again to recognise its game, and a
        half-precision model never repeats itself in another batch.
        """
        found = self._stored.find(coalitions)
        for row in np.flatnonzero(found >= 0):
            stored = self._stored.payoffs[found[row]]
            slack = self._rules.backend.rounding() * max(1.0, np.abs(self._stored.payoffs).max())
            if stored.shape == payoffs[row].shape and np.abs(stored - payoffs[row]).max() <= slack:
                payoffs[row] = stored
        return payoffs


def payoffs_of(value: Value, records: Sequence[Record], task: Task) -> Floats:
    """(k, outputs)"""
    payoffs = as_payoffs(value.payoffs(records, task), len(records), f"value {value.name!r}")
    return payoffs.reshape(len(records), -1)


def stored_answer(journal: Journal) -> Answer | None:
    entries = journal.at(ANSWER)
    return Answer(**entries[0].header) if entries else None


def answer_entry(answer: Answer) -> Entry:
    return Entry(ANSWER, 0, {}, [answer._asdict()])


def describe_value(value: Value) -> dict[str, Any]:
    return {"scale": value.name, "scale_parameters": value.parameters()}


def output_labels(value: Value, answer: Answer, count: int) -> tuple[str | int, ...]:
    return tuple(value.outputs(answer) or (range(count) if count > 1 else ()))
