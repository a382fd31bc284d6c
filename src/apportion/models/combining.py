"""Several parsed models as one: side by side, averaged, or under a linear model."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from apportion.data.cells import Cells, dense, side_by_side
from apportion.exact.sums import summed
from apportion.game import Floats, Ints
from apportion.models.base import DOUBLE, Parsed


def combined(
    members: Sequence[Parsed],
    matrix: Floats,
    intercept: Floats | float = 0.0,
    precision: float = DOUBLE,
) -> Parsed:
    """The members' outputs, side by side, times `matrix`. Each member keeps its own features."""
    ends = np.cumsum([len(member.intercept) for member in members])
    blocks = np.split(np.asarray(matrix, dtype=np.float64), ends[:-1])
    parts = [member.terms.weighted(block) for member, block in zip(members, blocks, strict=True)]
    terms, order = summed(parts, [len(member.sources) for member in members])
    sources = list(chain.from_iterable(member.sources for member in members))
    return Parsed(
        terms,
        np.concatenate([member.intercept for member in members]) @ matrix + intercept,
        partial(_encode_all, [member.encode for member in members], order, terms.is_additive),
        [sources[feature] for feature in order],
        max(precision, *(member.precision for member in members)),
        any(member.assumed for member in members),
    )


def _encode_all(
    encoders: list[Callable[[Any], Cells]], order: Ints, may_be_sparse: bool, table: Any
) -> Cells:
    features = side_by_side([encode(table) for encode in encoders])[:, order]
    return features if may_be_sparse else dense(features)
