"""Recognising what the user passed as a model."""

from collections.abc import Callable
from concurrent.futures import Executor
from inspect import iscoroutinefunction
from os import PathLike
from typing import Any, Protocol, TypeAlias

from apportion.errors import InputError
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import Conversation
from apportion.prompts.extras import require
from apportion.prompts.function import BatchCaller, FunctionModel


class BuiltModel(Protocol):
    """A `LocalModel` or a `ServedModel`."""

    @property
    def _backend(self) -> Backend: ...


Model: TypeAlias = str | PathLike[str] | BuiltModel | Callable[[list[Any]], Any]


def as_backend(
    model: Model, conversation: Conversation, executor: Executor | None = None
) -> Backend:
    backend = getattr(model, "_backend", None)
    is_named, is_wrapped = isinstance(model, str | PathLike), isinstance(backend, Backend)
    if executor and (is_named or is_wrapped or iscoroutinefunction(model)):
        raise InputError(
            "An executor runs a plain function of a list of prompts. Drop it: a local model "
            "batches on its device, and a served or async one makes its own concurrent calls."
        )
    if isinstance(backend, Backend):
        return backend
    if is_named:
        return require("apportion.prompts.local").LocalModel(model)._backend
    if hasattr(model, "save_pretrained") or not callable(model):
        raise InputError(
            "model must be a Hugging Face name or folder, ap.LocalModel(model, tokenizer), "
            "ap.ServedModel(name, url=...), or a function of a list of prompts, not a "
            f"{type(model).__name__}."
        )
    return FunctionModel(BatchCaller(model, executor), conversation)
