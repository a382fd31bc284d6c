"""Recognising what the user passed as a model."""

from collections.abc import Callable
from concurrent.futures import Executor
from inspect import iscoroutinefunction
from os import PathLike
from typing import Any, TypeAlias

from apportion.errors import InputError
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import Conversation
from apportion.prompts.extras import require
from apportion.prompts.function import FunctionModel

Model: TypeAlias = str | PathLike[str] | Backend | Callable[[list[Any]], Any]


def as_backend(
    model: Model, conversation: Conversation, executor: Executor | None = None
) -> Backend:
    if executor and (isinstance(model, Backend | str | PathLike) or iscoroutinefunction(model)):
        raise InputError(
            "An executor runs a plain function of a list of prompts. Drop it: a local model "
            "batches on its device, and a served or async one makes its own concurrent calls."
        )
    if isinstance(model, Backend):
        return model
    if isinstance(model, str | PathLike):
        return require("apportion.prompts.local").LocalModel(model)
    if hasattr(model, "save_pretrained") or not callable(model):
        raise InputError(
            "model must be a Hugging Face name or folder, ap.LocalModel(model, tokenizer), "
            "ap.ServedModel(name, url=...), or a function of a list of prompts, not a "
            f"{type(model).__name__}."
        )
    return FunctionModel(model, conversation, executor)
