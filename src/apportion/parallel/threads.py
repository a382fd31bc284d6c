"""How many threads a call may use, and what keeps it safe after a fork.

Work runs in ordinary threads that last for one call. Numba's own thread pools are avoided because,
depending on the platform, they break after a fork or under two callers.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakSet

import numba
from threadpoolctl import ThreadpoolController

from apportion.parallel.cancellation import NO_FLAG, current_flag, new_flag

T = TypeVar("T")
R = TypeVar("R")

_cap: ContextVar[int | None] = ContextVar("threads", default=None)


def thread_cap() -> int | None:
    """The cap on the current call, if it has one."""
    return _cap.get()


def thread_count() -> int:
    """The call's cap; otherwise the process's cores, or NUMBA_NUM_THREADS where that is set."""
    return _cap.get() or numba.config.NUMBA_NUM_THREADS


def in_threads(task: Callable[[T], R], items: Iterable[T], long: bool = False) -> list[R]:
    """`task` of each item, in order. An interrupt or an error cancels the other tasks.

    A `long` kernel never runs in the main thread, which has to stay free for Ctrl-C.
    """
    items = list(items)
    workers = min(thread_count(), len(items))
    if workers <= 1 and not (long and threading.current_thread() is threading.main_thread()):
        return [task(item) for item in items]
    pool = ThreadPoolExecutor(max(1, workers), initializer=_cap.set, initargs=(1,))
    try:
        with _cancelling() as start:
            return [_result(f) for f in [pool.submit(start, task, item) for item in items]]
    finally:
        # An interrupt does not wait: a thread may be compiling a kernel, which takes seconds.
        pool.shutdown(not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)


@contextmanager
def _cancelling() -> Iterator[Callable[..., Any]]:
    """Yields `start(function, *arguments)` for other threads. An error cancels its kernels."""
    inherited = current_flag.get()
    flag = new_flag() if inherited is NO_FLAG else inherited

    def start(function: Callable[..., R], *arguments: Any) -> R:
        current_flag.set(flag)
        return function(*arguments)

    try:
        yield start
    except BaseException:
        if flag is not inherited:
            flag[0] = True
        raise


def _result(future: Future[R]) -> R:
    """An endless wait would not see Ctrl-C on Windows, or a signal that reached another thread."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


def run_capped(threads: int | None, function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` under `capped`, in a thread that is fit for it."""
    if _forked.is_this_thread:
        # GNU OpenMP keeps a pool for each calling thread, and this one's died in the fork.
        return _in_new_thread(run_capped, threads, function, *arguments)
    with capped(threads):
        return function(*arguments)


@contextmanager
def capped(threads: int | None) -> Iterator[None]:
    """Hold our kernels, OpenMP and BLAS to `threads`, if that is a number."""
    with ExitStack() as stack:
        if threads is not None:
            stack.callback(_cap.reset, _cap.set(int(threads)))
            stack.enter_context(_pools("openmp", len(sys.modules)).limit(limits=int(threads)))
            stack.enter_context(blas_threads(int(threads)))
        yield


class Lock:
    """A lock that is free again in a forked child and in an unpickled copy."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()


_locks: WeakSet[Lock] = WeakSet()
_blas_lock, _blas_limit = Lock(), ExitStack()
_blas_caps: list[int] = []


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """BLAS has one limit for the whole process, so the least of its callers' caps applies.

    NumPy and SciPy each bring a pool of threads that spin after a call. Code that alternates
    between them on small matrices runs up to ten times slower with the pools than without.
    """
    _change_blas_caps(_blas_caps.append, count)
    try:
        yield
    finally:
        _change_blas_caps(_blas_caps.remove, count)


def _change_blas_caps(change: Callable[[int], None], count: int) -> None:
    with _blas_lock:
        before = min(_blas_caps, default=None)
        change(count)
        if (least := min(_blas_caps, default=None)) != before:
            _blas_limit.close()
            if least:
                _blas_limit.enter_context(_pools("blas", len(sys.modules)).limit(limits=least))


@lru_cache(2)
def _pools(kind: str, modules: int) -> ThreadpoolController:
    """Looking takes milliseconds, so it is repeated only when more `modules` have been loaded."""
    return ThreadpoolController().select(user_api=kind)


class _Forked(threading.local):
    is_this_thread = is_this_process = False


_forked = _Forked()


def is_forked() -> bool:
    return _Forked.is_this_process


def _in_new_thread(function: Callable[..., R], *arguments: Any) -> R:
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    with _cancelling() as start:
        # A daemon, so that an interrupted child can exit.
        threading.Thread(target=copy_context().run, args=(start, run), daemon=True).start()
        return _result(outcome)


def _after_fork() -> None:
    _forked.is_this_thread = _Forked.is_this_process = True
    for lock in _locks:
        lock._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
