"""Arrays and tensors of any shape, and tuples or dicts of them, as a table of their cells.

The first axis of each array counts the rows. The columns are the cells of one row in C order, one
input after another.
"""

import sys
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, chain
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from apportion.data.cells import MOST_CELLS
from apportion.data.columns import EXACT_INTEGERS, Column, Numbered, level_numbers, look_up
from apportion.errors import InputError
from apportion.game import Floats, Ints, Label, as_label

Shape = tuple[int, ...]
_KINDS: dict[str, Any] = {"tuple": tuple, "list": list}


class Structure(NamedTuple):
    """How a model's inputs are held together."""

    kind: Literal["array", "tuple", "list", "dict"] = "array"
    keys: tuple[Label, ...] = (0,)

    def pack(self, arrays: Sequence[Any]) -> Any:
        if self.kind == "dict":
            return dict(zip(self.keys, arrays, strict=True))
        if isinstance(self.keys[0], str):
            return _named_tuple(self.keys)(*arrays)
        return arrays[0] if self.kind == "array" else _KINDS[self.kind](arrays)


@cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Inputs", fields)


class ArrayType(NamedTuple):
    """One input, but for its rows."""

    shape: Shape
    storage: np.dtype
    library: str
    dtype: Any = None  # the library's own
    device: Any = None

    def restored(self, array: np.ndarray) -> Any:
        """In the library, type and place that the input came in."""
        dtype = self.dtype if array.dtype == self.storage else None
        if self.library == "torch":
            import torch

            # Fractions of whole numbers take the type that torch's own division gives.
            return torch.as_tensor(array, dtype=dtype or torch.float32, device=self.device)
        if self.library == "jax":
            import jax

            return jax.numpy.asarray(array, dtype, device=self.device)
        return array


@dataclass(frozen=True)
class ArrayContainer:
    structure: Structure
    inputs: tuple[ArrayType, ...]
    name = "arrays"
    named = False

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(own.shape for own in self.inputs)

    @property
    def is_table(self) -> bool:
        """Whether it is one tensor of rows and columns."""
        return self.structure.kind == "array" and len(self.shapes[0]) == 1

    @property
    def ids(self) -> Ints:
        """The cells of int32 and int64 inputs. Narrower integers are pixels or samples."""
        is_id = [own.storage.kind in "iu" and own.storage.itemsize > 2 for own in self.inputs]
        return np.flatnonzero(np.repeat(is_id, list(map(prod, self.shapes))))

    def read(self, matrix: Floats) -> tuple[Sequence[Column], Floats]:
        runs = [Numbered(prod(own.shape), own.storage) for own in self.inputs]
        return (runs[0] if len(runs) == 1 else NumberedRuns.of(runs)), matrix

    def build(self, columns: Sequence[Column], matrix: Floats) -> Any:
        if not isinstance(columns, Numbered):
            matrix = matrix.copy()
            for i in (i for i, column in enumerate(columns) if column.levels is not None):
                matrix[:, i] = look_up(matrix[:, i], level_numbers(columns[i]))
        parts = zip(self.inputs, split_cells(matrix, self.shapes), strict=True)
        return self.structure.pack([t.restored(Column(0, t.storage).stored(a)) for t, a in parts])


@dataclass(frozen=True)
class NumberedRuns(Numbered):
    """The cells of several arrays, each with its own dtype."""

    runs: tuple[Numbered, ...]

    @classmethod
    def of(cls, runs: list[Numbered]) -> "NumberedRuns":
        return cls(sum(map(len, runs)), np.dtype(np.float64), tuple(runs))

    def __getitem__(self, position: Any) -> Any:
        position = range(self.width)[position]
        ends = zip(self.runs, accumulate(map(len, self.runs)), strict=True)
        return Column(position, next(run.storage for run, end in ends if position < end))

    def __iter__(self) -> Iterator[Column]:
        storages = chain.from_iterable([run.storage] * len(run) for run in self.runs)
        return map(Column, range(self.width), storages)

    def of_kind(self, kinds: str) -> np.ndarray:
        return np.concatenate([run.of_kind(kinds) for run in self.runs])


def split_cells(matrix: Any, shapes: Sequence[Shape]) -> list[Any]:
    """An array or tensor (rows, cells, ...) as one (rows, *shape, ...) for each input."""
    ends = accumulate(map(prod, shapes))
    return [
        matrix[:, end - prod(shape) : end].reshape(len(matrix), *shape, *matrix.shape[2:])
        for shape, end in zip(shapes, ends, strict=True)
    ]


def unpacked(inputs: Any) -> tuple[Structure, list[Any]]:
    if isinstance(inputs, Mapping):
        return Structure("dict", tuple(map(as_label, inputs))), list(inputs.values())
    if isinstance(inputs, tuple | list) and inputs:
        # A list of vectors is the rows of a table.
        axes = [getattr(item, "ndim", 0) for item in inputs]
        if max(axes) > 1 or (min(axes) > 0 and isinstance(inputs, tuple)):
            kind: Any = "tuple" if isinstance(inputs, tuple) else "list"
            keys = getattr(inputs, "_fields", range(len(inputs)))
            return Structure(kind, tuple(keys)), list(inputs)
    return Structure(), [inputs]


def with_row_axis(inputs: Any, container: object) -> Any:
    """One image or series, or one of each input, becomes a batch like the container's rows."""
    if not isinstance(container, ArrayContainer):
        return inputs
    structure, arrays = unpacked(inputs)
    shapes = dict(zip(container.structure.keys, container.shapes, strict=True))
    given = (a.shape if hasattr(a, "reshape") else None for a in arrays)
    is_one_row = shapes == dict(zip(structure.keys, given, strict=True))
    return structure.pack([array[None] for array in arrays]) if is_one_row else inputs


def library_of(array: Any) -> str:
    for library, name in (("torch", "Tensor"), ("jax", "Array")):
        if isinstance(array, getattr(sys.modules.get(library), name, ())):
            return library
    return "numpy"


def as_numpy(array: Any) -> np.ndarray:
    """From any device. Floats that NumPy lacks, such as bfloat16, become float32."""
    if library_of(array) == "torch":
        array = array.detach().cpu()
        if array.is_floating_point() and array.itemsize < 4:
            array = array.float()
        return array.numpy(force=True)
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def without_tensors(inputs: Any) -> Any:
    structure, arrays = unpacked(inputs)
    return structure.pack([a if library_of(a) == "numpy" else as_numpy(a) for a in arrays])


def is_arrays(inputs: Any) -> bool:
    """Whether they are more than a table: tensors, several arrays, or one of over two axes."""
    is_several = unpacked(inputs)[0].kind != "array"
    return is_several or library_of(inputs) != "numpy" or len(getattr(inputs, "shape", ())) > 2


def flattened(inputs: Any) -> tuple[ArrayContainer, Floats]:
    """Their types, and a copy of their cells (rows, cells). A lone vector is one row."""
    structure, given = unpacked(inputs)
    if structure.kind == "array" and np.ndim(inputs) == 1:
        given = [inputs[None]]
    names = ["The input"] if structure.kind == "array" else map("Input {!r}".format, structure.keys)
    arrays = list(map(_checked, given, names))
    if len(counts := {len(array) for array in arrays}) != 1:
        raise InputError(
            f"The inputs have the shapes {[array.shape for array in arrays]}. The first axis of "
            "each counts the rows, so it must have one length. For rows, stack them in one array."
        )
    if (size := sum(array.size for array in arrays)) > MOST_CELLS:
        raise InputError(
            f"The arrays have {size:,} cells, and the limit is {MOST_CELLS:,}. Pass fewer rows."
        )
    rows = counts.pop()
    parts = [array.reshape(rows, prod(array.shape[1:])) for array in arrays]
    container = ArrayContainer(structure, tuple(map(_type_of, given, arrays)))
    return container, np.concatenate(parts, axis=1, dtype=np.float64)


def _checked(given: Any, name: str) -> np.ndarray:
    array = as_numpy(given)
    if array.dtype.kind not in "biuf" or not array.ndim or isinstance(given, np.ma.MaskedArray):
        raise InputError(
            f"{name} must be a plain array of real numbers whose first axis counts the rows, not "
            f"{type(given).__name__} of dtype {array.dtype} and shape {array.shape}. Pass "
            "columns of text or categories as a DataFrame, and set other arguments in a function "
            "that calls the model."
        )
    is_wide = array.dtype.kind in "iu" and array.itemsize == 8 and array.size
    if is_wide and max(int(array.max()), -int(array.min())) >= EXACT_INTEGERS:
        raise InputError(
            f"{name} holds integers of 2**53 or more. Pass their positions in a list of them, and "
            "look them up in a function that calls the model."
        )
    return array


def _type_of(given: Any, array: np.ndarray) -> ArrayType:
    library = library_of(given)
    if library == "numpy":
        return ArrayType(array.shape[1:], array.dtype, library)
    # JAX's devices cannot be pickled, and it moves an array to the parameters' device by itself.
    device = given.device if library == "torch" else None
    return ArrayType(array.shape[1:], array.dtype, library, given.dtype, device)
