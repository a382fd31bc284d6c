"""Models that read tokens: language models and text classifiers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from apportion.errors import ModelError
from apportion.prompts.backend import Answer, Observer, Request, Task
from apportion.prompts.conversation import Conversation, Place, Variant
from apportion.prompts.local import network
from apportion.prompts.local.classifier import Classifier, is_classifier, text_logits
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.family import Family
from apportion.prompts.local.generation import Generation, Written
from apportion.prompts.local.packed import packs_faithfully
from apportion.prompts.local.scoring import Scoring


class TextModel(Family):
    def __init__(self, model: Any, encoder: Encoder) -> None:
        self.model, self.encoder = model, encoder
        self._classifies = is_classifier(model)
        self._is_causal = not (self._classifies or model.config.is_encoder_decoder)

    @property
    def abilities(self) -> frozenset[str]:
        if not self._classifies:
            masks = not self._is_causal or network.takes(self.model, "position_ids")
            return frozenset({"score", "generate", "confide", *["attention"] * masks})
        if self.model.config.problem_type == "regression":
            return frozenset({"output", "attention"})
        return frozenset({"score", "classify", "output", "attention"})

    def packs(self, length: int) -> bool:
        return self._is_causal and length <= network.packable_length(self.model) and self._faithful

    def answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        if self._classifies:
            return self._classifier(conversation).answer(response)
        if response is not None:
            answer = self.encoder.given_answer(response)
            self._check_fits(conversation, max(len(answer.tokens), limit))
            return answer
        written = self._write(conversation, limit)
        if not written.ids:
            raise ModelError("The model answers this prompt with nothing. Pass a response.")
        return self.encoder.generated_answer(written.ids, len(written.ids) == limit)

    def observer(self, request: Request, task: Task) -> Observer:
        if self._classifies:
            return self._classifier(task.conversation).observer(request, task.answer)
        if request.ability == "score":
            return Scoring(self.model, self.encoder, self.packs, request, task)
        return Generation(self.model, self.encoder, self.packs, task.max_new_tokens)

    def unread(self, conversation: Conversation, places: Sequence[Place]) -> list[int]:
        messages = {place.message for place in places}
        dropped = {message for message in messages if self.encoder.drops(conversation, message)}
        return [number for number, place in enumerate(places) if place.message in dropped]

    def _check_fits(self, conversation: Conversation, answer_length: int) -> None:
        self.encoder.encode([Variant(conversation)], answer_length * self._is_causal)

    def _write(self, conversation: Conversation, limit: int) -> Written:
        generation = Generation(self.model, self.encoder, self.packs, limit)
        [(_, [written])] = generation.write([Variant(conversation)])
        return written

    def _classifier(self, conversation: Conversation) -> Classifier:
        return Classifier(self.model.config, text_logits(self.model, self.encoder), conversation)

    @cached_property
    def _faithful(self) -> bool:
        return packs_faithfully(self.model)
