"""The rows that absent columns are taken from, and which of them serve which explained row."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from apportion.data.cells import Cells, dense
from apportion.game import Floats, Ints


class Matches(NamedTuple):
    """Rows paired with references, sorted by row."""

    row: Ints
    reference: Ints
    weight: Floats  # adding up to 1 within a row


class References(NamedTuple):
    cells: Cells  # (references, columns), coded or encoded like the rows
    weights: Floats
    matches: Matches | None = None  # of the rows at hand, where they do not share all references

    @property
    def matrix(self) -> Floats:
        return dense(self.cells)

    @property
    def per_row(self) -> int:
        return len(self.weights)

    @property
    def is_shared(self) -> bool:
        """Whether every row takes all the references."""
        return self.matches is None and self.per_row == len(self.weights)

    def chosen_for(self, rows: Cells) -> "References":
        return self

    def match(self, rows: Floats) -> Matches:
        return self.chosen_for(rows).paired(len(rows))

    def take(self, rows: Ints) -> "References":
        """For some of the rows at hand, which are numbered anew."""
        if self.matches is None:
            return self
        row, reference, weight = self.matches
        starts, ends = row.searchsorted(rows), row.searchsorted(rows, "right")
        counts = ends - starts
        lines = np.arange(counts.sum()) + (ends - counts.cumsum()).repeat(counts)
        own = Matches(np.arange(len(rows)).repeat(counts), reference[lines], weight[lines])
        return self._replace(matches=own)

    def means(self, per_reference: Cells, rows: int) -> Floats:
        """Each row's weighted mean over its references."""
        if self.matches is None:
            return np.broadcast_to(self.weights @ per_reference, (rows, per_reference.shape[1]))
        row, reference, weight = self.matches
        return dense(
            csr_array((weight, (row, reference)), (rows, len(self.weights))) @ per_reference
        )

    def paired(self, rows: int) -> Matches:
        """Every pair of one of the `rows` at hand and one of its references."""
        if self.matches is not None:
            return self.matches
        row, reference = np.indices((rows, len(self.weights))).reshape(2, -1)
        return Matches(row, reference, self.weights[reference])
