"""What the adapters of neural networks share: batches, outputs, and a final sigmoid or softmax.

A call has two steps. `inputs` puts a table on the model's device, as one array for each input.
`scores` turns those into an array (rows, outputs) of the same library, and gradients flow through.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from apportion.data.arrays import ArrayContainer, Structure, as_numpy, unpacked
from apportion.data.columns import numbers_of_kind
from apportion.data.table import Table
from apportion.errors import InputError, ModelError, argument
from apportion.models.base import Adapter
from apportion.models.outputs import OutputPath, namespace_of, side_by_side
from apportion.models.plain import ArrayAdapter

# A network's activations are far larger than its input, so one call takes only this many cells,
MOST_CELLS = 1 << 19
# but never fewer rows than this.
LEAST_ROWS = 16
# About the least positive float32.
_TINY = 1e-37
# The scales that need to know whether the outputs are probabilities or logits.
_LINKED_SCALES = ("probability", "log-odds", "loss", "loss-of-mean")

# What an output is: the result of a final activation, or else as it appears to be.
OutputKind = Literal["sigmoid", "softmax", "log_softmax", "logits", "probabilities"]


class FinalLayer(NamedTuple):
    """What computed one of a network's outputs."""

    kind: OutputKind
    # The output's log-odds from before the activation, where rounding has not yet made them equal.
    log_odds: Callable[[], Any] | None = None


class NetworkAdapter(ArrayAdapter):
    """A subclass defines `forward`."""

    is_positional = True
    # Whether it compiles itself for each size of batch, so that few sizes should occur.
    compiles = False
    # The one size of batch that it takes, if it was exported so.
    fixed_rows: int | None = None
    # A limit on a batch that the user has set.
    most_rows: int | None = None
    _kinds: dict[OutputPath, OutputKind]
    _id_columns = 0  # all of a table's columns, if they are ids

    def forward(self, arrays: list[Any], structure: Structure) -> Any:
        """The model's output, as it returns it."""
        raise NotImplementedError

    def predict(self, arrays: list[Any], structure: Structure) -> Any:
        """As `forward`, where no gradient is wanted."""
        return self.forward(arrays, structure)

    def traced(
        self, arrays: list[Any], structure: Structure, with_gradients: bool = False
    ) -> tuple[Any, dict[OutputPath, FinalLayer]]:
        """The output, and the final layers that can be seen."""
        return self.output(arrays, structure, with_gradients), {}

    def output(self, arrays: list[Any], structure: Structure, with_gradients: bool) -> Any:
        return (self.forward if with_gradients else self.predict)(arrays, structure)

    def compiled(self, forward: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """A function of the inputs, in the form that is quickest to differentiate many times."""
        return forward

    def on_device(self, array: Any) -> Any:
        """One input, as the model takes it."""
        return array

    def evaluating(self) -> AbstractContextManager[Any]:
        """The model has no dropout and learns nothing while this lasts."""
        return nullcontext()

    def without_gradients(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def looks_up(self) -> bool:
        """Whether it has an embedding layer."""
        return False

    def category_inputs(self) -> set[int]:
        return set(range(self._id_columns))

    def native(self, table: Table) -> Any:
        return table.native() if isinstance(table.container, ArrayContainer) else table.numbers()

    def inputs(self, table: Table) -> tuple[list[Any], Structure]:
        structure, arrays = unpacked(self.native(table))
        return list(map(self.on_device, arrays)), structure

    def scores(self, method: str, arrays: list[Any], structure: Structure) -> Any:
        return self._scores(method, arrays, structure, with_gradients=True)

    def compute(self, method: str, table: Any) -> Any:
        structure, arrays = unpacked(table)
        with self.evaluating(), self.without_gradients():
            batches = self._batches(arrays)
            parts = [self.batch_scores(method, own, structure)[:count] for own, count in batches]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def batch_scores(self, method: str, arrays: list[Any], structure: Structure) -> np.ndarray:
        """Of one batch on the device, for a caller that is `evaluating` and `without_gradients`."""
        scores = as_numpy(self._scores(method, arrays, structure, with_gradients=False))
        if len(scores) != len(arrays[0]):
            raise ModelError(
                f"{self.name} returned {len(scores)} outputs for {len(arrays[0])} rows. "
                "The first axis of its inputs and of its output must count the rows."
            )
        return scores

    def suited_to(self, sample: Table, scale: object, target: object) -> Adapter:
        suited: Any = super().suited_to(sample, scale, target)
        if sample.container.name != "arrays" and self.looks_up():
            is_whole = numbers_of_kind(sample.columns, "iu").all()
            suited._id_columns = len(sample.columns) if is_whole else 0
        if scale in _LINKED_SCALES:
            suited.guarded(suited._read_final_layers, sample, scale)
        return suited

    def padded_batches(self, rows: int, most: int) -> Iterator[tuple[Any, int]]:
        """Each batch's rows, and the number of them that are not padding."""
        most = min(most, self.most_rows or most)
        for start in range(0, rows, most):
            count = min(most, rows - start)
            padded = max(LEAST_ROWS, 1 << (count - 1).bit_length()) if self.compiles else count
            padded = max(2, padded)  # a model's `squeeze()` would drop an axis of one row
            size = self.fixed_rows or min(padded, most)
            is_whole = size == count
            yield slice(start, start + size) if is_whole else start + np.arange(size) % count, count

    def _batches(self, arrays: list[Any]) -> Iterator[tuple[list[Any], int]]:
        """Batches on the device, each with the number of its rows that are not padding."""
        most = self.fixed_rows or rows_in(arrays, MOST_CELLS)
        for lines, count in self.padded_batches(len(arrays[0]), most):
            yield [self.on_device(array[lines]) for array in arrays], count

    def _scores(
        self, method: str, arrays: list[Any], structure: Structure, with_gradients: bool
    ) -> Any:
        layers: dict[OutputPath, FinalLayer] = {}
        if method == "log-odds" and set(self._kinds.values()) != {"logits"}:
            output, layers = self.traced(arrays, structure, with_gradients)
        else:
            output = self.output(arrays, structure, with_gradients)
        outputs = self.wanted(output)
        if method in ("probability", "log-odds") and hasattr(self, "_kinds"):
            outputs = {
                path: _on_scale(method, array, self._kinds[path], layers.get(path))
                for path, array in outputs.items()
            }
        return side_by_side(list(outputs.values()))

    def _read_final_layers(self, sample: Table, scale: object) -> None:
        structure, arrays = unpacked(self.native(sample))
        with self.evaluating(), self.without_gradients():
            output, layers = self.traced(next(self._batches(arrays))[0], structure)
        wanted = self.wanted(output)
        outputs = {path: as_numpy(array) for path, array in wanted.items()}
        kinds = {p: layers[p].kind if p in layers else _kind_of(a) for p, a in outputs.items()}
        if scale in ("loss", "loss-of-mean"):
            (path, first), *others = outputs.items()
            width = prod(first.shape[1:])
            is_single = kinds[path] in ("softmax", "log_softmax") or (
                kinds[path] == "sigmoid" and width == 1
            )
            if is_single and first.ndim <= 2 and not others:
                self._kinds, self.classes = kinds, tuple(range(max(2, width)))
            return
        logits = [array for path, array in outputs.items() if kinds[path] == "logits"]
        if wide := [a.shape[1:] for a in logits if sum(n > 1 for n in a.shape[1:]) > 1]:
            raise InputError(
                f"{self.name} returns scores of shape {wide[0]} for each row, and it is unclear "
                f"which axis holds the classes. End it with a softmax or a sigmoid, or use "
                f"{argument('scale', 'raw')}."
            )
        links = {"softmax" if prod(array.shape[1:]) > 1 else "sigmoid" for array in logits}
        self._kinds, self.added_link = kinds, " and ".join(sorted(links))
        self.gives_log_odds = all(
            kind == "logits"
            or (path in layers and layers[path].log_odds)
            or (
                kind == "softmax"
                and outputs[path].min() > 0
                and "16" not in str(wanted[path].dtype)
            )
            for path, kind in kinds.items()
        )


def rows_in(arrays: list[Any], cells: int) -> int:
    """The rows of a batch of these inputs with at most so many cells: a power of two."""
    each = sum(prod(array.shape[1:]) for array in arrays)
    return 1 << max(LEAST_ROWS, cells // each).bit_length() - 1


def softmax_log_odds(logits: Any, axis: int) -> Any:
    """Each class against the rest. The largest is summed apart, or it would swallow the others."""
    xp = namespace_of(logits)
    below = logits - xp.amax(logits, axis=axis, keepdims=True)
    ties = xp.sum(xp.where(below == 0, 1, 0), axis=axis, keepdims=True)
    is_top = xp.logical_and(below == 0, ties == 1)
    others = xp.where(is_top, -np.inf, below)
    second = xp.amax(others, axis=axis, keepdims=True)
    beside_top = second + xp.log(xp.sum(xp.exp(others - second), axis=axis, keepdims=True))
    total = xp.sum(xp.exp(below), axis=axis, keepdims=True)
    return below - xp.where(is_top, beside_top, xp.log(total - xp.exp(others)))


def _on_scale(method: str, output: Any, kind: OutputKind, layer: FinalLayer | None) -> Any:
    xp = namespace_of(output)
    if kind == "logits":
        odds = side_by_side([output])
        odds = odds if odds.shape[1] == 1 else softmax_log_odds(odds, 1)
        return odds if method == "log-odds" else xp.exp(-xp.logaddexp(xp.zeros_like(odds), -odds))
    if method == "log-odds":
        if layer and layer.log_odds:
            return layer.log_odds()
        # Where a softmax has rounded one class to 1, the others' small chances still tell its odds.
        return softmax_log_odds(xp.log(xp.where(output > _TINY, output, _TINY)), 1)
    return xp.exp(output) if kind == "log_softmax" else output


def _kind_of(output: np.ndarray) -> OutputKind:
    """For an output whose last layer cannot be seen."""
    if output.min() < 0 or output.max() > 1 + 1e-6:
        return "logits"
    adds_up = output.ndim == 2 and output.shape[1] > 1 and np.allclose(output.sum(1), 1, atol=1e-4)
    return "softmax" if adds_up else "probabilities"
