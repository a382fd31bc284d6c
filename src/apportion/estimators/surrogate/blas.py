"""One BLAS thread for small matrices.

NumPy and SciPy each bring a pool of threads that spin after a call. Code that alternates between
them on small matrices runs up to ten times slower with the pools than without.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401 - its BLAS must be loaded to be found
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()
# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_lock, _limit, _callers = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_controller.limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
