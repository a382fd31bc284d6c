"""A value with one output for each sentence of the response."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from apportion.errors import InputError
from apportion.game import Floats
from apportion.prompts.backend import Answer, Record, Request, Task
from apportion.prompts.segments import Bounds, Sentences
from apportion.prompts.values.base import Value
from apportion.prompts.values.generated import TextComparison
from apportion.prompts.values.scored import LogProb


@dataclass(frozen=True)
class PerSentence(Value):
    """A sentence gets its tokens' log-probability, or its best match among the generated ones."""

    value: Value
    language: str = "en"

    def __post_init__(self) -> None:
        if not isinstance(self.value, LogProb | TextComparison) or "per_token" in self.parameters():
            raise InputError(
                f"The value {self.name!r} gives no number for each sentence of an answer. Use "
                '"logprob", or one that compares generated text, such as "tfidf" or "entailment".'
            )

    @property
    def name(self) -> str:
        return self.value.name

    @property
    def request(self) -> Request:
        return self.value.request

    @property
    def fields(self) -> tuple[str, ...]:
        return self.value.fields

    def parameters(self) -> dict[str, Any]:
        language = {} if self.language == "en" else {"language": self.language}
        return self.value.parameters() | {"per_sentence": True} | language

    def outputs(self, answer: Answer) -> list[str]:
        return [answer.text[start:end] for start, end in self._bounds(answer)]

    def payoffs(self, records: Sequence[Record], task: Task) -> Floats:
        if isinstance(value := self.value, LogProb):
            each = (replace(value, span=bounds) for bounds in self._bounds(task.answer))
            return np.column_stack([part.payoffs(records, task) for part in each])
        texts = [record["text"] for record in records]
        written = [[text[a:b] for a, b in _split(self.language, text)] or [""] for text in texts]
        columns = []
        for sentence in self.outputs(task.answer):
            own = task._replace(answer=Answer(sentence))
            scores = (value.payoffs([{"text": text} for text in some], own) for some in written)
            columns.append([np.max(row) for row in scores])
        return np.transpose(columns)

    def _bounds(self, answer: Answer) -> Bounds:
        """The sentences, or as much of each as lies in the value's span."""
        first, last = 0, len(answer.text)
        if isinstance(self.value, LogProb):
            first, last = self.value.bounds(answer.text)
        cut = ((max(a, first), min(b, last)) for a, b in _split(self.language, answer.text))
        if not (found := [(start, end) for start, end in cut if start < end]):
            raise InputError(f"The response {answer.text[first:last]!r} has no sentence to cite.")
        return found


@lru_cache(64)
def _split(language: str, text: str) -> Bounds:
    return Sentences(language)(text)
