"""How kernels are compiled. They release the GIL, so that `threads` can spread them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])


class _DiskCache(FunctionCache):
    """An upgrade leaves old index files behind, and Numba fails on one that names a lost class."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except (AttributeError, ImportError):
            self.flush()
            return None


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk for later processes."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        compiled._cache = _DiskCache(function)
    return compiled


def inner(function: F) -> F:
    """Compile a kernel's helper that allocates nothing, without reference counting."""
    return numba.njit(nogil=True, error_model="numpy", _nrt=False, forceinline=True)(function)
