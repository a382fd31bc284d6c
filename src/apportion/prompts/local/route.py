"""One way to call a model: which copy of it, on what inputs, and how many prompts at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.packed import PackedScorer
from apportion.prompts.local.padded import Job, OnLogits, PaddedScorer


@dataclass
class Route:
    model: Any
    # The model's inputs for some variants, which must leave room for that many more tokens.
    encode: Callable[[Sequence[Variant], int], list[Tokens]]
    batched: bool = True
    packs: Callable[[int], bool] = lambda length: False
    decoder_start: Sequence[int] = ()  # what an encoder-decoder reads before its response
    generate: Callable[..., Any] | None = None  # in place of the model's own method
    suppressors: Sequence[Any] = ()  # logits processors that rule tokens out of a generation

    def logits(self, jobs: Sequence[Job], read: OnLogits) -> Iterator[list[int]]:
        """Hand `read` the logits of every response token. Yields the jobs as they finish."""
        if self.packs(max(job.length for job in jobs)):
            return self._packed.run(jobs, read)
        return self._padded.run(jobs, read)

    @cached_property
    def _packed(self) -> PackedScorer:
        return PackedScorer(self.model)

    @cached_property
    def _padded(self) -> PaddedScorer:
        return PaddedScorer(self.model, self.batched, self.decoder_start)
