"""Parsed models of one output each, as one parsed model of them all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from apportion.data.cells import Cells, side_by_side
from apportion.exact.linear import LinearModel
from apportion.exact.trees.model import TreeModel
from apportion.models.base import Parsed, Unreadable


def joined_outputs(members: list[Parsed | None]) -> Parsed | None:
    """Each member keeps its own features. None unless all are trees, or all are linear."""
    parts = [member for member in members if member is not None]
    forests = [part.terms.forests for part in parts if isinstance(part.terms, TreeModel)]
    weights = [part.terms.weights for part in parts if isinstance(part.terms, LinearModel)]
    if len(forests) + len(weights) < len(parts):
        raise Unreadable("it holds several CatBoost models that combine categorical columns")
    if len(members) not in (len(forests), len(weights)):
        return None
    starts = np.cumsum([0, *(len(part.sources) for part in parts)])
    shifted = [
        forest._replace(feature=np.where(forest.right > 0, forest.feature + start, 0))
        for own, start in zip(forests, starts, strict=False)
        for forest in own
    ]
    return Parsed(
        TreeModel(shifted) if shifted else LinearModel(block_diag(*weights)),
        np.concatenate([part.intercept for part in parts]),
        partial(_encode_all, [part.encode for part in parts]),
        [sources for part in parts for sources in part.sources],
        max(part.precision for part in parts),
        any(part.assumed for part in parts),
    )


def _encode_all(encoders: list[Callable[[Any], Cells]], table: Any) -> Cells:
    return side_by_side([encode(table) for encode in encoders])
