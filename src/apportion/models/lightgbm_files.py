"""LightGBM's files. It trusts them, and crashes on an index out of range, so they are checked."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import Booster

from apportion.exact.trees.soundness import require
from apportion.models.files import all_below


def load(path: Path) -> Booster:
    text = path.read_text(encoding="utf-8-sig")
    _check(text)
    # Given the trees' sizes, LightGBM aborts where it would otherwise raise.
    return Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1))


def _check(text: str) -> None:
    body, end, tail = text.partition("\nend of trees")
    require(bool(end), "the end is damaged")
    header, *trees = map(_fields, body.split("\nTree="))
    require(len(header.get("tree_sizes", trees)) == len(trees), "the list of trees is damaged")
    features = int(header["max_feature_idx"][0]) + 1
    require(int(header.get("num_tree_per_iteration", "1")[0]) > 0, "the header is damaged")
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
                and all_below(list(map(int, tree["split_feature"])), features)
                and all_below(
                    np.array(tree["threshold"], float)[by_category], int(tree["num_cat"][0])
                )
            )
        require(sound, f"tree {number} is damaged")
    if parameters := tail.partition("\nparameters:\n")[2]:
        require(
            bool(re.match(r"(\[\w+: .*\]\n|\n)*end of parameters", parameters)),
            "the end is damaged",
        )


def _fields(block: str) -> dict[str, Any]:
    pairs = (line.partition("=") for line in block.split("\n"))
    return {name: entries.split() for name, _, entries in pairs}
