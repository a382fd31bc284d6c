"""The kernels check no bounds, so whatever reaches them from a model or a file is checked here."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from apportion.errors import ArchiveError
from apportion.game import Floats, Ints


class Unsound(ValueError):
    """What is wrong with some trees or their rows."""


@contextmanager
def soundly_stored(what: str) -> Iterator[None]:
    """Turn a fault in an archive's arrays, or a missing one, into an error with the remedy."""
    try:
        yield
    except (Unsound, LookupError, TypeError) as error:
        raise ArchiveError(
            f"The archive's {what} are damaged ({type(error).__name__}: {error}). Restore it from "
            "a copy, or explain again."
        ) from error


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Unsound(fault)


def require_form(name: str, array: np.ndarray, dtype: type, *shape: int | None) -> None:
    """A length of None stands for any."""
    fits = array.dtype == dtype and array.ndim == len(shape)
    fits = fits and all(a in (None, b) for a, b in zip(shape, array.shape, strict=True))
    require(fits, f"{name!r} has the wrong shape or type")


def require_finite(name: str, array: Floats, *shape: int | None) -> None:
    require_form(name, array, np.float64, *shape)
    require(np.isfinite(array).all(), f"{name!r} is not finite")


def require_positions(name: str, array: Ints, limit: int, length: int | None = None) -> None:
    require_form(name, array, np.intp, length)
    within = not len(array) or (array.min() >= 0 and array.max() < limit)
    require(within, f"{name!r} is out of range")


def require_trees(sizes: Ints, children: Ints) -> None:
    """No walk from a root may leave its tree or come to a node twice."""
    require(sizes.min(initial=1) > 0 and sizes.sum() == children.shape[1], "nodes are missing")
    splits = np.flatnonzero(children[0] >= 0)
    below = children.take(splits, axis=1)
    within = (below > 0) & (below < sizes.repeat(sizes)[splits])
    require(within.all(), "a child lies outside its tree")
    below += (sizes.cumsum() - sizes).repeat(sizes)[splits]
    require(np.bincount(below.ravel()).max(initial=0) <= 1, "a node has two parents")
