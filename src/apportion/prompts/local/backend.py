"""What the backends of all local models have in common, and the check of their fast routes.

The reference is a plain call of the user's own object on one prompt. A fast route, which works on a
copy and shares or batches prompts, is taken only if it gives the same numbers.
"""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import numpy as np

from apportion.core.manifest import fingerprint
from apportion.errors import InputError, ModelError
from apportion.game import Floats
from apportion.parallel.threads import Lock
from apportion.prompts.backend import (
    COARSE_ROUNDING,
    REPEATS,
    Answer,
    Backend,
    Identity,
    Observations,
    Observer,
    Record,
    Request,
    Task,
)
from apportion.prompts.conversation import (
    Conversation,
    Element,
    Patch,
    Place,
    Span,
    Variant,
    parts_of,
)
from apportion.prompts.elements import BEFORE_MESSAGES
from apportion.prompts.local import checkpoints, network, views
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.messages import Message
from apportion.prompts.pooling import shared
from apportion.prompts.reasoning import reasoning_notes
from apportion.prompts.sampling import Sampling

JOINED = "There is no chat template, so the messages were joined by blank lines."
UNBATCHED = "The model was called on one prompt at a time, as faster routes did not reproduce it."
# The characters of each message on which a route is checked again.
CLIPPED = 64

_in_use: ContextVar[tuple["LocalBackend", ...]] = ContextVar("in_use", default=())


class LocalBackend(Backend):
    reads: tuple[str, ...] = ("text",)
    request_fields = ("tools",)
    revision: str | None = None
    encoder: Encoder

    def __init__(self, model: Any, template: ChatTemplate | None = None) -> None:
        self.model, self._template, self._lock = model, template or ChatTemplate(None), Lock()
        self._checksum, self._unbatched = "", False
        self._checked_length = 0  # of the longest prompt on which packs were checked

    @abstractmethod
    def _route(self, conversation: Conversation, fast: bool) -> Any:
        """A way to call the model. Unless it is `fast`, that is a plain call for each prompt."""

    @abstractmethod
    def _observer(self, route: Any, request: Request, task: Task) -> Observer: ...

    @abstractmethod
    def _answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer: ...

    def _effects(self, route: Any, request: Request, task: Task, places: Sequence[Place]) -> Record:
        return {}

    def _forget(self) -> None:
        """Drop whatever earlier runs have computed from the model."""
        self._checked_length = 0

    def settings(self) -> dict[str, object]:
        """Whatever changes the payoffs, besides the weights and the chat template."""
        return {}

    def packs(self, length: int) -> bool:
        return False

    def sample(self, sampling: Sampling) -> None:
        self.sampling, self.determinism, self.default_value = sampling, "noisy", "tfidf"

    def why_unsupported(self, request: Request) -> str | None:
        if self.sampling and request.ability == "score":
            return "a given response is not sampled, so drop temperature, top_k and top_p"
        return super().why_unsupported(request)

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        self._check_media(conversation)
        template, settings = self._template, self.settings()
        template.set_date(None)
        template.set_date(shared((self, "date"), lambda: template.date))
        details: dict[str, Any] = {"template_fingerprint": template.fingerprint()}
        details |= {"reasoning_closed_by": template.closing} if template.closing else {}
        notes = reasoning_notes(template.reasoning_end, template.closes_reasoning)
        template.check(conversation)
        if "text" in self.reads:
            if self.encoder.is_pair(conversation):
                settings = {"text_pair": True}
            elif not template.source and len(conversation.messages) > 1:
                notes += (JOINED,)
        settings |= self.sampling.settings() if self.sampling else {}
        weights, checksum = shared((self, "weights"), self._weight_hashes)
        parts = [weights, template.fingerprint() or ""]
        if settings:
            details["processing"] = json.loads(json.dumps(settings, sort_keys=True, default=str))
            parts.append(json.dumps(details["processing"]))
        if self._checksum not in ("", checksum):
            self._forget()
        self._checksum = details["weights"] = checksum
        name = self.model.name_or_path or type(self.model).__name__
        return Identity(name, fingerprint(*parts), details, self.revision, notes)

    def _weight_hashes(self) -> tuple[str, str]:
        return checkpoints.weights_fingerprint(self.model), checkpoints.weights_checksum(self.model)

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        if self.reads == ("text",):
            self.encoder.encode([Variant(conversation)])

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        return self._answer(conversation, response, limit)._replace(date=self._template.date)

    def reply_text(self, conversation: Conversation, reply: Message, request: Request) -> str:
        return self._template.reply_text(conversation, reply)

    def observer(self, request: Request, task: Task) -> Observer:
        shared((self, "unbatched"), partial(setattr, self, "_unbatched", False))
        return _LocalObserver(self, request, task)

    def run_notes(self, records: Sequence[Record], spent: Counter[str]) -> tuple[str, ...]:
        empty = sum(record.get("flag") == "empty" for record in records)
        note = (
            f"Of {len(records):,} replies, {empty:,} ended in their reasoning, and count as empty "
            "answers. Raise max_new_tokens."
        )
        return (UNBATCHED,) * self._unbatched + (note,) * bool(empty)

    def _model(self, fast: bool) -> Any:
        return views.fast_view(self.model) if fast else views.own_model(self.model)

    def _checked_route(self, ability: str, task: Task) -> Any:
        """The fast route if it reproduces plain calls on this prompt, and else those calls."""
        full, short_task = task.conversation, task._replace(max_new_tokens=2)
        length = len(full.as_json)
        is_packed = ability == "score" and not full.media and self.packs(1)
        # Two passes over a long prompt may cost more than the rest of a short run. What can go
        # wrong only at such a length is looked for once.
        is_known = is_packed and length <= 1.1 * self._checked_length
        full = _clipped(full) if is_known else full
        prompts = [Variant(full)]
        # A second prompt is padded in a batch. `packs` has already tried batches of its own.
        if not (full.media or is_packed):
            prompts.append(Variant(_shortened(full)))

        def numbers(route: Any) -> Floats:
            groups = self._observer(route, Request(ability), short_task)(prompts)
            records = dict(pair for group in groups for pair in group)
            rows = [row for _, record in sorted(records.items()) for row in record.values()]
            found = np.concatenate([row for row in rows if isinstance(row, list)])
            return np.nan_to_num(found, posinf=100, neginf=-100)

        plain = self._route(full, fast=False)
        expected = numbers(plain)
        if not network.quantizes_per_batch(self.model):
            with suppress(Exception):  # a copy of an unknown model may fail in any way
                if self._agree(numbers(fast := self._route(full, fast=True)), expected):
                    if is_packed and not is_known:
                        self._checked_length = length
                    return fast
        if not self._agree(numbers(plain), expected):
            raise ModelError(
                "The model gives other numbers each time that it reads this prompt. Turn its "
                "randomness off, or explain a function that calls it, whose noise is measured."
            )
        self._forget()
        self._unbatched = True
        return plain

    def _agree(self, found: Floats, expected: Floats) -> bool:
        # GPUs may multiply single precision with half of its digits.
        least = 1e-4 if network.device_of(self.model).type == "cpu" else 5e-3
        allowed = max(least, 8 * self.rounding()) * np.linalg.norm(1 + np.abs(expected))
        return found.shape == expected.shape and bool(np.linalg.norm(found - expected) <= allowed)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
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
        return REPEATS if self.sampling or self.rounding() > COARSE_ROUNDING else 0

    def rounding(self) -> float:
        return network.rounding(self.model)

    def unread(self, conversation: Conversation, places: Sequence[Place]) -> list[int]:
        if "text" not in self.reads:
            return [number for number, place in enumerate(places) if not isinstance(place, Patch)]
        parts = [part for place in places for part in parts_of(place)]
        turns = any(isinstance(part, Element) and part.kind == "turn" for part in parts)
        if turns and "classify" in self.abilities and not self._template.source:
            # It would read two remaining messages as a pair, and more or fewer as one text.
            raise InputError('A classifier without a chat template has no turns. Use "messages".')
        messages = {part.message for part in parts if part.message != BEFORE_MESSAGES}
        dropped = {message for message in messages if self._template.drops(conversation, message)}
        own = ({part.message for part in parts_of(place)} for place in places)
        return [number for number, messages in enumerate(own) if messages <= dropped]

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


class _LocalObserver:
    """It checks its route at the first call, since a finished archive may need none."""

    def __init__(self, backend: LocalBackend, request: Request, task: Task) -> None:
        self._backend, self._request, self._task = backend, request, task

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        self._backend._template.set_date(self._task.answer.date)
        return self._observe(variants)

    def effects(self, places: Sequence[Place]) -> Record:
        self._backend._template.set_date(self._task.answer.date)
        return self._backend._effects(self._route, self._request, self._task, places)

    @cached_property
    def _route(self) -> Any:
        backend, ability = self._backend, self._request.ability
        check = partial(backend._checked_route, ability, self._task)
        return shared((backend, "route", ability), check)

    @cached_property
    def _observe(self) -> Observer:
        return self._backend._observer(self._route, self._request, self._task)


def _clipped(conversation: Conversation) -> Conversation:
    """The prompt with only the beginning of each message."""
    ends = ((number, len(text)) for number, text in enumerate(conversation.texts))
    return conversation.edited((Span(m, CLIPPED, end), "") for m, end in ends if end > CLIPPED)


def _shortened(conversation: Conversation) -> Conversation:
    """The prompt without the last word of its longest message."""
    number, text = max(enumerate(conversation.texts), key=lambda pair: len(pair[1]))
    cut = max(text.rstrip().rfind(" "), 0) or len(text) * 9 // 10
    return conversation.edited([(Span(number, cut, len(text)), "")]) if text else conversation
