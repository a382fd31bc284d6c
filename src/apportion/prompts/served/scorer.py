"""Scoring a fixed response, for which each server has routes of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation
from apportion.prompts.served.chat import Chat
from apportion.prompts.served.endpoint import Declined, Shape

PROBE_PROMPT, UNLIKELY_RESPONSE = "Say hello.", "Quartz"


class Scorer(ABC):
    server: ClassVar[str]

    def __init__(self, chat: Chat) -> None:
        self.chat = chat

    @abstractmethod
    def encode(self, text: str) -> Answer:
        """The tokens of `text` on its own, and their places in it."""

    @abstractmethod
    def score(self, conversation: Conversation, responses: Sequence[Answer]) -> list[list[float]]:
        """The log-probability of each token of each response, after the generation prompt."""

    @abstractmethod
    def calls(self, conversation: Conversation, responses: Sequence[Answer]) -> int:
        """How many calls `score` makes. Refuses a conversation that it cannot score."""

    def verify(self) -> None:
        """Raises `Declined` unless the server scores a response that it would not have chosen."""
        [scores] = self.score(Conversation.of(PROBE_PROMPT), [self.encode(UNLIKELY_RESPONSE)])
        if sum(scores) > -1e-3:
            raise Declined("It calls an unlikely response certain, so it scores after sampling.")

    def _post(self, route: str, body: dict[str, Any], shape: type[Shape]) -> Shape:
        endpoint = self.chat.endpoint
        return endpoint.post(endpoint.root + route, {"model": self.chat.name} | body, shape)

    def _messages(self, conversation: Conversation) -> dict[str, Any]:
        return {"messages": conversation.as_openai()} | self.chat.template_options()
