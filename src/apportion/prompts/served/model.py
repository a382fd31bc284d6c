"""A model behind an OpenAI-compatible server."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from apportion.core.planner import LEAST_REPEATS
from apportion.errors import InputError, listing
from apportion.prompts.backend import (
    REPEATS,
)
from apportion.prompts.reasoning import closes_reasoning
from apportion.prompts.served.backend import ServedBackend
from apportion.prompts.served.chat import Chat
from apportion.prompts.served.endpoint import Endpoint

# Fields of a request that apportion sets itself, or whose replies it could not read.
RESERVED = {"model", "messages", "max_tokens", "max_completion_tokens", "logprobs", "n", "stream"}


class ServedModel:
    """A chat model on OpenAI, vLLM, llama.cpp, Ollama, LM Studio or a server like them.

    name: the model's name on the server.
    url: the server's base, such as "http://localhost:8000/v1". By default OPENAI_BASE_URL, or
        else OpenAI.
    api_key: the server's key. By default OPENAI_API_KEY, on OpenAI's own host only.
    headers: more headers of each request, such as those of a gateway.
    options: more fields of each chat request, such as `tools`. `temperature` is 0 unless it is set
        here, and None leaves a field out.
    concurrency: the most requests at a time.
    timeout, retries: the seconds to wait for a reply, and how often a failed call is tried again.
    repeats: how many evaluations are repeated to notice and measure noise.
    limit_field: the field that carries `max_new_tokens`. By default "max_completion_tokens" on
        OpenAI and "max_tokens" elsewhere.
    quiet: do not state the planned calls on standard error.
    """

    def __init__(
        self,
        name: str,
        *,
        url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        concurrency: int = 8,
        timeout: float = 120.0,
        retries: int = 5,
        repeats: int = REPEATS,
        limit_field: str | None = None,
        reasoning: str = "closed",
        quiet: bool = False,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise InputError(f"name must be the model's name on the server, not {name!r}.")
        _check_count("concurrency", concurrency, 1)
        _check_count("retries", retries, 0)
        _check_count("repeats", repeats, LEAST_REPEATS)
        if not (isinstance(timeout, int | float) and 0 < timeout < 1e6):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        endpoint = Endpoint(url, api_key, headers or {}, timeout, retries)
        usual_field = "max_completion_tokens" if endpoint.is_openai else "max_tokens"
        chat = Chat(endpoint, name, _as_options(options), limit_field or usual_field)
        self.name, self.url = name, endpoint.url
        self._backend = ServedBackend(
            chat, closes_reasoning(reasoning), concurrency, repeats, quiet
        )

    def __repr__(self) -> str:
        return f"ServedModel({self.name!r}, url={self.url!r})"

    def spent(self) -> Counter[str]:
        """The "calls", "prompt_tokens", "cached_tokens" and "completion_tokens" used so far."""
        return self._backend.chat.endpoint.spent()


def _check_count(name: str, count: object, least: int) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or count < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {count!r}.")


def _as_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        fields = json.loads(json.dumps({"temperature": 0, **(options or {})}, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"options must be a dict of JSON data: {error}") from error
    if taken := sorted(RESERVED & fields.keys()):
        raise InputError(
            f"options cannot set {listing(taken)}. Drop it; the length of an answer is set by "
            "max_new_tokens."
        )
    return {name: setting for name, setting in fields.items() if setting is not None}
