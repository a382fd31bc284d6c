"""llama.cpp scores only the tokens that it generates, but does so before any bias is applied.

So each token of the response is forced in a call of its own, after the prompt and the tokens before
it. Those stay in the server's cache, and a call costs about one step of generation.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from apportion.errors import InputError
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation
from apportion.prompts.reasoning import closed
from apportion.prompts.served.chat import LEAST_LOGPROB
from apportion.prompts.served.endpoint import RejectedRequestError, Reply
from apportion.prompts.served.scorer import ServerScorer

BIAS = 1000.0
# How many of the likeliest tokens are listed, in turn, for one that cannot be forced.
LIST_LENGTHS = (256, 8192, 1 << 20)


class _Piece(BaseModel):
    id: int
    piece: str | list[int]  # the bytes, where they are not whole characters


class _TokenPieces(Reply):
    tokens: list[_Piece] = Field(min_length=1)


class _Prompt(Reply):
    prompt: str


class _Candidate(BaseModel):
    id: int
    logprob: float


class _Step(_Candidate):
    top_logprobs: list[_Candidate] = []


class _Timings(BaseModel):
    cache_n: int = 0


class _StepReply(Reply):
    completion_probabilities: list[_Step] = Field(min_length=1)
    tokens_evaluated: int = 0
    truncated: bool = False
    timings: _Timings = _Timings()

    def tokens_used(self) -> dict[str, int]:
        used = {"prompt_tokens": self.tokens_evaluated, "cached_tokens": self.timings.cache_n}
        return used | {"completion_tokens": 1}


class LlamaCpp(ServerScorer):
    server = "llama.cpp"

    def encode(self, text: str) -> Answer:
        body = {"content": text, "add_special": False, "with_pieces": True}
        tokens = self._post("/tokenize", body, _TokenPieces).tokens
        sizes = [len(t.piece.encode() if isinstance(t.piece, str) else t.piece) for t in tokens]
        owners = np.repeat(np.arange(len(text)), [len(character.encode()) for character in text])
        # Counted from the end, since SentencePiece puts a space before the text.
        ends = np.cumsum(sizes) - sum(sizes) + len(owners)
        first, last = (owners[np.clip(at, 0, len(owners) - 1)] for at in (ends - sizes, ends - 1))
        return Answer(text, [token.id for token in tokens], np.c_[first, last + 1].tolist())

    def score(self, conversation: Conversation, responses: Sequence[Answer]) -> list[list[float]]:
        prompt = closed(self._render(self._body(conversation.as_request())), self.closing)
        return [
            [self._score_token(prompt, response, place) for place in range(len(response.tokens))]
            for response in responses
        ]

    def calls(self, conversation: Conversation, responses: Sequence[Answer]) -> int:
        if conversation.media:
            raise InputError(
                "A response cannot be scored on llama.cpp after an image or a sound. Use a value "
                'over generated text, such as "tfidf", or a local model.'
            )
        tries = (
            len(LIST_LENGTHS) if _splits_character(response, place) else 1
            for response in responses
            for place in range(len(response.tokens))
        )
        return 1 + sum(tries)

    def _render(self, body: dict[str, Any]) -> str:
        return self._post("/apply-template", body, _Prompt).prompt

    def _count(self, body: dict[str, Any]) -> int:
        text = {"content": self._render(body), "add_special": True, "with_pieces": True}
        return len(self._post("/tokenize", text, _TokenPieces).tokens)

    def _score_token(self, prompt: str, response: Answer, place: int) -> float:
        token = response.tokens[place]
        before = [prompt, *response.tokens[:place]] if place else prompt
        if not _splits_character(response, place):
            step = self._step(before, token, 1)
            return _checked([step], token)
        # The server reports nothing on part of a character. Force a letter, and read the list.
        for length in LIST_LENGTHS:
            candidates = self._step(before, "a", length).top_logprobs
            if any(candidate.id == token for candidate in candidates):
                break
        return _checked(candidates, token)

    def _step(self, before: Any, forced: int | str, listed: int) -> _Step:
        body = {
            "prompt": before,
            "logit_bias": [[forced, BIAS]],
            "n_predict": 1,
            "n_probs": listed,
            "post_sampling_probs": False,
            "temperature": 0,
            "cache_prompt": True,
        }
        reply = self._post("/completion", body, _StepReply)
        if reply.truncated:
            raise RejectedRequestError(
                "The prompt overflows the server's context. Raise its --ctx-size."
            )
        return reply.completion_probabilities[0]


def _splits_character(response: Answer, place: int) -> bool:
    """Whether a token shares a character of several bytes with a neighbour."""
    around = response.offsets[max(place - 1, 0) : place + 2]
    shared = (response.text[b[0] : a[1]] for a, b in pairwise(around))
    return not "".join(shared).isascii()


def _checked(candidates: Sequence[_Candidate], token: int) -> float:
    for candidate in candidates:
        if candidate.id == token and LEAST_LOGPROB < candidate.logprob <= 0:
            return candidate.logprob
    raise RejectedRequestError(
        f"The server gave no log-probability for the token {token} when it was forced. Start it "
        'without a grammar, or use a value over generated text, such as "tfidf".'
    )
