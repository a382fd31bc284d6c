"""One way to call a model: which copy of it, on what inputs, and how many prompts at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from apportion.game import Floats, Ints
from apportion.prompts.conversation import Variant
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.gates import gate_effects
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

    def effects(self, model: Any, job: Job, owners: Ints, n: int) -> Floats | None:
        """`gate_effects` under the user's own `model`, or None where it has no such gradients."""

        def work(lines: Sequence[tuple[Job, Ints, int]]) -> Iterator[tuple[list[int], list[Any]]]:
            for place, line in enumerate(lines):
                found = None
                with suppress(Exception):  # an unknown model may fail in any way
                    found = gate_effects(model, self._packed, *line)
                yield [place], [found if found is not None and np.isfinite(found).all() else None]

        if not self.packs(job.length):
            return None
        # In a pool, another game's pass may be under way in the scorer's cache.
        [(_, [found])] = pooled((id(self), "gates"), work, [(job, owners, n)])
        return found

    @cached_property
    def _packed(self) -> PackedScorer:
        return PackedScorer(self.model)

    @cached_property
    def _padded(self) -> PaddedScorer:
        return PaddedScorer(self.model, self.batched, self.decoder_start)
