"""The backend of a Hugging Face model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike, fspath
from os.path import expanduser
from typing import Any

from apportion.core.manifest import fingerprint
from apportion.errors import InputError, choose
from apportion.parallel.threads import Lock
from apportion.prompts.backend import (
    COARSE_ROUNDING,
    REPEATS,
    Answer,
    Backend,
    Identity,
    Observer,
    Request,
    Task,
)
from apportion.prompts.conversation import Conversation, Place
from apportion.prompts.local import checkpoints, network
from apportion.prompts.local.classifier import is_classifier
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.family import Family
from apportion.prompts.local.spliced import SPLICEABLE, SplicedVision, SplicingEncoder
from apportion.prompts.local.text import TextModel
from apportion.prompts.local.vision import ImageClassifier, PlainVision, VisionEncoder
from apportion.prompts.local.whisper import Whisper
from apportion.prompts.media.medium import Medium

_in_use: ContextVar[tuple["LocalModel", ...]] = ContextVar("in_use", default=())


class LocalModel(Backend):
    """A language or vision-language model, Whisper, or a classifier of text or images.

    model: a transformers model, which is used where and as it is, or a name or folder to load.
    tokenizer: needed beside a model object; for images or speech, the model's processor.
    revision: the hub revision to load, or the one that a model object came from.
    device, dtype: for loading. By default CUDA with the stored precision, else CPU and float32.
    chat_template: True for the tokenizer's own, False for none, or a Jinja template.
    template_options: more arguments of the template, such as `tools`.
    context_window: the most tokens allowed; by default what the model states.
    image_options: other settings for the image processor, such as `do_image_splitting`.
    language: the code of the language that Whisper hears; by default detected in the whole sound.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        chat_template: str | bool = True,
        template_options: Mapping[str, Any] | None = None,
        context_window: int | None = None,
        image_options: Mapping[str, Any] | None = None,
        language: str | None = None,
    ) -> None:
        if by_name := isinstance(model, str | PathLike):
            model, own = checkpoints.load(expanduser(fspath(model)), revision, device, dtype)
            tokenizer = own if tokenizer is None else tokenizer
        elif device or dtype:
            raise InputError("device and dtype are for loading by name. Move your model yourself.")
        classifies = is_classifier(model) or is_classifier(model, "ForImageClassification")
        if not hasattr(model, "can_generate") or not (model.can_generate() or classifies):
            raise InputError(
                f"A {type(model).__name__} is not a transformers language model or classifier. "
                "Load it with its head, or pass a function of a list of prompts."
            )
        if tokenizer is None:
            raise InputError(
                "A model object needs its tokenizer or processor: ap.LocalModel(model, tokenizer)."
            )
        if not (context_window is None or (isinstance(context_window, int) and context_window > 0)):
            raise InputError(f"context_window must be a positive integer, not {context_window!r}.")
        self.model, self.tokenizer = model, getattr(tokenizer, "tokenizer", tokenizer)
        self._revision = checkpoints.commit_of(model.name_or_path, revision, by_name)
        options = {
            "chat_template": None if chat_template is True else chat_template,
            "template_options": template_options or None,
            "context_window": context_window,
            "image_options": image_options or None,
            "language": language,
        }
        given = {name: option for name, option in options.items() if option is not None}
        self._family, self._lock = _family(model, tokenizer, given), Lock()
        if given:
            raise InputError(f"{min(given)} does not apply to a {type(model).__name__}. Drop it.")

    @property
    def abilities(self) -> frozenset[str]:
        return self._family.abilities

    @property
    def default_value(self) -> str:
        return "logprob" if "score" in self.abilities else "output"

    @property
    def aligns(self) -> bool:
        """Whether this model can find the words of `SpokenWords`."""
        return isinstance(self._family, Whisper) and self._family.aligns

    def word_ends(self, sound: Medium) -> list[tuple[str, float]]:
        assert isinstance(self._family, Whisper)
        return self._family.word_ends(sound)

    def packs(self, length: int = 1) -> bool:
        """Whether texts of this many tokens share their beginnings, or go in plain batches."""
        return self._family.packs(length)

    def identity(self, conversation: Conversation, request: Request) -> Identity:
        family, reads_text = self._family, "text" in self._family.reads
        family.check(conversation)
        template = family.encoder.template_fingerprint() if reads_text else None
        joined = reads_text and template is None and len(conversation.messages) > 1
        note = "There is no chat template, so the messages were joined by blank lines."
        settings = json.loads(json.dumps(family.settings(), sort_keys=True, default=str))
        processing = [json.dumps(settings)] if settings else []
        return Identity(
            self.model.name_or_path or type(self.model).__name__,
            fingerprint(checkpoints.weights_fingerprint(self.model), template or "", *processing),
            {"template_fingerprint": template} | ({"processing": settings} if settings else {}),
            self._revision,
            (note,) * joined,
            checkpoints.weights_checksum(self.model),
        )

    def answer(
        self, conversation: Conversation, response: str | None, max_new_tokens: int
    ) -> Answer:
        return self._family.answer(conversation, response, max_new_tokens)

    def observer(self, request: Request, task: Task) -> Observer:
        return self._family.observer(request, task)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A run sizes its batches to all free memory, and keeps state about its images or sound."""
        if self in (held := _in_use.get()):  # a judge that asks the same model
            yield
            return
        with self._lock:
            token = _in_use.set((*held, self))
            try:
                yield
            finally:
                _in_use.reset(token)
                self._family.end_turn()

    def repeats(self) -> int:
        """In half precision, a payoff depends visibly on the batch that it is computed in."""
        return REPEATS if self.rounding() > COARSE_ROUNDING else 0

    def rounding(self) -> float:
        return network.rounding(self.model)

    def unread(self, conversation: Conversation, spans: Sequence[Place]) -> list[int]:
        return self._family.unread(conversation, spans)

    def token_offsets(self, text: str) -> list[tuple[int, int]]:
        reads_text = "text" in self._family.reads
        return self._family.encoder.offsets(text) if reads_text else super().token_offsets(text)

    def mask_token(self) -> str:
        return getattr(self.tokenizer, "mask_token", None) or super().mask_token()


def _family(model: Any, processor: Any, options: dict[str, Any]) -> Family:
    """The way to run this model. It takes the options that it uses out of `options`."""
    if is_classifier(model, "ForImageClassification"):
        images = getattr(processor, "image_processor", processor)
        return ImageClassifier(model, images, _image_options(images, options))
    if model.config.model_type == "whisper":
        if not (hasattr(processor, "feature_extractor") and model.config.is_encoder_decoder):
            raise InputError("Pass a WhisperForConditionalGeneration with its WhisperProcessor.")
        return Whisper(model, processor, options.pop("language", None))
    tokenizer, classifies = getattr(processor, "tokenizer", processor), is_classifier(model)
    is_causal = not (classifies or model.config.is_encoder_decoder)
    window = options.pop("context_window", 0) or network.context_window(model, tokenizer, is_causal)
    template, given = options.pop("chat_template", True), options.pop("template_options", {})
    rendering = template, {"add_generation_prompt": not classifies, **given}, window
    if is_causal and hasattr(processor, "image_processor"):
        arguments = processor, _image_options(processor.image_processor, options), *rendering
        if model.config.model_type in SPLICEABLE:
            return SplicedVision(model, SplicingEncoder(model, *arguments))
        return PlainVision(model, VisionEncoder(*arguments))
    encoder = Encoder(tokenizer, *rendering)
    if given and not encoder.template:
        raise InputError(
            f"The template options {list(given)} need a chat template, and this model has none. "
            "Drop them, or use a chat model."
        )
    return TextModel(model, encoder)


def _image_options(image_processor: Any, options: dict[str, Any]) -> dict[str, Any]:
    """transformers would only warn of a setting that it does not know."""
    if not hasattr(image_processor, "valid_kwargs"):
        raise InputError(
            f"A {type(image_processor).__name__} is not an image processor. Pass the model's own."
        )
    given = dict(options.pop("image_options", {}))
    for name in given:
        choose("image option", name, image_processor.valid_kwargs.__annotations__)
    return given
