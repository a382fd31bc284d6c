"""Hugging Face's `pipeline` objects: their model, tokenizer and settings, as a local model."""

from functools import partial
from typing import Any

from apportion.errors import InputError, listing
from apportion.prompts.backend import Backend
from apportion.prompts.conversation import Conversation
from apportion.prompts.local import LocalModel
from apportion.prompts.local.classifier import TextClassifier
from apportion.prompts.local.zero_shot import ZeroShotClassifier

# By a pipeline's class: the settings that change what it reads, and that are followed here.
_SETTINGS = {
    "TextClassificationPipeline": {"truncation", "max_length", "padding"},
    "ZeroShotClassificationPipeline": {"candidate_labels", "hypothesis_template"},
    "TokenClassificationPipeline": set(),
    "TextGenerationPipeline": {"truncation", "padding", "max_length", "tools", "documents"},
}


def pipeline_backend(given: Any, conversation: Conversation) -> Backend:
    """`given` is a pipeline, or a `functools.partial` that holds its call's arguments."""
    pipeline: Any
    pipeline, keywords = (given.func, given.keywords) if isinstance(given, partial) else (given, {})
    kind = type(pipeline)
    if kind.__name__ not in _SETTINGS or not kind.__module__.startswith("transformers."):
        raise InputError(
            f"A {kind.__name__} is not one of {listing(_SETTINGS)}. Pass ap.LocalModel(model, "
            "processor), or a function that calls the pipeline on a list of prompts."
        )
    before, generating, after = pipeline._sanitize_parameters(**keywords)
    before, after = pipeline._preprocess_params | before, pipeline._postprocess_params | after
    # A text generator also hands its settings of generation to its first stage, and the last two
    # are the `pipeline` function's own.
    idle = {*generating, *pipeline._forward_params, "batch_size", "num_workers"}
    settings = {name for name, setting in before.items() if setting is not None} - idle
    settings -= {name for name in ("is_split_into_words", "prefix") if not before.get(name)}
    if unknown := sorted(settings - _SETTINGS[kind.__name__]):
        raise InputError(
            f"The pipeline has the setting {unknown[0]!r}, which apportion cannot follow. Drop it, "
            "or pass a function that calls the pipeline on a list of prompts."
        )
    writes = kind.__name__ == "TextGenerationPipeline"
    truncates = before.get("truncation") in (True, "longest_first")
    backend = LocalModel(
        pipeline.model,
        pipeline.tokenizer,
        chat_template=writes and not conversation.is_string,
        template_options={name: before[name] for name in ("tools", "documents") if name in before},
        context_window=before.get("max_length") if truncates and not writes else None,
    )._backend
    if kind.__name__ == "ZeroShotClassificationPipeline":
        backend = ZeroShotClassifier(backend.model, backend.encoder, **before, **after)
    elif function := after.get("function_to_apply"):
        assert isinstance(backend, TextClassifier)
        backend.apply(function.name.lower())
    backend.truncates = truncates and not writes
    return backend
