"""vLLM scores a prompt's own tokens, so the response is appended to the prompt.

Such a request skips the prefix cache. After a long prompt, it is cheaper to force the response's
tokens one at a time: vLLM reports a token's log-probability before it restricts the choice.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation
from apportion.prompts.segments import token_bounds
from apportion.prompts.served.chat import LEAST_LOGPROB, PROBE_PROMPT, Chat, Scored
from apportion.prompts.served.endpoint import RejectedRequestError, Reply
from apportion.prompts.served.scorer import UNLIKELY_RESPONSE, ServerScorer

# With no alternatives asked for, each position holds just the token that stands there.
SCORING = {"prompt_logprobs": 0, "max_tokens": 1, "temperature": 0}
FORCING = {"logprobs": 1, "max_tokens": 1, "temperature": 0}
# A call that hits the cache is taken to cost as much as reading this many tokens.
CALL_TOKENS = 256


class _TokenIds(Reply):
    tokens: list[int] = Field(min_length=1)


class _Text(Reply):
    prompt: str


class _Positions(BaseModel):
    prompt_logprobs: list[dict[int, Scored] | None]

    def of_last(self, tokens: Sequence[int]) -> list[float]:
        pairs = zip(tokens, self.prompt_logprobs[-len(tokens) :], strict=False)
        scores = [at[token].logprob for token, at in pairs if at and token in at]
        if len(scores) < len(tokens):
            raise RejectedRequestError(
                "The tokens that the server scored do not end in those of the response. Remove "
                'white space around the response, or use a value over generated text, like "tfidf".'
            )
        return scores


class _ScoredCompletion(Reply):
    choices: list[_Positions] = Field(min_length=1)


class _ScoredChat(Reply, _Positions):
    pass


class _ForcedLogprobs(BaseModel):
    token_logprobs: list[FiniteFloat] = Field(min_length=1)


class _ForcedChoice(BaseModel):
    logprobs: _ForcedLogprobs


class _ForcedCompletion(Reply):
    choices: list[_ForcedChoice] = Field(min_length=1)


class Vllm(ServerScorer):
    server = "vLLM"

    def __init__(self, chat: Chat) -> None:
        super().__init__(chat)
        self._endings: dict[int, tuple[list[int], list[int]]] = {}

    def encode(self, text: str) -> Answer:
        tokens = self._tokens(text)
        beginnings = (self._text(tokens[: last + 1]) for last in range(len(tokens)))
        return Answer(text, tokens, token_bounds(text, beginnings))

    def score(self, conversation: Conversation, responses: Sequence[Answer]) -> list[list[float]]:
        if conversation.media:
            return [self._as_last_message(conversation, response) for response in responses]
        prompt = self._tokens_of(conversation)
        return [
            (self._forced if self._forces(prompt, r) else self._after_tokens)(prompt, r.tokens)
            for r in responses
        ]

    def calls(self, conversation: Conversation, responses: Sequence[Answer]) -> int:
        if conversation.media:
            return len(responses)
        prompt = self._tokens_of(conversation)
        return 1 + sum(len(r.tokens) if self._forces(prompt, r) else 1 for r in responses)

    def _tokens_of(self, conversation: Conversation) -> list[int]:
        return self._closed(self._prompt(self._body(conversation.as_request())))

    def _forces(self, prompt: list[int], response: Answer) -> bool:
        return len(prompt) >= CALL_TOKENS * len(response.tokens) and self._can_force

    @cached_property
    def _can_force(self) -> bool:
        """An old server, or one with another --logprobs-mode, gives other numbers."""
        prompt = self._tokens_of(Conversation.of(PROBE_PROMPT))
        tokens = self._tokens(UNLIKELY_RESPONSE)[:2]
        try:
            forced = self._forced(prompt, tokens)
        except RejectedRequestError:
            return False
        return np.allclose(forced, self._after_tokens(prompt, tokens), rtol=0.05, atol=0.05)

    def _forced(self, prompt: list[int], tokens: Sequence[int]) -> list[float]:
        scores = []
        for place, token in enumerate(tokens):
            body = FORCING | {"prompt": [*prompt, *tokens[:place]], "allowed_token_ids": [token]}
            reply = self._post("/v1/completions", body, _ForcedCompletion)
            scores.append(reply.choices[0].logprobs.token_logprobs[0])
        if min(scores) <= LEAST_LOGPROB:
            raise RejectedRequestError("The server gave no log-probability for a forced token.")
        return scores

    def _render(self, body: dict[str, Any]) -> str:
        return self._text(self._prompt(body))

    def _count(self, body: dict[str, Any]) -> int:
        return len(self._prompt(body))

    def _prompt(self, body: dict[str, Any]) -> list[int]:
        return self._post("/tokenize", body, _TokenIds).tokens

    def _tokens(self, text: str) -> list[int]:
        return self._prompt({"prompt": text, "add_special_tokens": False})

    def _text(self, tokens: list[int]) -> str:
        return self._post("/detokenize", {"tokens": tokens}, _Text).prompt

    def _closed(self, prompt: list[int]) -> list[int]:
        """The last token is encoded again with the closing, as two line breaks may be one token."""
        if not self.closing:
            return prompt
        if (last := prompt[-1]) not in self._endings:
            texts = self.closing, self._text([last]) + self.closing
            self._endings[last] = self._tokens(texts[0]), self._tokens(texts[1])
        alone, joined = self._endings[last]
        return prompt if prompt[-len(alone) :] == alone else prompt[:-1] + joined

    def _after_tokens(self, prompt: list[int], tokens: Sequence[int]) -> list[float]:
        body = SCORING | {"prompt": [*prompt, *tokens]}
        return self._post("/v1/completions", body, _ScoredCompletion).choices[0].of_last(tokens)

    def _as_last_message(self, conversation: Conversation, response: Answer) -> list[float]:
        """Only the chat route takes images and sounds."""
        body: dict[str, Any] = self._body(conversation.as_request()) | SCORING
        body["messages"].append({"role": "assistant", "content": response.text})
        body |= {"add_generation_prompt": False, "continue_final_message": True}
        return self._post("/v1/chat/completions", body, _ScoredChat).of_last(response.tokens)
