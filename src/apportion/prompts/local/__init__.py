"""Hugging Face models that run in this process. Everything here needs the `text` extra."""

from apportion.prompts.extras import require

require("torch")
require("transformers")

from apportion.prompts.local.model import LocalModel  # noqa: E402

__all__ = ["LocalModel"]
