"""How kernels are compiled. They release the GIL, so that `threads` can spread them.

A first call waits for the compiler, so it is given little to do. Numba would optimise each helper,
translate it to machine code and wrap it for Python, and then do all that again for the kernel. Here
a helper is only lowered, and LLVM sees it once, inside the kernel.
"""

import gc
import inspect
import logging
from collections.abc import Callable
from functools import cache, wraps
from multiprocessing import parent_process
from typing import Any, TypeVar
from weakref import WeakSet

import numba
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from apportion.parallel.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

NOTICE = (
    "apportion: compiling kernels, which takes some seconds. Later runs load them from a cache, "
    "which `apportion warm-up` fills ahead of time."
)
# Numba's passes for comprehensions and array expressions, both of which allocate, and the one that
# adds a statement to release each variable.
_MEMORY_PASSES = ("InlineClosureLikes", "NopythonRewrites", "IRLegalization")

_without_allocation: WeakSet[Callable[..., Any]] = WeakSet()


def kernel(function: F) -> F:
    """Compile `function` on first use, and keep the result on disk for later processes."""
    is_lean = function in _without_allocation
    compiled = numba.njit(
        nogil=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        _nrt=not is_lean,
        pipeline_class=_LeanCompiler if is_lean else _KernelCompiler,
    )(function)
    compiled._cache = KernelCache(function)
    return compiled


def allocates_nothing(function: F) -> F:
    """Mark a kernel whose caller makes all its arrays. It compiles in about half the time."""
    _without_allocation.add(function)
    return function


def inner(function: F) -> F:
    """A helper that only kernels can call. It allocates nothing, and is always inlined."""

    @cache
    def lowered(kinds: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        options = {"nopython": True, "error_model": "numpy", "_nrt": False, "forceinline": True}
        cpu_target.options.parse_as_flags(flags, options)
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _HelperLibrary(contexts[1].codegen(), function.__qualname__)
        return compiler.compile_extra(
            *contexts, function, kinds, None, flags, {}, library, _LeanCompiler
        )

    @wraps(function)
    def typed(typer: Any, *kinds: Any) -> Any:
        helper = lowered(kinds)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.add_linking_libs([helper.library])
            return context.call_internal(builder, helper.fndesc, signature, arguments)

        return helper.signature, emit

    typer = inspect.Parameter("typer", inspect.Parameter.POSITIONAL_ONLY)
    parameters = typer, *inspect.signature(function).parameters.values()
    vars(typed)["__signature__"] = inspect.Signature(parameters)
    return intrinsic(typed)


@cache
def announce_compiling() -> None:
    """Once in a process. The workers of a pool leave it to their parent."""
    if parent_process() is None:
        # Python writes a warning to stderr, unless the program has set up its own logging.
        logging.getLogger("apportion").warning(NOTICE)


class _KernelLibrary(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        # The wrapper that unpacks Python's arguments is long, and takes no time to run.
        for function in module.functions:
            if function.name.startswith("_ZN7cpython") and not function.is_declaration:
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)


class _LeanLibrary(_KernelLibrary):
    """Numba's first round of optimisation serves to remove reference counts, and there are none."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        if not hasattr(self._codegen, "_pass_builder"):  # before Numba 0.62
            super()._optimize_final_module()
            return
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _HelperLibrary(_LeanLibrary):
    """It is only ever linked into kernels."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):
    library: type = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        announce_compiling()
        if self.state.library is None:
            self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        # The compiler makes so many objects that the search for cycles would take a tenth longer.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _LeanCompiler(_KernelCompiler):
    """For code that allocates nothing."""

    library = _LeanLibrary

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [own for own in pipeline.passes if own[0].__name__ not in _MEMORY_PASSES]
        pipeline.finalize()
        return [pipeline]
