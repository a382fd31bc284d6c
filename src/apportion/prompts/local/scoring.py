"""The records of a fixed response: each token's log-probability, and divergences."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from math import log
from typing import Any

import numpy as np
import torch

from apportion.game import Ints
from apportion.prompts.backend import Observations, Record, Request, Task
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Encoder, Tokens
from apportion.prompts.local.padded import Job, distributions
from apportion.prompts.local.route import Route


class Scoring:
    """The observer of a fixed response."""

    def __init__(self, route: Route, encoder: Encoder, request: Request, task: Task) -> None:
        self._route, self._request, self._full = route, request, Variant(task.conversation)
        foils = [encoder.given_answer(request.foil)] if request.foil else []
        self._responses = [np.array(answer.tokens) for answer in (task.answer, *foils)]
        self._longest = max(map(len, self._responses))
        encoder.check_fits(self._longest + len(route.decoder_start), what="response")

    def __call__(self, variants: Sequence[Variant]) -> Observations:
        responses, count, kind = self._responses, len(self._responses), self._request.divergence
        jobs = [
            Job(prompt, response) for prompt in self._encode(variants) for response in responses
        ]
        reference = self._reference if kind else None
        targets = np.zeros((len(jobs), self._longest), dtype=np.intp)
        for target, job in zip(targets, jobs, strict=True):
            target[: len(job.response)] = job.response
        logprobs, divergences = np.zeros((2, *targets.shape))

        def read(logits: Any, owners: Ints, steps: Ints) -> None:
            table = logits.float().log_softmax(-1)
            chosen = table[np.arange(len(table)), targets[owners, steps]]
            logprobs[owners, steps] = chosen.cpu().numpy()
            if kind and reference is not None:
                divergences[owners, steps] = divergence(kind, reference[steps], table).cpu().numpy()

        def record(place: int) -> Record:
            rows = zip(logprobs[place * count :], responses, strict=False)
            scores = [row[: len(response)].tolist() for row, response in rows]
            return self._request.record(scores, divergences[place * count].tolist())

        done: Counter[int] = Counter()
        for finished in self._route.logits(jobs, read):
            places = [job // count for job in finished]
            done.update(places)
            if complete := [place for place in dict.fromkeys(places) if done[place] == count]:
                yield [(place, record(place)) for place in complete]

    def _encode(self, variants: Sequence[Variant]) -> list[Tokens]:
        return self._route.encode(variants, 0 if self._route.decoder_start else self._longest)

    @cached_property
    def _reference(self) -> Any:
        """Log-probabilities (response tokens, vocabulary) after the full prompt."""
        [prompt] = self._encode([self._full])
        return distributions(self._route.logits, [Job(prompt, self._responses[0])])


def divergence(kind: str, full: Any, partial: Any) -> Any:
    """The "kl" or "js" divergence between rows of log-probabilities, in nats."""
    if kind == "js":
        middle = torch.logaddexp(full, partial) - log(2)
        return (divergence("kl", full, middle) + divergence("kl", partial, middle)) / 2
    return torch.where(full > -torch.inf, full.exp() * (full - partial), 0.0).sum(-1)
