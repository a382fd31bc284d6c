"""Functions that JAX computes, such as a jitted function or a Flax module."""

from typing import Any

import jax

from apportion.data.arrays import Structure
from apportion.data.table import Table
from apportion.models.networks import NetworkAdapter


class JaxAdapter(NetworkAdapter):
    compiles = True  # also without jit, each operation is compiled for its shapes

    def inputs(self, table: Table) -> tuple[list[Any], Structure]:
        arrays, structure = super().inputs(table)
        return list(map(jax.numpy.asarray, arrays)), structure

    def forward(self, arrays: list[Any], structure: Structure) -> Any:
        return self.apply(structure.pack(arrays))
