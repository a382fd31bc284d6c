"""The backend of a served model."""

import json
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial

from apportion.core.manifest import fingerprint
from apportion.errors import InputError, ModelError
from apportion.prompts.backend import (
    Answer,
    Backend,
    Identity,
    Record,
    Request,
    Task,
)
from apportion.prompts.conversation import Conversation
from apportion.prompts.messages import Message
from apportion.prompts.reasoning import check_response, reasoning_notes
from apportion.prompts.requests import TOOL_FIELDS
from apportion.prompts.served.chat import PROBE_PROMPT, UNSCORED_LOGPROB, Chat
from apportion.prompts.served.dialect import BLANK
from apportion.prompts.served.endpoint import RejectedRequestError, counting_usage
from apportion.prompts.served.llamacpp import LlamaCpp
from apportion.prompts.served.pool import RequestPool
from apportion.prompts.served.scorer import ServerScorer
from apportion.prompts.served.truncation import check_reads_all
from apportion.prompts.served.vllm import Vllm

# A server's cache and batches move a low-precision score by about this share.
ROUNDING = 0.02
FLAGS = "refused", "empty", "unscored", "cut"


class ServedBackend(Backend):
    # Those that a server may have. `why_unsupported` asks this one, and only about what is needed.
    abilities = frozenset({"generate", "confidence", "score"})
    determinism = "noisy"
    request_fields = (*TOOL_FIELDS, "response_format")

    def __init__(self, chat: Chat, concurrency: int, repeats: int, quiet: bool) -> None:
        self.chat = chat
        self._concurrency, self._repeats, self._quiet = concurrency, repeats, quiet

    def why_unsupported(self, request: Request) -> str | None:
        if request.divergence:
            return "a server does not return whole distributions"
        if request.ability == "score" and isinstance(self._probed, str):
            return self._probed
        if request.ability == "confidence" and not self._gives_logprobs:
            return "the server returns no log-probabilities"
        return super().why_unsupported(request)

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        if twice := sorted((conversation.request or {}).keys() & self.chat.options.keys()):
            raise InputError(f"Both the prompt and the model's options give {twice[0]}. Drop one.")
        # Without the url, so that an archive resumes on a server that has moved.
        settings = fingerprint(self.chat.name, json.dumps(self.chat.options, sort_keys=True))
        details, notes = {}, [f"Served at {self.chat.endpoint.url}."]
        if request.ability == "score" and isinstance(scorer := self._probed, ServerScorer):
            details = {"reasoning_closed_by": scorer.closing} if scorer.closing else {}
            notes += reasoning_notes(scorer.reasoning_end, self.chat.closes)
        elif not self.chat.closes:
            details = {"reasoning": "open"}
        return Identity(self.chat.name, settings, details, notes=tuple(notes))

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        if response is not None:
            return Answer(response)
        check_reads_all(self.chat, conversation)  # before an archive keeps this answer
        record = self.chat.write(conversation, limit)
        if record.get("flag") == "refused":
            raise ModelError(
                f"The model refuses the whole prompt: {record['text']!r:.200}. To explain a "
                "refusal, pass its text as response."
            )
        if record.get("flag") == "empty":
            raise ModelError(
                "The model answers this prompt with nothing. Pass a response, or raise "
                f"max_new_tokens from {limit} if the model spends them on reasoning."
            )
        return Answer(record["text"], cut=record.get("flag") == "cut")

    def reply_text(self, conversation: Conversation, reply: Message, request: Request) -> str:
        if request.ability == "score":
            return self._scorer.reply_text(conversation, reply)
        return super().reply_text(conversation, reply, request)

    def scorable(self, answer: Answer) -> Answer:
        check_response(answer.text, self._scorer.closing)
        return (
            answer if answer.tokens else self._scorer.encode(answer.text)._replace(cut=answer.cut)
        )

    def observer(self, request: Request, task: Task) -> RequestPool:
        check = partial(check_reads_all, self.chat)
        check(task.conversation)
        if request.ability != "score":
            scored = request.ability == "confidence"
            write = partial(self.chat.write, limit=task.max_new_tokens, logprobs=scored)
            return RequestPool(write, self._concurrency, check, task.conversation)
        responses = self._responses(request, task)
        self._scorer.check_same_prompt(task.conversation)

        def score(conversation: Conversation) -> Record:
            return request.record(self._scorer.score(conversation, responses))

        return RequestPool(score, self._concurrency, check, task.conversation)

    def announce(self, request: Request, task: Task, evaluations: int) -> None:
        each = 1
        if request.ability == "score":
            each = self._scorer.calls(task.conversation, self._responses(request, task))
        if not self._quiet:
            print(
                f"apportion: planning up to {evaluations * each:,} calls to {self.chat.name} at "
                f"{self.chat.endpoint.url} ({evaluations:,} evaluations, "
                f"{self._concurrency} at a time)",
                file=sys.stderr,
            )

    def repeats(self) -> int:
        return self._repeats

    def rounding(self) -> float:
        return ROUNDING

    def counting_usage(self) -> AbstractContextManager[Counter[str]]:
        return counting_usage()

    def run_notes(self, records: Sequence[Record], spent: Counter[str]) -> tuple[str, ...]:
        tokens = (
            f"{spent['prompt_tokens']:,} prompt tokens ({spent['cached_tokens']:,} cached) and "
            f"{spent['completion_tokens']:,} completion tokens"
        )
        counted = tokens if spent["prompt_tokens"] else "the server counted no tokens"
        notes = [f"Used {spent['calls']:,} calls: {counted}."]
        flags = Counter(record.get("flag") for record in records)
        if unusual := [f"{flags[flag]:,} {flag}" for flag in FLAGS if flags[flag]]:
            notes.append(
                f"Of {len(records):,} replies, {' and '.join(unusual)}. Each was scored as the "
                'text that it is, and has a "flag" in result.records.'
            )
            if any(flags[flag] for flag in FLAGS if flag != "cut"):  # long answers are often cut
                warnings.warn(notes[-1], stacklevel=4)
        if filled := sum("filled" in record for record in records):
            notes.append(
                f"The server refuses empty texts. {filled:,} prompts were sent without them, and "
                f"with {BLANK!r} for an empty turn."
            )
        if not self.chat.dialect.takes_temperature:
            notes.append("The model refuses a temperature, so it sampled at its own.")
        if self.chat.reasons:
            notes.append(f"Each reply had {self.chat.reasoning_tokens:,} more tokens to reason in.")
        return tuple(notes)

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        if isinstance(self._probed, str):
            return super().token_offsets(text)
        return [(start, end) for start, end in self._scorer.encode(text).offsets] if text else []

    def _responses(self, request: Request, task: Task) -> list[Answer]:
        if not task.answer.tokens:
            raise InputError("This result did not score its response. Run it with that value.")
        return [task.answer, self._scorer.encode(request.foil)] if request.foil else [task.answer]

    @property
    def _scorer(self) -> ServerScorer:
        assert isinstance(self._probed, ServerScorer), "`why_unsupported` has refused this value"
        return self._probed

    @cached_property
    def _probed(self) -> ServerScorer | str:
        """The scorer whose replies pass a check, or why there is none."""
        for kind in () if self.chat.endpoint.is_openai else (LlamaCpp, Vllm):
            scorer = kind(self.chat)
            try:
                scorer.encode("a")
            except RejectedRequestError:
                continue
            try:
                scorer.verify()
            except RejectedRequestError as error:
                return f"the server tokenizes like {kind.server}, but does not score ({error})"
            return scorer
        return "the server cannot score a given response, as vLLM and llama.cpp can"

    @cached_property
    def _gives_logprobs(self) -> bool:
        probe = partial(self.chat.write, Conversation.of(PROBE_PROMPT), 16)
        try:
            record = probe(logprobs=True)
        except RejectedRequestError:
            probe(logprobs=False)  # raises where the fault is a wrong name, url or option
            return False
        return record["text_logprobs"] != [UNSCORED_LOGPROB]
