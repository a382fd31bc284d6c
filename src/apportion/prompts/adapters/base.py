"""A model that is reached only through a method of its own, which gives numbers for each text."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from apportion.errors import InputError
from apportion.game import Floats
from apportion.prompts.backend import Answer, Backend, Observations, Observer, Record, Request, Task
from apportion.prompts.classes import Classes
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.function import BatchCaller


class MethodBackend(Backend):
    """With `classes`, the numbers are their logits."""

    classes: Classes | None = None
    abilities = frozenset({"output"})
    default_value = "output"

    def __init__(
        self, method: Callable[[list[Any]], Any], executor: Executor | None, batch: int
    ) -> None:
        self._caller = BatchCaller(method, executor, batch)

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        if self.classes and response is not None:
            self.classes.position(response)

    def why_unsupported(self, request: Request) -> str | None:
        return "" if request.divergence else super().why_unsupported(request)

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        if self.classes and response is not None:
            return self.classes.answer(self.classes.position(response))
        [(_, [record])] = self._caller.records([self._input(conversation)])
        if self.classes:
            return self.classes.answer(self._predicted(np.array(record["output"])))
        return Answer(outputs=list(range(len(record["output"]))))

    def observer(self, request: Request, task: Task) -> Observer:
        def observe(variants: Sequence[Variant]) -> Observations:
            inputs = [self._input(variant.conversation) for variant in variants]
            for places, records in self._caller.records(inputs):
                if self.classes:
                    numbers = np.array([record["output"] for record in records])
                    records = self._class_records(self.classes, numbers, request, task.answer)
                yield list(zip(places, records, strict=True))

        return observe

    def _input(self, conversation: Conversation) -> Any:
        """A text or a tuple of two, once the model is known to read all of it."""
        is_pair = len(conversation.messages) == 2 and not conversation.media
        if not (is_pair if self.reads_pairs else conversation.is_string):
            pair = 'a pair, as in {"text": query, "text_pair": passage}'
            raise InputError(
                f"The prompt is {conversation.form}, and this model reads "
                f"{pair if self.reads_pairs else 'a text'}. Pass that."
            )
        return conversation.texts if self.reads_pairs else conversation.texts[0]

    def _predicted(self, numbers: Floats) -> int:
        return int(numbers.argmax())

    def _class_records(
        self, classes: Classes, numbers: Floats, request: Request, answer: Answer
    ) -> list[Record]:
        return classes.records(numbers, request, answer)
