"""The explanation of a table's rows."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from apportion.errors import InputError
from apportion.estimators.journal import Entry
from apportion.game import Floats, Label
from apportion.solving.explanation import Explanation
from apportion.solving.to_shap import to_shap
from apportion.tables.data.columns import as_positions
from apportion.tables.data.table import Table
from apportion.tables.layout import Layout

if TYPE_CHECKING:
    import pandas as pd


class TableExplanation(Explanation):
    @property
    def index(self) -> np.ndarray:
        """The rows' labels: a pandas index, otherwise their positions."""
        assert self.subject is not None
        return self.subject.arrays["index"]

    @property
    def data(self) -> "pd.DataFrame":
        """The rows that were explained, as numbers and as categories of text."""
        return self._data.copy()

    def column_of(self, player: Label) -> "pd.Series | None":
        """A player's entry in each row; None for a group of several columns."""
        columns = self.manifest.details["groups"].get(str(player), [player])
        return self._data[columns[0]].copy() if len(columns) == 1 else None

    @cached_property
    def _data(self) -> "pd.DataFrame":
        import pandas as pd

        assert self.subject is not None
        header, columns = self.subject.header, {}
        for name, levels, values in zip(
            header["columns"], header["levels"], self.subject.arrays["matrix"].T, strict=True
        ):
            if levels is not None:
                values = pd.Categorical(np.array([*levels, None])[as_positions(values)])
            columns[name] = values
        return pd.DataFrame(columns, index=self.index)

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        frame = super().to_frame(complete=complete)
        frame["row"] = self.index[frame["row"]]
        return frame

    def to_shap(self, *, relabel: bool = False) -> Any:
        """A `shap.Explanation`. Its `data` holds categories as codes, and NaN for groups."""
        data = np.full((len(self.index), len(self.players)), np.nan)
        shown = data.astype(object)
        for position, column in enumerate(map(self.column_of, self.players)):
            if column is not None:
                coded = column.dtype == "category"
                data[:, position] = column.cat.codes.where(column.notna()) if coded else column
                shown[:, position] = column
        return to_shap(self, relabel, data=data, display_data=shown)

    def importance(self) -> "pd.DataFrame":
        """Each term's mean absolute value over the rows, largest first.

        `stderr` treats the rows as a sample of their population, and includes sampling error.
        """
        return self._summary(np.abs(self.as_cube(self.values)), "importance")

    def sage(self) -> "pd.DataFrame":
        """How much each term lowers the loss, on average over the rows, largest first."""
        if self.manifest.scale != "loss":
            raise InputError(
                f"SAGE is a mean over the loss scale, but this result is on {self.manifest.scale}. "
                'Explain with scale="loss" and y.'
            )
        return self._summary(-self.as_cube(self.values), "sage")

    def _summary(self, values: Floats, name: str) -> "pd.DataFrame":
        rows = len(values)
        # The spread between rows already holds their sampling noise, unless rows are too few.
        spread = values.var(0, ddof=1) if rows > 1 else np.full(values.shape[1:], np.nan)
        errors = self.as_cube(self.stderr)
        variance = np.maximum(spread, (errors**2).mean(0)) / rows
        if self.manifest.estimator != "per-draw" or self.evidence.kind == "drawn":
            variance += errors.mean(0) ** 2  # rows share their design, so errors need not cancel
        frame = self.labelled({name: values.mean(0), "stderr": np.sqrt(variance)})
        return frame.sort_values(name, ascending=False, kind="stable", ignore_index=True)


def subject_of(rows: Table, layout: Layout, original: Any) -> Entry:
    """The explained rows in the form that is saved. Levels that they do not use are left out."""
    index = getattr(original, "index", None) if rows.container.name == "pandas" else None
    if index is not None and original.ndim == 1:
        index = original.to_frame().columns  # a Series is one row, and is named by its label
    if index is None:
        labels = np.arange(len(rows))
    else:
        labels = np.asarray(index)
        labels = np.array(list(map(str, labels))) if labels.dtype.hasobject else labels
    matrix = rows.matrix
    levels: list[list[str] | None] = []
    for position, column in enumerate(rows.columns):
        if column.levels is None:
            levels.append(None)
            continue
        matrix = matrix.copy() if matrix is rows.matrix else matrix
        known = ~np.isnan(matrix[:, position])
        used, matrix[known, position] = np.unique(matrix[known, position], return_inverse=True)
        levels.append([str(column.levels[int(code)]) for code in used])
    header = {"columns": layout.columns, "levels": levels}
    return Entry("subject", 0, {"matrix": matrix, "index": labels}, [header])
