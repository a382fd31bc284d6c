"""A result in the form that shap's plots take."""

from typing import TYPE_CHECKING, Any

import numpy as np

from apportion.errors import InputError
from apportion.estimands import Shapley, ShapleyInteractions
from apportion.game import Floats

if TYPE_CHECKING:
    from apportion.core.explanation import Explanation


def import_shap(user: str) -> Any:
    try:
        import shap
    except ImportError as error:
        raise InputError(f"{user} needs the shap package: pip install shap") from error
    return shap


def to_shap(result: "Explanation", relabel: bool, **inputs: Any) -> Any:
    """`inputs` holds a table's `data` and `display_data`, each (rows, players)."""
    estimand = result.manifest.estimand
    foreign = estimand not in (Shapley.name, ShapleyInteractions.name)
    if foreign and not relabel:
        raise InputError(
            f"shap would present these {estimand} values as Shapley values. Use "
            'reanalyze(estimand="shapley") first, or to_shap(relabel=True), which writes the '
            "estimand into every name."
        )
    order = result.term_index.order
    if order > (1 if foreign else 2):
        raise InputError(
            f"shap has no form for {estimand} of order {order}. Use to_frame() or "
            'plot.interactions(), or reanalyze(estimand="shapley-interactions") for pairs.'
        )
    shap = import_shap("to_shap()")
    values, stderr = result.as_cube(result.values), result.as_cube(result.total_stderr)
    rows, _, outputs = values.shape
    base_value = np.reshape(result.base_value, (rows, outputs))
    names = [f"{player} ({estimand})" if relabel else str(player) for player in result.players]
    numbers = {"values": values, "base_values": base_value}
    if order == 2:
        numbers["values"] = interaction_matrix(result, values)
    elif result.has_error_bars:
        numbers["error_std"] = stderr
    if foreign:
        # shap takes the prediction to be the base value plus the values, so the gap is a feature.
        gap = np.reshape(result.prediction, (rows, outputs)) - base_value - values.sum(1)
        numbers["values"] = np.concatenate([values, gap[:, None]], axis=1)
        if result.has_error_bars:
            numbers["error_std"] = _widened(stderr)
        names.append("gap: given to no player")
        inputs = {name: _widened(array) for name, array in inputs.items()}
    axes = (
        slice(None) if result.manifest.has_rows else 0,
        ...,
        slice(None) if outputs > 1 else 0,
    )
    return shap.Explanation(
        **{name: np.array(array[axes])[()] for name, array in numbers.items()},
        **inputs,
        feature_names=names,
        output_names=[str(output) for output in result.outputs] if outputs > 1 else None,
    )


def interaction_matrix(result: "Explanation", values: Floats) -> Floats:
    """shap's (rows, n, n, outputs): half of a pair on each side, and lines that sum to values."""
    n = len(result.players)
    matrix = result.as_pairs(values.transpose(0, 2, 1)) / 2
    matrix[..., range(n), range(n)] = values[:, :n].transpose(0, 2, 1) - matrix.sum(-1)
    return matrix.transpose(0, 2, 3, 1)


def _widened(array: np.ndarray) -> np.ndarray:
    """With an unknown entry after the last player."""
    return np.concatenate([array, np.full_like(array[:, :1], np.nan)], axis=1)
