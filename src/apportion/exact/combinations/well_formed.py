"""What the kernels take for granted of symmetric trees and their statistics."""

from typing import TYPE_CHECKING

import numpy as np

from apportion.exact.combinations.statistics import Statistics
from apportion.exact.trees.soundness import (
    require,
    require_finite,
    require_form,
    require_positions,
)
from apportion.game import Ints

if TYPE_CHECKING:
    from apportion.exact.combinations.symmetric import Splits, Trees

# CatBoost's own limit, which lets a leaf's index take two bytes.
MOST_LEVELS = 16


def confirm_trees(trees: "Trees", splits: "Splits", features: int) -> None:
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


def confirm_statistics(statistics: Statistics, width: int) -> None:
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
