"""What mixing rows and differentiating a network take, in each library of arrays."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from apportion.data.arrays import library_of
from apportion.estimators.replicates.bits import mix
from apportion.game import Batch
from apportion.models.outputs import namespace_of

Forward: TypeAlias = Callable[[list[Any]], Any]


class Autodiff:
    """A subclass imports its library when it is used, which the user has done before."""

    def is_on_cpu(self, array: Any) -> bool:
        raise NotImplementedError

    def beside(self, array: np.ndarray, like: Any) -> Any:
        """On the device of `like`."""
        raise NotImplementedError

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        raise NotImplementedError

    def mixed(self, array: Any, lines: Batch, owners: Any) -> Any:
        """A line's `row` and `draw` are positions in `array`. `owners` are its cells' players."""
        ours, theirs = self.ends(array, lines)
        present = self.take(self.beside(lines.coalitions, array), owners, 1)
        xp = namespace_of(array)
        return xp.where(xp.reshape(present, ours.shape), ours, theirs)

    def ends(self, array: Any, lines: Batch) -> list[Any]:
        return [self.take(array, self.beside(at, array), 0) for at in (lines.row, lines.draw)]

    def sum_by(self, cells: Any, owners: Any, n: int) -> Any:
        """(rows, n) from `cells` (rows, len(owners))."""
        raise NotImplementedError

    def gradients(
        self, forward: Forward, arrays: list[Any], columns: Sequence[int]
    ) -> tuple[Any, list[list[Any]]]:
        """`forward(arrays)`, and for each of these columns of it, each array's gradient or None."""
        raise NotImplementedError


class _Torch(Autodiff):
    _avoids_cudnn = False

    def is_on_cpu(self, array: Any) -> bool:
        return bool(array.is_cpu)

    def beside(self, array: np.ndarray, like: Any) -> Any:
        import torch

        return torch.from_numpy(array).to(like.device)

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        return array.index_select(axis, indices)

    def mixed(self, array: Any, lines: Batch, owners: Any) -> Any:
        """On a CPU, torch's own operations would take as long as a small network does."""
        import torch

        if not self.is_on_cpu(array):
            return super().mixed(array, lines, owners)
        bits = array.reshape(len(array), -1).view(getattr(torch, f"int{8 * array.itemsize}"))
        cells = mix(bits.numpy(), bits.numpy(), *lines[:3], owners.numpy())
        return torch.from_numpy(cells).view(array.dtype).reshape(-1, *array.shape[1:])

    def sum_by(self, cells: Any, owners: Any, n: int) -> Any:
        cells = cells.float()
        return cells.new_zeros(len(cells), n).index_add_(1, owners, cells)

    def gradients(
        self, forward: Forward, arrays: list[Any], columns: Sequence[int]
    ) -> tuple[Any, list[list[Any]]]:
        import torch

        if not self._avoids_cudnn:
            try:
                return self._gradients(forward, arrays, columns)
            except RuntimeError as error:
                # cuDNN differentiates recurrent layers only in training mode.
                if "cudnn RNN backward" not in str(error):
                    raise
                self._avoids_cudnn = True
        with torch.backends.cudnn.flags(enabled=False):
            return self._gradients(forward, arrays, columns)

    def _gradients(
        self, forward: Forward, arrays: list[Any], columns: Sequence[int]
    ) -> tuple[Any, list[list[Any]]]:
        import torch

        with torch.inference_mode(False), torch.enable_grad():
            leaves = [array.clone().requires_grad_(array.is_floating_point()) for array in arrays]
            # A model may write into its input, which a leaf does not allow.
            scores = forward([leaf.clone() for leaf in leaves])
            moving, found = [leaf for leaf in leaves if leaf.requires_grad], []
            for column in columns:
                own: Any = ()
                if moving and scores.requires_grad:
                    options = {"retain_graph": column != columns[-1], "allow_unused": True}
                    own = torch.autograd.grad(scores[:, column].sum(), moving, **options)
                each = iter(own)
                found.append([next(each, None) if leaf.requires_grad else None for leaf in leaves])
        return scores.detach(), found


class _Jax(Autodiff):
    def is_on_cpu(self, array: Any) -> bool:
        return all(device.platform == "cpu" for device in array.devices())

    def beside(self, array: np.ndarray, like: Any) -> Any:
        return array  # an operation moves it to its other operand

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        return array.take(indices, axis)

    def sum_by(self, cells: Any, owners: Any, n: int) -> Any:
        import jax

        return jax.ops.segment_sum(cells.T.astype(np.float32), owners, n).T

    def gradients(
        self, forward: Forward, arrays: list[Any], columns: Sequence[int]
    ) -> tuple[Any, list[list[Any]]]:
        import jax

        scores, pull_back = jax.vjp(forward, arrays)
        found = (pull_back(jax.numpy.zeros_like(scores).at[:, c].set(1))[0] for c in columns)
        return scores, [[None if g.dtype == jax.dtypes.float0 else g for g in own] for own in found]


class _TensorFlow(Autodiff):
    def is_on_cpu(self, array: Any) -> bool:
        return "CPU" in array.device

    def beside(self, array: np.ndarray, like: Any) -> Any:
        return array

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        import tensorflow as tf  # type: ignore[import-untyped]

        return tf.gather(array, indices, axis=axis)

    def sum_by(self, cells: Any, owners: Any, n: int) -> Any:
        import tensorflow as tf

        by_cell = tf.transpose(tf.cast(cells, tf.float32))
        return tf.transpose(tf.math.unsorted_segment_sum(by_cell, owners, n))

    def gradients(
        self, forward: Forward, arrays: list[Any], columns: Sequence[int]
    ) -> tuple[Any, list[list[Any]]]:
        import tensorflow as tf

        moving = [array for array in arrays if array.dtype.is_floating]
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(moving)
            scores = forward(arrays)
            chosen = [scores[:, column] for column in columns]
        found = (iter(tape.gradient(column, moving)) for column in chosen)
        return scores, [
            [next(own) if a.dtype.is_floating else None for a in arrays] for own in found
        ]


def autodiff_of(array: Any) -> Autodiff | None:
    """None for NumPy's arrays."""
    if type(array).__module__.startswith("tensorflow"):
        return _TensorFlow()
    return {"torch": _Torch(), "jax": _Jax()}.get(library_of(array))
