"""LightGBM: `x <= threshold` in float64, with a rule for missing values at each split."""

import json
import re
from functools import partial
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
from lightgbm import Booster, LGBMModel

from apportion.data.columns import Column, level_numbers
from apportion.exact.checks import require
from apportion.exact.trees.forest import Nodes
from apportion.exact.trees.model import TreeModel
from apportion.game import Floats, Ints
from apportion.models.base import (
    Adapter,
    KnownCategories,
    Parsed,
    Unreadable,
    not_fitted,
    own_sources,
)
from apportion.models.features import read_features
from apportion.models.registry import register

# The bits of a split's `decision_type`.
_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
# LightGBM reads anything this small as zero.
_ZERO = float(np.float32(1e-35))
# The most ways tried of matching lists of categories to columns.
_MOST_MATCHINGS = 100_000
_RAW_NAMES = {
    "binary sigmoid:1": "log-odds",
    "cross_entropy": "log-odds",
    "multiclass": "logit",
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "log-prediction"),
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), "prediction"),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg"), "prediction"),
}


@register(Booster, LGBMModel)
class LightGBMAdapter(Adapter):
    takes_offset, takes_text = True, False

    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.is_estimator = wrapped = isinstance(subject, LGBMModel)
        if wrapped and not subject.__sklearn_is_fitted__():
            raise not_fitted(subject)
        self.booster = subject.booster_ if wrapped else subject
        header = _fields(self.booster.model_to_string(num_iteration=1).partition("\nTree=")[0])
        self._ranges = header["feature_infos"].split()
        names = tuple(header["feature_names"].split(" "))
        self.width, self.raw_width = len(names), int(header["num_tree_per_iteration"])
        if header["feature_names"] != "Column_" + " Column_".join(map(str, range(len(names)))):
            self.features = names
        self.takes_arrays = not self.booster.pandas_categorical
        objective = " ".join(
            word for word in header.get("objective", "").split() if not word.startswith("num_class")
        )
        self.raw_name = _RAW_NAMES.get(objective, "margin")
        # A forest's raw_score is the sum of its trees, and its predictions use their mean.
        self._share = 1.0
        if "average_output" in header:
            self._share /= max(self.booster.best_iteration, 0) or self.booster.current_iteration()
        self.probabilistic = (
            objective.startswith(("binary", "multiclass")) or objective == "cross_entropy"
        )
        if hasattr(subject, "classes_"):
            self.classes = tuple(subject.classes_.tolist())
        elif objective.startswith(("binary", "multiclass")):
            self.classes = tuple(range(max(2, self.raw_width)))

    def spelled(self, column: object) -> str:
        return str(column).replace(" ", "_")

    def category_inputs(self) -> set[int]:
        """A number's entry is a range in brackets, or "none"; a category's lists its levels."""
        return {i for i, entry in enumerate(self._ranges) if entry[0] not in "[n"}

    def categories(self) -> dict[int, KnownCategories]:
        """It keeps lists of categories in the columns' order, without saying whose they are."""
        text, lists = self.booster.model_to_string(1), self.booster.pandas_categorical or []
        listed = re.search(r"\[categorical_feature: (.*)\]", text)
        sure = set(json.loads(f"[{listed[1]}]") if listed else ())
        # Ordered categories are split as numbers, so only the range of their codes shows them.
        spans = [f"[0:{len(levels) - 1}]" for levels in lists]
        ordered = [i for i, span in enumerate(self._ranges) if i not in sure and span in spans]
        if (more := len(lists) - len(sure)) < 0 or comb(len(ordered), more) > _MOST_MATCHINGS:
            return {}
        fitting = [
            positions
            for positions in (sorted(sure.union(some)) for some in combinations(ordered, more))
            if all(i in sure or self._ranges[i] == s for i, s in zip(positions, spans, strict=True))
        ]
        pairs = zip(fitting[0], lists, strict=True) if len(fitting) == 1 else ()
        return {i: KnownCategories(levels, True) for i, levels in pairs}

    def gives(self, method: str) -> bool:
        return method != "probability" or self.probabilistic

    def compute(self, method: str, table: Any) -> Any:
        """A wrapper would only warn that an array has no names, and then ask its booster."""
        if method == "raw":
            return self.booster.predict(table, raw_score=True) * self._share
        output = self.booster.predict(table)
        if not self.classes:
            return output
        chances = np.c_[1 - output, output] if output.ndim == 1 else output
        return self._as_predicted(method, chances)

    def from_raw(self, method: str, raw: Floats) -> Floats:
        if method == "prediction" and self.classes:
            return self._as_predicted(method, super().from_raw("probability", raw))
        return super().from_raw(method, raw)

    def _as_predicted(self, method: str, chances: Floats) -> Floats:
        """A classifier predicts a class; a bare booster, or a regressor, its probability."""
        is_label = method == "prediction" and hasattr(self.subject, "classes_")
        return np.eye(chances.shape[1])[chances.argmax(1)] if is_label else chances

    def parse(self) -> Parsed:
        # Like predict, this stops at the best iteration.
        text = self.booster.model_to_string().partition("\nend of trees")[0]
        trees = [_fields(block) for block in text.split("\nTree=")[1:]]
        if any(tree.get("is_linear") == "1" for tree in trees):
            raise Unreadable("its leaves hold linear models")
        nodes, values = _read_trees(trees)
        output_of = np.arange(len(trees)) % self.raw_width
        forests = [
            nodes.forest(values * self._share, output_of == output)
            for output in range(self.raw_width)
        ]
        used, zero_is_missing = nodes.used // 2, nodes.used % 2 == 1
        encode = partial(self._encode, used, zero_is_missing)
        return Parsed(TreeModel(forests), np.zeros(self.raw_width), encode, own_sources(used))

    def _encode(self, used: Ints, zero_is_missing: np.ndarray, table: Any) -> Floats:
        dtypes = table.dtypes if hasattr(table, "iloc") else ()
        declared = [position for position, dtype in enumerate(dtypes) if dtype == "category"]
        stored = dict(zip(declared, self.booster.pandas_categorical or (), strict=False))

        def codes(position: int, column: Column) -> list[float]:
            if position not in declared:
                return level_numbers(column)
            levels = column.levels or ()
            known = {level: code for code, level in enumerate(stored.get(position, levels))}
            return [known.get(level, np.nan) for level in levels]

        def flushed(values: Floats) -> Floats:
            values[np.abs(values) <= _ZERO] = 0.0
            return values

        matrix = read_features(table, used, codes=codes, convert=flushed)
        if zero_is_missing.any():
            matrix[(matrix == 0) & zero_is_missing] = np.nan
        return matrix


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n"))


def _read_trees(trees: list[dict[str, str]]) -> tuple[Nodes, Floats]:
    """Each tree's splits, then its leaves. Column 2j + 1 is input j with zeros as missing."""
    listed = [tree["leaf_value"].count(" ") + 1 for tree in trees]
    require(listed == [int(tree["num_leaves"]) for tree in trees], "a tree lacks leaves")
    leaf_counts = np.array(listed, dtype=np.intp)
    sizes = 2 * leaf_counts - 1
    is_split = np.arange(sizes.sum()) < (sizes.cumsum() - leaf_counts).repeat(sizes)

    def joined(key: str, dtype: type, on_splits: bool = True) -> np.ndarray:
        spread: np.ndarray = np.zeros(len(is_split), dtype)
        words = " ".join(tree[key] for tree in trees)
        numbers: np.ndarray = np.fromstring(words.strip(), dtype, sep=" ")
        require(len(numbers) == (is_split == on_splits).sum(), f"its {key} is incomplete")
        spread[is_split == on_splits] = numbers
        return spread

    def children(key: str) -> Ints:
        child = joined(key, np.intp)
        return np.where(
            is_split, np.where(child < 0, ~child + (leaf_counts - 1).repeat(sizes), child), -1
        )

    kind, threshold = joined("decision_type", np.intp), joined("threshold", np.float64)
    categorical = kind & _CATEGORICAL > 0
    has_default = kind & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    # Without a rule of its own, a split reads a missing value as zero.
    missing_left = np.where(has_default, kind & _DEFAULT_LEFT > 0, threshold >= 0) & ~categorical
    column = 2 * joined("split_feature", np.intp) + ((kind & _ZERO_IS_MISSING > 0) & ~categorical)
    require(np.isfinite(threshold[categorical]).all(), "a set has no number")

    sets = {}
    for tree, end, size in zip(trees, sizes.cumsum().tolist(), sizes.tolist(), strict=True):
        if "cat_threshold" in tree:
            words = np.fromstring(tree["cat_threshold"], np.uint32, sep=" ")
            bounds = np.fromstring(tree["cat_boundaries"], np.intp, sep=" ")
            for node in (end - size + np.flatnonzero(categorical[end - size : end])).tolist():
                sets[node] = words[bounds[int(threshold[node])] : bounds[int(threshold[node]) + 1]]
    for tree in trees:
        tree["leaf_count"] = tree.get("leaf_count") or "1"
    cover = joined("internal_count", np.float64) + joined("leaf_count", np.float64, False)
    nodes = Nodes(
        sizes,
        children("left_child"),
        children("right_child"),
        column,
        threshold,
        missing_left,
        cover,
        sets,
    )
    return nodes, joined("leaf_value", np.float64, False)
