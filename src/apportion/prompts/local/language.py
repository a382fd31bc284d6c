"""Models that write text: causal and encoder-decoder language models."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from apportion.errors import InputError, ModelError
from apportion.prompts.backend import Answer, Observations, Observer, Record, Request, Task
from apportion.prompts.conversation import Conversation, Place, Span, Variant
from apportion.prompts.local import network
from apportion.prompts.local.backend import LocalBackend
from apportion.prompts.local.encoding import Encoder
from apportion.prompts.local.generation import Generation
from apportion.prompts.local.packed import packing_matches
from apportion.prompts.local.padded import Job
from apportion.prompts.local.route import Route
from apportion.prompts.local.scoring import Scoring
from apportion.prompts.reasoning import check_response


class LanguageBackend(LocalBackend):
    def __init__(self, model: Any, encoder: Encoder) -> None:
        super().__init__(model, encoder.template)
        self.encoder, self._is_causal = encoder, not model.config.is_encoder_decoder
        positions = not self._is_causal or network.takes_positions(model)
        masks = positions and self.reads == ("text",)
        self.abilities = frozenset({"score", "generate", "confidence", *["attention"] * masks})

    def packs(self, length: int) -> bool:
        return (
            self._is_causal
            and length <= network.packable_length(self.model)
            and self._packing_matches
        )

    def check_prompt(self, conversation: Conversation, response: str | None, limit: int) -> None:
        if response is None:
            self._check_fits(conversation, limit)
        else:
            self._answer(conversation, response, limit)

    def fitting(self, conversation: Conversation, response: str | None, limit: int) -> list[Span]:
        given = 0 if response is None else len(self.encoder.given_answer(response).tokens)
        if self.reads != ("text",):
            return super().fitting(conversation, response, limit)
        return self.encoder.fitting(conversation, extra=max(given, limit) * self._is_causal)

    def _answer(self, conversation: Conversation, response: str | None, limit: int) -> Answer:
        if response is not None:
            check_response(response, self.encoder.template.closing)
            answer = self.encoder.given_answer(response)
            self._check_fits(conversation, max(len(answer.tokens), limit))
            return answer
        generation = Generation(self._route(conversation, fast=False), self.encoder, limit)
        [(_, [(ids, _)])] = generation.write([Variant(conversation)])
        if (start := self.encoder.reasoning_length(ids)) == limit:
            raise ModelError(
                "The model spends all its new tokens on reasoning. Pass a response, or raise "
                f"max_new_tokens from {limit}."
            )
        if not ids[start:]:
            raise ModelError("The model answers this prompt with nothing. Pass a response.")
        return self.encoder.generated_answer(ids[start:], len(ids) == limit)

    def _observer(self, route: Route, request: Request, task: Task) -> Observer:
        observe: Observer = (
            Scoring(route, self.encoder, request, task)
            if request.ability == "score"
            else Generation(route, self.encoder, task.max_new_tokens)
        )

        def by_media(variants: Sequence[Variant]) -> Observations:
            """What one image or sound has cost is archived before the next is encoded."""
            keys = [[medium.key for medium in variant.conversation.media] for variant in variants]
            # The prompt's own come first, since the check of the route has just encoded them.
            own = [medium.key for medium in task.conversation.media]
            order = sorted(range(len(keys)), key=lambda place: (keys[place] != own, keys[place]))
            for _, same in groupby(order, keys.__getitem__):
                for places in [list(same)] if route.batched else [[place] for place in same]:
                    for group in observe([variants[place] for place in places]):
                        yield [(places[index], record) for index, record in group]

        return by_media

    def _effects(
        self, route: Route, request: Request, task: Task, places: Sequence[Place]
    ) -> Record:
        if task.conversation.media or not self.packs(1):
            return {}
        [prompt] = route.encode([Variant(task.conversation)], 0)
        try:
            owners = self.encoder.owners(task.conversation, places, len(prompt.ids))
        except InputError:  # the template rewrites a message
            return {}
        foils = [self.encoder.given_answer(request.foil)] if request.foil else []
        scores = []
        for answer in (task.answer, *foils):
            job = Job(prompt, np.array(answer.tokens))
            if (found := route.effects(self.model, job, owners, len(places))) is None:
                return {}
            scores.append(found.round(4))
        # A player that makes the response likelier lowers the divergence from the full prompt.
        return request.record([each.tolist() for each in scores], (-scores[0]).tolist())

    def _route(self, conversation: Conversation, fast: bool) -> Route:
        start = () if self._is_causal else network.decoder_start(self.model)
        route = Route(self._model(fast), self.encoder.encode, fast, decoder_start=start)
        return replace(route, packs=self.packs) if fast else route

    def _forget(self) -> None:
        super()._forget()
        vars(self).pop("_packing_matches", None)

    def _check_fits(self, conversation: Conversation, answer_length: int) -> None:
        self.encoder.encode([Variant(conversation)], answer_length * self._is_causal)

    @cached_property
    def _packing_matches(self) -> bool:
        return packing_matches(self.model)
