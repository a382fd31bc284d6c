"""The records of a fixed response: each token's log-probability, and divergences."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import log
from typing import Any

import numpy as np
import torch

from apportion.game import Ints
from apportion.prompts.backend import Observations, Record, Request, Task, foil_field
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.network import private_view
from apportion.prompts.local.packed import PackedScorer
from apportion.prompts.local.padded import Job, PaddedScorer, Reader, distributions


class Scoring:
    """An observer. `packable` says whether sequences of some length may be packed."""

    def __init__(
        self,
        model: Any,
        encoder: Encoder,
        packable: Callable[[int], bool],
        request: Request,
        task: Task,
    ) -> None:
        self._model, self._encoder, self._packable = model, encoder, packable
        self._divergence, self._task = request.divergence, task
        self._responses = {"logprobs": np.array(task.answer.tokens)}
        if request.foil:
            foil = encoder.given_answer(request.foil)
            self._responses[foil_field(request.foil)] = np.array(foil.tokens)
        self._longest = max(map(len, self._responses.values()))

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        responses, count = list(self._responses.values()), len(self._responses)
        jobs = [
            Job(prompt, response) for prompt in self._encode(variants) for response in responses
        ]
        targets = np.zeros((len(jobs), self._longest), dtype=np.intp)
        for target, job in zip(targets, jobs, strict=True):
            target[: len(job.response)] = job.response
        logprobs, divergences = np.zeros((2, *targets.shape))
        reference = self._reference if self._divergence else None

        def read(logits: Any, owners: Ints, steps: Ints) -> None:
            table = logits.float().log_softmax(-1)
            chosen = table[np.arange(len(table)), targets[owners, steps]]
            logprobs[owners, steps] = chosen.cpu().numpy()
            if self._divergence and reference is not None:
                gaps = divergence(self._divergence, reference[steps], table)
                divergences[owners, steps] = gaps.cpu().numpy()

        def record(place: int) -> Record:
            fields = zip(self._responses, responses, logprobs[place * count :], strict=False)
            found = {field: row[: len(response)].tolist() for field, response, row in fields}
            if self._divergence:
                found[self._divergence] = divergences[place * count].tolist()
            return found

        done: Counter[int] = Counter()
        for finished in self._run(jobs, read):
            places = [job // count for job in finished]
            done.update(places)
            if complete := [place for place in dict.fromkeys(places) if done[place] == count]:
                yield [(place, record(place)) for place in complete]

    def _encode(self, variants: Sequence[Variant]) -> list[Tokens]:
        if not self._model.config.is_encoder_decoder:
            return self._encoder.encode(variants, self._longest)
        self._encoder.check_fits(self._longest, what="response")
        return self._encoder.encode(variants)

    def _run(self, jobs: list[Job], read: Reader) -> Iterator[list[int]]:
        packable = self._packable(max(job.length for job in jobs))
        return (self._packed if packable else self._padded).run(jobs, read)

    @cached_property
    def _packed(self) -> PackedScorer:
        return PackedScorer(self._model)

    @cached_property
    def _padded(self) -> PaddedScorer:
        return PaddedScorer(private_view(self._model))

    @cached_property
    def _reference(self) -> Any:
        """Log-probabilities (response tokens, vocabulary) after the full prompt."""
        [prompt] = self._encode([Variant(self._task.conversation)])
        return distributions(self._run, [Job(prompt, self._responses["logprobs"])])


def divergence(kind: str, full: Any, partial: Any) -> Any:
    """The "kl" or "js" divergence between rows of log-probabilities, in nats."""
    if kind == "js":
        middle = torch.logaddexp(full, partial) - log(2)
        return (divergence("kl", full, middle) + divergence("kl", partial, middle)) / 2
    return torch.where(full > -torch.inf, full.exp() * (full - partial), 0.0).sum(-1)
