"""Mixtures of a few rows, which are made on a network's device, and its gradients at them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from operator import sub
from typing import Any, TypeVar

import numpy as np

from apportion.data.arrays import as_numpy
from apportion.data.table import Table
from apportion.errors import ModelError
from apportion.game import Batch, Floats, Ints
from apportion.models.autodiff import autodiff_of
from apportion.models.networks import NetworkAdapter, rows_in
from apportion.models.outputs import side_by_side

R = TypeVar("R")

# The cells and the rows of a batch. A CPU is fastest while the activations fit in its cache.
_CPU_BATCH, _ACCELERATOR_BATCH = (1 << 17, 1 << 10), (1 << 23, 1 << 13)
# How torch, and JAX or TensorFlow, say that a device is full.
_OUT_OF_MEMORY = re.compile("out of memory|resource_?exhausted", re.IGNORECASE)


class DeviceMixer:
    """Only the rows themselves and the coalitions are sent to the device.

    A batch's `row` and `draw` are both positions among those rows.
    """

    def __init__(self, model: NetworkAdapter, method: str, rows: Table, owners: Ints, n: int):
        """`owners` holds the player of each of the table's columns."""
        self._model, self._method, self._n = model, method, n
        if model.compiles:
            rows = rows.part(np.arange(1 << (len(rows) - 1).bit_length()) % len(rows))
        self._arrays, self._structure = model.inputs(rows)
        self._forward = model.compiled(partial(model.scores, method, structure=self._structure))
        library, first = autodiff_of(self._arrays[0]), self._arrays[0]
        if library is None:
            raise ModelError(f"{model.name} takes NumPy's arrays, which have no device.")
        cells, most = _CPU_BATCH if library.is_on_cpu(first) else _ACCELERATOR_BATCH
        self._library, self._most_rows = library, min(rows_in(self._arrays, cells), most)
        ends = np.cumsum([prod(array.shape[1:]) for array in self._arrays])
        self._is_by_cell = len(ends) == 1 and np.array_equal(owners, np.arange(n))
        self._owners = [library.beside(own, first) for own in np.split(owners, ends[:-1])]

    def scores(self, batch: Batch) -> Floats:
        """(k, width) as `Adapter.call` gives them."""
        return self._in_memory(partial(self._scores, batch))

    def changes(self, batch: Batch, columns: Sequence[int]) -> tuple[Floats, np.ndarray]:
        """The model's scores (k, width), and (k, n, columns) what each player adds to first order.

        That is the gradient, times the step from the other row to ours, over the player's cells.
        """
        return self._in_memory(partial(self._changes, batch, columns))

    def _in_memory(self, work: Callable[[], R]) -> R:
        """The size of a network's activations is unknown until they fail to fit."""
        while True:
            try:
                return work()
            except Exception as error:
                said = f"{type(error).__name__} {error}"
                if self._most_rows == 1 or not _OUT_OF_MEMORY.search(said):
                    raise
            self._most_rows //= 2

    def _scores(self, batch: Batch) -> Floats:
        model, parts = self._model, []
        with model.evaluating(), model.without_gradients():
            for mixed, _, count in self._batches(batch, self._most_rows):
                parts.append(model.batch_scores(self._method, mixed, self._structure)[:count])
        return np.concatenate(parts)

    def _changes(self, batch: Batch, columns: Sequence[int]) -> tuple[Floats, np.ndarray]:
        scores, start = [], 0
        changes = np.zeros((len(batch.row), self._n, len(columns)), np.float32)
        with self._model.evaluating():
            # A backward pass keeps every layer's activations.
            for mixed, lines, count in self._batches(batch, max(1, self._most_rows // 2)):
                output, gradients = self._library.gradients(self._forward, mixed, columns)
                scores.append(as_numpy(output)[:count])
                for column, part in self._by_player(gradients, lines):
                    changes[start : start + count, :, column] += part[:count]
                start += count
        return np.concatenate(scores), changes

    def _by_player(
        self, gradients: list[list[Any]], lines: Batch
    ) -> Iterator[tuple[int, np.ndarray]]:
        """What each input adds to each column."""
        library = self._library
        for array, owners, *own in zip(self._arrays, self._owners, *gradients, strict=True):
            moving = {column: g for column, g in enumerate(own) if g is not None}
            step = sub(*library.ends(array, lines)) if moving else None
            for column, gradient in moving.items():
                cells = side_by_side([gradient * step])
                sums = cells if self._is_by_cell else library.sum_by(cells, owners, self._n)
                yield column, as_numpy(sums)

    def _batches(self, batch: Batch, most: int) -> Iterator[tuple[list[Any], Batch, int]]:
        """The mixed inputs, their lines, and the count without padding."""
        for positions, count in self._model.padded_batches(len(batch.row), most):
            lines, inputs = batch.take(positions), zip(self._arrays, self._owners, strict=True)
            yield [self._library.mixed(array, lines, own) for array, own in inputs], lines, count
