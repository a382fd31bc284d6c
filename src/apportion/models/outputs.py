"""Parsed models of one output each, as one parsed model of them all."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import hstack

from apportion.data.cells import Cells, is_sparse
from apportion.exact.combinations.symmetric import SymmetricModel
from apportion.models.base import Parsed, Unreadable


def side_by_side_models(members: list[Parsed | None]) -> Parsed | None:
    """Each member keeps its own features. None unless all are trees, or all are linear."""
    parts = [member for member in members if member is not None]
    if any(isinstance(part.terms, SymmetricModel) for part in parts):
        raise Unreadable("it holds several CatBoost models that combine categorical columns")
    forests = [part.terms for part in parts if isinstance(part.terms, list)]
    if len(parts) < len(members) or 0 < len(forests) < len(parts):
        return None
    starts = np.cumsum([0, *(len(part.sources) for part in parts)])
    shifted = [
        forest._replace(feature=np.where(forest.right > 0, forest.feature + start, 0))
        for own, start in zip(forests, starts, strict=False)
        for forest in own
    ]
    return Parsed(
        shifted or block_diag(*(part.terms for part in parts)),
        np.concatenate([part.offsets for part in parts]),
        partial(_encode_all, [part.encode for part in parts]),
        [sources for part in parts for sources in part.sources],
        max(part.precision for part in parts),
        any(part.assumed for part in parts),
    )


def _encode_all(encoders: list[Callable[[Any], Cells]], table: Any) -> Cells:
    parts = [encode(table) for encode in encoders]
    return hstack(parts, format="csr") if any(map(is_sparse, parts)) else np.hstack(parts)
