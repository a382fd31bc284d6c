"""Generating an answer, which every chat endpoint can do."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat

from apportion.prompts.backend import Record
from apportion.prompts.conversation import Conversation
from apportion.prompts.served.endpoint import Endpoint, RejectedRequestError, Reply

# vLLM and OpenAI write -9999, and llama.cpp the lowest float, where they have no number.
LEAST_LOGPROB = -9000.0
PROBE_PROMPT = "Say hello."


class Scored(BaseModel):
    logprob: FiniteFloat = Field(gt=LEAST_LOGPROB, le=1e-3)


class _Logprobs(BaseModel):
    content: list[Scored] | None = None


class _Function(BaseModel):
    name: str
    arguments: str = ""


class _ToolCall(BaseModel):
    function: _Function


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _ChatChoice(BaseModel):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _ChatReply(Reply):
    choices: list[_ChatChoice] = Field(min_length=1)


@dataclass(frozen=True)
class Chat:
    endpoint: Endpoint
    name: str
    options: dict[str, Any]
    limit_field: str

    def write(self, conversation: Conversation, limit: int, logprobs: bool = False) -> Record:
        """The "text", with a "flag" if it is "refused", "empty" or "cut" at the limit."""
        more = {"logprobs": True} if logprobs else {}
        choice = self._complete(conversation, limit, more).choices[0]
        message = choice.message
        calls = [f"{c.function.name}({c.function.arguments})" for c in message.tool_calls or ()]
        text = "\n".join(filter(None, [message.content, message.refusal, *calls]))
        record: Record = {"text": text}
        if message.refusal or choice.finish_reason == "content_filter":
            record["flag"] = "refused"
        elif not text.strip():
            record["flag"] = "empty"
        elif choice.finish_reason == "length":
            record["flag"] = "cut"
        if logprobs:
            if not (choice.logprobs and choice.logprobs.content):
                raise RejectedRequestError(
                    f"{self.endpoint.url} gave no log-probabilities for its answer {text!r:.80}, "
                    'so it has no confidence. Use a value over the text, such as "tfidf".'
                )
            record["text_logprobs"] = [token.logprob for token in choice.logprobs.content]
        return record

    def count(self, conversation: Conversation) -> int:
        """The prompt's tokens as the server counts them, or 0 if it does not say."""
        try:
            return self._complete(conversation, 1, {}).tokens_used()["prompt_tokens"]
        except RejectedRequestError:
            return 0

    def counts_truly(self) -> bool:
        """Some gateways report one number for every prompt, or leave cached tokens out."""
        bare = replace(self, options={})
        counts = [bare.count(Conversation.of(PROBE_PROMPT * times)) for times in (2, 2, 1)]
        return counts[0] == counts[1] > counts[2]

    def _complete(self, conversation: Conversation, limit: int, more: dict[str, Any]) -> _ChatReply:
        body = self.options | {"model": self.name, "messages": conversation.as_openai()}
        body |= {self.limit_field: limit} | more
        return self.endpoint.post(f"{self.endpoint.url}/chat/completions", body, _ChatReply)
