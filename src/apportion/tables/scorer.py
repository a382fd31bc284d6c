"""A model, a scale and a target as one function from coded rows to payoffs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from apportion.data.background import Background
from apportion.data.cells import row_batches
from apportion.data.table import Table
from apportion.errors import ModelError
from apportion.game import Floats, Ints
from apportion.models.base import Adapter
from apportion.tables.scales import Outputs, Scale, loss, ranking


def call_in_batches(model: Adapter, method: str, table: Table) -> Floats:
    """The model's own result (rows, width) on a table of its inputs."""
    batches = (table.matrix[span] for span in row_batches(len(table), len(table.columns)))
    results = [model.call(method, table.holding(batch)) for batch in batches]
    for result in results:
        confirm_width(result, results[0].shape[1])
    return results[0] if len(results) == 1 else np.concatenate(results)


def confirm_width(result: Floats, width: int) -> None:
    if result.shape[1] != width:
        raise ModelError(
            f"The model returned {width} output(s) for one batch and {result.shape[1]} for "
            "another. It must return shape (rows,) or (rows, outputs) for any number of rows."
        )


@dataclass(frozen=True, eq=False)
class Scorer:
    model: Adapter
    scale: Scale
    outputs: Outputs
    width: int  # of the model's result
    truth: Floats | None = None  # per explained row, for the loss

    def ranked_among(self, background: Background) -> Self:
        scores = self.scores(background.table)
        return replace(
            self, scale=replace(self.scale, transform=ranking(scores, background.weights))
        )

    def scores(self, table: Table) -> Floats:
        """The chosen outputs, before the scale."""
        result = call_in_batches(self.model, self.scale.method, table)
        confirm_width(result, self.width)
        return self.outputs.pick(result)

    def payoffs(self, scores: Floats, rows: Ints) -> Floats:
        """`scores` on the scale; `rows` says which explained row each one is for."""
        if self.truth is not None:
            return loss(scores, self.truth[rows], self.model)
        return (
            self.scale.transform(scores) if self.scale.transform else np.ascontiguousarray(scores)
        )
