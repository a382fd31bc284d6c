"""Generating an answer, which every chat endpoint can do."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from math import log
from typing import Any, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator

from apportion.prompts.backend import Record
from apportion.prompts.conversation import Conversation
from apportion.prompts.reasoning import answer_start, is_opened_by_template
from apportion.prompts.requests import with_options
from apportion.prompts.served.dialect import Dialect, without_blanks
from apportion.prompts.served.endpoint import Endpoint, RejectedRequestError, Reply
from apportion.prompts.tools import reply_text

# vLLM and OpenAI write -9999, and llama.cpp the lowest float, where they have no number.
LEAST_LOGPROB = -9000.0
# OpenAI has none for a token outside the 20 likeliest, which is at most this likely.
UNSCORED_LOGPROB = -log(21)
PROBE_PROMPT = "Say hello."
# Enough to reason about that.
PROBE_TOKENS = 1024
# What an HTTP 400 says in place of a reply, and the finish reason that it stands for.
_FINISHED_BY_ERROR = {
    "content_filter": "content_filter",  # Azure
    "content_policy_violation": "content_filter",
    "content filtering policy": "content_filter",  # Anthropic
    "flagged as potentially violating": "content_filter",  # OpenAI's reasoning models
    "model output limit was reached": "length",  # the same
}


class Scored(BaseModel):
    logprob: FiniteFloat = Field(gt=LEAST_LOGPROB, le=1e-3)


class _Token(BaseModel):
    token: str | None = None
    logprob: float = Field(le=1e-3)


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Function(BaseModel):
    name: str
    arguments: str = ""


class _ToolCall(BaseModel):
    function: _Function


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _ChatChoice(BaseModel):
    message: _Message | None = None  # Gemini gives none where it has filtered
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    @property
    def text(self) -> str:
        return reply_text(self.message.model_dump()) if self.message else ""

    @property
    def content(self) -> str:
        return (self.message and self.message.content) or ""

    @property
    def shows_reasoning(self) -> bool:
        return bool(self.message and (self.message.reasoning or self.message.reasoning_content))

    def set_reasoning_apart(self, end: int) -> None:
        """Move the content up to `end` to the field in which other servers give the reasoning."""
        if self.message and end:
            self.message.reasoning, self.message.content = self.content[:end], self.content[end:]

    def answer_logprobs(self) -> list[float]:
        """A server may also score the reasoning, wherever it puts its text."""
        tokens = (self.logprobs and self.logprobs.content) or []
        if not self.shows_reasoning:
            return [token.logprob for token in tokens]
        texts = [token.token or "" for token in tokens]
        start = answer_start("".join(texts))
        # The end token may have no text.
        places = zip(tokens, accumulate(map(len, texts)), texts, strict=True)
        kept = [token.logprob for token, end, text in places if end + (not text) > start]
        return kept if start or self.text else []

    @property
    def flag(self) -> str | None:
        # Gemini adds its reason, as in "content_filter: RECITATION".
        filtered = (self.finish_reason or "").startswith(("content_filter", "refusal"))
        if filtered or (self.message and self.message.refusal):
            return "refused"
        if not self.text.strip():
            return "empty"
        return "cut" if self.finish_reason == "length" else None


class _ChatReply(Reply):
    choices: list[_ChatChoice] = Field(default_factory=list)

    @model_validator(mode="after")
    def _has_a_choice(self) -> Self:
        """A gateway may count the tokens of a filtered prompt, and drop its choice."""
        if not (self.choices or self.usage):
            raise ValueError("it has no choices")
        self.choices = self.choices or [_ChatChoice()]
        return self

    @property
    def was_cut_by_reasoning(self) -> bool:
        choice = self.choices[0]
        reasoned = choice.shows_reasoning or (self.usage and self.usage.reasoning_tokens)
        return choice.finish_reason == "length" and bool(reasoned or not choice.text)


@dataclass
class Chat:
    endpoint: Endpoint
    name: str
    options: dict[str, Any]
    dialect: Dialect
    reasoning_tokens: int  # added to the limit of a model that has shown that it reasons
    closes: bool  # whether an answer is taken without its reasoning
    reasons: bool = False

    def write(self, conversation: Conversation, limit: int, logprobs: bool = False) -> Record:
        """The "text", and a "flag" if it is "refused", "empty", "cut" or "unscored".

        It is "filled" if the server took the prompt only without its empty texts.
        """
        more, reasons = {"logprobs": True} if logprobs else {}, self.reasons
        reply, filled = self._complete(conversation, limit + reasons * self.reasoning_tokens, more)
        choice = reply.choices[0]
        if self.closes:
            end = answer_start(choice.content)
            # Where the template opens the reasoning, one that is cut short has no marker at all.
            is_unsure = choice.finish_reason == "length" and not (end or reply.was_cut_by_reasoning)
            is_unfinished = is_unsure and self._template_opens_reasoning
            choice.set_reasoning_apart(len(choice.content) if is_unfinished else end)
        if reply.was_cut_by_reasoning and self.reasoning_tokens and not reasons:
            self.reasons = True
            return self.write(conversation, limit, logprobs)
        record: Record = {"text": choice.text, "flag": choice.flag, "filled": filled or None}
        if logprobs:
            scores = choice.answer_logprobs()
            calls_tools = choice.message and choice.message.tool_calls
            if not (scores or calls_tools or choice.flag in ("refused", "empty")):
                raise RejectedRequestError(
                    f"{self.endpoint.url} gave no log-probabilities for its answer "
                    f"{choice.text!r:.80}, so it has no confidence. Use a value over the text, "
                    'such as "tfidf".'
                )
            if min(scores := scores or [LEAST_LOGPROB]) <= LEAST_LOGPROB:
                record["flag"] = choice.flag or "unscored"
            record["text_logprobs"] = [s if s > LEAST_LOGPROB else UNSCORED_LOGPROB for s in scores]
        return {field: content for field, content in record.items() if content is not None}

    def count(self, conversation: Conversation) -> int:
        """The prompt's tokens as the server counts them, or 0 if it does not say."""
        try:
            return self._complete(conversation, 1, {})[0].tokens_used()["prompt_tokens"]
        except RejectedRequestError:
            return 0

    def counts_truly(self) -> bool:
        """Some gateways report one number for every prompt, or leave cached tokens out."""
        bare = replace(self, options={})
        counts = [bare.count(Conversation.of(PROBE_PROMPT * times)) for times in (2, 2, 1)]
        return counts[0] == counts[1] > counts[2]

    @cached_property
    def _template_opens_reasoning(self) -> bool:
        try:
            reply = self._complete(Conversation.of(PROBE_PROMPT), PROBE_TOKENS, {})[0]
        except RejectedRequestError:  # as where the context is shorter
            return False
        return is_opened_by_template(reply.choices[0].content)

    def _complete(
        self, conversation: Conversation, limit: int, more: dict[str, Any]
    ) -> tuple[_ChatReply, bool]:
        """The reply, and whether empty texts were replaced. Each refusal gets one correction.

        Every prompt is first sent as it is, so what is sent does not depend on earlier prompts.
        """
        url, first = f"{self.endpoint.url}/chat/completions", self.dialect
        dialect, request, filled = first, conversation.as_request(), False
        messages = request.pop("messages")
        while True:
            body = dialect.body(with_options(self.options, request), limit)
            body |= {"model": self.name, "messages": messages}
            try:
                reply = self.endpoint.post(url, body | more, _ChatReply)
            except RejectedRequestError as error:
                if (complaint := error.complaint) is None:
                    raise
                for words, reason in _FINISHED_BY_ERROR.items():
                    if words in complaint:
                        return _ChatReply(choices=[_ChatChoice(finish_reason=reason)]), filled
                if (corrected := dialect.corrected(complaint)) != dialect:
                    dialect = corrected
                elif (complete := without_blanks(messages)) != messages:
                    messages, filled = complete, True
                else:
                    raise
            else:
                if dialect != first:
                    self.dialect = dialect
                return reply, filled
