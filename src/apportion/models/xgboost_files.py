"""XGBoost's files. It trusts them, and crashes on an index out of range, so they are checked."""

import json
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from apportion.exact.trees.soundness import require
from apportion.models.files import all_below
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
    require(
        sorted(tree["id"] for tree in trees) == list(range(len(trees))),
        "the list of trees is damaged",
    )
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    require(all_below(model.get("tree_info", ()), outputs), "the list of trees is damaged")
    for number, tree in enumerate(trees):
        left, right = np.asarray(tree["left_children"]), np.asarray(tree["right_children"])
        inner = left != -1
        children = np.r_[left[inner], right[inner]]
        # Pruned nodes keep their places, and mark their parent or feature with the largest integer.
        parents = np.asarray(tree["parents"])[1:]
        sound = (
            all_below(children - 1, len(left) - 1)
            and len(set(children.tolist())) == len(children)
            and all_below(parents[parents != 2**31 - 1], len(left))
            and all_below(np.asarray(tree["split_indices"])[inner], int(sizes["num_feature"]))
        )
        require(sound, f"tree {number} is damaged")
