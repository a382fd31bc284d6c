"""Mixtures of a few rows, which are made on a network's device, and its gradients at them."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from apportion.data.arrays import as_numpy
from apportion.data.table import Table
from apportion.errors import ModelError
from apportion.game import Flags, Floats, Ints
from apportion.models.autodiff import autodiff_of
from apportion.models.networks import NetworkAdapter, rows_in
from apportion.models.outputs import namespace_of, side_by_side

# The cells and the rows of a batch. A CPU is fastest while the activations fit in its cache.
_CPU_BATCH, _ACCELERATOR_BATCH = (1 << 17, 1 << 10), (1 << 23, 1 << 13)


class Mixtures(NamedTuple):
    """Each takes its present players' cells from one row, and the others from another."""

    ours: Ints
    theirs: Ints
    present: Flags  # (k, n)


class DeviceMixer:
    """Only the rows themselves and the coalitions are sent to the device."""

    def __init__(self, model: NetworkAdapter, method: str, rows: Table, owners: Ints, n: int):
        """`owners` holds the player of each of the table's columns."""
        self._model, self._method, self._n = model, method, n
        if model.compiles:
            rows = rows.part(np.arange(1 << (len(rows) - 1).bit_length()) % len(rows))
        self._arrays, self._structure = model.inputs(rows)
        library, first = autodiff_of(self._arrays[0]), self._arrays[0]
        if library is None:
            raise ModelError(f"{model.name} takes NumPy's arrays, which have no device.")
        cells, most = _CPU_BATCH if library.is_on_cpu(first) else _ACCELERATOR_BATCH
        self._library, self._most_rows = library, min(rows_in(self._arrays, cells), most)
        self._beside = partial(library.beside, like=first)
        ends = np.cumsum([prod(array.shape[1:]) for array in self._arrays])
        is_by_cell = len(ends) == 1 and np.array_equal(owners, np.arange(n))
        self._owners = (
            [None] if is_by_cell else list(map(self._beside, np.split(owners, ends[:-1])))
        )

    def scores(self, mixtures: Mixtures) -> Floats:
        """(k, width) as `Adapter.call` gives them."""
        model, parts = self._model, []
        with model.evaluating(), model.without_gradients():
            for mixed, _, count in self._batches(mixtures, self._most_rows):
                parts.append(model.batch_scores(self._method, mixed, self._structure)[:count])
        return np.concatenate(parts)

    def changes(self, mixtures: Mixtures, columns: Sequence[int]) -> tuple[Floats, np.ndarray]:
        """The model's scores (k, width), and (k, n, columns) what each player adds to first order.

        That is the gradient, times the step from the other row to ours, over the player's cells.
        """
        forward = partial(self._model.scores, self._method, structure=self._structure)
        scores, start = [], 0
        changes = np.zeros((len(mixtures.ours), self._n, len(columns)), np.float32)
        with self._model.evaluating():
            # A backward pass keeps every layer's activations.
            for mixed, ends, count in self._batches(mixtures, self._most_rows // 2):
                output, gradients = self._library.gradients(forward, mixed, columns)
                scores.append(as_numpy(output)[:count])
                for column, by_input in enumerate(gradients):
                    for part in self._by_player(by_input, ends):
                        changes[start : start + count, :, column] += part[:count]
                start += count
        return np.concatenate(scores), changes

    def _by_player(self, gradients: list[Any], ends: list[tuple[Any, Any]]) -> Iterator[np.ndarray]:
        for gradient, (ours, theirs), owners in zip(gradients, ends, self._owners, strict=True):
            if gradient is not None:
                cells = side_by_side([gradient * (ours - theirs)])
                yield as_numpy(
                    cells if owners is None else self._library.sum_by(cells, owners, self._n)
                )

    def _batches(
        self, mixtures: Mixtures, most: int
    ) -> Iterator[tuple[list[Any], list[tuple[Any, Any]], int]]:
        """The mixed inputs, the two rows that each is made of, and the count without padding."""
        library = self._library
        for lines, count in self._model.padded_batches(len(mixtures.ours), most):
            ours, theirs, present = (self._beside(array[lines]) for array in mixtures)
            ends = [(library.take(a, ours, 0), library.take(a, theirs, 0)) for a in self._arrays]
            mixed = []
            for (one, other), owners in zip(ends, self._owners, strict=True):
                mask = present if owners is None else library.take(present, owners, 1)
                mask = namespace_of(one).reshape(mask, one.shape)
                mixed.append(library.where(mask, one, other))
            yield mixed, ends, count
