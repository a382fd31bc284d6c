"""How many tokens go through the model at once."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf
from typing import Any, TypeVar

import psutil
import torch

from apportion.errors import ModelError, argument
from apportion.prompts.local.network import device_of

T = TypeVar("T")


class BatchSizer:
    """A number of tokens that starts from the free memory, and halves whenever that runs out."""

    def __init__(self, model: Any, on_cpu: int, on_gpu: int, batched: bool = True) -> None:
        config = model.config.get_text_config()
        width, layers = (
            getattr(config, "hidden_size", 1024),
            getattr(config, "num_hidden_layers", 1),
        )
        # Three copies of the logits, one layer's activations, and all keys and values.
        token_bytes = 4 * (3 * config.vocab_size + (32 + 2 * layers) * width)
        most = on_cpu if device_of(model).type == "cpu" else on_gpu
        self.tokens = max(1, min(most, free_bytes(device_of(model)) // 2 // token_bytes * batched))

    def attempt(self, work: Callable[[], T], tokens: int, divisible: bool) -> T | None:
        """The result of `work` on that many tokens, or None if it must be tried with fewer."""
        try:
            # Inference mode would leave the user's model with buffers that cannot be trained.
            with torch.no_grad():
                return work()
        except (MemoryError, RuntimeError) as error:
            exhausted = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if not (exhausted or "allocate memory" in str(error) or "out of memory" in str(error)):
                raise
            if not divisible:
                raise ModelError(
                    "Memory ran out even for the smallest batch. Free some, shorten the prompt, "
                    "or use a smaller model. A run with "
                    f"{argument('archive', python='an archive')} resumes where it stopped."
                ) from error
        # Outside the handler, whose traceback holds the failed pass's tensors.
        torch.cuda.empty_cache()
        self.tokens = max(1, tokens // 2)
        return None

    def batches(
        self,
        lengths: Sequence[int],
        work: Callable[[list[int]], T],
        longest_padded: float = inf,
    ) -> Iterator[tuple[list[int], T]]:
        """Run `work` on batches of positions, longest first.

        Sequences of unequal length share a batch only up to the length `longest_padded`.
        """
        order = sorted(range(len(lengths)), key=lambda place: -lengths[place])
        while order:
            longest = lengths[order[0]]
            least = 0.75 * longest if longest <= longest_padded else longest
            batch = [i for i in order[: max(1, self.tokens // longest)] if lengths[i] >= least]
            result = self.attempt(partial(work, batch), len(batch) * longest, len(batch) > 1)
            if result is not None:
                order = order[len(batch) :]
                yield batch, result


def free_bytes(device: Any) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle
