"""XGBoost's files. It trusts them, and crashes on an index out of range, so they are checked."""

import json
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from apportion.exact.checks import require, require_positions, require_trees
from apportion.models.ubjson import from_ubjson


def load(path: Path) -> Any:
    """A file saved by a scikit-learn wrapper predicts as that did: up to its best iteration."""
    data = path.read_bytes().removeprefix(BOM_UTF8)
    is_text = data.lstrip(b"{ \t\r\n").startswith(b'"')
    _check(json.loads(data) if is_text else from_ubjson(data))
    content = bytearray(data)
    booster = xgboost.Booster(model_file=content)
    if (wrapper := booster.attr("scikit_learn")) is None:
        return booster
    kinds = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
    model = kinds.get(json.loads(wrapper).get("_estimator_type"), xgboost.XGBRanker)()
    model.load_model(content)
    return model.set_params(enable_categorical=True)


def _check(content: dict[str, Any]) -> None:
    learner = content["learner"]
    booster = learner["gradient_booster"]
    model, sizes = booster.get("gbtree", booster)["model"], learner["learner_model_param"]
    trees = model.get("trees", ())
    require(sorted(tree["id"] for tree in trees) == list(range(len(trees))), "a tree is missing")
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    require_positions("tree_info", np.array(model.get("tree_info", ()), np.intp), outputs)
    for tree in trees:
        fields = "left_children", "right_children", "parents", "split_indices"
        left, right, parents, features = (np.array(tree[name], np.intp) for name in fields)
        require(left.min() >= -1, "a child lies outside its tree")
        require_trees(np.array([len(left)]), np.array([left, right]))
        # Pruned nodes keep their places, and mark their parent or feature with the largest integer.
        require_positions("parents", parents[1:][parents[1:] != 2**31 - 1], len(left))
        require_positions("split_indices", features[left >= 0], int(sizes["num_feature"]))
