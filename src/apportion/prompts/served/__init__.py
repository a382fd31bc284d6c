"""Models behind an OpenAI-compatible server."""

from apportion.prompts.extras import require

require("openai", "api")

from apportion.prompts.served.model import ServedModel  # noqa: E402

__all__ = ["ServedModel"]
