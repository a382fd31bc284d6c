"""A matrix of floats that is dense or sparse, and the few operations that must take both."""

from collections.abc import Callable, Sequence
from operator import call
from typing import Any, TypeAlias, TypeVar

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from apportion.core.manifest import fingerprint
from apportion.errors import InputError
from apportion.game import BATCH_CELLS, Floats, Ints
from apportion.parallel.threads import in_threads

# An array, or a CSR array with sorted, distinct entries.
Cells: TypeAlias = Any
R = TypeVar("R")

# Most cells that are held dense: 4 GB.
MOST_CELLS = 1 << 29
# Most rows in one call to a model.
BATCH_ROWS = 1 << 15
# A pass over fewer cells ends before threads have started.
THREADED_CELLS = 1 << 19
_PIECE_CELLS = 1 << 17
# A sparse matrix of up to this many cells is hashed, averaged and stored like a dense one.
_FEW_CELLS = 1 << 22


def is_sparse(cells: Cells) -> bool:
    return not isinstance(cells, np.ndarray)


def stays_sparse(cells: Cells) -> bool:
    """Whether only its stored entries go into fingerprints and archives."""
    return is_sparse(cells) and cells.shape[0] * cells.shape[1] > _FEW_CELLS


def dense(cells: Cells) -> Floats:
    if not is_sparse(cells):
        return cells
    rows, width = cells.shape
    if rows * width > MOST_CELLS:
        raise InputError(
            f"This needs a sparse table of {rows:,} x {width:,} cells in dense form, and the limit "
            f"is {MOST_CELLS:,}. Pass fewer rows. Only trees and linear models on their raw scale "
            "are explained without that."
        )
    return filled(cells, 0.0)


def filled(cells: csr_array, absent: float) -> Floats:
    """Entries are assigned and not added, so that -0.0 keeps its sign."""
    matrix = np.full(cells.shape, absent) if absent else np.zeros(cells.shape)
    matrix[entry_rows(cells), cells.indices] = cells.data
    return matrix


def entry_rows(cells: csr_array) -> Ints:
    return np.arange(cells.shape[0]).repeat(np.diff(cells.indptr))


def canonical(table: Any) -> csr_array:
    """A copy of any sparse table. Its stored zeros are kept."""
    cells = csr_array(table, copy=True)
    cells.sum_duplicates()
    cells.data = cells.data.astype(np.float64, copy=False)
    return cells


def cells_per_row(cells: Cells) -> int:
    return max(1, cells.nnz // max(1, cells.shape[0]) if is_sparse(cells) else cells.shape[1])


def batch_rows(width: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_CELLS // max(1, width)))


def row_batches(rows: int, width: int, first: int = 0) -> list[slice]:
    """Batches small enough to stay in cache, for rows that each store `width` cells."""
    step = batch_rows(width)
    return [slice(start, start + step) for start in range(first, rows, step)]


def over_rows(task: Callable[[slice], R], rows: int, width: int) -> list[R]:
    """`task` of each piece of some rows, on all threads where there are enough to pay for them."""
    step = max(1, _PIECE_CELLS // max(1, width))
    pieces = [slice(start, start + step) for start in range(0, rows, step)]
    return in_threads(task, pieces) if rows * width >= THREADED_CELLS else list(map(task, pieces))


def copied(array: np.ndarray) -> Floats:
    """As floats, row after row. A piece at a time, since a frame's columns lie far apart."""
    matrix = np.empty(array.shape)
    over_rows(lambda span: np.copyto(matrix[span], array[span]), *array.shape)
    return matrix


def stacked(parts: Sequence[Cells]) -> Cells:
    if len(parts) == 1:
        return parts[0]
    if all(map(is_sparse, parts)):
        return vstack(parts, format="csr")
    return np.vstack([dense(part) for part in parts])


def side_by_side(parts: Sequence[Cells]) -> Cells:
    if any(map(is_sparse, parts)):
        return hstack(list(map(csr_array, parts)), format="csr")
    return np.hstack(parts)


def mixed(ours: Cells, theirs: Cells, coins: np.ndarray, owners: Ints) -> Cells:
    """Each cell from `ours` if its owner's bit is set in its row of `coins`, else from `theirs`."""
    if not (is_sparse(ours) and is_sparse(theirs)):
        present = np.unpackbits(coins, axis=1, bitorder="little").take(owners, axis=1)
        # On the numbers' bits: np.where branches on each coin, and takes several times as long.
        others = dense(theirs).view(np.int64)
        bits = dense(ours).view(np.int64) ^ others
        bits *= present
        bits ^= others
        return bits.view(np.float64)
    parts = []
    for side, cells in enumerate((theirs, ours)):
        row, owner = entry_rows(cells), owners[cells.indices]
        kept = coins[row, owner >> 3] >> (owner & 7) & 1 == side
        parts.append((cells.data[kept], row[kept], cells.indices[kept]))
    data, row, column = map(np.concatenate, zip(*parts, strict=True))
    index = ours.indices.dtype  # some models refuse wider indices than they were given
    return csr_array((data, (row.astype(index), column.astype(index))), ours.shape)


def alike(one: Cells, other: Cells) -> bool:
    """Equal but for rounding, with missing values in the same places."""
    if is_sparse(one) and is_sparse(other):
        places = (one != other).nonzero()
        if not len(places[0]):
            return True
        one, other = one[places], other[places]
    return np.allclose(dense(one), dense(other), 1e-12, 0, equal_nan=True)


def as_arrays(cells: csr_array) -> dict[str, np.ndarray]:
    positions = {"indices": cells.indices, "indptr": cells.indptr, "shape": cells.shape}
    return {"data": cells.data} | {name: np.asarray(a, np.int64) for name, a in positions.items()}


def from_arrays(arrays: dict[str, np.ndarray]) -> csr_array:
    parts = arrays["data"], arrays["indices"], arrays["indptr"]
    return csr_array(parts, tuple(arrays["shape"]))


def fingerprint_of(first: str | np.ndarray, cells: Cells, *more: np.ndarray) -> str:
    parts = as_arrays(cells).values() if stays_sparse(cells) else [dense(cells)]
    return fingerprint(first, *parts, *more)


def fingerprints(makers: Sequence[Callable[[], str]], smallest: Cells) -> list[str]:
    """One hash cannot be split over threads, but those of several large tables can run at once."""
    if smallest.shape[0] * smallest.shape[1] < THREADED_CELLS:
        return [make() for make in makers]
    return in_threads(call, makers)
