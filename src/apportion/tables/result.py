"""The explanation of a table's rows."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from apportion.core.explanation import Explanation
from apportion.core.to_shap import to_shap
from apportion.data.cells import (
    Cells,
    as_arrays,
    dense,
    from_arrays,
    is_sparse,
    stays_sparse,
)
from apportion.data.columns import as_positions, with_levels
from apportion.data.table import Table
from apportion.errors import InputError
from apportion.estimators.journal import Entry
from apportion.game import Floats, Label
from apportion.tables.layout import Layout
from apportion.tables.stored import check_stored_table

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
        import pandas as pd

        assert self.subject is not None
        header, cells = self.subject.header, self._cells
        matrix = dense(cells.tocsr()) if is_sparse(cells) else cells.copy()
        frame = pd.DataFrame(matrix, self.index, header["columns"], copy=False)
        for position, levels in enumerate(header["levels"]):
            if levels is not None:
                frame.isetitem(position, self._column(position))
        return frame

    def column_of(self, player: Label) -> "pd.Series | None":
        """A player's entry in each row; None for a group of several columns."""
        import pandas as pd

        names = self.manifest.details["groups"].get(str(player), [player])
        if len(names) != 1:
            return None
        return pd.Series(self._column(self._positions[names[0]]), self.index, name=names[0])

    @cached_property
    def _positions(self) -> dict[Label, int]:
        assert self.subject is not None
        return {name: position for position, name in enumerate(self.subject.header["columns"])}

    @cached_property
    def _cells(self) -> Cells:
        assert self.subject is not None
        arrays = self.subject.arrays
        return arrays["matrix"] if "matrix" in arrays else from_arrays(arrays).tocsc()

    def _column(self, position: int) -> Any:
        import pandas as pd

        assert self.subject is not None
        values, levels = self._cells[:, [position]], self.subject.header["levels"][position]
        values = (values.toarray() if is_sparse(values) else values)[:, 0]
        if levels is None:
            return values
        return pd.Categorical(np.array([*levels, None])[as_positions(values)])

    def to_frame(self, *, complete: bool = False) -> "pd.DataFrame":
        frame = super().to_frame(complete=complete)
        frame["row"] = self.index[frame["row"]]
        return frame

    def to_shap(self, *, relabel: bool = False) -> Any:
        """A `shap.Explanation`. Its `data` holds categories as codes, and NaN for groups."""
        groups, frame = self.manifest.details["groups"], self.data
        members = [groups.get(str(player), [player]) for player in self.players]
        positions = [self._positions[names[0]] for names in members]
        shown = frame.to_numpy(object)[:, positions]
        for position in np.flatnonzero(frame.dtypes == "category").tolist():
            column = frame.iloc[:, position]
            frame.isetitem(position, column.cat.codes.where(column.notna()))
        data, several = frame.to_numpy(np.float64)[:, positions], [len(m) > 1 for m in members]
        data[:, several] = shown[:, several] = np.nan
        return to_shap(self, relabel, data=data, display_data=shown)

    def importance(self) -> "pd.DataFrame":
        """Each term's mean absolute value over the rows, largest first.

        `stderr` treats the rows as a sample of their population, and includes sampling error
        and the error of a fitted conditional model.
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

    def _check_stored(self) -> None:
        check_stored_table(self.manifest, self.subject, len(self.values))

    def _summary(self, values: Floats, name: str) -> "pd.DataFrame":
        rows = len(values)
        # The spread between rows already holds their sampling noise, unless rows are too few.
        spread = values.var(0, ddof=1) if rows > 1 else np.full(values.shape[1:], np.nan)
        errors = self.as_cube(self.stderr)
        variance = np.maximum(spread, (errors**2).mean(0)) / rows
        if self.manifest.estimator != "per-draw" or self.evidence.kind == "drawn":
            variance += errors.mean(0) ** 2  # rows share their design, so errors need not cancel
        variance += self.as_cube(self.fit_stderr).mean(0) ** 2  # all rows share the fit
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
    coded = with_levels(rows.columns)
    cells = rows.matrix.copy() if coded else rows.cells
    levels: list[list[str] | None] = [None] * len(rows.columns)
    for position in coded:
        known, names = ~np.isnan(cells[:, position]), rows.columns[position].levels or ()
        used, cells[known, position] = np.unique(cells[known, position], return_inverse=True)
        levels[position] = [str(names[int(code)]) for code in used]
    arrays = as_arrays(cells) if stays_sparse(cells) else {"matrix": dense(cells)}
    header = {"columns": layout.columns, "levels": levels}
    return Entry("subject", 0, arrays | {"index": labels}, [header])
