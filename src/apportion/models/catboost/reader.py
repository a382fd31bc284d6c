"""CatBoost's binary form: `x > border` in float32 leads right, and most trees are symmetric.

A category is encoded as its hash. Where every statistic reads one column, it is encoded too, and
the trees are ordinary ones. The numbers of fields are those of the schema `model.fbs`.
"""

from functools import partial
from typing import Any

import numpy as np

from apportion.data.columns import Column, level_numbers
from apportion.exact.checks import (
    MOST_LEVELS,
    check_statistics,
    check_symmetric_trees,
    require,
    require_positions,
)
from apportion.exact.combinations.model import CombinationModel
from apportion.exact.combinations.statistics import Index, Statistics, index_of, with_statistics
from apportion.exact.combinations.symmetric import Splits, Trees, as_nodes
from apportion.exact.trees.forest import Nodes
from apportion.exact.trees.model import TreeModel
from apportion.game import Flags, Floats, Ints
from apportion.models.base import Parsed, Unreadable, own_sources
from apportion.models.catboost.features import Features
from apportion.models.catboost.flatbuffer import Record, take_sized
from apportion.models.catboost.hashing import category_hash
from apportion.models.features import read_features


def read_model(content: bytes, width: int, scale: float, bias: Any) -> Parsed:
    """A model of `width` inputs, whose score is `scale` times its trees' sum, plus `bias`."""
    require(content.startswith(b"CBM1"), "its file is of an unknown form")
    core, stored = take_sized(memoryview(content)[4:])
    record = core.record(1)
    features, weights = Features(record, stored), record.array(9, "<f8").copy()
    if not len(weights):
        raise Unreadable("its leaves have no weights")
    values = record.array(8, "<f8").reshape(len(weights), record.number(0, "i")).T
    require(np.isfinite(values).all(), "a leaf is not finite")
    values = scale * values
    intercept = np.broadcast_to(np.array(bias, dtype=np.float64), len(values))

    numbers, sizes = (record.array(field, "<i4").astype(np.intp) for field in (1, 2))
    steps = record.array(10, "<2u2").astype(np.intp)
    splits, statistics, inputs = features.read(numbers[steps.any(1)] if len(steps) else numbers)
    require_positions("columns", inputs, width)
    encode = partial(_encode, inputs, np.isin(inputs, list(features.category_inputs)))
    check_statistics(statistics, len(inputs))
    combines = (np.diff(statistics.part_starts) > 1).any()
    if len(steps):
        if combines:
            raise Unreadable("it combines categories in trees that are not symmetric")
        nodes, values = _read_steps(record, sizes, steps, splits, values, weights)
    else:
        require_positions("depths", sizes, MOST_LEVELS + 1)
        trees = Trees(np.cumsum([0, *sizes]), np.cumsum([0, *1 << sizes]), values, weights)
        if combines:
            model = CombinationModel(trees, splits, statistics, len(inputs))
            return Parsed(model, intercept, encode, own_sources(inputs))
        check_symmetric_trees(trees, splits, len(inputs) + len(statistics.table))
        nodes, values = as_nodes(trees, splits)
    if len(statistics.table):
        encode = partial(_encode_statistics, encode, statistics, index_of(statistics), nodes.used)
        inputs = np.append(inputs, inputs[statistics.column[statistics.table]])[nodes.used]
    return Parsed(TreeModel.of_vectors(nodes, values), intercept, encode, own_sources(inputs))


def _read_steps(
    record: Record, sizes: Ints, steps: Ints, splits: Splits, values: Floats, weights: Floats
) -> tuple[Nodes, Floats]:
    """Trees that are not symmetric, with values (outputs, nodes).

    A node holds how far on its children are. A step of 0 ends in the node's own leaf, so node i
    becomes node 2i, with that leaf at 2i + 1.
    """
    node, is_split = np.arange(len(steps)), steps.any(1)
    require(sizes.min() > 0 and sizes.sum() == len(steps), "nodes are missing")
    children = np.where(steps > 0, 2 * (node[:, None] + steps), 2 * node[:, None] + 1)
    left, right = np.full((2, 2 * len(steps)), -1)
    left[::2], right[::2] = np.where(is_split, children.T, -1)
    leaf = np.where(steps.all(1), 0, record.array(11, "<u4") // len(values)).repeat(2)
    split = (is_split.cumsum() - 1).repeat(2)
    return splits.nodes(2 * sizes, left, right, split, weights[leaf]), values[:, leaf]


def _encode(inputs: Ints, is_category: Flags, table: Any) -> Floats:
    """The `inputs` of a table: numbers rounded to float32, and categories as their hashes."""
    if not is_category.any():
        return read_features(table, inputs, single=True)
    categories, levels = set(inputs[is_category].tolist()), {}

    def codes(position: int, column: Column) -> Any:
        if position not in categories:
            return level_numbers(column)
        levels[position] = column.levels or ()
        return np.arange(len(levels[position]))

    matrix = read_features(table, inputs, codes=codes)
    with np.errstate(over="ignore"):
        matrix[:, ~is_category] = matrix[:, ~is_category].astype(np.float32)
    for column in np.flatnonzero(is_category).tolist():
        # Only the levels that occur are hashed.
        distinct, position = np.unique(matrix[:, column], return_inverse=True)
        names = distinct.tolist()
        if own := levels.get(int(inputs[column])):
            names = [own[int(code)] if code == code else code for code in names]
        matrix[:, column] = np.array(list(map(category_hash, names)))[position]
    return matrix


def _encode_statistics(
    encode: Any, statistics: Statistics, index: Index, used: Ints, table: Any
) -> Floats:
    return with_statistics(statistics, index, encode(table))[used].T
