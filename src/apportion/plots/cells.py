"""One input of a result over arrays, in its own shape."""

from typing import NamedTuple

import numpy as np

from apportion.data.arrays import split_cells
from apportion.data.cells import dense
from apportion.errors import InputError, argument, listing
from apportion.game import Floats, Ints, Label
from apportion.plots.rows import as_table
from apportion.plots.view import View


class CellView(NamedTuple):
    view: View
    owner: Ints  # each cell's player
    entries: Floats  # of the row that is shown, or else of the first
    axis_names: dict[int, list[Label]]
    notes: list[str]

    @classmethod
    def of(cls, view: View, key: Label | None) -> "CellView":
        """By default, the first input that has the most axes."""
        table = as_table(view.result, "This plot")
        cells, row = table.cell_players, view.row or 0
        keys = cells.structure.keys
        if key is not None and key not in keys:
            raise InputError(f"{argument('input', key)} is none of the inputs {listing(keys)}.")
        chosen = int(np.argmax(list(map(len, cells.shapes)))) if key is None else keys.index(key)
        owner, entries = (
            split_cells(flat, cells.shapes)[chosen][0]
            for flat in (cells.owner[None], dense(table.subject.cells[[row]]))
        )
        notes = [f"Of {len(keys)} inputs, {keys[chosen]!r} is shown."] * (len(keys) > 1)
        return cls(view, owner, entries, cells.axis_names[chosen], notes)

    @property
    def has_groups(self) -> bool:
        return bool(np.bincount(self.owner.ravel()).max() > 1)

    def shares(self, numbers: Floats) -> Floats:
        """A number for each term, split evenly among each player's cells."""
        return numbers[self.owner] / np.bincount(self.owner.ravel())[self.owner]
