"""How kernels are compiled and spread over threads.

Kernels release the GIL and run in ordinary threads that last for one call. Numba's own thread
pools are avoided because, depending on the platform, they break after a fork or under two callers.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk for later processes."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        compiled.enable_caching()
    return compiled


def inner(function: F) -> F:
    """Compile a kernel's helper that allocates nothing, without reference counting."""
    return numba.njit(nogil=True, error_model="numpy", _nrt=False, forceinline=True)(function)


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS where that is set."""
    return numba.config.NUMBA_NUM_THREADS


def in_threads(task: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`task` of each item, in order."""
    items = list(items)
    workers = min(thread_count(), len(items))
    if workers <= 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(task, items))
