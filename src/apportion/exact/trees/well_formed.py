"""What the kernels assume of a forest."""

import numpy as np

from apportion.exact.trees.forest import Forest
from apportion.exact.trees.soundness import (
    require,
    require_finite,
    require_form,
    require_positions,
)
from apportion.parallel.compiled import kernel


def confirm_sound(forest: Forest, features: int) -> None:
    size = forest.right.size
    require_positions("roots", forest.roots, size + 1)
    for name, limit in (("right", size), ("feature", max(1, features))):
        require_positions(name, getattr(forest, name), limit, size)
    require_form("words", forest.words, np.int64, None)
    require_positions("set_start", forest.set_start, len(forest.words), size)
    require_form("missing_left", forest.missing_left, np.bool_, size)
    require_form("threshold", forest.threshold, np.float64, size)
    require_finite("value", forest.value, size)
    require_finite("share", forest.share, size)
    require(features or not forest.right.any(), "a split has no column")
    require(_is_sound(forest), "the nodes do not form trees")


def has_chances(forest: Forest) -> bool:
    """The path game takes the shares for chances. No prediction depends on them."""
    splits = np.flatnonzero(forest.right)
    left, right = forest.share[splits + 1], forest.share[forest.right[splits]]
    return bool(((left >= 0) & (right >= 0) & (np.abs(left + right - 1) < 1e-9)).all())


@kernel
def _is_sound(forest: Forest) -> bool:
    """Whether the nodes are in preorder, each split has a test, and only leaves have values."""
    roots, pending = forest.roots, np.empty(len(forest.right), np.intp)
    if len(roots) == 0 or roots[0] != 0 or roots[-1] != len(forest.right):
        return False
    for tree in range(len(roots) - 1):
        if roots[tree + 1] <= roots[tree] or forest.right[roots[tree + 1] - 1]:
            return False
        top = 0
        for node in range(roots[tree], roots[tree + 1]):
            start = forest.set_start[node]
            if start and not 0 < forest.words[start] < len(forest.words) - start:
                return False
            if forest.right[node]:
                if forest.value[node] != 0 or (start == 0 and np.isnan(forest.threshold[node])):
                    return False
                pending[top] = forest.right[node]
                top += 1
            elif node + 1 < roots[tree + 1]:
                top -= 1
                if top < 0 or pending[top] != node + 1:
                    return False
        if top:
            return False
    return True
