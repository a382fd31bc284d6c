"""Vision-language models of any architecture, and image classifiers."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache, wraps
from typing import Any

import torch
from PIL import Image
from transformers import GenerationConfig

from apportion.errors import InputError
from apportion.prompts.backend import Answer, Observer, Request, Task
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.local.classifier import Classifier
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.family import Family, only_medium
from apportion.prompts.local.generation import Written, end_tokens
from apportion.prompts.local.network import (
    logits_at,
    private_view,
    with_packed_convolutions,
    without_adapters,
)
from apportion.prompts.local.singly import SinglePasses, written_by
from apportion.prompts.local.text import TextModel
from apportion.prompts.media.medium import Medium

# A classifier's batch. On a CPU, more only spill out of the cache.
FEWEST_IMAGES, MOST_IMAGES, CPU_PIXELS = 4, 32, 100_000


class VisionEncoder(Encoder):
    """Renders each image as the template's mark for one."""

    def __init__(
        self,
        processor: Any,
        processor_options: Mapping[str, Any],
        template: str | bool,
        options: Mapping[str, Any],
        window: int,
    ) -> None:
        own = processor.chat_template or processor.tokenizer.chat_template
        if not isinstance(template := own if template is True else template, str):
            raise InputError(
                "A vision-language model needs a chat template to place its images. Pass "
                "chat_template= a Jinja template."
            )
        super().__init__(processor.tokenizer, template, options, window)
        self.processor, self.processor_options = processor, dict(processor_options)

    def process(self, text: str, images: Sequence[Medium]) -> Any:
        """The processor's tensors for a rendered text. The template has written the start token."""
        try:
            return self.processor(
                text=[text],
                images=[[Image.fromarray(image.read()) for image in images]] if images else None,
                add_special_tokens=False,
                return_tensors="pt",
                **self.processor_options,
            )
        except ValueError as error:
            raise InputError(
                f"The processor refuses this prompt. Keep its image token out of the text: {error}"
            ) from error

    def _messages(self, conversation: Conversation) -> list[dict[str, Any]]:
        messages = conversation.converted(lambda part: {"type": "image"})
        for message, text in zip(messages, conversation.texts, strict=True):
            # Such templates loop over parts, and would take a string for a list of them.
            if not (isinstance(message.get("content"), list) and message["content"]):
                message["content"] = [{"type": "text", "text": text}]
        return messages


class Seeing(TextModel):
    """What the two routes of a vision-language model have in common."""

    reads = ("text", "image")
    encoder: VisionEncoder

    @property
    def abilities(self) -> frozenset[str]:
        return frozenset({"score", "generate", "confide"})

    def settings(self) -> dict[str, object]:
        return self.encoder.processor.image_processor.to_dict() | self.encoder.processor_options


class PlainVision(SinglePasses, Seeing):
    """For models that give images their own positions or attention, such as Qwen-VL and Gemma."""

    def __init__(self, model: Any, encoder: VisionEncoder) -> None:
        super().__init__(private_view(model), encoder)
        self._images: list[Medium] = []
        self._features: Any = None
        inner = without_adapters(self.model).base_model
        if hasattr(inner, "get_image_features"):
            inner.get_image_features = self._remembering(inner.get_image_features)

    def _remembering(self, encode: Any) -> Any:
        """Variants come grouped by their images, so the last ones' features are enough."""

        @wraps(encode)
        def features(*arguments: Any, **options: Any) -> Any:
            if self._features is None:
                self._features = encode(*arguments, **options)
            return copy(self._features)

        return features

    def _inputs(self, conversation: Conversation, extra: int) -> dict[str, Any]:
        if conversation.media != self._images:
            self._images, self._features = conversation.media, None
        inputs = self.encoder.process(self.encoder.render(conversation), self._images)
        self.encoder.check_fits(inputs["input_ids"].shape[1], extra)
        return dict(inputs.to(self.model.device, self.model.dtype))

    def _check_fits(self, conversation: Conversation, answer_length: int) -> None:
        self._inputs(conversation, answer_length)

    def _logits(self, conversation: Conversation, response: list[int]) -> Any:
        inputs = self._inputs(conversation, len(response))
        length, read = inputs["input_ids"].shape[1], inputs["input_ids"].new_tensor([response[:-1]])
        tails = {name: 0 * read for name in inputs if name.endswith("token_type_ids")}
        for name, tail in (tails | {"input_ids": read, "attention_mask": 0 * read + 1}).items():
            inputs[name] = torch.cat([inputs[name], tail], 1)
        columns = torch.arange(len(response), device=read.device) + length - 1
        return logits_at(self.model, columns, **inputs, use_cache=False)[0]

    @torch.inference_mode()
    def _write(self, conversation: Conversation, limit: int) -> Written:
        ends, model = end_tokens(self.model, self.encoder), private_view(self.model)
        without_adapters(model).generation_config = GenerationConfig(
            max_new_tokens=limit,
            eos_token_id=ends,
            pad_token_id=ends[0],
            return_dict_in_generate=True,
            output_logits=True,
        )
        return written_by(model.generate(**self._inputs(conversation, limit)), ends)


class ImageClassifier(Family):
    reads = ("image",)

    def __init__(self, model: Any, processor: Any, options: Mapping[str, Any]) -> None:
        self._own, self._processor, self._options = model, processor, dict(options)
        # Kept for the whole image, which the answer, a divergence and the game each ask for.
        self._whole = lru_cache(1)(lambda image: self._logits([image]))

    @cached_property
    def _model(self) -> Any:
        return with_packed_convolutions(self._own)

    def end_turn(self) -> None:
        vars(self).pop("_model", None)
        self._whole.cache_clear()

    @property
    def abilities(self) -> frozenset[str]:
        if self._own.config.problem_type == "regression":
            return frozenset({"output"})
        return frozenset({"score", "classify", "output"})

    def settings(self) -> dict[str, object]:
        return self._processor.to_dict() | self._options

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        return self._classifier(conversation).answer(response)

    def observer(self, request: Request, task: Task) -> Observer:
        return self._classifier(task.conversation).observer(request, task.answer)

    def _classifier(self, conversation: Conversation) -> Classifier:
        whole, size = only_medium(conversation), MOST_IMAGES
        if self._model.device.type == "cpu":
            pixels = self._inputs([whole])["pixel_values"].shape[-2:].numel()
            size = min(size, max(FEWEST_IMAGES, CPU_PIXELS // pixels))

        def batches(variants: Sequence[Variant]) -> Iterator[tuple[list[int], Any]]:
            places: dict[Medium, list[int]] = {}
            for place, variant in enumerate(variants):
                places.setdefault(only_medium(variant.conversation), []).append(place)
            if same := places.pop(whole, None):
                yield same, self._whole(whole).expand(len(same), -1)
            images = list(places)
            for start in range(0, len(images), size):
                batch = images[start : start + size]
                rows = [row for row, image in enumerate(batch) for _ in places[image]]
                yield [p for image in batch for p in places[image]], self._logits(batch)[rows]

        return Classifier(self._model.config, batches, conversation)

    def _inputs(self, images: list[Medium]) -> Any:
        pictures = [Image.fromarray(image.read()) for image in images]
        return self._processor(images=pictures, return_tensors="pt", **self._options)

    @torch.inference_mode()
    def _logits(self, images: list[Medium]) -> Any:
        inputs = self._inputs(images).to(self._model.device, self._model.dtype)
        # Convolutions keep this memory order, and oneDNN and cuDNN then reorder nothing.
        pixels = inputs.pop("pixel_values").contiguous(memory_format=torch.channels_last)
        return self._model(pixel_values=pixels, **inputs).logits.cpu().double()
