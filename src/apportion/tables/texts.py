"""Telling a caller who brought text to `explain` which call takes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from apportion.errors import InputError, ModelError

_TEXT_MODULES = ("apportion.prompts.", "sentence_transformers.", "transformers.pipelines.")
_POINTER = "For text, call ap.explain_prompt(model, text) or ap.explain_prompts(model, texts). "


@contextmanager
def pointing_to_prompts(model: Any, rows: Any = None) -> Iterator[None]:
    """Only a call that fails is told so, since a list of texts may also be a row of categories."""
    try:
        yield
    except (InputError, ModelError) as error:
        if (_reads_text(model) or _is_text(rows)) and _POINTER not in str(error):
            error.prefix(f"{_POINTER}This call takes a table: ")
        raise


def _reads_text(model: Any) -> bool:
    while steps := getattr(model, "steps", None) if hasattr(model, "named_steps") else None:
        model = steps[0][1]
    is_vectorizer = hasattr(model, "build_analyzer")
    return is_vectorizer or type(model).__module__.startswith(_TEXT_MODULES)


def _is_text(rows: Any) -> bool:
    if isinstance(rows, list | tuple) or len(getattr(rows, "shape", ())) == 1:
        texts = (row.get("content") if isinstance(row, dict) else row for row in rows)
        return all(isinstance(text, str) for text in texts) and any(" " in str(r) for r in rows)
    return isinstance(rows, str)
