"""Plain batches, one sequence to a row: the route for every model that cannot be packed."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from apportion.game import Ints
from apportion.prompts.local.encoding import Tokens
from apportion.prompts.local.memory import Room
from apportion.prompts.local.network import logits_at, steady_length, takes


class Job(NamedTuple):
    """A response to score after a prompt."""

    prompt: Tokens
    response: Ints

    @property
    def length(self) -> int:
        return len(self.prompt.ids) + len(self.response) - 1

    def sequence(self) -> Tokens:
        """What a causal model reads. The last token of the response predicts nothing."""
        (ids, visible), read = self.prompt, self.response[:-1]
        return Tokens(np.append(ids, read), np.append(visible, np.ones(len(read), dtype=bool)))


# Receives logits (k, vocabulary), and for each row its job and the response token that it predicts.
Reader: TypeAlias = Callable[[Any, Ints, Ints], None]


class PaddedScorer:
    def __init__(self, model: Any) -> None:
        self._model, self._room = model, Room(model, on_cpu=1024, on_gpu=16384)

    def run(self, jobs: Sequence[Job], read: Reader) -> Iterator[list[int]]:
        """Hand `read` the logits of every response token. Yields the jobs as they finish."""
        model = self._model
        forward = _encoder_decoder_logits if model.config.is_encoder_decoder else _causal_logits

        def work(batch: list[int]) -> bool:
            sizes = [len(jobs[i].response) for i in batch]
            steps = np.concatenate([np.arange(size) for size in sizes])
            rows = np.repeat(np.arange(len(batch)), sizes)
            read(
                forward(model, [jobs[i] for i in batch], rows, steps), np.array(batch)[rows], steps
            )
            return True

        lengths, steady = [job.length for job in jobs], steady_length(model)
        for batch, _ in self._room.batches(lengths, work, lambda length: length <= steady):
            yield batch


def distributions(run: Callable[[list[Job], Reader], Iterator[Any]], jobs: list[Job]) -> Any:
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
    return {
        "input_ids": pad([prompt.ids for prompt in prompts], device, filler),
        "attention_mask": pad([prompt.visible for prompt in prompts], device),
    }


def decoder_start(model: Any) -> list[int]:
    """What a decoder reads before the response: its start token and, for BART, a forced one."""
    settings = model.generation_config
    start = settings.decoder_start_token_id
    tokens = settings.bos_token_id if start is None else start, settings.forced_bos_token_id
    return [token for token in tokens if token is not None]


def _causal_logits(model: Any, jobs: Sequence[Job], rows: Ints, steps: Ints) -> Any:
    sequences = [job.sequence() for job in jobs]
    inputs = as_inputs(sequences, model.device)
    if takes(model, "position_ids"):
        inputs["position_ids"] = pad([np.arange(job.length) for job in jobs], model.device)
    # The first token is predicted from the last one of the prompt that is not masked.
    pairs = zip(sequences, jobs, strict=True)
    columns = np.concatenate([np.flatnonzero(s.visible)[-len(job.response) :] for s, job in pairs])
    wanted, which = np.unique(columns, return_inverse=True)
    wanted = torch.from_numpy(wanted).to(model.device)
    return logits_at(model, wanted, **inputs, use_cache=False)[rows, which]


def _encoder_decoder_logits(model: Any, jobs: Sequence[Job], rows: Ints, steps: Ints) -> Any:
    start = decoder_start(model)
    written = pad([np.append(start, job.response[:-1]) for job in jobs], model.device)
    inputs = as_inputs([job.prompt for job in jobs], model.device)
    logits = model(**inputs, decoder_input_ids=written, use_cache=False).logits
    return logits[rows, steps + len(start) - 1]
