"""Scoring a fixed response, for which each server has routes of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

from apportion.errors import ModelError
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation
from apportion.prompts.messages import Message
from apportion.prompts.reasoning import closing_text
from apportion.prompts.replies import templated_reply
from apportion.prompts.requests import with_options
from apportion.prompts.served.chat import PROBE_PROMPT, Chat
from apportion.prompts.served.endpoint import RejectedRequestError, Shape

UNLIKELY_RESPONSE = "Quartz"


class ServerScorer(ABC):
    server: ClassVar[str]

    def __init__(self, chat: Chat) -> None:
        self.chat = chat

    @cached_property
    def reasoning_end(self) -> str:
        """The text that closes a thinking model's reasoning."""
        return closing_text(partial(self._tried, {}))

    def reply_text(self, conversation: Conversation, reply: Message) -> str:
        """What the model writes to make the tool calls of `reply`."""
        return templated_reply(partial(self._tried, conversation.as_request()), reply, self.closing)

    @property
    def closing(self) -> str:
        """What is put between the generation prompt and the response."""
        return self.reasoning_end if self.chat.closes else ""

    @abstractmethod
    def encode(self, text: str) -> Answer:
        """The tokens of `text` on its own, and their places in it."""

    @abstractmethod
    def score(self, conversation: Conversation, responses: Sequence[Answer]) -> list[list[float]]:
        """The log-probability of each token of each response, after the generation prompt."""

    @abstractmethod
    def calls(self, conversation: Conversation, responses: Sequence[Answer]) -> int:
        """How many calls `score` makes. Refuses a conversation that it cannot score."""

    @abstractmethod
    def _render(self, body: dict[str, Any]) -> str:
        """The text that the chat template makes of a request."""

    @abstractmethod
    def _count(self, body: dict[str, Any]) -> int:
        """The number of tokens in that text."""

    def check_same_prompt(self, conversation: Conversation) -> None:
        """Refuse to score after another prompt than the one that the chat route writes."""
        if conversation.media:  # those are scored through the chat route
            return
        own, scored = (
            self.chat.count(conversation),
            self._count(self._body(conversation.as_request())),
        )
        if own not in (0, scored) and self.chat.counts_truly():
            raise ModelError(
                f"{self.server} reads {own:,} tokens of this prompt in a chat, and {scored:,} when "
                "it scores a response. Put template options in chat_template_kwargs, drop options "
                'that shorten the prompt, or use a value over generated text, such as "tfidf".'
            )

    def verify(self) -> None:
        """Raise unless the server scores a response that it would not have chosen."""
        [scores] = self.score(Conversation.of(PROBE_PROMPT), [self.encode(UNLIKELY_RESPONSE)])
        if sum(scores) > -1e-3:
            raise RejectedRequestError(
                "It calls an unlikely response certain, so it scores after sampling."
            )

    def _post(self, route: str, body: dict[str, Any], shape: type[Shape]) -> Shape:
        endpoint = self.chat.endpoint
        return endpoint.post(endpoint.root + route, {"model": self.chat.name} | body, shape)

    def _tried(self, request: dict[str, Any], messages: list[Message], **options: Any) -> str:
        """The template's text for a request with these messages, or "" if it refuses."""
        try:
            return self._render(self._body(request | {"messages": messages}, **options))
        except RejectedRequestError:
            return ""

    def _body(self, request: dict[str, Any], **template_options: Any) -> dict[str, Any]:
        """The chat's options, of which the server knows best which shape the prompt."""
        options = self.chat.options
        # vLLM's chat route hands these to the template, and its tokenizing route does not.
        kwargs = {
            name: options[name] for name in ("reasoning_effort", "documents") if name in options
        }
        kwargs = options.get("chat_template_kwargs", {}) | kwargs
        body = with_options(options, request)
        for name, option in template_options.items():
            (body if name == "add_generation_prompt" else kwargs)[name] = option
        return body | ({"chat_template_kwargs": kwargs} if kwargs else {})
