"""How kernels are compiled. They release the GIL, so that `threads` can spread them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk for later processes."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        compiled.enable_caching()
    return compiled


def inner(function: F) -> F:
    """Compile a kernel's helper that allocates nothing, without reference counting."""
    return numba.njit(nogil=True, error_model="numpy", _nrt=False, forceinline=True)(function)
