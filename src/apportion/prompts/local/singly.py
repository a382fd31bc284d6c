"""Generative models that get one plain pass for each variant, through their own processor."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import torch

from apportion.prompts.backend import Observations, Observer, Record, Request, Task, foil_field
from apportion.prompts.conversation import Conversation, Variant
from apportion.prompts.local.generation import Written
from apportion.prompts.local.scoring import divergence
from apportion.prompts.local.text import TextModel


class SinglePasses(TextModel):
    @property
    def abilities(self) -> frozenset[str]:
        return frozenset({"score", "generate", "confide"})

    def observer(self, request: Request, task: Task) -> Observer:
        if not task.conversation.media:
            return super().observer(request, task)
        responses = {"logprobs": list(task.answer.tokens)}
        if request.foil:
            foil = self.answer(task.conversation, request.foil, 0)
            responses[foil_field(request.foil)] = list(foil.tokens)
        if request.divergence:
            full = self._distributions(task.conversation, responses["logprobs"])

        def record(conversation: Conversation) -> Record:
            if request.ability != "score":
                return self._write(conversation, task.max_new_tokens).record(self.encoder)
            found = {}
            for field, ids in responses.items():
                table = self._distributions(conversation, ids)
                found[field] = table[range(len(ids)), ids].tolist()
                if request.divergence and field == "logprobs":
                    found[request.divergence] = divergence(request.divergence, full, table).tolist()
            return found

        def observe(variants: Sequence[Variant]) -> Observations:
            for places in sharing_media(variants):
                for place in places:
                    yield [(place, record(variants[place].conversation))]

        return observe

    @abstractmethod
    def _logits(self, conversation: Conversation, response: list[int]) -> Any:
        """(response tokens, vocabulary)"""

    @torch.inference_mode()
    def _distributions(self, conversation: Conversation, response: list[int]) -> Any:
        return self._logits(conversation, response).float().log_softmax(-1)


def sharing_media(variants: Sequence[Variant]) -> Iterator[list[int]]:
    """The positions of the variants, in groups whose images and sounds are the same."""
    keys = [[medium.key for medium in variant.conversation.media] for variant in variants]
    for _, places in groupby(sorted(range(len(keys)), key=keys.__getitem__), keys.__getitem__):
        yield list(places)


def written_by(output: Any, ends: Sequence[int]) -> Written:
    """The one sequence of a greedy `generate` call that kept its logits."""
    table = torch.cat(output.logits).float().log_softmax(-1)
    ids = output.sequences[0, -len(table) :].tolist()
    return Written(ids[:-1] if ids[-1] in ends else ids, table[range(len(ids)), ids].tolist())
