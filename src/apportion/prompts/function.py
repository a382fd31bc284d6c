"""A user's function of a batch of prompts, which returns a text or numbers for each."""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any
from weakref import finalize

import numpy as np

from apportion.errors import InputError, ModelError
from apportion.game import as_payoffs
from apportion.parallel.workers import Workers
from apportion.prompts.backend import (
    Answer,
    Backend,
    Identity,
    Observations,
    Observer,
    Record,
    Request,
    Task,
)
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.pooling import pooled
from apportion.prompts.tools import read_reply, reply_text

# Small, because each batch is archived only when the whole of it has returned.
BATCH = 32


class FunctionModel(Backend):
    """Its reply to the full prompt shows which kind of function it is, and serves the game too."""

    determinism = "unknown"
    reads_pairs = True
    request_fields = None

    def __init__(self, caller: "BatchCaller", conversation: Conversation) -> None:
        self._caller, self._function, self._full = caller, caller.function, Variant(conversation)
        self._full_is_fresh = True
        self._first = self  # of a set's prompts, the one whose reply shows the function's kind

    def for_prompt(self, conversation: Conversation) -> Backend:
        if conversation is self._full.conversation:
            return self
        other = FunctionModel(self._caller, conversation)
        other._first = self
        return other

    @property
    def abilities(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"generate" if self._writes else "output"})

    @property
    def default_value(self) -> str:  # type: ignore[override]
        if "calls" in self._first._full_record:
            return "same-call"
        return "tfidf" if self._writes else "output"

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        name = getattr(self._function, "__qualname__", type(self._function).__qualname__)
        return Identity(name, None, {})

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        if self._writes:
            return Answer(self._full_record["text"] if response is None else response)
        if response is not None:
            raise InputError("The function returns numbers, so it has no response. Drop response.")
        return Answer(outputs=list(range(len(self._first._full_record["output"]))))

    def observer(self, request: Request, task: Task) -> Observer:
        return self._observe

    def _observe(self, variants: Sequence[Variant]) -> Observations:
        others = list(range(len(variants)))
        if self._full_is_fresh and self._full in variants:
            self._full_is_fresh = False
            yield [(others.pop(variants.index(self._full)), self._full_record)]
        for batch, records in self._caller.records(_as_given([variants[i] for i in others])):
            places = [others[i] for i in batch]
            self._check_form(records[0])
            yield list(zip(places, records, strict=True))

    def _check_form(self, record: Record) -> None:
        if _form(record) != _form(self._first._full_record):
            raise ModelError(
                f"The function returned {_form(record)} per prompt, but "
                f"{_form(self._first._full_record)} for the full prompt. Make it return one form."
            )

    @property
    def _writes(self) -> bool:
        return "text" in self._first._full_record

    @cached_property
    def _full_record(self) -> Record:
        [(_, [record])] = self._caller.records(_as_given([self._full]), here=True)
        if self._first is not self:
            self._check_form(record)
        return record


class BatchCaller:
    """Calls a function in batches: here, or on an executor's workers."""

    def __init__(
        self, function: Callable[[list[Any]], Any], executor: Executor | None, batch: int = BATCH
    ) -> None:
        self.function, self._batch = function, batch
        self._workers = executor and Workers(executor, function)

    def records(self, prompts: list[Any], here: bool = False) -> Iterator[tuple[Any, list[Record]]]:
        """The positions of some of the prompts, and their records."""
        return pooled((self, here), partial(self._batches, here), prompts)

    def _batches(self, here: bool, prompts: Any) -> Iterator[tuple[range, list[Record]]]:
        count, size = len(prompts), self._batch
        spans = (slice(start, start + size) for start in range(0, count, size))
        batches: Iterator[Any] = ((span, _recorded(self._call, prompts[span])) for span in spans)
        if self._workers and not here:
            batches = self._workers.over(_recorded, count, prompts.__getitem__, most=size)
        return ((range(count)[span], records) for span, records in batches)

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One loop for all calls, since an asynchronous client stays bound to its first."""
        loop = asyncio.new_event_loop()
        finalize(self, loop.close)
        return loop

    def _call(self, prompts: list[Any]) -> Any:
        replies = self.function(prompts)
        if inspect.isawaitable(replies):
            # In a thread of its own, as a notebook already runs a loop in this one.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(self._loop.run_until_complete, replies).result()
        return replies


def _as_given(variants: Sequence[Variant]) -> list[Any]:
    """Fresh copies: the function may append to the messages that it is given."""
    return [variant.conversation.as_given() for variant in variants]


def _recorded(function: Callable[[list[Any]], Any], prompts: list[Any]) -> list[Record]:
    """Plain data, which can leave a worker whatever the function returned."""
    count = len(prompts)
    try:
        replies = function(prompts)
    except Exception as error:
        shortest = min(map(repr, prompts), key=len)
        error.add_note(
            f"The function was sent {count} prompt(s), of which the shortest was "
            f"{shortest:.300}. It must take prompts that lack some or all of their players, and "
            'may be empty. To keep text in them, choose fewer players or absence="placeholder".'
        )
        raise
    items = list(replies) if isinstance(replies, list | tuple | np.ndarray) else [replies]
    messages = list(map(read_reply, items)) if isinstance(replies, list | tuple) else []
    if any(messages):
        items = [
            reply_text(ours) if ours else item for ours, item in zip(messages, items, strict=True)
        ]
    if not any(isinstance(item, str) for item in items):
        numbers = as_payoffs(replies, count, "function")
        return [{"output": row} for row in numbers.reshape(count, -1).tolist()]
    all_text = all(isinstance(item, str) for item in items)
    if isinstance(replies, str) or len(items) != count or not all_text:
        raise ModelError(
            f"The function returned {replies!r:.80} for a batch of {count}. It must take a list of "
            "prompts, and return a list with one text for each."
        )
    records: list[Record] = [{"text": str(item)} for item in items]
    for record, message in zip(records, messages, strict=False):
        if message and "tool_calls" in message:
            record["calls"] = len(message["tool_calls"])
    return records


def _form(record: Record) -> str:
    return "a text" if "text" in record else f"{len(record['output'])} number(s)"
