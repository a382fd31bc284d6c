"""Observing several variants at once, in the order given, which suits a server's prefix cache."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context

from apportion.prompts.backend import Record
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
        # The threads put records here themselves, where Ctrl-C cannot come between.
        self._unhandled: dict[str, Record] = {}
        self._ahead: dict[str, Future[str]] = {}

    def observe(
        self, variants: dict[str, Variant], following: dict[str, Variant]
    ) -> Iterator[dict[str, Record]]:
        # A placeholder can make a coalition's prompt longer than the full one.
        prompts = (variant.conversation for variant in (variants | following).values())
        longest = max(prompts, key=lambda prompt: len(prompt.as_json))
        if len(longest.as_json) > self._longest:
            self._check(longest)
            self._longest = len(longest.as_json)
        waiting = deque(name for name in variants if name not in self._ahead)
        early = deque(n for n in following if n not in variants and n not in self._ahead)
        begun = {self._ahead.pop(name) for name in variants if name in self._ahead}
        try:
            while begun or waiting:
                # A second round stands ready, so no thread idles while the first is archived.
                while waiting and len(begun) < 2 * self._concurrency:
                    begun.add(self._begin(name := waiting.popleft(), variants[name]))
                while early and not waiting:
                    name = early.popleft()
                    self._ahead[name] = self._begin(name, following[name])
                done, begun = wait(begun, return_when=FIRST_COMPLETED)
                names = [future.result() for future in done]
                yield {name: self._unhandled[name] for name in names}
                for name in names:
                    del self._unhandled[name]
        finally:
            for future in begun:
                future.cancel()

    def stop(self) -> Iterator[tuple[str, Record]]:
        # What has arrived goes first, in case a second Ctrl-C ends the wait for the rest.
        for patient in (False, True):
            self._threads.shutdown(patient, cancel_futures=True)
            while self._unhandled:
                yield self._unhandled.popitem()

    def _begin(self, name: str, variant: Variant) -> Future[str]:
        def work() -> str:
            self._unhandled[name] = self._observe(variant.conversation)
            return name

        return self._threads.submit(copy_context().run, work)
