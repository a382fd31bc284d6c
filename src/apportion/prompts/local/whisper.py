"""Whisper: the response is the transcript of one sound.

The language is settled once, from the whole sound. Were it detected for each coalition, the payoff
would jump wherever the guess changed.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import ceil
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput

from apportion.errors import InputError, choose
from apportion.prompts import segments
from apportion.prompts.backend import Answer, Observer, Request, Task
from apportion.prompts.conversation import Conversation, Place
from apportion.prompts.extras import require
from apportion.prompts.local.alignment import token_starts
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.family import Family, only_medium
from apportion.prompts.local.generation import Written, end_tokens
from apportion.prompts.local.network import private_view, without_adapters
from apportion.prompts.local.singly import SinglePasses, written_by
from apportion.prompts.media.medium import Medium


class Whisper(SinglePasses):
    reads = ("audio",)

    def __init__(self, model: Any, processor: Any, language: str | None) -> None:
        encoder = Encoder(processor.tokenizer, False, {}, model.config.max_target_positions)
        super().__init__(private_view(without_adapters(model)), encoder)
        self._extractor, self._stored = processor.feature_extractor, model.generation_config
        # An English-only model has no language tokens.
        tokens = getattr(self._stored, "lang_to_id", None) or {}
        self._languages = {name.strip("<|>"): token for name, token in tokens.items()}
        if language is not None:
            choose("language", language, self._languages or {"en": None})
        self._language, self._start = language, list[int]()
        self._heard = lru_cache(2)(self._hear)

    @property
    def aligns(self) -> bool:
        return bool(getattr(self._stored, "alignment_heads", None))

    def settings(self) -> dict[str, object]:
        return self._extractor.to_dict() | {"language": self._language}

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        self._start = self._opening(only_medium(conversation))
        if response is None or response[0].isspace():
            return super().answer(conversation, response, limit)
        # Whisper begins every transcript with a space.
        spaced = super().answer(conversation, " " + response, limit)
        offsets = [[max(start - 1, 0), end - 1] for start, end in spaced.offsets]
        return spaced._replace(text=response, offsets=offsets)

    def observer(self, request: Request, task: Task) -> Observer:
        self._start = self._opening(only_medium(task.conversation))
        return super().observer(request, task)

    def unread(self, conversation: Conversation, places: Sequence[Place]) -> list[int]:
        return Family.unread(self, conversation, places)

    @torch.inference_mode()
    def word_ends(self, sound: Medium) -> list[tuple[str, float]]:
        opening, config = self._opening(sound), self.model.config
        ids = self._transcribe(sound, opening, config.max_target_positions // 2).ids
        answer = self.encoder.generated_answer(ids, cut=False)
        frame = self._extractor.chunk_length / config.max_source_positions  # in seconds
        frames = ceil(len(sound.read()) / sound.rate / frame)
        starts = token_starts(self.model, self._heard(sound), opening, ids, frames) * frame
        ends = []
        for first, last in segments.words(answer.text):
            # A word ends with its last letter: the mark after it may take the whole pause.
            letters = [i for i in range(first, last) if answer.text[i].isalnum()] or [first]
            token = max(i for i, (at, _) in enumerate(answer.offsets) if at <= letters[-1])
            ends.append((answer.text[first:last], float(starts[token + 1])))
        return ends

    def _check_fits(self, conversation: Conversation, answer_length: int) -> None:
        self.encoder.check_fits(len(self._start), answer_length)

    def _logits(self, conversation: Conversation, response: list[int]) -> Any:
        return self.model(
            encoder_outputs=(self._heard(only_medium(conversation)),),
            decoder_input_ids=torch.tensor([self._start + response[:-1]], device=self.model.device),
            use_cache=False,
        ).logits[0, -len(response) :]

    def _write(self, conversation: Conversation, limit: int) -> Written:
        self._check_fits(conversation, limit)
        return self._transcribe(only_medium(conversation), self._start, limit)

    @torch.inference_mode()
    def _transcribe(self, sound: Medium, opening: list[int], limit: int) -> Written:
        ends, model = end_tokens(self.model, self.encoder), private_view(self.model)
        model.generation_config = GenerationConfig(
            max_new_tokens=limit,
            eos_token_id=ends,
            pad_token_id=ends[0],
            decoder_start_token_id=opening[0],
            suppress_tokens=self._stored.suppress_tokens,
            begin_suppress_tokens=self._stored.begin_suppress_tokens,
            return_dict_in_generate=True,
            output_logits=True,
        )
        # Whisper's own `generate` would detect the language again.
        output = GenerationMixin.generate(
            model,
            encoder_outputs=BaseModelOutput(self._heard(sound)),
            decoder_input_ids=torch.tensor([opening], device=model.device),
        )
        return written_by(output, ends)

    @torch.inference_mode()
    def _opening(self, sound: Medium) -> list[int]:
        """The tokens that ask for a transcript, in the sound's language and without times."""
        stored, heard, task = self._stored, BaseModelOutput(self._heard(sound)), []
        if self._languages:
            given = self._languages.get(self._language)
            language = given or int(self.model.detect_language(encoder_outputs=heard))
            task = [language, stored.task_to_id["transcribe"]]
        return [stored.decoder_start_token_id, *task, stored.no_timestamps_token_id]

    def _hear(self, sound: Medium) -> Any:
        return self.model.get_encoder()(self._features(sound)["input_features"]).last_hidden_state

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
        return features.to(self.model.device, self.model.dtype)
