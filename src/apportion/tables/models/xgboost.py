"""XGBoost: `x < threshold` in float32, absent sparse entries missing, listed categories right."""

import json
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from apportion.game import Floats, Ints
from apportion.tables.data.columns import Column
from apportion.tables.models.base import (
    SINGLE,
    Model,
    Parsed,
    not_fitted,
    own_sources,
    predicted_class,
)
from apportion.tables.models.features import read_features
from apportion.tables.models.ubjson import from_ubjson
from apportion.tables.trees.forest import Nodes, category_words

_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


class XGBoostModel(Model):
    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        self.wrapped = hasattr(subject, "get_booster")
        if self.wrapped and not subject.__sklearn_is_fitted__():
            raise not_fitted(subject)
        self.booster = subject.get_booster() if self.wrapped else subject
        try:
            self.width = self.booster.num_features()
        except ValueError as error:
            raise not_fitted(subject) from error
        learner = json.loads(self.booster.save_config())["learner"]
        self.objective = learner["objective"]["name"]
        shape = learner["learner_model_param"]
        self.features = self.booster.feature_names and tuple(self.booster.feature_names)
        self.takes_arrays = "c" not in (self.booster.feature_types or ())
        self.classifies = self.objective.startswith(("binary:", "multi:")) or hasattr(
            subject, "predict_proba"
        )
        if self.classifies and int(shape["num_target"]) == 1:
            self.classes = tuple(range(max(2, int(shape["num_class"]))))
        if self.objective in (*_LOGISTIC, "binary:logitraw"):
            self.raw_name = "log-odds"
        elif self.objective in _LOGARITHMIC:
            self.raw_name = "log-prediction"
        elif self.classifies:
            self.raw_name = "logit" if self.objective.startswith("multi:") else "margin"

    def spelled(self, column: object) -> str:
        return " ".join(map(str, column)) if isinstance(column, tuple) else str(column)

    def category_inputs(self) -> set[int]:
        return {i for i, kind in enumerate(self.booster.feature_types or ()) if kind == "c"}

    def gives(self, method: str) -> bool:
        return method != "probability" or self.raw_name in ("log-odds", "logit")

    def compute(self, method: str, table: Any) -> Any:
        from scipy.special import expit, softmax

        if method == "probability":
            margin = self.compute("raw", table).astype(np.float64)
            return softmax(margin, axis=1) if self.raw_name == "logit" else expit(margin)
        # Columns were aligned by name before they came here.
        raw = method == "raw"
        if self.wrapped:
            output = self.subject.predict(table, output_margin=raw, validate_features=False)
            labels = hasattr(self.subject, "predict_proba")
        else:
            from xgboost import DMatrix

            matrix = DMatrix(table, enable_categorical=True)
            output = self.booster.predict(matrix, output_margin=raw, validate_features=False)
            labels = self.objective in ("multi:softmax", "binary:hinge")
        if raw or not self.classes:
            return output
        if labels:
            return predicted_class(output, self.classes)
        return np.c_[1 - output, output] if self.objective == "binary:logistic" else output

    def parse(self) -> Parsed:
        learner = from_ubjson(bytes(self.booster.save_raw("ubj")))["learner"]
        shape, booster = learner["learner_model_param"], learner["gradient_booster"]
        outputs = max(int(shape["num_class"]), int(shape["num_target"]), 1)
        offsets = np.broadcast_to(self._margin(json.loads(shape["base_score"])), outputs)
        model = booster.get("gbtree", booster)["model"]
        if booster["name"] == "gblinear":
            weights = _single(model["weights"]).reshape(-1, outputs)
            used = np.arange(len(weights) - 1)
            encode = partial(self._encode, used, {}, missing_as=0.0)
            return Parsed(weights[:-1], offsets + weights[-1], encode, own_sources(used), SINGLE)

        count = len(model["trees"])
        # A wrapper stops at its best iteration; a bare booster predicts with all its trees.
        if self.wrapped and (best := learner["attributes"].get("best_iteration")):
            count = model["iteration_indptr"][int(best) + 1]
        trees = model["trees"][:count]
        tree_weights = booster.get("weight_drop", model.get("weight_drop", ()))
        nodes, leaves = _read_trees(
            trees, _single(tree_weights[:count] if len(tree_weights) else np.ones(count))
        )
        if leaves.shape[1] > 1:
            forests = [nodes.forest(leaves[:, output]) for output in range(outputs)]
        else:
            output_of = np.array(model["tree_info"][:count])
            forests = [nodes.forest(leaves[:, 0], output_of == output) for output in range(outputs)]
        encode = partial(self._encode, nodes.used, _stored_categories(model))
        return Parsed(forests, offsets, encode, own_sources(nodes.used), SINGLE)

    def _margin(self, base_score: Any) -> Floats:
        score = _single(base_score)
        if self.objective in _LOGISTIC:
            return np.log(score) - np.log1p(-score)
        return np.log(score) if self.objective in _LOGARITHMIC else score

    def _encode(
        self, used: Ints, stored: dict[int, list[Any]], table: Any, missing_as: float = np.nan
    ) -> Floats:
        def codes(position: int, column: Column) -> list[float]:
            """By name where the booster kept its categories' names, otherwise by position."""
            levels = column.levels or ()
            known = {level: code for code, level in enumerate(stored.get(position, ()))}
            by_name = all(level in known for level in levels)
            return [known[level] if by_name else code for code, level in enumerate(levels)]

        matrix = read_features(table, used, single=True, absent=np.nan, codes=codes)
        sentinel = getattr(self.subject, "missing", None)
        matrix[
            np.isnan(matrix) | (matrix == np.float32(np.nan if sentinel is None else sentinel))
        ] = missing_as
        return matrix


def _read_trees(trees: list[dict[str, Any]], tree_weights: Floats) -> tuple[Nodes, Floats]:
    """The nodes, and their values (nodes, outputs of one tree)."""

    def joined(key: str, dtype: type) -> np.ndarray:
        return np.concatenate([np.empty(0, np.uint8), *(tree[key] for tree in trees)]).astype(dtype)

    sizes = np.array([len(tree["left_children"]) for tree in trees], dtype=np.intp)
    roots = sizes.cumsum() - sizes
    left, right = joined("left_children", np.intp), joined("right_children", np.intp)
    conditions, missing_left = joined("split_conditions", np.float32), joined("default_left", bool)
    leaves = conditions[:, None].astype(np.float64)
    if trees and (width := int(trees[0]["tree_param"]["size_leaf_vector"])) > 1:
        leaves = np.vstack([_leaf_vectors(tree, width) for tree in trees])

    sets = {
        root + int(node): category_words(tree["categories"][start : start + size])
        for root, tree in zip(roots.tolist(), trees, strict=True)
        if len(tree["categories_nodes"])
        for node, start, size in zip(
            tree["categories_nodes"],
            tree["categories_segments"],
            tree["categories_sizes"],
            strict=True,
        )
        if tree["left_children"][node] >= 0
    }
    swapped = list(sets)  # our sets lead left
    left[swapped], right[swapped] = right[swapped], left[swapped]
    missing_left[swapped] ^= True
    nodes = Nodes(
        sizes,
        left,
        right,
        joined("split_indices", np.intp),
        np.nextafter(conditions, np.float32(-np.inf)),
        missing_left,
        joined("sum_hessian", np.float64),
        sets,
    )
    return nodes, leaves * tree_weights.repeat(sizes)[:, None]


def _leaf_vectors(tree: dict[str, Any], width: int) -> Floats:
    if "leaf_weights" not in tree:
        return _single(tree["base_weights"]).reshape(-1, width)
    # A leaf keeps the position of its vector where a split keeps its right child.
    positions = np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)
    return _single(tree["leaf_weights"]).reshape(-1, width)[positions]


def _stored_categories(model: dict[str, Any]) -> dict[int, list[Any]]:
    stored = {}
    for position, entry in enumerate(model.get("cats", {}).get("enc", ())):
        if "offsets" in entry:
            text = np.asarray(entry["values"]).astype(np.uint8).tobytes()
            spans = pairwise(entry["offsets"])
            stored[position] = [text[start:end].decode(errors="replace") for start, end in spans]
        else:
            stored[position] = np.asarray(entry["values"]).tolist()
    return stored


def _single(numbers: Any) -> Floats:
    return np.array(numbers, dtype=np.float32).astype(np.float64)
