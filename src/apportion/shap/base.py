"""What all of shap's explainers share: one game, and its results in shap's shapes."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

from apportion.core.to_shap import import_shap, interaction_matrix
from apportion.errors import InputError
from apportion.game import Floats
from apportion.models import adapt
from apportion.shap.arguments import Masking, WrappedModel, as_table, is_one_row, refuse
from apportion.tables.explainer import Explainer
from apportion.tables.result import TableExplanation
from apportion.tables.scales import ScaleOption


class BaseExplainer:
    """One model, background and scale.

    Attributes
    ----------
    result : TableExplanation or None
        apportion's own result of the latest call, with its standard errors and its statement.
    """

    result: TableExplanation | None = None
    output_names: Sequence[str] | None = None
    # Whether a model's only output keeps an axis of its own.
    _keeps_output_axis = False
    _as_table = staticmethod(as_table)

    def __init__(
        self,
        model: Any,
        masking: Masking,
        scale: ScaleOption = "raw",
        feature_names: Sequence[str] | None = None,
        seed: int | None = None,
    ) -> None:
        refuse(
            masking.is_clustered,
            "a masker with a clustering",
            "Owen values over a hierarchy are not offered. Use shap.maskers.Independent, or "
            "estimand=ap.Owen(groups) in ap.explain",
        )
        self.model, self._adapter, self._masking = model, adapt(model), masking
        self.feature_names = feature_names
        self.seed = seed
        self._options: dict[str, Any] = masking.options() | {"scale": scale}
        # The model is prepared once for each set of options.
        self._explainers: dict[Hashable, Explainer] = {}
        self._explainer()  # which refuses a game that makes no sense

    @property
    def expected_value(self) -> Any:
        """The base value: a number, or one for each of several outputs."""
        return self._shaped(self._base_value, is_base=True)[0]

    @cached_property
    def _base_value(self) -> Floats:
        """(1, outputs). Each call replaces it with its own."""
        return self._mean_payoff()

    def _mean_payoff(self, y: Any = None) -> Floats:
        """With all columns as one player, a game has only its two ends to evaluate."""
        row = self._masking.table[:1]
        groups = {"all": list(getattr(row, "columns", range(row.shape[1])))}
        result = Explainer(self.model, groups=groups, **self._options)(row, y=y)
        return result.base_value.reshape(1, -1)

    def _explainer(self, most_rows: int | None = None, **options: Any) -> Explainer:
        given = {name: value for name, value in options.items() if value is not None}
        options = {"seed": self.seed or 0} | given
        key = most_rows, *options.items()
        if key not in self._explainers:
            model = (
                self.model if most_rows is None else WrappedModel(self.model, most_rows=most_rows)
            )
            self._explainers[key] = Explainer(model, **self._options, **options)
        return self._explainers[key]

    def _explain(self, rows: Any, y: Any = None, **options: Any) -> TableExplanation:
        # A Series has lost its dtypes, and the engine takes them from the background.
        table = rows if isinstance(rows, pd.Series) else self._as_table(rows)
        background = self._masking.table
        is_bare = self._masking.is_named and isinstance(table, np.ndarray)
        if is_bare and table.shape[1:] == background.shape[1:]:
            table = pd.DataFrame(table, columns=background.columns).infer_objects()
        self.result = result = self._explainer(**options)(table, y=y)
        self._base_value = result.base_value[:1].reshape(1, -1)
        return result

    def _shaped(self, array: Floats, is_base: bool = False) -> Floats:
        """A writable copy of an array whose last axis is the outputs, as shap has that axis."""
        return np.array(array if array.shape[-1] > 1 or self._keeps_output_axis else array[..., 0])

    def _values(self, result: TableExplanation) -> Floats:
        values = result.as_cube(result.values)
        is_pairwise = result.manifest.estimand == "shapley-interactions"
        return self._shaped(interaction_matrix(result, values) if is_pairwise else values)

    def _shap_values(self, rows: Any, y: Any = None, **options: Any) -> Floats:
        values = self._values(self._explain(rows, y, **options))
        return values[0] if is_one_row(rows) else values

    def _explanation(self, rows: Any, y: Any = None, **options: Any) -> Any:
        shap, started = import_shap("Calling an explainer"), perf_counter()
        table = as_table(rows)
        result = self._explain(rows if is_one_row(rows) else table, y, **options)
        errors = np.abs(self._shaped(result.as_cube(result.total_stderr)))
        explanation = shap.Explanation(
            self._values(result),
            self._shaped(result.base_value.reshape(table.shape[0], -1), is_base=True),
            table.to_numpy() if hasattr(table, "to_numpy") else table,
            feature_names=self._names(result),
            output_names=None if self.output_names is None else list(self.output_names),
            error_std=errors if result.has_error_bars else None,
            compute_time=perf_counter() - started,
        )
        return explanation[0] if is_one_row(rows) else explanation

    def _names(self, result: TableExplanation) -> list[Any]:
        players = result.players
        if self.feature_names is None:
            is_named = players != tuple(range(len(players)))
            return [player if is_named else f"Feature {player}" for player in players]
        if len(self.feature_names) != len(players):
            raise InputError(
                f"feature_names has {len(self.feature_names)} names for {len(players)} columns."
            )
        return list(self.feature_names)
