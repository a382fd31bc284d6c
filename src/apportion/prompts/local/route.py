"""One way to call a model: which copy of it, on what inputs, and how many prompts at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from apportion.game import Ints
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.packed import PackedScorer
from apportion.prompts.local.padded import Job, OnLogits, PaddedScorer
from apportion.prompts.pooling import pooled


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

    def logits(self, jobs: Sequence[Job], read: OnLogits) -> Iterator[Sequence[int]]:
        """Hand `read` the logits of every response token. Yields the jobs as they finish."""
        if not self.batched:
            return self._padded.run(jobs, read)
        lines = [(job, read, place) for place, job in enumerate(jobs)]
        return (finished for finished, _ in pooled(id(self), self._logits, lines))

    def _logits(
        self, lines: Sequence[tuple[Job, OnLogits, int]]
    ) -> Iterator[tuple[list[int], list[int]]]:
        """Each line is a job, its reader, and the number by which that reader knows it."""
        jobs, readers, numbers = zip(*lines, strict=True)
        places, reader_ids = np.array(numbers), np.array(list(map(id, readers)))

        def read(logits: Any, owners: Ints, steps: Ints) -> None:
            edges = [0, *np.flatnonzero(np.diff(reader_ids[owners])) + 1, len(owners)]
            for rows in starmap(slice, pairwise(edges)):
                readers[owners[rows.start]](logits[rows], places[owners[rows]], steps[rows])

        scorer = self._packed if self.packs(max(job.length for job in jobs)) else self._padded
        return ((finished, finished) for finished in scorer.run(jobs, read))

    @cached_property
    def _packed(self) -> PackedScorer:
        return PackedScorer(self.model)

    @cached_property
    def _padded(self) -> PaddedScorer:
        return PaddedScorer(self.model, self.batched, self.decoder_start)
