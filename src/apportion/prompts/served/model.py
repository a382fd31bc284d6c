"""The backend of a model behind an OpenAI-compatible server."""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

from apportion.core.manifest import fingerprint
from apportion.core.plain import LEAST_REPEATS
from apportion.errors import InputError, ModelError, listing
from apportion.prompts.backend import (
    REPEATS,
    Answer,
    Backend,
    Identity,
    Observer,
    Record,
    Request,
    Task,
    foil_field,
)
from apportion.prompts.conversation import Conversation
from apportion.prompts.reasoning import check_response, closes_reasoning, reasoning_notes
from apportion.prompts.served.chat import PROBE_PROMPT, Chat
from apportion.prompts.served.endpoint import Declined, Endpoint, metered
from apportion.prompts.served.llamacpp import LlamaCpp
from apportion.prompts.served.pool import Pool
from apportion.prompts.served.scorer import Scorer
from apportion.prompts.served.truncation import check_reads_all
from apportion.prompts.served.vllm import Vllm

# Fields of a request that apportion sets itself, or whose replies it could not read.
RESERVED = {"model", "messages", "max_tokens", "max_completion_tokens", "logprobs", "n", "stream"}
# A server's cache and batches move a low-precision score by about this share.
ROUNDING = 0.02


class ServedModel(Backend):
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

    steadiness = "noisy"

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
        self._endpoint = endpoint = Endpoint(url, api_key, headers or {}, timeout, retries)
        usual_field = "max_completion_tokens" if endpoint.is_openai else "max_tokens"
        self._chat = Chat(endpoint, name, _as_options(options), limit_field or usual_field)
        self._closes = closes_reasoning(reasoning)
        self.name, self.url = name, endpoint.url
        self._concurrency, self._repeats, self._quiet = concurrency, repeats, quiet

    def __repr__(self) -> str:
        return f"ServedModel({self.name!r}, url={self.url!r})"

    @property
    def abilities(self) -> frozenset[str]:
        """Those that a server may have. `obstacle` asks this one, and only about what is needed."""
        return frozenset({"generate", "confide", "score"})

    @property
    def default_value(self) -> str:
        return "logprob"

    def obstacle(self, request: Request) -> str | None:
        if request.divergence:
            return "a server does not return whole distributions"
        if request.ability == "score" and isinstance(self._probed, str):
            return self._probed
        if request.ability == "confide" and not self._confides:
            return "the server returns no log-probabilities"
        return super().obstacle(request)

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        # Without the url, so that an archive resumes on a server that has moved.
        settings = fingerprint(self.name, json.dumps(self._chat.options, sort_keys=True))
        details, notes = {}, [f"Served at {self.url}."]
        if request.ability == "score" and isinstance(scorer := self._probed, Scorer):
            details = {"reasoning_closed_by": scorer.closing} if scorer.closing else {}
            notes += reasoning_notes(scorer.reasoning_end, self._closes)
        return Identity(self.name, settings, details, notes=tuple(notes))

    def answer(
        self, conversation: Conversation, response: str | None, max_new_tokens: int
    ) -> Answer:
        if response is not None:
            return Answer(response)
        check_reads_all(self._chat, conversation)  # before an archive keeps this answer
        record = self._chat.write(conversation, max_new_tokens)
        if record.get("flag") == "refused":
            raise ModelError(
                f"The model refuses the whole prompt: {record['text']!r:.200}. To explain a "
                "refusal, pass its text as response."
            )
        if record.get("flag") == "empty":
            raise ModelError(
                "The model answers this prompt with nothing. Pass a response, or raise "
                f"max_new_tokens from {max_new_tokens} if the model spends them on reasoning."
            )
        return Answer(record["text"], cut=record.get("flag") == "cut")

    def scorable(self, answer: Answer) -> Answer:
        check_response(answer.text, self._scorer.closing)
        return (
            answer if answer.tokens else self._scorer.encode(answer.text)._replace(cut=answer.cut)
        )

    def observer(self, request: Request, task: Task) -> Observer:
        check = partial(check_reads_all, self._chat)
        check(task.conversation)
        if request.ability != "score":
            confide = request.ability == "confide"
            write = partial(self._chat.write, limit=task.max_new_tokens, confide=confide)
            return Pool(write, self._concurrency, check, task.conversation)
        responses = self._responses(request, task)
        self._scorer.check_same_prompt(task.conversation)

        def score(conversation: Conversation) -> Record:
            scores = self._scorer.score(conversation, list(responses.values()))
            return dict(zip(responses, scores, strict=True))

        return Pool(score, self._concurrency, check, task.conversation)

    def announce(self, request: Request, task: Task, evaluations: int) -> None:
        each = 1
        if request.ability == "score":
            responses = list(self._responses(request, task).values())
            each = self._scorer.calls(task.conversation, responses)
        if not self._quiet:
            print(
                f"apportion: planning up to {evaluations * each:,} calls to {self.name} at "
                f"{self.url} ({evaluations:,} evaluations, {self._concurrency} at a time)",
                file=sys.stderr,
            )

    def repeats(self) -> int:
        return self._repeats

    def rounding(self) -> float:
        return ROUNDING

    def spent(self) -> Counter[str]:
        """The "calls", "prompt_tokens", "cached_tokens" and "completion_tokens" used so far."""
        return self._endpoint.spent()

    def metered(self) -> AbstractContextManager[Counter[str]]:
        return metered()

    def remarks(self, records: Sequence[Record], spent: Counter[str]) -> tuple[str, ...]:
        tokens = (
            f"{spent['prompt_tokens']:,} prompt tokens ({spent['cached_tokens']:,} cached) and "
            f"{spent['completion_tokens']:,} completion tokens"
        )
        counted = tokens if spent["prompt_tokens"] else "the server counted no tokens"
        notes = [f"Used {spent['calls']:,} calls: {counted}."]
        flags = Counter(record.get("flag") for record in records)
        if unusual := [f"{flags[flag]:,} {flag}" for flag in ("refused", "empty") if flags[flag]]:
            notes.append(
                f"Of {len(records):,} replies, {' and '.join(unusual)}. Each was paid as the text "
                'that it is, and has a "flag" in result.records.'
            )
            warnings.warn(notes[-1], stacklevel=4)
        return tuple(notes)

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        if isinstance(self._probed, str):
            return super().token_offsets(text)
        return [(start, end) for start, end in self._scorer.encode(text).offsets] if text else []

    def _responses(self, request: Request, task: Task) -> dict[str, Answer]:
        """What is scored, by the field of a record."""
        if not task.answer.tokens:
            raise InputError("This result did not score its response. Run it with that value.")
        foils = (
            {foil_field(request.foil): self._scorer.encode(request.foil)} if request.foil else {}
        )
        return {"logprobs": task.answer} | foils

    @property
    def _scorer(self) -> Scorer:
        assert isinstance(self._probed, Scorer), "`obstacle` has refused this value"
        return self._probed

    @cached_property
    def _probed(self) -> Scorer | str:
        """The scorer whose replies pass a check, or why there is none."""
        for kind in () if self._endpoint.is_openai else (LlamaCpp, Vllm):
            scorer = kind(self._chat, self._closes)
            try:
                scorer.encode("a")
            except Declined:
                continue
            try:
                scorer.verify()
            except Declined as error:
                return f"the server tokenizes like {kind.server}, but does not score ({error})"
            return scorer
        return "the server cannot score a given response, as vLLM and llama.cpp can"

    @cached_property
    def _confides(self) -> bool:
        probe = partial(self._chat.write, Conversation.of(PROBE_PROMPT), 16)
        try:
            probe(confide=True)
        except Declined:
            probe(confide=False)  # raises where the fault is a wrong name, url or option
            return False
        return True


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
