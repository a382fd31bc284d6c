"""Classifiers of text and images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image

from apportion.prompts.backend import Answer, Observations, Observer, Request, Task
from apportion.prompts.classes import Classes
from apportion.prompts.conversation import Conversation, Span, Variant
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
_READ_FIRST_TOKEN = {"Bert", "DistilBert", "Electra", "Roberta", "XLMRoberta"}

# Yields the positions of some of the variants, and their logits.
Logits: TypeAlias = Callable[[Sequence[Variant]], Iterator[tuple[Sequence[int], Any]]]


class ClassifierBackend(LocalBackend):
    def __init__(self, model: Any, template: ChatTemplate | None = None) -> None:
        super().__init__(model, template)
        config = model.config
        labels = [str(config.id2label[index]) for index in range(config.num_labels)]
        self.classes, self._function = Classes(labels, False), None
        single = config.problem_type in (None, "single_label_classification")
        function = "softmax" if config.num_labels > 1 and single else "sigmoid"
        self._use("none" if config.problem_type == "regression" else function)

    def apply(self, function: str) -> None:
        """Turn logits into scores by "softmax", "sigmoid" or "none", whatever the model states."""
        self._function = function  # type: ignore[assignment]
        self._use(function)

    def _use(self, function: str) -> None:
        self.classes = self.classes._replace(exclusive=function == "softmax")
        self.abilities = frozenset({"output", *["attention"] * ("text" in self.reads)})
        self.abilities |= set() if function == "none" else {"score", "classify", "logits"}
        self.default_value = "output" if function == "none" else "logprob"

    def settings(self) -> dict[str, object]:
        return {"function_to_apply": self._function} if self._function else {}

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        super().check_prompt(conversation, response, limit)
        if response is not None:
            self.classes.position(response)

    def _answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        if response is not None:
            self.check_prompt(conversation, response, limit)
            return self.classes.answer(self.classes.position(response))
        [(_, [logits])] = self._route(conversation, fast=False)([Variant(conversation)])
        return self.classes.answer(int(logits.argmax()))

    def _observer(self, route: Logits, request: Request, task: Task) -> Observer:
        index = task.answer.tokens[0]
        if request.divergence:
            [(_, [full])] = route([Variant(task.conversation)])

        def observe(variants: Sequence[Variant]) -> Observations:
            for batch, rows in route(variants):
                logits = np.array([row.numpy() for row in rows])
                if "classify" in self.abilities:
                    records = self.classes.records(logits, request, task.answer)
                else:
                    records = [{"output": row} for row in logits.tolist()]
                if kind := request.divergence:
                    for record, row in zip(records, rows, strict=True):
                        pair = (self._distribution(each, index) for each in (full, row))
                        record[kind] = [divergence(kind, *pair).item()]
                yield list(zip(batch, records, strict=True))

        return observe

    def probability(self, conversation: Conversation, index: int) -> float:
        [(_, logits)] = self._route(conversation, fast=False)([Variant(conversation)])
        return float(logits[0].softmax(-1)[index])

    def _distribution(self, logits: Any, index: int) -> Any:
        """Log-probabilities of the classes or, where several can hold, of yes and no to one."""
        if self.classes.exclusive:
            return logits.log_softmax(-1)
        return torch.nn.functional.logsigmoid(logits[index] * torch.tensor([1, -1]))


class TextClassifier(ClassifierBackend):
    def __init__(self, model: Any, encoder: Encoder) -> None:
        super().__init__(model, encoder.template)
        self.encoder, self.reads_pairs = encoder, not encoder.template.source

    def fitting(self, conversation: Conversation, response: str | None, limit: int) -> list[Span]:
        return self.encoder.fitting(conversation)

    def _route(self, conversation: Conversation, fast: bool) -> Logits:
        model = self._model(fast)
        if fast:
            _skip_unread_tokens(model)
        # A decoder finds its last token by the pad token, and without one takes no batches.
        filler = getattr(model.config.get_text_config(), "pad_token_id", None)
        sizer = BatchSizer(model, on_cpu=2048, on_gpu=32768, batched=fast and filler is not None)

        def logits(prompts: Sequence[Tokens]) -> Iterator[tuple[list[int], Any]]:
            def work(batch: list[int]) -> Any:
                own = [prompts[i] for i in batch]
                inputs = as_inputs(own, network.device_of(model), filler or 0)
                return self._read(model(**inputs), own)

            return sizer.batches([len(prompt.ids) for prompt in prompts], work)

        return lambda variants: pooled(logits, logits, self._encode(variants))

    def _encode(self, variants: Sequence[Variant]) -> list[Tokens]:
        return self.encoder.encode(variants)

    def _read(self, output: Any, prompts: Sequence[Tokens]) -> Any:
        """The logits (prompts, classes) in the model's output."""
        return output.logits.cpu().double()


def _skip_unread_tokens(view: Any) -> None:
    """These heads read only the first token, so the last layer's MLP need not see the others."""
    if type(view).__name__.removesuffix("ForSequenceClassification") in _READ_FIRST_TOKEN:
        ends = "attention.output.LayerNorm", "sa_layer_norm"
        for module in [module for name, module in view.named_modules() if name.endswith(ends)][-1:]:
            module.register_forward_hook(lambda _, __, states: states[:, :1])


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
