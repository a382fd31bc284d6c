"""Wrappers whose raw score is linear in their members' raw scores."""

from functools import partial
from typing import Any

import numpy as np

from apportion.exact.linear import LinearModel
from apportion.game import Floats
from apportion.models.base import Adapter, Parsed, own_sources
from apportion.models.combining import combined
from apportion.models.features import read_features
from apportion.models.registry import adapt
from apportion.models.sklearn.lineage import is_sklearn

_ONE_PER_OUTPUT = ("MultiOutputRegressor", "OneVsRestClassifier")
# These pass all their columns to each of their `estimators_`.
ENSEMBLES = (*_ONE_PER_OUTPUT, "MultiOutputClassifier", "_BaseVoting", "_BaseStacking")
# The raw scores that each method may return.
_RAW_NAMES = {
    "predict": ("prediction",),
    "predict_proba": ("probability",),
    "decision_function": ("decision-function", "log-odds", "logit", "margin"),
}


def read_ensemble(ensemble: Any, members: list[Adapter]) -> Parsed | None:
    if is_sklearn(ensemble, "_BaseStacking"):
        return _read_stack(ensemble, members)
    if is_sklearn(ensemble, "_BaseVoting"):
        is_soft = getattr(ensemble, "voting", None) == "soft"
        parts = _parsed(members, ["predict_proba" if is_soft else "predict"] * len(members))
        if parts is None:
            return None
        weights = np.array(ensemble._weights_not_none or [1] * len(parts), dtype=np.float64)
        each = np.eye(len(parts[0].intercept))
        return combined(parts, np.kron(weights[:, None] / weights.sum(), each))
    if not is_sklearn(ensemble, *_ONE_PER_OUTPUT):
        return None
    method = "decision_function" if hasattr(ensemble, "decision_function") else "predict"
    parts = _parsed(members, [method] * len(members))
    return None if parts is None else combined(parts, np.eye(len(parts)))


def _parsed(members: list[Adapter], methods: list[str]) -> list[Parsed] | None:
    """What those methods of the members return, if each is the member's raw score."""
    parts = []
    for member, method in zip(members, methods, strict=True):
        is_labels = method == "predict" and member.classes
        if is_labels or member.raw_name not in _RAW_NAMES[method] or not (part := member.parse()):
            return None
        parts.append(part)
    return parts


def _read_stack(stack: Any, members: list[Adapter]) -> Parsed | None:
    final = adapt(stack.final_estimator_)
    # In a pipeline or another ensemble, the features need not be the members' scores as they are.
    is_plain = final.raw_name != "log-prediction" and hasattr(final.subject, "coef_")
    last = final.parse() if is_plain else None
    if last is None or not isinstance(last.terms, LinearModel):
        return None
    if (parts := _parsed(members, stack.stack_method_)) is None:
        return None
    coefficients = np.zeros((final.width or 0, len(last.intercept)))
    coefficients[list(map(min, last.sources))] = last.terms.weights
    blocks: list[Floats] = []
    for part, method, count in zip(parts, stack.stack_method_, stack._n_feature_outs, strict=True):
        # Of two classes' probabilities, only the second is passed on.
        dropped = len(part.intercept) - count if method == "predict_proba" else 0
        blocks.append(np.pad(coefficients[:count], ((dropped, 0), (0, 0))))
        coefficients = coefficients[count:]
    if stack.passthrough:
        used = np.flatnonzero(coefficients.any(1))
        encode, outputs = partial(read_features, used=used), len(last.intercept)
        passed = LinearModel(coefficients[used])
        parts.append(Parsed(passed, np.zeros(outputs), encode, own_sources(used)))
        blocks.append(np.eye(outputs))
    return combined(parts, np.vstack(blocks), last.intercept, last.precision)
