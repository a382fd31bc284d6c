"""torch modules, called in evaluation mode on their own device."""

import warnings
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from apportion.data.columns import Column
from apportion.data.table import Table
from apportion.models.base import Adapter
from apportion.models.registry import register
from apportion.parallel.threads import Lock

_switching_modes = Lock()


@register(torch.nn.Module)
class TorchAdapter(Adapter):
    is_positional = True

    def native(self, table: Table) -> Any:
        """Whole numbers stay whole for a module that looks them up."""
        looks_up = any(
            type(module).__name__.startswith("Embedding") for module in self.subject.modules()
        )
        whole = all(column.storage.kind in "iu" for column in table.columns)
        numbers = table.numbers()
        return Column(0, np.dtype(np.int64)).stored(numbers) if looks_up and whole else numbers

    def compute(self, method: str, table: Any) -> Any:
        # Dropout and batch statistics would make the payoffs random. The modes are put back, and
        # meanwhile no other thread may take the module to be in evaluation mode for good.
        with _switching_modes:
            if training := [module for module in self.subject.modules() if module.training]:
                try:
                    for module in training:
                        module.training = False
                    return self._forward(table)
                finally:
                    for module in training:
                        module.training = True
        return self._forward(table)

    def _forward(self, table: np.ndarray) -> Any:
        # Counters and seeds are stored as integers, and say nothing of the input's type.
        stored = chain(self.subject.parameters(), self.subject.buffers())
        like = next(filter(torch.is_floating_point, stored), torch.empty(0))
        dtype = like.dtype if table.dtype.kind == "f" else None
        with torch.no_grad():
            batch = torch.tensor(table, dtype=dtype, device=like.device)
            return self.subject(batch).cpu().double().numpy()


def load(path: Path) -> Any:
    """A whole module, or TorchScript."""
    warnings.filterwarnings("ignore", ".*looks like a TorchScript archive")
    return torch.load(path, map_location="cpu", weights_only=False)
