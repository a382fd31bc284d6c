"""Running tasks on any `concurrent.futures` executor, with what they share sent once per worker.

An executor does not say how many workers it has, or which will take a task. So a task first goes
with only the name of its parcel, and goes again with the parcel if its worker lacks that. Each
reply names its worker, and the tasks in flight grow with the workers that have been seen.
"""

import os
import pickle
import socket
import threading
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from itertools import islice
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

import cloudpickle

from apportion.errors import InputError, WorkerError
from apportion.running.threads import Lock, run_capped, thread_cap

S = TypeVar("S")
T = TypeVar("T")
R = TypeVar("R")

# A shorter task is mostly overhead, and a longer one is much to lose when a worker dies.
LEAST_SECONDS, MOST_SECONDS = 0.05, 2.0
# The parcels that a worker keeps open.
KEPT_PARCELS = 4

_made_here: WeakValueDictionary[str, "Parcel[Any]"] = WeakValueDictionary()
_opened: OrderedDict[str, Any] = OrderedDict()
_opening = Lock()


class Parcel(Generic[S]):
    """An object that is pickled once, if at all, and unpickled once in each process."""

    def __init__(self, content: S) -> None:
        self.name, self._content = uuid4().hex, content
        self._packed: bytes | None = None
        _made_here[self.name] = self

    def packed(self) -> bytes:
        if self._packed is None:
            try:
                self._packed = cloudpickle.dumps(self._content)
            except Exception as error:
                raise InputError(
                    f"The model cannot be sent to other processes: {error}. Make it picklable, or "
                    "pass a ThreadPoolExecutor."
                ) from error
        return self._packed

    def open(self) -> S:
        return _find(self.name, self._packed)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "_packed": self.packed()}


class _NotHereError(Exception):
    """A worker lacks the parcel that a task names."""


def _find(name: str, packed: bytes | None) -> Any:
    if (own := _made_here.get(name)) is not None:
        return own._content
    with _opening:
        if name not in _opened:
            if packed is None:
                raise _NotHereError
            _opened[name] = pickle.loads(packed)
            if len(_opened) > KEPT_PARCELS:
                _opened.popitem(last=False)
        _opened.move_to_end(name)
        return _opened[name]


class _Reply(NamedTuple):
    worker: Hashable
    result: Any = None
    error: Exception | None = None
    seconds: float = 0.0


def _work(function: Callable, item: Any, threads: int, name: str, packed: bytes | None) -> _Reply:
    worker = socket.gethostname(), os.getpid(), threading.get_ident()

    def timed() -> _Reply:
        shared, began = _find(name, packed), time.perf_counter()
        return _Reply(worker, function(shared, item), None, time.perf_counter() - began)

    try:
        return run_capped(threads, timed)
    except Exception as error:
        return _Reply(worker, error=noted(error))


def noted(error: Exception) -> Exception:
    """`error` with its traceback as text, which survives the way back from a worker."""
    error.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return error


class Workers(Generic[S]):
    """Calls `function(shared, item)` on an executor's workers; without one, in this thread.

    A task uses one thread, unless the call that submits it has a cap of its own.
    """

    def __init__(self, executor: Executor | None, shared: S) -> None:
        self._executor, self._parcel = executor, Parcel(shared)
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
        """The results in order. Items are drawn only as there is room for them."""
        if self._executor is None:
            yield from (function(self._parcel.open(), item) for item in items)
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
    ) -> Generator[tuple[Any, _Reply], None, None]:
        """Each task's label and reply. After a failure, the running tasks still yield theirs."""
        flying: dict[Future[_Reply], tuple[Any, Any]] = {}
        failure: Exception | None = None
        try:
            while True:
                room = max(0, self._window - len(flying) - held())
                for task in islice(tasks, 0 if failure or self._stopped else room):
                    flying[self._submit(function, task[1], None)] = task
                if not flying:
                    break
                for future in wait(flying, return_when=FIRST_COMPLETED).done:
                    task, reply = flying.pop(future), self._reply_of(future)
                    if reply.error is None:
                        yield task[0], reply
                    elif not isinstance(reply.error, _NotHereError):
                        failure = failure or reply.error
                    elif not failure:
                        flying[self._submit(function, task[1], self._parcel.packed())] = task
        finally:
            for future in flying:
                future.cancel()
        if failure:
            raise failure

    def _submit(self, function: Callable, item: Any, packed: bytes | None) -> Future[_Reply]:
        assert self._executor is not None
        name, threads = self._parcel.name, thread_cap() or 1
        try:
            return self._executor.submit(_work, function, item, threads, name, packed)
        except Exception as error:
            refused: Future[_Reply] = Future()
            refused.set_exception(error)
            return refused

    def _reply_of(self, future: Future[_Reply]) -> _Reply:
        try:
            reply = future.result()
        except Exception as cause:
            error = WorkerError(
                f"The executor could not finish a task ({type(cause).__name__}: {cause}). Check "
                "its workers, and run again; a run with an archive resumes."
            )
            error.__cause__ = cause
            return _Reply(None, error=error)
        self._seen.add(reply.worker)
        return reply
