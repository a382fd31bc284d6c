"""Running tasks on any `concurrent.futures` executor, with what they share sent once per worker.

An executor does not say how many workers it has, or which will take a task. So a task is first
sent with only the name of the shared object, and again with the object if its worker lacks that.
Each reply names its worker, and the tasks in flight grow with the workers that have been seen.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from itertools import islice
from math import inf
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4

from apportion.errors import WorkerError, argument
from apportion.parallel.broadcast import (
    Broadcast,
    BroadcastId,
    Failure,
    NotLoadedError,
    find,
    in_use,
)
from apportion.parallel.progress import showing
from apportion.parallel.threads import capped, run_capped, thread_cap

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

# A shorter task is mostly overhead, and a longer one is much to lose when a worker dies.
LEAST_SECONDS, MOST_SECONDS = 0.05, 2.0


class _TaskResult(NamedTuple):
    worker: Hashable
    result: Any = None
    failure: Failure | None = None
    seconds: float = 0.0


class _RemoteCall:
    def __init__(
        self, function: Callable, item: Any, name: BroadcastId, packed: bytes | None
    ) -> None:
        self._function, self._item = function, item
        self._broadcast = name, packed, in_use()
        self._threads, self._token = thread_cap() or 1, uuid4().hex

    def __dask_tokenize__(self) -> str:
        """Dask would otherwise hash each task, and run equal ones once, even of a random model."""
        return self._token

    def run(self) -> _TaskResult:
        worker = socket.gethostname(), os.getpid(), threading.get_ident()
        try:
            return run_capped(None, self._timed, worker)
        except Exception as error:
            return _TaskResult(worker, failure=Failure(error))

    def _timed(self, worker: Hashable) -> _TaskResult:
        # Unpickling loads the model's library, which the cap must then find.
        shared, began = find(*self._broadcast), time.perf_counter()
        with capped(self._threads), showing(False):
            result = self._function(shared, self._item)
        return _TaskResult(worker, result, None, time.perf_counter() - began)


class Workers(Generic[S]):
    """Calls `function(shared, item)` on an executor's workers; without one, in this thread.

    A task uses one thread, unless the call that submits it has a cap of its own.
    """

    def __init__(self, executor: Executor | None, shared: S) -> None:
        self._executor, self._broadcast = executor, Broadcast(shared)
        self._seen: set[Hashable] = set()
        self._seconds_each: float | None = None
        self._stopped = False

    def stop(self) -> None:
        """Start no more tasks. Those in flight still yield their results."""
        self._stopped = True

    @property
    def _window(self) -> int:
        return 2 * max(1, len(self._seen)) + 2

    def map(self, function: Callable[[S, T], R], items: Iterable[T]) -> Iterator[R]:
        """The results in order. Items are drawn only as workers become free."""
        if self._executor is None:
            yield from (function(self._broadcast.value(), item) for item in items)
            return
        early: dict[int, R] = {}
        turn = 0
        with closing(self._replies(function, enumerate(items), lambda: len(early))) as replies:
            for place, reply in replies:
                early[place] = reply.result
                while turn in early:
                    yield early.pop(turn)
                    turn += 1

    def over(
        self,
        function: Callable[[S, T], R],
        count: int,
        cut: Callable[[slice], T],
        unit: int = 1,
        most: float = inf,
    ) -> Iterator[tuple[slice, R]]:
        """Cover `count` things with spans of whole units, and yield each result as it comes.

        `cut` makes the item of a span. Spans are sized by how long the earlier ones took, up to
        `most` things.
        """

        def spans() -> Iterator[tuple[slice, T]]:
            start = 0
            while start < count:
                size, each = 1.0, self._seconds_each
                if each:
                    size = min(
                        max(count / self._window, LEAST_SECONDS / each), MOST_SECONDS / each, most
                    )
                span = slice(start, min(start + unit * max(1, int(size / unit)), count))
                yield span, cut(span)
                start = span.stop

        with closing(self._replies(function, spans(), lambda: 0)) as replies:
            for span, reply in replies:
                self._seconds_each = max(reply.seconds, 1e-6) / (span.stop - span.start)
                yield span, reply.result

    def _replies(
        self, function: Callable, tasks: Iterator[tuple[Any, Any]], held: Callable[[], int]
    ) -> Generator[tuple[Any, _TaskResult], None, None]:
        """Each task's label and reply. After a failure, the running tasks still yield theirs."""
        in_flight: dict[Future[_TaskResult], tuple[Any, Any]] = {}
        # Unlike `wait`, callbacks also tell of the tasks that a shutdown cancels.
        done: SimpleQueue[Future[_TaskResult]] = SimpleQueue()
        failure: Exception | None = None

        def send(task: tuple[Any, Any], packed: bytes | None) -> None:
            future = self._submit(_RemoteCall(function, task[1], self._broadcast.name, packed))
            in_flight[future] = task
            future.add_done_callback(done.put)

        try:
            while True:
                free = max(0, self._window - len(in_flight) - held())
                for task in islice(tasks, 0 if failure or self._stopped else free):
                    send(task, None)
                if not in_flight:
                    break
                task, reply = in_flight.pop(future := done.get()), self._reply_of(future)
                if reply.failure is None:
                    yield task[0], reply
                elif not isinstance(reply.failure.error, NotLoadedError):
                    failure = failure or reply.failure.error
                elif not (failure or self._stopped):
                    send(task, self._broadcast.packed())
        finally:
            for future in in_flight:
                future.cancel()
        if failure:
            raise failure

    def _submit(self, task: _RemoteCall) -> Future[_TaskResult]:
        assert self._executor is not None
        try:
            return self._executor.submit(_RemoteCall.run, task)
        except Exception as error:
            refused: Future[_TaskResult] = Future()
            refused.set_exception(error)
            return refused

    def _reply_of(self, future: Future[_TaskResult]) -> _TaskResult:
        try:
            reply = future.result()
        except Exception as cause:
            error = WorkerError(
                f"The executor could not finish a task ({type(cause).__name__}: {cause}). Check "
                "its workers, and run again; a run with "
                f"{argument('archive', python='an archive')} resumes."
            )
            error.__cause__ = cause
            return _TaskResult(None, failure=Failure(error))
        self._seen.add(reply.worker)
        return reply
