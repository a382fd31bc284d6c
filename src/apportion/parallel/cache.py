"""Compiled kernels on disk.

Numba's own cache reads only folders that it can write to, which rules out a read-only container. It
also depends on where the package is installed, and misses a change in another file's helper.
"""

import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from apportion.errors import ApportionError
from apportion.files import atomically

_COMPILER = "apportion.parallel.compiled"

# The file of each kernel that this process has compiled, or None where no folder took it.
saved: list[Path | None] = []


class KernelCache(NullCache):
    """A file for each version of a kernel, whose name is a hash of all that the code depends on."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._source = _source_hash(function.__module__), _source_hash(_COMPILER)
        self.folders = [
            Path(function.__code__.co_filename).parent / "__pycache__",
            Path(user_cache_dir("apportion", appauthor=False)),
        ]
        if numba.config.CACHE_DIR:
            self.folders = [Path(numba.config.CACHE_DIR, "apportion")]

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(signature, context.codegen()):
            # Unpickling a damaged file can raise anything, and compiling again replaces it.
            with suppress(Exception):
                return CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which hold in this process only
            return
        for path in self._paths(signature, compiled.codegen):
            with suppress(OSError, ApportionError):
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomically(path) as draft:
                    draft.write_bytes(dumps(compiled._reduce()))
                saved.append(path)
                return
        saved.append(None)

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        versions = numba.__version__, sys.implementation.cache_tag
        # The magic tuple holds the platform, and the processor's name and features.
        key = self._source, versions, codegen.magic_tuple(), list(map(str, signature))
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return [folder / f"{self._name}-{digest}.nbc" for folder in self.folders]


@cache
def _source_hash(name: str) -> str:
    """Of a module and of what it imports for its kernels: helpers, named tuples and numbers."""
    module: Any = sys.modules[name]
    digest = hashlib.sha256(module.__loader__.get_data(module.__file__))
    for _, value in sorted(vars(module).items()):
        is_tuple = isinstance(value, type) and issubclass(value, tuple)
        if isinstance(value, int | float):
            digest.update(repr(value).encode())
        elif (is_tuple or isinstance(value, Dispatcher | _Intrinsic)) and value.__module__ != name:
            digest.update(_source_hash(value.__module__).encode())
    return digest.hexdigest()
