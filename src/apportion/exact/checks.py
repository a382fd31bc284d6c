"""The kernels check no bounds, so whatever reaches them from a model or a file is checked here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from apportion.errors import ArchiveError
from apportion.game import Floats, Ints

if TYPE_CHECKING:
    from apportion.exact.combinations.statistics import Statistics
    from apportion.exact.combinations.symmetric import Splits, Trees
    from apportion.exact.trees.forest import Forest

# CatBoost's own limit on a symmetric tree, which lets a leaf's index take two bytes.
MOST_LEVELS = 16


class MalformedError(ValueError):
    """What is wrong with some trees or their rows."""


@contextmanager
def reading_stored(what: str) -> Iterator[None]:
    """Turn a fault in an archive's arrays, or a missing one, into an error with the remedy."""
    try:
        yield
    except (MalformedError, LookupError, TypeError) as error:
        raise ArchiveError(
            f"The archive's {what} are damaged ({type(error).__name__}: {error}). Restore it from "
            "a copy, or explain again."
        ) from error


def require(holds: object, fault: str) -> None:
    if not holds:
        raise MalformedError(fault)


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


def check_forest(forest: "Forest", features: int) -> None:
    size = forest.right.size
    require_positions("roots", forest.roots, size + 1)
    for name, limit in (("right", size), ("feature", max(1, features))):
        require_positions(name, getattr(forest, name), limit, size)
    require_form("words", forest.words, np.int64, None)
    require_positions("set_start", forest.set_start, len(forest.words), size)
    require_form("missing_left", forest.missing_left, np.bool_, size)
    require_form("threshold", forest.threshold, np.float64, size)
    require_finite("value", forest.value, size)
    require_finite("share", forest.share, size)
    require(features or not forest.right.any(), "a split has no column")
    require(_is_well_formed(forest), "the nodes do not form trees")


def has_chances(forest: "Forest") -> bool:
    """The path game takes the shares for chances. No prediction depends on them."""
    splits = np.flatnonzero(forest.right)
    left, right = forest.share[splits + 1], forest.share[forest.right[splits]]
    return bool(((left >= 0) & (right >= 0) & (np.abs(left + right - 1) < 1e-9)).all())


def _is_well_formed(forest: "Forest") -> bool:
    """Whether the nodes are in preorder, each split has a test, and only leaves have values."""
    roots, is_split, sizes = forest.roots, forest.right > 0, np.diff(forest.roots)
    if len(roots) == 0 or roots[0] != 0 or roots[-1] != len(is_split) or (sizes <= 0).any():
        return False
    # How many right children are still to come, before each node.
    steps = np.where(is_split, 1, -1)
    steps[roots[1:] - 1] += 1
    pending = np.append(0, steps.cumsum())
    if pending.min() < 0 or pending[roots].any() or is_split[roots[1:] - 1].any():
        return False
    # A split's right child is the next node with as many. Small integers sort in linear time.
    order = pending[:-1].astype(np.min_scalar_type(pending.max())).argsort(kind="stable")
    right, starts = forest.right[order[:-1]], forest.set_start[forest.set_start > 0]
    lengths = forest.words[starts]
    has_test = (forest.set_start > 0) | ~np.isnan(forest.threshold)
    return bool(
        ((right == 0) | (right == order[1:])).all()
        and ((lengths > 0) & (lengths < len(forest.words) - starts)).all()
        and (~is_split | (has_test & (forest.value == 0))).all()
    )


def check_symmetric_trees(trees: "Trees", splits: "Splits", features: int) -> None:
    require_positions("feature", splits.feature, features)
    require_form("border", splits.border, np.float64, len(splits.feature))
    require_form("missing_right", splits.missing_right, np.bool_, len(splits.feature))
    require_finite("weights", trees.weights, None)
    require_finite("values", trees.values, None, len(trees.weights))
    require(trees.values.size and trees.weights.min() >= 0, "leaves are missing or weigh below 0")
    require(not np.isnan(splits.border).any(), "a border is missing")
    depths = _lengths("split_starts", trees.split_starts, len(splits.feature))
    require_positions("depths", depths, MOST_LEVELS + 1)
    leaves = _lengths("leaf_starts", trees.leaf_starts, len(trees.weights))
    require(np.array_equal(leaves, 1 << depths), "a tree has the wrong number of leaves")


def check_statistics(statistics: "Statistics", width: int) -> None:
    require_form("values", statistics.values, np.float32, None)
    require_form("keys", statistics.keys, np.int64, None)
    require_positions("column", statistics.column, width)
    of_parts = {"factor": np.int64, "low": np.float64, "high": np.float64, "missing": np.bool_}
    for name, dtype in of_parts.items():
        require_form(name, getattr(statistics, name), dtype, len(statistics.column))
    keys = _lengths("key_starts", statistics.key_starts, len(statistics.keys))
    parts = _lengths("part_starts", statistics.part_starts, len(statistics.column))
    require(len(keys) == len(parts) and parts.all(), "a table has no columns")
    require_positions("table", statistics.table, len(keys))
    values = _lengths("value_starts", statistics.value_starts, len(statistics.values))
    require(np.array_equal(values, keys[statistics.table] + 1), "a key has no value")


def _lengths(name: str, starts: Ints, total: int) -> Ints:
    require_positions(name, starts, total + 1)
    lengths = np.diff(starts)
    is_whole = len(starts) and starts[0] == 0 and starts[-1] == total
    require(is_whole and (lengths >= 0).all(), f"{name!r} does not divide its array")
    return lengths
