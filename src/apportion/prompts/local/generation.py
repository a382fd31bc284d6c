"""Generation in batches, which starts from one pass over the prompts' shared beginning."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache, GenerationConfig, TopKLogitsWarper, TopPLogitsWarper

from apportion.game import Ints
from apportion.prompts.backend import Observations, Record
from apportion.prompts.conversation import Variant
from apportion.prompts.local.batching import BatchSizer
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.network import (
    cache_argument,
    device_of,
    fixed_rope_length,
    logits_at,
    takes_positions,
)
from apportion.prompts.local.packed import shared_length
from apportion.prompts.local.padded import as_inputs, pad
from apportion.prompts.local.route import Route
from apportion.prompts.pooling import pooled
from apportion.prompts.sampling import Sampling


class Generated(NamedTuple):
    ids: list[int]  # without the end token
    logprobs: list[float]  # with it, if there is one


class Generation:
    """The observer of the model's own answers. Its stored sampling and penalties are not used."""

    def __init__(self, route: Route, encoder: Encoder, limit: int) -> None:
        self._route, self._model, self._encoder, self._limit = route, route.model, encoder, limit
        start, stored = route.decoder_start, route.model.generation_config
        encoder.check_fits(limit + len(start), what="longest answer")
        self._sizer = BatchSizer(route.model, on_cpu=8192, on_gpu=131072, batched=route.batched)
        ends = np.append(stored.eos_token_id, encoder.tokenizer.eos_token_id)
        self._ends = sorted({int(token) for token in ends if token is not None})
        # None unsets whatever the model has stored.
        settings = vars(GenerationConfig()).keys() - {"transformers_version"}
        self._options = dict.fromkeys(settings & stored.to_diff_dict().keys()) | {
            "max_new_tokens": limit,
            "do_sample": False,
            "num_beams": 1,
            "num_return_sequences": 1,
            "use_cache": True,
            "eos_token_id": self._ends or None,
            "pad_token_id": self._ends[0] if self._ends else 0,
            "decoder_start_token_id": start[0] if start else None,
        }
        self._prefix: tuple[Ints, list[tuple[Any, Any]]] = np.empty(0, dtype=np.intp), []

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        for batch, answers in self.write(variants):
            yield list(zip(batch, map(self._record, answers), strict=True))

    def _record(self, written: Generated) -> Record:
        ids, logprobs = written
        start = self._encoder.reasoning_length(ids)
        # A confidence needs a token, even where the limit came before any answer.
        scores = logprobs[start:] or logprobs[-1:]
        record: Record = {"text": self._encoder.decode(ids[start:]), "text_logprobs": scores}
        return record | ({"flag": "empty"} if start == self._limit else {})

    def write(self, variants: Sequence[Variant]) -> Iterator[tuple[Sequence[int], list[Generated]]]:
        route = self._route
        prompts = route.encode(variants, 0 if route.decoder_start else self._limit)
        lines = [(prompt, v.sampling) for prompt, v in zip(prompts, variants, strict=True)]
        if not route.batched:
            return self._write(lines)
        return pooled((id(route), self._limit), self._write, lines)

    def _write(
        self, lines: Sequence[tuple[Tokens, Sampling | None]]
    ) -> Iterator[tuple[list[int], list[Generated]]]:
        is_causal, (prompts, samplings) = not self._route.decoder_start, zip(*lines, strict=True)
        lengths = [len(prompt.ids) + self._limit for prompt in prompts]
        # Padding on the left would reach a model that cannot be told positions.
        paddable = not is_causal or takes_positions(self._model)

        def work(batch: list[int]) -> list[Generated]:
            return self._generate([prompts[i] for i in batch], [samplings[i] for i in batch])

        return self._sizer.batches(lengths, work, fixed_rope_length(self._model) * paddable)

    def _generate(self, prompts: list[Tokens], samplings: list[Sampling | None]) -> list[Generated]:
        route, device, best = self._route, device_of(self._model), []
        streams = [np.random.default_rng(each.seed) for each in samplings if each]

        def record_choice(ids: Any, logits: Any) -> Any:
            table = logits.log_softmax(-1)
            for suppress in route.suppressors:
                logits = suppress(ids, logits)
            if sampling := samplings[0]:
                logits = _drawn(ids, logits, sampling, [stream.random() for stream in streams])
            best.append(table.gather(1, logits.argmax(1, keepdim=True)))
            return logits

        inputs = as_inputs(prompts, device)
        if route.decoder_start:
            inputs["decoder_input_ids"] = pad(
                [np.array(route.decoder_start)] * len(prompts), device
            )
        elif len(prompts) > 1 or not prompts[0].visible.all():
            inputs = self._causal_inputs(prompts)
        generate = route.generate or self._model.generate
        written = generate(**inputs, **self._options, logits_processor=[record_choice])
        read = inputs["decoder_input_ids" if route.decoder_start else "input_ids"].shape[1]
        answers = []
        rows = zip(written[:, read:].tolist(), torch.cat(best, 1).tolist(), strict=True)
        for ids, logprobs in rows:
            count = next((i for i, token in enumerate(ids) if token in self._ends), len(ids))
            answers.append(Generated(ids[:count], logprobs[: count + 1]))
        return answers

    def _causal_inputs(self, prompts: list[Tokens]) -> dict[str, Any]:
        """Each row is the shared beginning, then padding, then its own tokens."""
        model, device = self._model, device_of(self._model)
        # The answer follows the last token that is not masked.
        ends = [np.flatnonzero(prompt.visible)[-1] + 1 for prompt in prompts]
        rows = [prompt.ids[:end] for prompt, end in zip(prompts, ends, strict=True)]
        masks = [prompt.visible[:end] for prompt, end in zip(prompts, ends, strict=True)]
        shared = 0
        if len(rows) > 1 and self._route.packs(max(ends) + self._limit):
            unmasked = min(np.append(mask[:-1], False).argmin() for mask in masks)
            shared = min(shared_length(rows[0][:unmasked], row) for row in rows)

        def table(lines: list[np.ndarray]) -> Any:
            heads, tails = [line[:shared] for line in lines], [line[shared:] for line in lines]
            return torch.cat([pad(heads, device), pad(tails, device, left=True)], 1)

        inputs = {"input_ids": table(rows), "attention_mask": table(masks)}
        if takes_positions(model):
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
            new, last = (
                pad([ids[known:]], device_of(model)),
                torch.tensor([0], device=device_of(model)),
            )
            logits_at(model, last, input_ids=new, use_cache=True, **cache_argument(model, cache))
            self._prefix = ids, [(layer.keys, layer.values) for layer in cache.layers]
        cache.batch_repeat_interleave(rows)
        return cache


def _drawn(ids: Any, logits: Any, sampling: Sampling, uniforms: list[float]) -> Any:
    """Logits that leave one token in each row, drawn without torch's global generator."""
    logits = logits / sampling.temperature
    if sampling.top_k:
        logits = TopKLogitsWarper(int(sampling.top_k))(ids, logits)
    if sampling.top_p < 1:
        logits = TopPLogitsWarper(sampling.top_p)(ids, logits)
    sums = logits.softmax(-1).cumsum(-1)
    # From (0, 1], so that the first sum to reach it is that of a token with some probability.
    levels = sums.new_tensor([1 - uniform for uniform in uniforms])[:, None] * sums[:, -1:]
    return torch.full_like(logits, -torch.inf).scatter(1, torch.searchsorted(sums, levels), 0)
