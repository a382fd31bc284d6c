"""A model's output of any shape, or a tuple or dict of them, as numbered and named columns."""

import sys
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from apportion.data.arrays import Shape, library_of
from apportion.errors import InputError, ModelError, argument, listing
from apportion.game import Label, as_label

# The keys and positions that lead to an array within an output, and then to some of its cells.
OutputPath = tuple[Any, ...]


class OutputShapes(NamedTuple):
    """The arrays that a model returns for one row. Their cells in C order are the columns."""

    shapes: dict[OutputPath, Shape]

    @classmethod
    def of(cls, arrays: dict[OutputPath, Any]) -> Self | None:
        """None for what every model may return: one array (rows,) or (rows, outputs)."""
        shapes = {path: tuple(array.shape[1:]) for path, array in arrays.items()}
        is_plain = list(shapes) == [()] and (len(shapes[()]) < 2 or prod(shapes[()]) == 1)
        return None if is_plain else cls(shapes)

    def chosen(self, target: object) -> dict[int, Label]:
        """The columns that `target` picks, with their names."""
        wanted, start = _path_of(target), 0
        found: dict[int, Label] = {}
        if len(self.shapes) == 1 and not _leads_to(wanted, only := next(iter(self.shapes))):
            wanted = only + wanted
        for path, shape in self.shapes.items():
            if _leads_to(wanted, path):
                index = wanted[len(path) :]
                is_inside = (
                    isinstance(i, slice) or i in range(-n, n)
                    for i, n in zip(index, shape, strict=False)
                )
                if len(index) > len(shape) or not all(is_inside):
                    raise InputError(
                        f"The target {target!r} is outside the model's output, which has shape "
                        f"{shape} for each row."
                    )
                index = tuple(i if isinstance(i, slice) else int(i) for i in index)
                cells = np.ravel(np.arange(prod(shape)).reshape(shape)[index])
                found |= {start + cell: _name(path, shape, cell) for cell in cells.tolist()}
            start += prod(shape)
        return found


def arrays_in(output: Any, path: OutputPath = ()) -> dict[OutputPath, Any]:
    """The arrays within tuples, lists, dicts and dataclasses. All else is left out."""
    if hasattr(output, "shape"):
        return {path: output} if len(output.shape) else {}
    if is_dataclass(output) and not isinstance(output, Mapping):
        output = {field.name: getattr(output, field.name) for field in fields(output)}
    if not isinstance(output, Mapping | tuple | list):
        return {}
    keys = output if isinstance(output, Mapping) else range(len(output))
    names = getattr(output, "_fields", keys)
    inner = (arrays_in(output[k], (*path, as_label(n))) for k, n in zip(keys, names, strict=True))
    return {own: array for arrays in inner for own, array in arrays.items()}


def wanted_arrays(output: Any, target: object) -> dict[OutputPath, Any]:
    """Those that `target` reads. The others need not have an axis of rows."""
    arrays = arrays_in(output)
    if not arrays:
        raise ModelError(f"The model returned {output!r:.80}, which holds no array of outputs.")
    if len(arrays) == 1:
        return arrays
    paths = list(map(_path_of, each_target(target).values()))
    names = [path[0] if len(path) == 1 else path for path in arrays]
    if not all(any(_leads_to(own, path) for path in arrays) for own in paths):
        raise InputError(f"The target is {target!r}, but the model's outputs are {listing(names)}.")
    wanted = {p: array for p, array in arrays.items() if any(_leads_to(own, p) for own in paths)}
    if len({array.shape[0] for array in wanted.values()}) > 1:
        raise ModelError(
            f"The model's outputs {listing(names)} do not all have a first axis of rows. Pick "
            f"one that does, as with {argument('target', names[0])}."
        )
    return wanted


def picks_several(target: object) -> bool:
    return isinstance(target, list | range | Mapping) or getattr(target, "ndim", 0) == 1


def each_target(target: Any) -> dict[Any, Any]:
    """A list picks several outputs, and a dict names them too."""
    if isinstance(target, Mapping):
        return dict(target)
    if getattr(target, "ndim", 0) == 1:  # such as each row's predicted class, so some may repeat
        target = list(dict.fromkeys(target.tolist()))
    return dict(enumerate(target if picks_several(target) else [target]))


def side_by_side(arrays: list[Any]) -> Any:
    """(rows, cells), in the arrays' own library."""
    xp = namespace_of(arrays[0])
    flat = [xp.reshape(array, (array.shape[0], prod(array.shape[1:]))) for array in arrays]
    return flat[0] if len(flat) == 1 else xp.concatenate(flat, axis=1)


def namespace_of(array: Any) -> Any:
    """A module of NumPy's functions for this array, through which gradients flow."""
    if type(array).__module__.startswith("tensorflow") and "keras" in sys.modules:
        return sys.modules["keras"].ops
    library = library_of(array)
    return sys.modules["jax.numpy" if library == "jax" else library]


def _path_of(target: object) -> OutputPath:
    return () if target is None else target if isinstance(target, tuple) else (target,)


def _leads_to(wanted: OutputPath, path: OutputPath) -> bool:
    return all(ours == theirs for ours, theirs in zip(wanted, path, strict=False))


def _name(path: OutputPath, shape: Shape, cell: int) -> Label:
    index = np.unravel_index(cell, shape) if shape else ()
    parts = [*path, *(int(i) for i, length in zip(index, shape, strict=True) if length > 1)]
    if len(parts) == 1:
        return as_label(parts[0])
    head, *rest = parts if parts and isinstance(parts[0], str) else ["", *parts]
    return f"{head}[{', '.join(map(str, rest))}]"
