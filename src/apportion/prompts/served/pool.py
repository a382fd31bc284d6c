"""Observing several variants at once, in the order given, which suits a server's prefix cache."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context

from apportion.prompts.backend import Observations, Record
from apportion.prompts.conversation import Conversation, Variant


class RequestPool:
    """`check` is called on each prompt that is longer than all before it, from `checked` on."""

    def __init__(
        self,
        observe: Callable[[Conversation], Record],
        concurrency: int,
        check: Callable[[Conversation], None],
        checked: Conversation,
    ) -> None:
        self._observe, self._concurrency = observe, concurrency
        self._check, self._longest = check, len(checked.as_json)
        self._threads = ThreadPoolExecutor(concurrency)
        # The threads put records here themselves, where Ctrl-C cannot come between. A record is
        # known by its place in the batch, or by its name if it was begun ahead of its batch.
        self._unhandled: dict[int | str, Record] = {}
        self._expected: dict[str, Variant] = {}
        self._ahead: dict[str, Future[int | str]] = {}  # by the prompt

    def expect(self, variants: dict[str, Variant]) -> None:
        self._expected = variants

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        asked = {variant.conversation.as_json for variant in variants}
        expected = {k: v for k, v in self._expected.items() if v.conversation.as_json not in asked}
        self._expected = {}
        # A placeholder can make a coalition's prompt longer than the full one.
        prompts = (variant.conversation for variant in [*variants, *expected.values()])
        longest = max(prompts, key=lambda prompt: len(prompt.as_json))
        if len(longest.as_json) > self._longest:
            self._check(longest)
            self._longest = len(longest.as_json)
        begun: dict[Future[int | str], int] = {}
        waiting: deque[int] = deque()
        for place, variant in enumerate(variants):
            if future := self._ahead.pop(variant.conversation.as_json, None):
                begun[future] = place
            else:
                waiting.append(place)
        try:
            while begun or waiting:
                # A second round stands ready, so no thread idles while the first is archived.
                while waiting and len(begun) < 2 * self._concurrency:
                    place = waiting.popleft()
                    begun[self._begin(place, variants[place])] = place
                while expected and not waiting:
                    name, variant = expected.popitem()
                    if variant.conversation.as_json not in self._ahead:
                        self._ahead[variant.conversation.as_json] = self._begin(name, variant)
                done, _ = wait(begun, return_when=FIRST_COMPLETED)
                names = {future.result(): begun.pop(future) for future in done}
                yield [(place, self._unhandled[name]) for name, place in names.items()]
                for known_as in names:
                    del self._unhandled[known_as]
        finally:
            for future in begun:
                future.cancel()

    def stop(self) -> Iterator[tuple[int | str, Record]]:
        # What has arrived goes first, in case a second Ctrl-C ends the wait for the rest.
        for patient in (False, True):
            self._threads.shutdown(patient, cancel_futures=True)
            while self._unhandled:
                yield self._unhandled.popitem()

    def _begin(self, name: int | str, variant: Variant) -> Future[int | str]:
        def work() -> int | str:
            self._unhandled[name] = self._observe(variant.conversation)
            return name

        return self._threads.submit(copy_context().run, work)
