"""Observing several variants at once, in the order given, which suits a server's prefix cache."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from itertools import islice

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
        # The threads put records here themselves, where Ctrl-C cannot come between.
        self._unhandled: dict[int, Record] = {}

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        # A placeholder can make a coalition's prompt longer than the full one.
        longest = max((variant.conversation for variant in variants), key=lambda c: len(c.as_json))
        if len(longest.as_json) > self._longest:
            self._check(longest)
            self._longest = len(longest.as_json)
        waiting = enumerate(variants)
        begun: set[Future[int]] = set()
        try:
            while True:
                # A second round stands ready, so no thread idles while the first is archived.
                for place, variant in islice(waiting, 2 * self._concurrency - len(begun)):
                    begun.add(self._threads.submit(copy_context().run, self._work, place, variant))
                if not begun:
                    return
                done, begun = wait(begun, return_when=FIRST_COMPLETED)
                places = [future.result() for future in done]
                yield [(place, self._unhandled[place]) for place in places]
                for place in places:
                    del self._unhandled[place]
        finally:
            for future in begun:
                future.cancel()

    def stop(self) -> Iterator[tuple[int, Record]]:
        # What has arrived goes first, in case a second Ctrl-C ends the wait for the rest.
        for patient in (False, True):
            self._threads.shutdown(patient, cancel_futures=True)
            while self._unhandled:
                yield self._unhandled.popitem()

    def _work(self, place: int, variant: Variant) -> int:
        self._unhandled[place] = self._observe(variant.conversation)
        return place
