"""The game of a prompt: coalition -> variant of the prompt -> the model's record -> payoff."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from apportion.core.manifest import fingerprint
from apportion.estimators.entries import row_batch, stored_evaluations
from apportion.estimators.journal import Entry, Journal
from apportion.game import Batch, Flags, Floats, Game, Outcome, as_payoffs
from apportion.prompts.absence import PromptAbsence
from apportion.prompts.backend import COARSE_ROUNDING, Answer, Backend, Prefetcher, Record, Task
from apportion.prompts.conversation import Conversation, Span, Variant, in_reading_order
from apportion.prompts.guide import GuidingObserver, guide_line
from apportion.prompts.players import Players
from apportion.prompts.pooling import unpooled
from apportion.prompts.values import Value

# Journal topics: the response that is explained, records that a broken run had not yet scored,
# and the calls and tokens that each run used.
ANSWER, UNSCORED, USAGE = "answer", "unscored", "usage"
# Most characters of prompts that are rendered at a time.
CHUNK_CHARACTERS = 1 << 21
DEFAULT_NEW_TOKENS = 64
_MARK = "\ufdd3"  # Unicode keeps this for a program's own use


@dataclass(frozen=True)
class PromptSetting:
    """Everything that defines the game, but for the model's own answer."""

    backend: Backend
    conversation: Conversation
    players: Players
    absence: PromptAbsence
    value: Value
    max_new_tokens: int
    details: dict[str, Any] = field(default_factory=dict)  # more for the manifest
    cut: tuple[str, ...] | None = None  # of a prompt that was truncated: the players that it lost
    notes: tuple[str, ...] = ()


class PromptGame(Game):
    probes = 2  # each is a call that may cost money

    def __init__(
        self, setting: PromptSetting, answer: Answer, journal: Journal, seed: int = 0
    ) -> None:
        spans = setting.players.spans
        self.n = len(spans)
        self._setting, self._journal, self._seed = setting, journal, seed
        self.task = Task(setting.conversation, answer, setting.max_new_tokens)
        self._observer = setting.backend.observer(setting.value.request, self.task)
        is_scored = setting.value.request.ability == "score"
        self.guide_cost = float(is_scored and isinstance(self._observer, GuidingObserver))
        self.prefetches = isinstance(self._observer, Prefetcher)
        self._reading_order = np.array(sorted(range(self.n), key=lambda i: spans[i][:3]))
        self._parts = in_reading_order(spans)
        self._stored = stored_evaluations(journal, self.n)
        self.rounding, determinism = setting.backend.rounding(), setting.backend.determinism
        was_repeated = len(self._stored.coalitions) > len(self._stored)
        self.may_be_noisy = determinism == "noisy" or (determinism == "unknown" and was_repeated)
        # By the fingerprint of a variant: coalitions that read the same are observed once.
        self._records: dict[str, Record] = {
            key: record for entry in journal.at(UNSCORED) for key, record in entry.header.items()
        }
        self._following: dict[str, Variant] = {}
        self._unstored: dict[str, Record] = {}  # observed, but not yet in the journal

    def evaluate(self, batch: Batch) -> Iterator[Outcome]:
        coalitions, draws = batch.coalitions, batch.draw
        # Coalitions that begin alike go together, for backends that share a prefix's work.
        order = np.lexsort(coalitions[:, self._reading_order[::-1]].T)
        step = max(1, CHUNK_CHARACTERS // (len(self._setting.conversation.as_json) + 256))
        for start in range(0, len(order), step):
            places: dict[str, list[int]] = {}
            variants: dict[str, Variant] = {}
            for place in order[start : start + step]:
                key, variant = self._keyed(coalitions[place], draws[place])
                places.setdefault(key, []).append(place)
                variants[key] = variant
                if not draws[place]:
                    self._recall_text(key, coalitions[place])
            for keys in self._observe(variants):
                positions = np.concatenate([places[key] for key in keys])
                repeats = np.repeat(np.arange(len(keys)), [len(places[key]) for key in keys])
                records = [self._records[key] for key in keys]
                payoffs = payoffs_of(self._setting.value, records, self.task)
                yield Outcome(positions, payoffs[repeats], [records[i] for i in repeats])
                for key in keys:
                    self._unstored.pop(key, None)

    def expect(self, batch: Batch) -> None:
        self._following = dict(map(self._keyed, batch.coalitions, batch.draw))

    def guide(self, batch: Batch) -> Iterator[Outcome]:
        """The guesses are made at the full prompt, and are the same for every coalition."""
        assert isinstance(self._observer, GuidingObserver)

        def end(present: bool) -> Record:
            [(_, _, records)] = self.evaluate(row_batch(0, np.full((1, self.n), present), 0))
            return (records or [{}])[0]

        # In this order, the backend still holds its pass over the full prompt.
        full, effects = end(True), self._observer.effects(self._setting.players.spans)
        line = guide_line(self._setting.value, (end(False), full), effects, self.task, self.n)
        for positions, payoffs, _ in self.evaluate(batch):
            lines = np.tile(line, (len(payoffs), 1))
            lines[:, : payoffs.shape[1]] = payoffs
            yield Outcome(positions, lines, [effects] * len(lines))

    def store_unscored(self) -> None:
        """Store the records that had no payoff yet when a judge, a server or Ctrl-C ended a run."""
        try:
            if isinstance(self._observer, Prefetcher):
                self._unstored.update(self._observer.stop())
        finally:
            if self._unstored:
                self._journal.add(Entry(UNSCORED, 0, {}, [self._unstored]))

    def _keyed(self, coalition: Flags, draw: int) -> tuple[str, Variant]:
        variant = self._variant(coalition)
        key = fingerprint(variant.conversation.as_json, repr(variant.hidden))
        key = key if variant.place is None else fingerprint(key, repr(variant.place))
        # Error bars take each evaluation to be independent.
        if self.may_be_noisy or draw:
            key = fingerprint(key, coalition, str(draw))
        if sampling := self._setting.backend.sampling:
            seed = int(fingerprint(key, str(self._seed)), 16)
            variant = variant._replace(sampling=replace(sampling, seed=seed))
        return key, variant

    def _variant(self, coalition: Flags) -> Variant:
        setting = self._setting
        absent = [part for part, player in self._parts if not coalition[player]]
        without = partial(setting.absence.apply, absent=absent, unit=setting.players.unit)
        variant, place = without(setting.conversation), self.task.answer.place
        if place:
            return variant._replace(place=_traced(setting.conversation, Span(*place), without))
        return variant

    def _observe(self, variants: dict[str, Variant]) -> Iterator[list[str]]:
        """The keys of the variants, in groups, as their records come in."""
        new = {key: variant for key, variant in variants.items() if key not in self._records}
        if known := [key for key in variants if key not in new]:
            yield known
        for observed in self._observations(new) if new else ():
            self._unstored |= observed
            self._records |= observed
            yield list(observed)

    def _observations(self, variants: dict[str, Variant]) -> Iterator[dict[str, Record]]:
        if isinstance(self._observer, Prefetcher):
            following = {k: v for k, v in self._following.items() if k not in self._records}
            return self._observer.observe(variants, following)
        keys, groups = list(variants), self._observer(list(variants.values()))
        return ({keys[place]: record for place, record in group} for group in groups)

    def _recall_text(self, key: str, coalition: Flags) -> None:
        """Reuse an archive's generation if half precision might not write it again."""
        if self.rounding > COARSE_ROUNDING and len(self._stored):
            [found] = self._stored.find(coalition[None])
            if found >= 0 and "text" in self._stored.records[found]:
                self._records[key] = self._stored.records[found]


def _traced(
    conversation: Conversation, span: Span, edit: Callable[[Conversation], Variant]
) -> Span | tuple[()]:
    """Where what is left of a span stands after an edit."""
    marks = re.sub(r"\S", _MARK, conversation.text_of(span))
    for number, text in enumerate(edit(conversation.edited([(span, marks)])).conversation.texts):
        if _MARK in text:
            return Span(number, text.index(_MARK), text.rindex(_MARK) + 1)
    return ()


def payoffs_of(value: Value, records: Sequence[Record], task: Task) -> Floats:
    """(k, outputs)"""
    with unpooled():  # a judge is the user's code, and may explain a prompt itself
        payoffs = as_payoffs(value.payoffs(records, task), len(records), f"value {value.name!r}")
    return payoffs.reshape(len(records), -1)


def stored_answer(journal: Journal) -> Answer | None:
    entries = journal.at(ANSWER)
    return Answer(**entries[0].header) if entries else None


def answer_entry(answer: Answer) -> Entry:
    return Entry(ANSWER, 0, {}, [answer._asdict()])


def stored_usage(journal: Journal) -> Counter[str]:
    return sum((Counter(entry.header) for entry in journal.at(USAGE)), Counter())


def describe_value(value: Value) -> dict[str, Any]:
    return {"scale": value.name, "scale_parameters": value.parameters()}


def output_labels(value: Value, answer: Answer, count: int) -> tuple[str | int, ...]:
    return tuple(value.outputs(answer) or (range(count) if count > 1 else ()))
