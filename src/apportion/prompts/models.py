"""Recognising what the user passed as a model."""

from collections.abc import Callable
from concurrent.futures import Executor
from inspect import iscoroutinefunction
from os import PathLike
from typing import Any, Protocol, TypeAlias

from apportion.errors import InputError
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import PAIRS, Conversation
from apportion.prompts.extras import require
from apportion.prompts.function import BatchCaller, FunctionModel

_ADAPTERS = "apportion.prompts.adapters"
_SENTENCE_MODELS = {
    "CrossEncoder": "CrossEncoderBackend",
    "SentenceTransformer": "EmbeddingBackend",
}


class BuiltModel(Protocol):
    """A `LocalModel` or a `ServedModel`."""

    @property
    def _backend(self) -> Backend: ...


class Predictor(Protocol):
    """An estimator in the manner of scikit-learn."""

    def predict(self, texts: Any, /) -> Any: ...


Model: TypeAlias = str | PathLike[str] | BuiltModel | Predictor | Callable[..., Any]


def as_conversation(model: Model, prompt: Any, tools: Any) -> Conversation:
    """sentence-transformers writes a pair as (query, passage)."""
    is_two = isinstance(prompt, list | tuple) and [isinstance(t, str) for t in prompt] == [True] * 2
    if is_two and any(_is_a(model, "sentence_transformers", kind) for kind in _SENTENCE_MODELS):
        prompt = dict(zip(PAIRS[0], prompt, strict=True))
    return Conversation.of(prompt, tools)


def as_backend(
    model: Model, conversation: Conversation, executor: Executor | None = None
) -> Backend:
    backend = getattr(model, "_backend", None)
    is_named = isinstance(model, str | PathLike)
    is_pipeline = _is_a(getattr(model, "func", model), "transformers", "Pipeline")
    is_wrapped = is_pipeline or isinstance(backend, Backend)
    if executor and (is_named or is_wrapped or iscoroutinefunction(model)):
        raise InputError(
            "An executor runs a plain function of a list of prompts. Drop it: a local model "
            "batches on its device, and a served or async one makes its own concurrent calls."
        )
    if isinstance(backend, Backend):
        return backend
    if is_named:
        return require("apportion.prompts.local").LocalModel(model)._backend
    if is_pipeline:
        return require(f"{_ADAPTERS}.pipelines").pipeline_backend(model, conversation)
    for kind, name in _SENTENCE_MODELS.items():
        if _is_a(model, "sentence_transformers", kind):
            return getattr(require(f"{_ADAPTERS}.sentence_transformers"), name)(model, executor)
    if hasattr(model, "predict") and not callable(model):
        return require(f"{_ADAPTERS}.sklearn").SklearnText(model, executor)
    if hasattr(model, "save_pretrained") or not callable(model):
        raise InputError(
            "model must be a Hugging Face name, folder or pipeline, ap.LocalModel(model, "
            "tokenizer), ap.ServedModel(name, url=...), a SentenceTransformer or CrossEncoder, a "
            "scikit-learn pipeline, or a function of a list of prompts, not a "
            f"{type(model).__name__}."
        )
    return FunctionModel(BatchCaller(model, executor), conversation)


def _is_a(model: object, library: str, name: str) -> bool:
    """Whether it is of a library's class, which is not imported for the test."""
    bases = type(model).__mro__
    return any(b.__name__ == name and b.__module__.startswith(f"{library}.") for b in bases)
