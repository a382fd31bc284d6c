"""LightGBM's files. It trusts them, and crashes on an index out of range, so they are checked."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import Booster

from apportion.exact.checks import require, require_positions


def load(path: Path) -> Booster:
    text = path.read_text(encoding="utf-8-sig")
    _check(text)
    # Given the trees' sizes, LightGBM aborts where it would otherwise raise.
    return Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def _check(text: str) -> None:
    body, end, tail = text.partition("\nend of trees")
    require(end, "the end is damaged")
    header, *trees = map(_fields, body.split("\nTree="))
    require(len(header.get("tree_sizes", trees)) == len(trees), "the list of trees is damaged")
    features = int(header["max_feature_idx"][0]) + 1
    require(int(header.get("num_tree_per_iteration", "1")[0]) > 0, "the header is damaged")
    for tree in trees:
        splits = int(tree["num_leaves"][0]) - 1
        require(len(tree["leaf_value"]) == splits + 1, "a tree lacks leaves")
        if splits:
            names = ("threshold", "decision_type", "left_child", "right_child")
            require(all(len(tree[name]) == splits for name in names), "a tree lacks splits")
            children = sorted(map(int, tree["left_child"] + tree["right_child"]))
            require(children == [*range(-splits - 1, 0), *range(1, splits)], "a child is wrong")
            require_positions("features", np.array(tree["split_feature"], int), features, splits)
            sets = np.array(tree["threshold"], float)[np.array(tree["decision_type"], int) % 2 == 1]
            require(((sets >= 0) & (sets < int(tree["num_cat"][0]))).all(), "a set is missing")
    if parameters := tail.partition("\nparameters:\n")[2]:
        require(re.match(r"(\[\w+: .*\]\n|\n)*end of parameters", parameters), "the end is damaged")


def _fields(block: str) -> dict[str, Any]:
    pairs = (line.partition("=") for line in block.split("\n"))
    return {name: entries.split() for name, _, entries in pairs}
