"""A user's own conditional sampler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from apportion.data.table import Table
from apportion.errors import InputError
from apportion.game import Flags, Floats
from apportion.tables.conditional.base import ColumnSampler, Training
from apportion.tables.games import returned_like

Sample = Callable[[Any, Flags, np.random.Generator], Any]


@runtime_checkable
class ConditionalSampler(Protocol):
    """A model of the columns, for `ap.Conditional` and `ap.Causal`.

    The fields of a dataclass go in the manifest.
    """

    name: str

    def fit(self, background: Any, weights: Floats) -> Sample:
        """Learn from the background table, and return a function `sample(rows, present, rng)`.

        That function returns a table like `rows`, with one draw for each row, given its columns
        that are flagged in `present`, which may be none. It takes its randomness from `rng`.
        """


@dataclass(eq=False)
class CustomSampler(ColumnSampler):
    name: str
    sample: Sample
    coding: Table

    width, points, smooth, one_row_at_a_time = 1, 64, False, True

    @classmethod
    def fit(cls, method: ConditionalSampler, training: Training) -> Self:
        sample = method.fit(training.table.native(), training.weights.copy())
        if not callable(sample):
            raise InputError(
                f"The fit of the sampler {method.name!r} returned {sample!r}. It must return a "
                "function sample(rows, present, rng)."
            )
        return cls(method.name, sample, training.table)

    def coded_as(self, rows: Table) -> Self:
        return replace(self, coding=rows)

    def draw(self, rows: Floats, known: Flags, noise: Floats) -> Floats:
        drawn = rows[:, :, None].repeat(noise.shape[2], axis=2)
        for k, present in enumerate(known):
            given = self.coding.holding(drawn[k].reshape(-1, rows.shape[2]))
            # Coalitions that share their noise get equal generators.
            rng = np.random.default_rng(int(noise[k, 0, 0, :1].view(np.uint64)[0]))
            returned = self.sample(given.native(), present.copy(), rng)
            drawn[k] = self._coded(Table.read(returned, "sampled"), given).reshape(drawn[k].shape)
        return drawn

    def _coded(self, returned: Table, given: Table) -> Floats:
        who = f"The sampler {self.name!r}"
        if len(returned) != len(given):
            raise InputError(
                f"{who} returned {len(returned)} rows for {len(given)}. It must draw one for each."
            )
        matrix = returned_like(returned, given, who).coded_like(given).matrix
        for column, values in zip(given.columns, matrix.T, strict=True):
            if column.levels is not None and (values >= len(column.levels)).any():
                raise InputError(
                    f"{who} drew a level of {column.name!r} that neither the background nor the "
                    "rows have. Draw known levels, or declare the column as a category with all."
                )
        return matrix
