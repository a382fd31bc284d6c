"""Vision-language models of any architecture."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import wraps
from typing import Any

from PIL import Image

from apportion.errors import InputError
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.local import network
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.language import LanguageBackend
from apportion.prompts.local.route import Route
from apportion.prompts.local.spliced import SPLICEABLE, ImageSplicer
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.media.medium import Medium


class VisionEncoder(Encoder):
    """Renders each image as the template's mark for one, which the processor then expands."""

    def __init__(
        self,
        processor: Any,
        processor_options: Mapping[str, Any],
        template: ChatTemplate,
        window: int,
    ) -> None:
        if not template.source:
            raise InputError(
                "A vision-language model needs a chat template to place its images. Pass "
                "chat_template= a Jinja template."
            )
        super().__init__(processor.tokenizer, template, window)
        self.processor, self.processor_options = processor, dict(processor_options)

    def adds_special_tokens(self, text: str) -> bool:
        """A processor adds the start token where the template has not, as LLaVA's does not."""
        return not (self.tokenizer.bos_token and text.startswith(self.tokenizer.bos_token))

    def process(self, text: str, images: Sequence[Medium], add_special_tokens: bool) -> Any:
        try:
            return self.processor(
                text=[text],
                images=[[Image.fromarray(image.read()) for image in images]],
                add_special_tokens=add_special_tokens,
                return_tensors="pt",
                **self.processor_options,
            )
        except (ValueError, StopIteration) as error:  # older processors just run out of images
            raise InputError(
                f"The processor refuses this prompt. Keep its image token out of the text: {error}"
            ) from error


class VisionBackend(LanguageBackend):
    reads = ("text", "image")
    encoder: VisionEncoder

    def __init__(self, model: Any, encoder: VisionEncoder) -> None:
        super().__init__(model, encoder)
        self._splicer = ImageSplicer(encoder)
        self._features: dict[tuple[Medium, ...], Any] = {}

    def settings(self) -> dict[str, object]:
        return self.encoder.processor.image_processor.to_dict() | self.encoder.processor_options

    def _forget(self) -> None:
        super()._forget()
        self._splicer.images.clear()
        self._features.clear()

    def _route(self, conversation: Conversation, fast: bool) -> Route:
        if not conversation.media:
            return super()._route(conversation, fast)
        view = self._model(fast)
        if not fast:
            return Route(view, self._processed, batched=False)
        if view.config.model_type in SPLICEABLE:
            return Route(view, self._splicer.attach(view), packs=self.packs)
        # Other models, such as Qwen-VL and Gemma, give images their own positions or attention.
        features, inner = self._features, network.without_adapters(view).base_model
        if hasattr(inner, "get_image_features"):
            inner.get_image_features = _remembering(inner.get_image_features, features)

        def encode(variants: Sequence[Variant], extra: int) -> list[Tokens]:
            # Variants come grouped by their images, so the last ones' features are enough.
            if (images := tuple(variants[0].conversation.media)) not in features:
                features.clear()
                features[images] = None
            return self._processed(variants, extra)

        return Route(view, encode, batched=False)

    def _processed(self, variants: Sequence[Variant], extra: int) -> list[Tokens]:
        [conversation] = [variant.conversation for variant in variants]
        text = self.encoder.template.render(conversation)
        inputs = self.encoder.process(
            text, conversation.media, self.encoder.adds_special_tokens(text)
        )
        ids, _ = inputs.pop("input_ids")[0], inputs.pop("attention_mask")
        self.encoder.check_fits(len(ids), extra)
        types = {name: inputs.pop(name)[0] for name in list(inputs) if "token_type" in name}
        pixels = inputs.to(network.device_of(self.model), self.model.dtype)
        return [Tokens.of(ids.tolist())._replace(types=types, media=pixels)]

    def _check_fits(self, conversation: Conversation, answer_length: int) -> None:
        encode = self._processed if conversation.media else self.encoder.encode
        encode([Variant(conversation)], answer_length)


def _remembering(encode: Callable[..., Any], features: dict[Any, Any]) -> Callable[..., Any]:
    """`encode`, run only while the one entry of `features` is empty."""

    @wraps(encode)
    def remembered(*arguments: Any, **options: Any) -> Any:
        [images] = features
        if features[images] is None:
            features[images] = encode(*arguments, **options)
        return copy(features[images])

    return remembered
