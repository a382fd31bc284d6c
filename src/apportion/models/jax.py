"""Functions that JAX computes, such as a jitted function or a Flax module."""

from typing import Any

from apportion.data.arrays import Structure
from apportion.models.networks import NetworkAdapter


class JaxAdapter(NetworkAdapter):
    compiles = True  # also without jit, each operation is compiled for its shapes

    def forward(self, arrays: list[Any], structure: Structure) -> Any:
        return self.apply(structure.pack(arrays))
