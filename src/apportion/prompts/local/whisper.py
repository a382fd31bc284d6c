"""Whisper: the response is the transcript of one sound.

The language is prepared once, from the whole sound. Were it detected for each coalition, the payoff
would jump wherever the guess changed.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import ceil
from typing import Any

import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from apportion.errors import InputError, choose
from apportion.prompts import segments
from apportion.prompts.backend import Answer
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.extras import require
from apportion.prompts.local import network
from apportion.prompts.local.alignment import token_starts
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.generation import Generation
from apportion.prompts.local.language import LanguageBackend
from apportion.prompts.local.route import Route
from apportion.prompts.local.template import ChatTemplate
from apportion.prompts.media.medium import Medium


class TranscriptEncoder(Encoder):
    def given_answer(self, text: str) -> Answer:
        """Whisper begins every transcript with a space."""
        if text[0].isspace():
            return super().given_answer(text)
        spaced = super().given_answer(" " + text)
        offsets = [[max(start - 1, 0), end - 1] for start, end in spaced.offsets]
        return spaced._replace(text=text, offsets=offsets)


class WhisperBackend(LanguageBackend):
    reads = ("audio",)

    def __init__(self, model: Any, processor: Any, language: str | None) -> None:
        window = model.config.max_target_positions
        super().__init__(model, TranscriptEncoder(processor.tokenizer, ChatTemplate(None), window))
        self._extractor, self._stored = processor.feature_extractor, model.generation_config
        # An English-only model has no language tokens.
        tokens = getattr(self._stored, "lang_to_id", None) or {}
        self._languages = {name.strip("<|>"): token for name, token in tokens.items()}
        if language is not None:
            choose("language", language, self._languages or {"en": None})
        # A fine-tuned model often stores its language, as "de", "<|de|>" or "german", and its task.
        stored = (getattr(self._stored, "language", None) or "").strip("<|>").lower()
        self._language = language or TO_LANGUAGE_CODE.get(stored, stored) or None
        self._task = getattr(self._stored, "task", None) or "transcribe"
        self._detected: dict[Medium, int] = {}
        self.aligns = bool(getattr(self._stored, "alignment_heads", None))

    def settings(self) -> dict[str, object]:
        task = {} if self._task == "transcribe" else {"task": self._task}
        return self._extractor.to_dict() | {"language": self._language} | task

    @torch.no_grad()
    def word_ends(self, sound: Medium) -> list[tuple[str, float]]:
        prompt = Conversation.of((sound.read(), sound.rate))
        route, config, variants = self._route(prompt, True), self.model.config, [Variant(prompt)]
        generation = Generation(route, self.encoder, config.max_target_positions // 2)
        [(_, [(ids, _)])] = generation.write(variants)
        [tokens] = route.encode(variants, 0)
        answer = self.encoder.generated_answer(ids, cut=False)
        frame = self._extractor.chunk_length / config.max_source_positions  # in seconds
        frames = ceil(len(sound.read()) / sound.rate / frame)
        starts = (
            token_starts(route.model, tokens.media, [*route.decoder_start], ids, frames) * frame
        )
        ends = []
        for first, last in segments.words(answer.text):
            # A word ends with its last letter: the mark after it may take the whole pause.
            letters = [i for i in range(first, last) if answer.text[i].isalnum()] or [first]
            token = max(i for i, (at, _) in enumerate(answer.offsets) if at <= letters[-1])
            ends.append((answer.text[first:last], float(starts[token + 1])))
        return ends

    def _forget(self) -> None:
        self._detected.clear()

    def _route(self, conversation: Conversation, fast: bool) -> Route:
        model, stored, [sound] = self._model(fast), self._stored, conversation.media

        @lru_cache(2)
        @torch.no_grad()
        def encoded(sound: Medium) -> Any:
            return model.get_encoder()(self._features(sound)["input_features"]).last_hidden_state

        def encode(variants: Sequence[Variant], extra: int) -> list[Tokens]:
            [medium] = variants[0].conversation.media
            if fast:
                inputs = {"encoder_outputs": BaseModelOutput(encoded(medium))}
            else:
                inputs = {"input_features": self._features(medium)["input_features"]}
            return [Tokens.of([])._replace(media=inputs)]

        # The tokens that ask for a transcript, in the sound's language and without times.
        start = [stored.decoder_start_token_id, stored.no_timestamps_token_id]
        if self._languages:
            language = self._languages.get(self._language) or self._detected.get(sound)
            if language is None:
                [whole] = encode([Variant(conversation)], 0)
                language = int(model.detect_language(**whole.media))
                self._detected = {sound: language}
            start[1:1] = language, stored.task_to_id[self._task]
        suppressors = [
            transformers.SuppressTokensLogitsProcessor(
                stored.suppress_tokens or [], network.device_of(model)
            ),
            transformers.SuppressTokensAtBeginLogitsProcessor(
                stored.begin_suppress_tokens or [], len(start), network.device_of(model)
            ),
        ]
        # Whisper's own `generate` would detect the language again.
        generate = partial(transformers.GenerationMixin.generate, network.without_adapters(model))
        return Route(model, encode, False, self.packs, start, generate, suppressors)

    def _check_fits(self, conversation: Conversation, answer_length: int) -> None:
        self._features(conversation.media[0])
        self.encoder.check_fits(4 if self._languages else 2, answer_length)

    def _features(self, sound: Medium) -> Any:
        samples, rate = sound.read(), self._extractor.sampling_rate
        if (seconds := len(samples) / sound.rate) > (most := self._extractor.chunk_length):
            raise InputError(
                f"The sound lasts {seconds:.1f} seconds, and Whisper hears {most} at a time. "
                "Explain a shorter part of it."
            )
        samples = require("soxr", "audio").resample(samples, sound.rate, rate)
        features = self._extractor(
            samples, sampling_rate=rate, return_attention_mask=True, return_tensors="pt"
        )
        return features.to(network.device_of(self.model), self.model.dtype)
