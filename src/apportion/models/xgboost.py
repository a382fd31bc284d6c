"""XGBoost: `x < threshold` in float32, absent sparse entries missing, listed categories right."""

import json
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from xgboost import Booster, DMatrix, XGBModel

from apportion.data.columns import Column
from apportion.exact.checks import require, require_positions
from apportion.exact.linear import LinearModel
from apportion.exact.trees.forest import Nodes
from apportion.exact.trees.model import TreeModel
from apportion.game import Flags, Floats, Ints
from apportion.models.base import SINGLE, Adapter, KnownCategories, Parsed, not_fitted, own_sources
from apportion.models.features import read_features
from apportion.models.plain import as_indicators
from apportion.models.registry import register
from apportion.models.ubjson import from_ubjson
from apportion.parallel.compiled import kernel

_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_CATEGORY_LISTS = ("categories", "categories_sizes")
# Past this, float32 cannot tell codes apart, and XGBoost refuses them.
_MOST_CATEGORIES = 1 << 24


@register(Booster, XGBModel)
class XGBoostAdapter(Adapter):
    takes_offset, takes_text = True, False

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
        # Under logitraw, predict_proba gives no probabilities.
        self.is_estimator = self.wrapped and self.objective != "binary:logitraw"
        self._has_trees = learner["gradient_booster"]["name"] != "gblinear"
        shape = learner["learner_model_param"]
        self.raw_width = max(int(shape["num_class"]), int(shape["num_target"]), 1)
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

    def categories(self) -> dict[int, KnownCategories]:
        found = dict.fromkeys(self.category_inputs(), KnownCategories(None, True))
        # Before 3.1, XGBoost keeps the codes of categories and not their names.
        if found and hasattr(self.booster, "get_categories"):
            stored = self.booster.get_categories(export_to_arrow=True)
            entries = [] if stored.empty() else stored.to_arrow() or []
            found |= {i: _named(entry) for i, (_, entry) in enumerate(entries) if entry}
        return found

    def gives(self, method: str) -> bool:
        return method != "probability" or self.raw_name in ("log-odds", "logit")

    def compute(self, method: str, table: Any, offset: Floats | None = None) -> Any:
        # Columns were aligned by name before they came here.
        options: dict[str, Any] = {"base_margin": offset, "validate_features": False}
        is_wrapped_classifier = hasattr(self.subject, "predict_proba")
        if method == "raw":
            return self._predict(table, True, **options)
        if method == "probability" and self.objective in ("binary:logitraw", "multi:softmax"):
            raw = self._predict(table, True, **options).astype(np.float64)
            return self.from_raw(method, raw.reshape(len(raw), -1))
        if method == "prediction" and is_wrapped_classifier:
            return as_indicators(self.subject.predict(table, **options), self)
        output = self._predict(table, False, **options)
        if self.objective in ("multi:softmax", "binary:hinge"):
            return as_indicators(output, self)
        is_one_of_two = self.classes and self.objective in _LOGISTIC
        return np.c_[1 - output, output] if is_one_of_two else output

    def compute_with_offset(self, method: str, table: Any, offset: Floats) -> Any:
        return self.compute(method, table, offset[:, 0] if self.raw_width == 1 else offset)

    def _predict(self, table: Any, raw: bool, base_margin: Floats | None, **options: bool) -> Any:
        if self.wrapped:
            return XGBModel.predict(
                self.subject, table, output_margin=raw, base_margin=base_margin, **options
            )
        if self._has_trees and isinstance(table, np.ndarray) and table.dtype.kind == "f":
            # Copying a wide table into a DMatrix takes longer than predicting from it.
            kind = "margin" if raw else "value"
            return self.booster.inplace_predict(
                table, predict_type=kind, base_margin=base_margin, **options
            )
        matrix = DMatrix(table, base_margin=base_margin, enable_categorical=True)
        return self.booster.predict(matrix, output_margin=raw, **options)

    def parse_with_offset(self) -> Parsed:
        """A `base_margin` takes the place of the `base_score`."""
        return self.parse(with_base_score=False)

    def parse(self, with_base_score: bool = True) -> Parsed:
        learner = from_ubjson(self.booster.save_raw("ubj"))["learner"]
        shape, booster = learner["learner_model_param"], learner["gradient_booster"]
        outputs = self.raw_width
        base = self._margin(json.loads(shape["base_score"])) if with_base_score else 0.0
        intercept = np.broadcast_to(base, outputs)
        model = booster.get("gbtree", booster)["model"]
        if booster["name"] == "gblinear":
            weights = _single(model["weights"]).reshape(-1, outputs)
            used = np.arange(len(weights) - 1)
            encode = partial(self._encode, used, {}, missing_as=0.0)
            return Parsed(
                LinearModel(weights[:-1]),
                intercept + weights[-1],
                encode,
                own_sources(used),
                SINGLE,
            )

        count = len(model["trees"])
        # A wrapper stops at its best iteration; a bare booster predicts with all its trees.
        if self.wrapped and (best := learner["attributes"].get("best_iteration")):
            count = _trees_in_rounds(model, int(best) + 1, outputs)
        trees = model["trees"][:count]
        tree_weights = booster.get("weight_drop", model.get("weight_drop", ()))
        nodes, leaves = _read_trees(
            trees, _single(tree_weights[:count] if len(tree_weights) else np.ones(count))
        )
        if leaves.shape[1] > 1:
            terms = TreeModel.of_vectors(nodes, leaves.T)
        else:
            output_of = np.array(model["tree_info"][:count])
            terms = TreeModel([nodes.forest(leaves[:, 0], output_of == o) for o in range(outputs)])
        encode = partial(self._encode, nodes.used, _stored_categories(model))
        return Parsed(terms, intercept, encode, own_sources(nodes.used), SINGLE)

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

        def gaps_filled(values: Floats) -> Floats:
            gaps = np.isnan(values)
            values[gaps if np.isnan(sentinel) else gaps | (values == sentinel)] = missing_as
            return values

        missing = getattr(self.subject, "missing", None)
        sentinel = np.float32(np.nan if missing is None else missing)
        absent = None if missing_as == 0 else missing_as
        return read_features(
            table, used, single=True, absent=absent, codes=codes, convert=gaps_filled
        )


def _named(names: Any) -> KnownCategories:
    """XGBoost cuts the names' bytes at their lengths in characters, which only ASCII survives."""
    if b"".join(names.cast("string").cast("binary").to_pylist()).isascii():
        return KnownCategories(names.to_pylist(), True)
    return KnownCategories(None, True, garbled=True)


def _trees_in_rounds(model: dict[str, Any], rounds: int, outputs: int) -> int:
    if "iteration_indptr" in model:
        return model["iteration_indptr"][rounds]
    return rounds * outputs * int(model["gbtree_model_param"]["num_parallel_tree"])  # XGBoost 1.7


def _joined(trees: list[dict[str, Any]], key: str) -> tuple[np.ndarray, Ints]:
    """A field's numbers in all the trees, and how many each has."""
    parts = [tree[key] for tree in trees]
    numbers = np.concatenate([part for part in parts if len(part)] or [np.empty(0, np.intp)])
    return numbers, np.array(list(map(len, parts)), dtype=np.intp)


def _read_trees(trees: list[dict[str, Any]], tree_weights: Floats) -> tuple[Nodes, Floats]:
    """The nodes, and their values (nodes, outputs of one tree)."""
    sizes = _joined(trees, "left_children")[1]

    def joined(key: str, dtype: type) -> np.ndarray:
        numbers, counts = _joined(trees, key)
        require(np.array_equal(counts, sizes), f"a tree has the wrong number of {key}")
        return numbers.astype(dtype)

    left, right = joined("left_children", np.intp), joined("right_children", np.intp)
    conditions, missing_left = joined("split_conditions", np.float32), joined("default_left", bool)
    leaves = conditions[:, None].astype(np.float64)
    first = trees[0] if trees else None
    if first and (width := int(first["tree_param"]["size_leaf_vector"])) > 1:
        by_leaf = "leaf_weights" in first
        vectors, counts = _joined(trees, "leaf_weights" if by_leaf else "base_weights")
        leaves = _single(vectors).reshape(-1, width)
        if by_leaf:  # a leaf keeps the position of its vector where a split keeps its right child
            starts = (counts.cumsum() - counts).repeat(sizes) // width
            leaves = leaves[starts + np.where(left < 0, right, 0)]

    sets = _category_sets(trees, sizes, left >= 0)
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


def _category_sets(
    trees: list[dict[str, Any]], sizes: Ints, is_split: Flags
) -> dict[int, np.ndarray]:
    """The words of each categorical split. Their categories are listed one split after another."""
    nodes, counts = _joined(trees, "categories_nodes")
    if not len(nodes):
        return {}
    categories, lengths = (_joined(trees, key)[0] for key in _CATEGORY_LISTS)
    # The categories are most of such a model, so they are not widened.
    categories, lengths = categories.astype(categories.dtype.type), lengths.astype(np.intp)
    require(((nodes >= 0) & (nodes < sizes.repeat(counts))).all(), "a set is outside its tree")
    least, most = categories.min(initial=0), categories.max(initial=0)
    require(categories.dtype.kind == "i", "'categories' has the wrong type")
    require(least >= 0 and most < _MOST_CATEGORIES, "'categories' is out of range")
    require_positions("categories_sizes", lengths, len(categories) + 1, len(nodes))
    require(lengths.sum() == len(categories), "categories are missing")
    nodes = nodes + (sizes.cumsum() - sizes).repeat(counts)
    words, starts, ends = _as_bits(categories, lengths)
    places = np.c_[nodes, starts, ends][is_split[nodes]]
    return {node: words[start:end] for node, start, end in places.tolist()}


@kernel
def _as_bits(categories: np.ndarray, lengths: Ints) -> tuple[np.ndarray, Ints, Ints]:
    """The words of all the sets, and where each set's start and end."""
    firsts, widths = lengths.cumsum() - lengths, np.ones(len(lengths), np.intp)
    for i, first in enumerate(firsts):
        own, most = categories[first : first + lengths[i]], 0
        for place in range(len(own)):
            most = max(most, own[place])
        widths[i] += most >> 5
    ends, words = widths.cumsum(), np.zeros(widths.sum(), np.uint32)
    for i, first in enumerate(firsts):
        bits = words[ends[i] - widths[i] :]
        for category in categories[first : first + lengths[i]]:
            bits[np.uintp(category >> 5)] |= 1 << (category & 31)
    return words, ends - widths, ends


def _stored_categories(model: dict[str, Any]) -> dict[int, list[Any]]:
    stored = {}
    for position, entry in enumerate(model.get("cats", {}).get("enc", ())):
        if "offsets" in entry:
            text = np.asarray(entry["values"]).astype(np.uint8).tobytes()
            spans = pairwise(np.asarray(entry["offsets"]).tolist())
            stored[position] = [text[start:end].decode(errors="replace") for start, end in spans]
        else:
            stored[position] = np.asarray(entry["values"]).tolist()
    return stored


def _single(numbers: Any) -> Floats:
    return np.array(numbers, dtype=np.float32).astype(np.float64)
