"""Greedy generation in batches, which starts from one pass over the prompts' shared beginning."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache, GenerationConfig

from apportion.game import Ints
from apportion.prompts.backend import Observations, Record
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.memory import Room
from apportion.prompts.local.network import (
    cache_argument,
    logits_at,
    private_view,
    steady_length,
    takes,
    without_adapters,
)
from apportion.prompts.local.packed import shared_length
from apportion.prompts.local.padded import as_inputs, decoder_start, pad


class Written(NamedTuple):
    ids: list[int]  # without the end token
    logprobs: list[float]  # with it, if there is one

    def record(self, encoder: Encoder) -> Record:
        return {"text": encoder.decode(self.ids), "text_logprobs": self.logprobs}


def end_tokens(model: Any, encoder: Encoder) -> list[int]:
    ends = np.append(model.generation_config.eos_token_id, encoder.tokenizer.eos_token_id)
    return sorted({int(token) for token in ends if token is not None})


class Generation:
    """An observer. The model's own sampling settings and penalties are not applied."""

    def __init__(
        self, model: Any, encoder: Encoder, packable: Callable[[int], bool], limit: int
    ) -> None:
        self._encoder, self._packable, self._limit = encoder, packable, limit
        self._room = Room(model, on_cpu=8192, on_gpu=131072)
        self._is_causal = not model.config.is_encoder_decoder
        self._start = [] if self._is_causal else decoder_start(model)
        self._ends = end_tokens(model, encoder)
        self._model = private_view(model)
        without_adapters(self._model).generation_config = GenerationConfig(
            max_new_tokens=limit,
            do_sample=False,
            eos_token_id=self._ends or None,
            pad_token_id=self._ends[0] if self._ends else 0,
            decoder_start_token_id=self._start[0] if self._start else None,
        )
        self._prefix: tuple[Ints, list[tuple[Any, Any]]] = np.empty(0, dtype=np.intp), []

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        for batch, answers in self.write(variants):
            yield [
                (place, written.record(self._encoder))
                for place, written in zip(batch, answers, strict=True)
            ]

    def write(self, variants: Sequence[Variant]) -> Iterator[tuple[list[int], list[Written]]]:
        self._encoder.check_fits(self._limit + len(self._start), what="longest answer")
        prompts = self._encoder.encode(variants, self._limit * self._is_causal)
        lengths = [len(prompt.ids) + self._limit for prompt in prompts]
        # Padding on the left would reach a model that cannot be told positions.
        paddable = not self._is_causal or takes(self._model, "position_ids")
        steady = steady_length(self._model) * paddable

        def work(batch: list[int]) -> list[Written]:
            return self._generate([prompts[i] for i in batch])

        return self._room.batches(lengths, work, lambda length: length <= steady)

    def _generate(self, prompts: list[Tokens]) -> list[Written]:
        device, best = self._model.device, []

        def note_best(ids: Any, logits: Any) -> Any:
            best.append(logits.log_softmax(-1).amax(-1))
            return logits

        if self._is_causal:
            inputs = self._causal_inputs(prompts)
        else:
            start = torch.tensor([self._start] * len(prompts), device=device)
            inputs = as_inputs(prompts, device) | {"decoder_input_ids": start}
        written = self._model.generate(**inputs, logits_processor=[note_best])
        read = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]
        answers = []
        rows = zip(written[:, read:].tolist(), torch.stack(best, 1).tolist(), strict=True)
        for ids, logprobs in rows:
            count = next((i for i, token in enumerate(ids) if token in self._ends), len(ids))
            answers.append(Written(ids[:count], logprobs[: count + 1]))
        return answers

    def _causal_inputs(self, prompts: list[Tokens]) -> dict[str, Any]:
        """Each row is the shared beginning, then padding, then its own tokens."""
        model, device = self._model, self._model.device
        # The answer follows the last token that is not masked.
        ends = [np.flatnonzero(prompt.visible)[-1] + 1 for prompt in prompts]
        rows = [prompt.ids[:end] for prompt, end in zip(prompts, ends, strict=True)]
        masks = [prompt.visible[:end] for prompt, end in zip(prompts, ends, strict=True)]
        shared = 0
        if len(rows) > 1 and self._packable(max(ends) + self._limit):
            unmasked = min(np.append(mask[:-1], False).argmin() for mask in masks)
            shared = min(shared_length(rows[0][:unmasked], row) for row in rows)

        def table(lines: list[np.ndarray]) -> Any:
            heads, tails = [line[:shared] for line in lines], [line[shared:] for line in lines]
            return torch.cat([pad(heads, device), pad(tails, device, left=True)], 1)

        inputs = {"input_ids": table(rows), "attention_mask": table(masks)}
        if takes(model, "position_ids"):
            inputs["position_ids"] = table([np.arange(end) for end in ends])
        if shared:
            cache = self._cache_of(rows[0][:shared], len(rows))
            inputs |= cache_argument(model, cache)
        return inputs

    def _cache_of(self, ids: Ints, rows: int) -> Any:
        """A cache that has read `ids` in every row. It reuses the last batch's."""
        model, (earlier, states) = self._model, self._prefix
        cache, known = DynamicCache(), shared_length(ids, earlier)
        for layer, (keys, values) in enumerate(states if known else ()):
            cache.update(keys[:, :, :known], values[:, :, :known], layer)
        if known < len(ids):
            new, last = pad([ids[known:]], model.device), torch.tensor([0], device=model.device)
            logits_at(model, last, input_ids=new, use_cache=True, **cache_argument(model, cache))
            self._prefix = ids, [(layer.keys, layer.values) for layer in cache.layers]
        cache.batch_repeat_interleave(rows)
        return cache
