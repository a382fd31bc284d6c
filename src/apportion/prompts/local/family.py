"""What differs between the kinds of model that `LocalModel` runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from apportion.errors import InputError
from apportion.prompts.backend import Answer, Observer, Request, Task
from apportion.prompts.conversation import Conversation, Place, Span
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.media.medium import Medium


class Family(ABC):
    """The methods are those of a `Backend`."""

    reads: tuple[str, ...] = ("text",)
    encoder: Encoder

    @property
    @abstractmethod
    def abilities(self) -> frozenset[str]: ...

    @abstractmethod
    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer: ...

    @abstractmethod
    def observer(self, request: Request, task: Task) -> Observer: ...

    def end_turn(self) -> None:  # noqa: B027
        """Drop what was kept for a run. The user may change the weights before the next."""

    def packs(self, length: int) -> bool:
        return False

    def unread(self, conversation: Conversation, places: Sequence[Place]) -> list[int]:
        """Unless overridden, the players of the text."""
        return [number for number, place in enumerate(places) if isinstance(place, Span)]

    def settings(self) -> dict[str, object]:
        """Whatever changes the payoffs, besides the weights and the chat template."""
        return {}

    def check(self, conversation: Conversation) -> None:
        """Refuse media that the model would not take."""
        media = conversation.media
        if other := sorted({medium.kind for medium in media} - set(self.reads)):
            raise InputError(
                f"The prompt holds {other[0]}, and this model reads only {' and '.join(self.reads)}"
                ". Use a model that takes it; beside a model object, pass its processor."
            )
        if "text" not in self.reads and len(media) != 1:
            raise InputError(
                f"This model reads one {self.reads[0]} part, and the prompt has {len(media)}. To "
                "read a file as the prompt, pass a pathlib.Path."
            )


def only_medium(conversation: Conversation) -> Medium:
    [medium] = conversation.media
    return medium
