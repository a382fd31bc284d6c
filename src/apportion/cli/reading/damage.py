"""Checks of a booster's file. The libraries trust theirs, and crash on an index out of range."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np


def check_xgboost(content: dict[str, Any]) -> None:
    learner = content["learner"]
    booster = learner["gradient_booster"]
    model, sizes = booster.get("gbtree", booster)["model"], learner["learner_model_param"]
    trees = model.get("trees", ())
    _require(sorted(tree["id"] for tree in trees) == list(range(len(trees))), "the list of trees")
    outputs = max(1, int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    _require(_within(model.get("tree_info", ()), outputs), "the list of trees")
    for number, tree in enumerate(trees):
        left, right = np.asarray(tree["left_children"]), np.asarray(tree["right_children"])
        inner = left != -1
        children = np.r_[left[inner], right[inner]]
        # Pruned nodes keep their places, and mark their parent or feature with the largest integer.
        parents = np.asarray(tree["parents"])[1:]
        sound = (
            _within(children - 1, len(left) - 1)
            and len(set(children.tolist())) == len(children)
            and _within(parents[parents != 2**31 - 1], len(left))
            and _within(np.asarray(tree["split_indices"])[inner], int(sizes["num_feature"]))
        )
        _require(sound, f"tree {number}")


def checked_lightgbm(text: str) -> str:
    """The text without the trees' sizes, with which LightGBM aborts where it would raise."""
    body, end, tail = text.partition("\nend of trees")
    _require(bool(end), "the end")
    header, *trees = map(_fields, body.split("\nTree="))
    _require(len(header.get("tree_sizes", trees)) == len(trees), "the list of trees")
    features = int(header["max_feature_idx"][0]) + 1
    _require(int(header.get("num_tree_per_iteration", "1")[0]) > 0, "the header")
    for number, tree in enumerate(trees):
        splits = int(tree["num_leaves"][0]) - 1
        names = ("split_feature", "threshold", "decision_type", "left_child", "right_child")
        sound = len(tree["leaf_value"]) == splits + 1
        if sound and splits:
            children = sorted(map(int, tree["left_child"] + tree["right_child"]))
            by_category = np.array(tree["decision_type"], dtype=int) % 2 == 1
            sound = (
                all(len(tree[name]) == splits for name in names)
                and children == [*range(-splits - 1, 0), *range(1, splits)]
                and _within(list(map(int, tree["split_feature"])), features)
                and _within(
                    np.array(tree["threshold"], float)[by_category], int(tree["num_cat"][0])
                )
            )
        _require(sound, f"tree {number}")
    if parameters := tail.partition("\nparameters:\n")[2]:
        _require(bool(re.match(r"(\[\w+: .*\]\n|\n)*end of parameters", parameters)), "the end")
    return re.sub(r"\ntree_sizes=.*", "", text, count=1)


def _fields(block: str) -> dict[str, Any]:
    pairs = (line.partition("=") for line in block.split("\n"))
    return {name: entries.split() for name, _, entries in pairs}


def _within(indices: Sequence[int] | np.ndarray, count: int) -> bool:
    return bool(((np.asarray(indices) >= 0) & (np.asarray(indices) < count)).all())


def _require(sound: bool, part: str) -> None:
    if not sound:
        raise ValueError(f"{part} is damaged or missing")
