"""A model behind an OpenAI-compatible server."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from apportion.core.planner import LEAST_REPEATS
from apportion.errors import InputError, listing
from apportion.prompts.backend import REPEATS
from apportion.prompts.reasoning import closes_reasoning
from apportion.prompts.served.backend import ServedBackend
from apportion.prompts.served.chat import Chat
from apportion.prompts.served.dialect import Dialect
from apportion.prompts.served.endpoint import Endpoint

# Fields of a request that apportion sets itself, or whose replies it could not read.
RESERVED = {"model", "messages", "max_tokens", "max_completion_tokens", "logprobs", "n", "stream"}


class ServedModel:
    """A chat model behind an OpenAI-compatible server, for `explain_prompt`.

    Any server, such as OpenAI, Ollama or LM Studio, gives values over generated text. vLLM and
    llama.cpp also score a given response. Nothing is sent until the model is explained.

    Parameters
    ----------
    name : str
        The model's name on the server.
    url : str, optional
        The server's base, such as `http://localhost:8000/v1`. By default OPENAI_BASE_URL, or else
        OpenAI.
    api_key : str, optional
        The server's key. By default OPENAI_API_KEY, on OpenAI's own host only.
    headers : dict, optional
        More headers of each request, such as those of a gateway.
    options : dict, optional
        More fields of each request, such as `tools`. `temperature` is 0 unless it is set here or
        the model refuses it. None leaves a field out.
    concurrency : int, default 8
        The most requests at a time.
    timeout : float, default 120
        The seconds to wait for a reply.
    retries : int, default 5
        How often a failed call is tried again.
    repeats : int, default 16
        How many evaluations are repeated to measure noise; at least 2.
    limit_field : str, optional
        The field that carries `max_new_tokens`. By default "max_completion_tokens" on OpenAI and
        on a server that asks for it, and "max_tokens" elsewhere.
    reasoning_tokens : int, default 4096
        The tokens that are added to `max_new_tokens` once reasoning has cut an answer short.
    reasoning : {"closed", "open"}, default "closed"
        Where a thinking model's response is scored: after its reasoning has been ended, empty, or
        where the reasoning begins. "open" also keeps the reasoning that a server leaves in a
        reply's text, as in <think> tags.
    quiet : bool, default False
        Do not state the planned calls on standard error.

    Attributes
    ----------
    name, url : str
        The model's name, and the server's base.

    Examples
    --------
    >>> import apportion as ap
    >>> model = ap.ServedModel("llama3.2", url="http://localhost:11434")
    >>> model.url
    'http://localhost:11434/v1'
    >>> ap.explain_prompt(model, "Ann has a cat. Who has one?", value="tfidf")  # doctest: +SKIP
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
        reasoning_tokens: int = 4096,
        reasoning: str = "closed",
        quiet: bool = False,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise InputError(f"name must be the model's name on the server, not {name!r}.")
        _check_count("concurrency", concurrency, 1)
        _check_count("reasoning_tokens", reasoning_tokens, 0)
        _check_count("retries", retries, 0)
        _check_count("repeats", repeats, LEAST_REPEATS)
        if not (isinstance(timeout, int | float) and 0 < timeout < 1e6):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        endpoint = Endpoint(url, api_key, headers or {}, timeout, retries)
        usual_field = "max_completion_tokens" if endpoint.is_openai else "max_tokens"
        fields = _as_options(options)
        chosen = frozenset([*(options or ()), *["limit_field"] * bool(limit_field)])
        dialect = Dialect(limit_field or usual_field, chosen=chosen)
        chat = Chat(endpoint, name, fields, dialect, reasoning_tokens, closes_reasoning(reasoning))
        self.name, self.url = name, endpoint.url
        self._backend = ServedBackend(chat, concurrency, repeats, quiet)

    def __repr__(self) -> str:
        return f"ServedModel({self.name!r}, url={self.url!r})"

    def spent(self) -> Counter[str]:
        """What this model has used so far, in all runs and threads.

        Returns
        -------
        collections.Counter
            The "calls", "prompt_tokens", "cached_tokens" and "completion_tokens".

        Examples
        --------
        >>> import apportion as ap
        >>> ap.ServedModel("llama3.2", url="http://localhost:11434").spent()["calls"]
        0
        """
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
