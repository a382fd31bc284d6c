"""CatBoost: `x > border` in float32 leads right, and most trees use one split for a whole level.

A split on categories compares a hash or a target statistic. CatBoost is asked for its outcome, as
one bit of a leaf's index, and that bit becomes a feature.
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from apportion.game import Floats, Ints
from apportion.tables.models.base import (
    DOUBLE,
    Model,
    Parsed,
    Unreadable,
    not_fitted,
    predicted_class,
)
from apportion.tables.models.features import read_features
from apportion.tables.trees.forest import Nodes

_RAW_NAMES = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiClassOneVsAll"), "log-odds"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "log-odds"),
    **dict.fromkeys(("Poisson", "Tweedie"), "log-prediction"),
    **dict.fromkeys(("RMSEWithUncertainty", "Focal", "Cox", "SurvivalAft"), "margin"),
    "MultiClass": "logit",
}


class CatBoostModel(Model):
    def __init__(self, subject: Any) -> None:
        super().__init__(subject)
        if not subject.is_fitted():
            raise not_fitted(subject)
        names = tuple(subject.feature_names_)
        self.width = len(names)
        if names != tuple(map(str, range(len(names)))):
            self.features = names
        self.takes_arrays = not (
            subject.get_cat_feature_indices() or subject.get_text_feature_indices()
        )
        loss = subject.get_all_params().get("loss_function", "").partition(":")[0]
        self.labelled = hasattr(subject, "predict_proba")
        self.raw_name = _RAW_NAMES.get(loss, "margin" if self.labelled else "prediction")
        if loss not in ("MultiLogloss", "MultiCrossEntropy") and self.gives("probability"):
            self.classes = tuple(np.asarray(subject.classes_).tolist()) or (0, 1)

    def category_inputs(self) -> set[int]:
        return set(self.subject.get_cat_feature_indices())

    def gives(self, method: str) -> bool:
        return method != "probability" or self.labelled or self.raw_name in ("log-odds", "logit")

    def compute(self, method: str, table: Any) -> Any:
        if method == "prediction" or self.raw_name == "prediction":  # a ranker takes no other
            output = self.subject.predict(table)
            return (
                predicted_class(output, self.classes) if self.labelled and self.classes else output
            )
        kind = "RawFormulaVal" if method == "raw" else "Probability"
        return self.subject.predict(table, prediction_type=kind)

    def parse(self) -> Parsed:
        if self.subject.get_text_feature_indices() or self.subject.get_embedding_feature_indices():
            raise Unreadable("it has text or embedding features")
        with tempfile.TemporaryDirectory() as folder:
            self.subject.save_model(str(Path(folder, "model.json")), format="json")
            model = from_json(Path(folder, "model.json").read_bytes())
        scale, bias = model["scale_and_bias"]
        splits = _Splits(model["features_info"], self.width or 0)
        if "oblivious_trees" in model:
            nodes, values = _read_oblivious(model["oblivious_trees"], splits)
        else:
            nodes, values = _read_nested(model["trees"], splits)
        forests = [nodes.forest(scale * column) for column in values.T]
        sources = [splits.sources(column) for column in nodes.used.tolist()]
        numeric = nodes.used[nodes.used < splits.width]
        bits = np.array([splits.bits[column] for column in nodes.used[len(numeric) :].tolist()])
        offsets = np.broadcast_to(np.array(bias or 0.0, dtype=np.float64), len(forests))
        return Parsed(forests, offsets, partial(self._encode, numeric, bits), sources, DOUBLE)

    def _encode(self, numeric: Ints, bits: Ints, table: Any) -> Floats:
        matrix = read_features(table, numeric, single=True)
        if not len(bits):
            return matrix
        leaves = self.subject.calc_leaf_indexes(table)
        return np.hstack([matrix, leaves[:, bits[:, 0]] >> bits[:, 1] & 1])


class _Splits:
    """Reads splits as (column, threshold, missing goes left). Columns past the inputs are bits."""

    def __init__(self, features: dict[str, Any], width: int) -> None:
        self.width = width
        self.bits: dict[int, tuple[int, int]] = {}  # column -> a tree and a level that test it
        self._numeric = features.get("float_features") or []
        self._categorical = features.get("categorical_features") or []
        # Splits are numbered through the numeric borders, one-hot values and statistics' borders.
        self._inputs = [
            *({f["flat_feature_index"]} for f in self._numeric for _ in f.get("borders") or ()),
            *({f["flat_feature_index"]} for f in self._categorical for _ in f.get("values", ())),
            *(
                set(map(self._input_of, statistic["elements"]))
                for statistic in features.get("ctrs", ())
                for _ in statistic["borders"]
            ),
        ]

    def read(self, split: dict[str, Any], place: tuple[int, int] | None) -> tuple[int, float, bool]:
        if split["split_type"] == "FloatFeature":
            feature = self._numeric[split["float_feature_index"]]
            missing_left = feature["nan_value_treatment"] != "AsTrue"
            return feature["flat_feature_index"], split["border"], missing_left
        if place is None:
            raise Unreadable("it splits on categories in trees that are not symmetric")
        column = self.width + split["split_index"]
        self.bits.setdefault(column, place)
        return column, 0.5, True

    def sources(self, column: int) -> frozenset[int]:
        return frozenset([column] if column < self.width else self._inputs[column - self.width])

    def _input_of(self, element: dict[str, Any]) -> int:
        if "float_feature_index" in element:
            return self._numeric[element["float_feature_index"]]["flat_feature_index"]
        return self._categorical[element["cat_feature_index"]]["flat_feature_index"]


def _read_oblivious(trees: list[dict[str, Any]], splits: _Splits) -> tuple[Nodes, Floats]:
    """Each tree as a heap. Split i sets bit i of a leaf's index, so the last split is the root."""
    depths = np.array([len(tree["splits"] or ()) for tree in trees])
    sizes = (2 << depths) - 1
    position = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
    is_split = position < sizes.repeat(sizes) // 2
    levels = [
        splits.read(split, (index, bit))
        for index, tree in enumerate(trees)
        for bit, split in enumerate(tree["splits"] or ())
    ]
    level = np.frexp(position + 1)[1] - 1
    tests = np.array([*levels, (0, 0, 0)])[
        np.where(is_split, depths.cumsum().repeat(sizes) - 1 - level, -1)
    ]

    leaves = np.concatenate([tree["leaf_values"] for tree in trees]).reshape((~is_split).sum(), -1)
    values, cover = np.zeros((len(position), leaves.shape[1])), np.zeros(len(position))
    values[~is_split] = leaves
    cover[~is_split] = np.concatenate([tree["leaf_weights"] for tree in trees])
    for height in range(depths.max())[::-1]:
        at = np.flatnonzero(is_split & (level == height))
        cover[at] = cover[at + position[at] + 1] + cover[at + position[at] + 2]
    left = np.where(is_split, 2 * position + 1, -1)
    return _nodes(sizes, left, left + 1, tests, cover), values


def _read_nested(trees: list[dict[str, Any]], splits: _Splits) -> tuple[Nodes, Floats]:
    sizes, children, tests, covers, values = [], [], [], [], []
    for tree in trees:
        queue = [tree]
        for node in queue:
            is_split = "split" in node
            children.append(len(queue) if is_split else -1)
            tests.append(splits.read(node["split"], None) if is_split else (0, 0.0, False))
            values.append(np.atleast_1d(node.get("value", 0.0)))
            queue += [node["left"], node["right"]] if is_split else []
        for node in reversed(queue):
            if "split" in node:
                node["weight"] = node["left"]["weight"] + node["right"]["weight"]
        sizes.append(len(queue))
        covers += [node["weight"] for node in queue]
    left, width = np.array(children), max(map(len, values))
    nodes = _nodes(np.array(sizes), left, left + 1, np.array(tests), np.array(covers))
    return nodes, np.array([np.broadcast_to(value, width) for value in values], dtype=np.float64)


def _nodes(sizes: Ints, left: Ints, right: Ints, tests: Floats, cover: Floats) -> Nodes:
    column, border, missing_left = tests.T
    return Nodes(
        sizes,
        left,
        right,
        column.astype(np.intp),
        border.astype(np.float32),
        missing_left > 0,
        cover,
    )
