"""Classifiers of text and images. The response is a class: one token of a vocabulary of labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from PIL import Image

from apportion.errors import choose
from apportion.prompts.backend import Answer, Observations, Observer, Request, Task
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.local import network
from apportion.prompts.local.backend import LocalBackend
from apportion.prompts.local.batching import BatchSizer
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.padded import as_inputs
from apportion.prompts.local.scoring import divergence
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.media.medium import Medium
from apportion.prompts.pooling import pooled

# A batch of images. On a CPU, more only spill out of the cache.
FEWEST_IMAGES, MOST_IMAGES, CPU_PIXELS = 4, 32, 100_000

# Yields the positions of some of the variants, and their logits.
Logits: TypeAlias = Callable[[Sequence[Variant]], Iterator[tuple[Sequence[int], Any]]]


class ClassifierBackend(LocalBackend):
    def __init__(self, model: Any, template: ChatTemplate | None = None) -> None:
        super().__init__(model, template)
        config = model.config
        self._labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        single = config.problem_type in (None, "single_label_classification")
        self._exclusive = config.num_labels > 1 and single
        self.abilities = frozenset({"output", *["attention"] * ("text" in self.reads)})
        if config.problem_type == "regression":
            self.default_value = "output"
        else:
            self.abilities |= {"score", "classify"}

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        super().check_prompt(conversation, response, limit)
        if response is not None:
            self._index(response)

    def _answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        self.check_prompt(conversation, response, limit)
        if response is None:
            [(_, [logits])] = self._route(conversation, fast=False)([Variant(conversation)])
        index = int(logits.argmax()) if response is None else self._index(response)
        label = self._labels[index]
        return Answer(label, [index], [[0, len(label)]], self._labels)

    def _observer(self, route: Logits, request: Request, task: Task) -> Observer:
        index = task.answer.tokens[0]
        classes = [index, self._index(request.foil)] if request.foil else [index]
        if request.divergence:
            [(_, full)] = route([Variant(task.conversation)])

        def record(logits: Any) -> dict[str, Any]:
            if "classify" not in self.abilities:
                return {"output": logits.tolist()}
            odds, gap = self._log_odds(logits), None
            if request.divergence:
                pair = (self._distribution(each, index) for each in (full[0], logits))
                gap = [divergence(request.divergence, *pair).item()]
            logprobs = torch.nn.functional.logsigmoid(odds)[classes, None].tolist()
            raw = {"output": logits.tolist(), "log-odds": odds.tolist()}
            return raw | request.record(logprobs, gap)

        def observe(variants: Sequence[Variant]) -> Observations:
            for batch, logits in route(variants):
                yield list(zip(batch, map(record, logits), strict=True))

        return observe

    def probability(self, conversation: Conversation, index: int) -> float:
        [(_, logits)] = self._route(conversation, fast=False)([Variant(conversation)])
        return float(logits[0].softmax(-1)[index])

    def _index(self, label: str) -> int:
        return choose("class", label, {name: index for index, name in enumerate(self._labels)})

    def _log_odds(self, logits: Any) -> Any:
        if not self._exclusive:
            return logits
        # The rivals' share is 1 - p, but for the top class, where that would cancel.
        logprobs, top = logits.log_softmax(-1), logits.argmax(-1, keepdim=True)
        rivals_of_top = logprobs.scatter(-1, top, -torch.inf).logsumexp(-1, keepdim=True)
        return logprobs - (-logprobs.exp()).log1p().scatter(-1, top, rivals_of_top)

    def _distribution(self, logits: Any, index: int) -> Any:
        """Log-probabilities of the classes or, where several can hold, of yes and no to one."""
        if self._exclusive:
            return logits.log_softmax(-1)
        return torch.nn.functional.logsigmoid(logits[index] * torch.tensor([1, -1]))


class TextClassifier(ClassifierBackend):
    def __init__(self, model: Any, encoder: Encoder) -> None:
        super().__init__(model, encoder.template)
        self.encoder = encoder

    def _route(self, conversation: Conversation, fast: bool) -> Logits:
        model = self._model(fast)
        # A decoder finds its last token by the pad token, and without one takes no batches.
        filler = getattr(model.config.get_text_config(), "pad_token_id", None)
        sizer = BatchSizer(model, on_cpu=2048, on_gpu=32768, batched=fast and filler is not None)

        def logits(prompts: Sequence[Tokens]) -> Iterator[tuple[list[int], Any]]:
            def work(batch: list[int]) -> Any:
                inputs = as_inputs(
                    [prompts[i] for i in batch], network.device_of(model), filler or 0
                )
                return model(**inputs).logits.cpu().double()

            return sizer.batches([len(prompt.ids) for prompt in prompts], work)

        return lambda variants: pooled(logits, logits, self.encoder.encode(variants))


class ImageClassifier(ClassifierBackend):
    reads = ("image",)

    def __init__(self, model: Any, processor: Any, options: Mapping[str, Any]) -> None:
        super().__init__(model)
        self._processor, self._options = processor, dict(options)

    def settings(self) -> dict[str, object]:
        return self._processor.to_dict() | self._options

    def _route(self, conversation: Conversation, fast: bool) -> Logits:
        model, size = self._model(fast), MOST_IMAGES if fast else 1
        if fast and network.device_of(model).type == "cpu":
            pixels = self._inputs(conversation.media)["pixel_values"].shape[-2:].numel()
            size = min(size, max(FEWEST_IMAGES, CPU_PIXELS // pixels))

        @torch.no_grad()
        def forward(images: list[Medium]) -> Any:
            inputs = self._inputs(images).to(network.device_of(model), model.dtype)
            # Convolutions keep channels last, and oneDNN and cuDNN then reorder nothing.
            order = torch.channels_last if fast else torch.contiguous_format
            pixels = inputs.pop("pixel_values").contiguous(memory_format=order)
            return model(pixel_values=pixels, **inputs).logits.cpu().double()

        def logits(variants: Sequence[Variant]) -> Iterator[tuple[list[int], Any]]:
            places: dict[Medium, list[int]] = {}
            for place, variant in enumerate(variants):
                places.setdefault(variant.conversation.media[0], []).append(place)
            images = list(places)
            for start in range(0, len(images), size):
                batch = images[start : start + size]
                rows = [row for row, image in enumerate(batch) for _ in places[image]]
                yield [place for image in batch for place in places[image]], forward(batch)[rows]

        return logits

    def _inputs(self, images: list[Medium]) -> Any:
        pictures = [Image.fromarray(image.read()) for image in images]
        return self._processor(images=pictures, return_tensors="pt", **self._options)
