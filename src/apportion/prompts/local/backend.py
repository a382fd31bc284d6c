"""What the backends of all local models have in common."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from apportion.core.manifest import fingerprint
from apportion.errors import InputError
from apportion.parallel.threads import Lock
from apportion.prompts.backend import COARSE_ROUNDING, REPEATS, Backend, Identity, Request
from apportion.prompts.conversation import Conversation, Place, Span
from apportion.prompts.local import checkpoints, network
from apportion.prompts.local.encoding import Encoder

_in_use: ContextVar[tuple["LocalBackend", ...]] = ContextVar("in_use", default=())


class LocalBackend(Backend):
    reads: tuple[str, ...] = ("text",)
    encoder: Encoder
    revision: str | None = None

    def __init__(self, model: Any) -> None:
        self.model, self._lock = model, Lock()

    def settings(self) -> dict[str, object]:
        """Whatever changes the payoffs, besides the weights and the chat template."""
        return {}

    def packs(self, length: int) -> bool:
        return False

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        self._check_media(conversation)
        reads_text = "text" in self.reads
        template = self.encoder.template_fingerprint() if reads_text else None
        joined = reads_text and template is None and len(conversation.messages) > 1
        note = "There is no chat template, so the messages were joined by blank lines."
        settings = json.loads(json.dumps(self.settings(), sort_keys=True, default=str))
        processing = [json.dumps(settings)] if settings else []
        return Identity(
            self.model.name_or_path or type(self.model).__name__,
            fingerprint(checkpoints.weights_fingerprint(self.model), template or "", *processing),
            {"template_fingerprint": template} | ({"processing": settings} if settings else {}),
            self.revision,
            (note,) * joined,
            checkpoints.weights_checksum(self.model),
        )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One run at a time, since a run sizes its batches to all free memory."""
        if self in (held := _in_use.get()):  # a judge that asks the same model
            yield
            return
        with self._lock:
            token = _in_use.set((*held, self))
            try:
                yield
            finally:
                _in_use.reset(token)

    def repeats(self) -> int:
        """In half precision, a payoff depends visibly on the batch that it is computed in."""
        return REPEATS if self.rounding() > COARSE_ROUNDING else 0

    def rounding(self) -> float:
        return network.rounding(self.model)

    def unread(self, conversation: Conversation, places: Sequence[Place]) -> list[int]:
        if "text" not in self.reads:
            return [number for number, place in enumerate(places) if isinstance(place, Span)]
        messages = {place.message for place in places}
        dropped = {message for message in messages if self.encoder.drops(conversation, message)}
        return [number for number, place in enumerate(places) if place.message in dropped]

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        return self.encoder.offsets(text) if "text" in self.reads else super().token_offsets(text)

    def mask_token(self) -> str:
        return ("text" in self.reads and self.encoder.tokenizer.mask_token) or super().mask_token()

    def _check_media(self, conversation: Conversation) -> None:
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
