"""What a server takes in a chat request, learned from its refusals.

A model's name does not tell: an Azure deployment or a gateway may call it anything.
"""

from dataclasses import dataclass, replace
from typing import Any

from apportion.prompts.messages import Message

# Stands for an empty turn. Anthropic refuses white space too.
BLANK = "..."
INSTRUCTING = ("system", "developer")


@dataclass(frozen=True)
class Dialect:
    limit_field: str = "max_tokens"
    takes_temperature: bool = True
    chosen: frozenset[str] = frozenset()  # what the user has set, which is never changed

    def body(self, options: dict[str, Any], limit: int) -> dict[str, Any]:
        sent = {n: o for n, o in options.items() if self.takes_temperature or n != "temperature"}
        return sent | {self.limit_field: limit}

    def corrected(self, complaint: str) -> "Dialect":
        """The dialect to try after a refusal in these words. It is this one if none would help."""
        if "temperature" in complaint and "temperature" not in self.chosen:
            return replace(self, takes_temperature=False)
        if "max_completion_tokens" in complaint and "limit_field" not in self.chosen:
            return replace(self, limit_field="max_completion_tokens")
        return self


def without_blanks(messages: list[Message]) -> list[Message]:
    """The nearest messages that hold no empty text. Turns stay, so that roles still alternate."""
    kept = []
    for message in messages:
        content = message.get("content") or ""
        if isinstance(content, list):
            content = [part for part in content if part.get("text", BLANK).strip()] or ""
        if isinstance(content, list) or content.strip():
            kept.append(message | {"content": content})
        elif message.get("tool_calls"):
            kept.append(message | {"content": None} if "content" in message else message)
        elif message["role"] not in INSTRUCTING:
            kept.append(message | {"content": BLANK})
    if all(message["role"] in INSTRUCTING for message in kept):
        kept.append({"role": "user", "content": BLANK})
    return kept
