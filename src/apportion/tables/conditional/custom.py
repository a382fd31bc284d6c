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
    """Your own model of the columns, for `Conditional` and `Causal`.

    Any object with a `name` and a method `fit` will do. If it is a dataclass, its fields go in the
    manifest. To measure `fit_stderr`, 8 copies of it are also fitted to parts of the background.

    Attributes
    ----------
    name : str
        The method's name in results. It must differ from those of the built-in methods.
    refit : bool, optional
        Set it to False to skip the further fits. Results then warn that the error of the fit is not
        measured, as they do if a copy cannot be made or fitted.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> class SameGroup:
    ...     name = "same-group"  # the first column is the group
    ...
    ...     def fit(self, background, weights):
    ...         def sample(rows, present, rng):
    ...             chances = weights * ((background[:, 0] == rows[0, 0]) | ~present[0])
    ...             return rng.choice(background, len(rows), p=chances / chances.sum())
    ...
    ...         return sample
    >>> X = np.tile([[0.0, 0.0], [1.0, 4.0]], (50, 1))
    >>> rule = ap.Conditional(SameGroup())
    >>> ap.explain(lambda X: X[:, 1], X[1], background=X, absence=rule).values.round(1)
    array([[1., 1.]])
    """

    name: str

    def fit(self, background: Any, weights: Floats) -> Sample:
        """Learn the distribution of the columns.

        Parameters
        ----------
        background : array or DataFrame
            The background's rows, in the kind of table that was passed.
        weights : ndarray of shape (rows,)
            Their weights, which are positive and add up to 1.

        Returns
        -------
        callable
            `sample(rows, present, rng)`, which returns a table like `rows` with one draw for each
            row. `present` has a flag for each column that the draw is conditioned on; all may be
            false. All randomness must come from `rng`, a `numpy.random.Generator`.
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
                    f"{who} drew a level of {column.name!r} that is in neither the background nor "
                    "the rows. Draw only those levels, or list every level in the column's dtype."
                )
        return matrix
