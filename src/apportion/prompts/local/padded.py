"""Plain batches, one sequence to a row: the route for every model that cannot be packed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from apportion.game import Ints
from apportion.prompts.local.batching import BatchSizer
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.network import device_of, fixed_rope_length, logits_at, takes_positions


class Job(NamedTuple):
    """A response to score after a prompt."""

    prompt: Tokens
    response: Ints

    @property
    def length(self) -> int:
        return len(self.prompt.ids) + len(self.response)

    def sequence(self) -> Tokens:
        prompt, read = self.prompt, self.response
        visible = np.append(prompt.visible, np.ones(len(read), dtype=bool))
        return prompt._replace(ids=np.append(prompt.ids, read), visible=visible)


# Receives logits (k, vocabulary), and for each row its job and the response token that it predicts.
OnLogits: TypeAlias = Callable[[Any, Ints, Ints], None]


class PaddedScorer:
    def __init__(self, model: Any, batched: bool = True, decoder_start: Sequence[int] = ()) -> None:
        self._model, self._start = model, decoder_start
        self._sizer = BatchSizer(model, on_cpu=1024, on_gpu=16384, batched=batched)

    def run(self, jobs: Sequence[Job], read: OnLogits) -> Iterator[list[int]]:
        """Hand `read` the logits of every response token. Yields the jobs as they finish."""
        forward = self._decoder_logits if self._start else self._causal_logits

        def work(batch: list[int]) -> bool:
            sizes = [len(jobs[i].response) for i in batch]
            steps = np.concatenate([np.arange(size) for size in sizes])
            rows = np.repeat(np.arange(len(batch)), sizes)
            read(forward([jobs[i] for i in batch], rows, steps), np.array(batch)[rows], steps)
            return True

        lengths = [job.length for job in jobs]
        return (
            batch for batch, _ in self._sizer.batches(lengths, work, fixed_rope_length(self._model))
        )

    def _causal_logits(self, jobs: Sequence[Job], rows: Ints, steps: Ints) -> Any:
        model, sequences = self._model, [job.sequence() for job in jobs]
        inputs = as_inputs(sequences, device_of(model))
        # Some models would count positions along the mask.
        if takes_positions(model) and not inputs["attention_mask"].all():
            inputs["position_ids"] = pad([np.arange(job.length) for job in jobs], device_of(model))
        # The first token is predicted from the last one of the prompt that is not masked.
        pairs = zip(sequences, jobs, strict=True)
        columns = [np.flatnonzero(each.visible)[-len(job.response) - 1 : -1] for each, job in pairs]
        wanted, which = np.unique(np.concatenate(columns), return_inverse=True)
        wanted -= inputs["input_ids"].shape[
            1
        ]  # from the end, as prompt tuning adds columns in front
        wanted = torch.from_numpy(wanted).to(device_of(model))
        return logits_at(model, wanted, **inputs, use_cache=False)[rows, which]

    def _decoder_logits(self, jobs: Sequence[Job], rows: Ints, steps: Ints) -> Any:
        model, start = self._model, self._start
        written = pad([np.append(start, job.response[:-1]) for job in jobs], device_of(model))
        inputs = as_inputs([job.prompt for job in jobs], device_of(model))
        logits = model(**inputs, decoder_input_ids=written, use_cache=False).logits
        return logits[rows, steps + len(start) - 1]


def distributions(run: Callable[[list[Job], OnLogits], Iterator[Any]], jobs: list[Job]) -> Any:
    """Log-probabilities (response tokens of all jobs, vocabulary), by a scorer's `run`."""
    rows: dict[tuple[int, int], Any] = {}

    def read(logits: Any, owners: Ints, steps: Ints) -> None:
        rows.update(zip(zip(owners, steps, strict=True), logits.float(), strict=True))

    list(run(jobs, read))
    return torch.stack([rows[key] for key in sorted(rows)]).log_softmax(-1)


def pad(rows: Sequence[np.ndarray], device: Any, filler: int = 0, left: bool = False) -> Any:
    """Rows of integers as one tensor. Padding is masked, so it needs no token of its own."""
    table = np.full((len(rows), max(map(len, rows))), filler, dtype=np.int64)
    for line, row in zip(table, rows, strict=True):
        start = len(line) - len(row) if left else 0
        line[start : start + len(row)] = row
    return torch.from_numpy(table).to(device)


def as_inputs(prompts: Sequence[Tokens], device: Any, filler: int = 0) -> dict[str, Any]:
    inputs = dict(prompts[0].media)
    if len(prompts[0].ids):  # a sound has no tokens
        inputs["input_ids"] = pad([prompt.ids for prompt in prompts], device, filler)
        inputs["attention_mask"] = pad([prompt.visible for prompt in prompts], device)
    for name in prompts[0].types:
        rows = [np.pad(p.types[name], (0, len(p.ids) - len(p.types[name]))) for p in prompts]
        inputs[name] = pad(rows, device)
    return inputs
