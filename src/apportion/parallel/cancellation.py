"""Stopping a kernel halfway, as Ctrl-C must.

Python handles a signal only between its own instructions. So long work runs in other threads
while the caller waits, and an interrupted caller sets a flag that the kernels read as they go.
"""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numba import types
from numba.extending import intrinsic

from apportion.parallel.compiled import kernel

P = ParamSpec("P")
R = TypeVar("R")


def new_flag() -> np.ndarray:
    return np.zeros(1, dtype=bool)


# The flag of the caller that waits for this thread. Nobody waits for one that has the default.
NO_FLAG = new_flag()
current_flag: ContextVar[np.ndarray] = ContextVar("cancel", default=NO_FLAG)


def cancellable(function: Callable[Concatenate[np.ndarray, P], R]) -> Callable[P, R]:
    """A kernel that is given the flag as its first argument, and may end early once it is set.

    The call then raises, so that nothing keeps a partial result.
    """
    compiled = kernel(function)

    @wraps(function)
    def run(*arguments: P.args, **options: P.kwargs) -> R:
        flag = current_flag.get()
        result = compiled(flag, *arguments, **options)
        if flag[0]:
            raise CancelledError
        return result

    return run


@intrinsic
def is_set(typer: Any, flag: Any) -> Any:
    """An atomic read, which the compiler cannot move out of a loop."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        byte = builder.load_atomic(data, "monotonic", 1)
        return builder.icmp_unsigned("!=", byte, byte.type(0))

    return types.boolean(flag), emit
