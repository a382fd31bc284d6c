"""What an absent column means.

Most rules come down to reference rows: v(S) is the weighted mean, over a row's references, of the
model on the row's columns in S and the reference's other columns. The exact routes play any such
game.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from numbers import Integral
from pkgutil import resolve_name
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from apportion.data.background import Background, Gaussian
from apportion.data.cells import Cells, entry_rows, stays_sparse
from apportion.data.columns import Numbered, numbers_of_kind
from apportion.data.table import Table
from apportion.errors import InputError, argument, choose
from apportion.exact.references import References as References
from apportion.game import Flags, Floats
from apportion.tables.neighbours import Neighbours


@runtime_checkable
class Absence(Protocol):
    """What your own absence rule must have. The fields of a dataclass go in the manifest.

    Attributes
    ----------
    name : str
        The rule's name on results.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> class Halved:
    ...     name = "halved"
    ...     def replacements(self, row, present, background):
    ...         return row / 2
    >>> ap.explain(lambda t: t.sum(axis=1), np.array([[2.0, 6.0]]), absence=Halved()).values
    array([[1., 3.]])
    """

    name: str

    def replacements(self, row: Any, present: Flags, background: Any) -> Any:
        """The rows that the absent columns are taken from.

        Parameters
        ----------
        row : table of one row
            The row that is explained.
        present : ndarray of bool, shape (columns,)
            Which of its columns are present.
        background : table or None
            The background, in the same form as `row`.

        Returns
        -------
        table or Background
            The payoff is the mean over these rows, with the present columns set to `row`'s.
        """


class Rule:
    """An absence rule, which tells the rest of the package what it needs."""

    name: str
    needs_background: ClassVar[bool] = True
    takes_background: ClassVar[bool] = True
    # Whether it exists only in parsed trees.
    needs_trees: ClassVar[bool] = False
    # Whether it draws from a model of the columns, as the rules in conditional/ do.
    is_drawn: ClassVar[bool] = False
    # Whether it is a user's own, of which nothing is known.
    is_custom: ClassVar[bool] = False
    # Whether each payoff is a mean over the background's rows as they are.
    averages_background: ClassVar[bool] = False

    @property
    def neighbours(self) -> int:
        """How many background rows each row takes, where it takes its nearest."""
        return 0

    def parameters(self) -> dict[str, Any]:
        """JSON data for the manifest."""
        return _fields(self)

    def references(self, rows: Table, background: Background | None) -> References | None:
        """None where the game has no reference rows."""
        return None


class Interventional(Rule):
    name = "interventional"
    averages_background = True

    def references(self, rows: Table, background: Background | None) -> References:
        assert background is not None
        return _shared(background.table.cells, background.weights)


class Mean(Rule):
    name = "mean"

    def references(self, rows: Table, background: Background | None) -> References:
        assert background is not None
        if isinstance(background, Gaussian):
            return _shared(background.mean[None], np.ones(1))
        table, typical = background.table, []
        if stays_sparse(table.cells) and table.container.name == "sparse":
            return _shared(_typical_entries(table, background.weights), np.ones(1))
        if table.container.name == "arrays" and isinstance(table.columns, Numbered):
            return _shared(_mean_cells(table, background.weights), np.ones(1))
        for column, values in zip(table.columns, table.matrix.T, strict=True):
            known = ~np.isnan(values) & (background.weights > 0)
            values, weights = values[known], background.weights[known]
            if not known.any():
                typical.append(np.nan)
            elif column.is_category:
                typical.append(int(np.bincount(values.astype(np.intp), weights).argmax()))
            else:
                # A constant column keeps its value exactly, and so stays on its side of a split.
                mean = np.clip(np.average(values, weights=weights), values.min(), values.max())
                is_rounded = column.is_integer and table.container.name == "arrays"
                typical.append(mean.round() if is_rounded else column.stored(np.array([mean]))[0])
        return _shared(np.array([typical], dtype=np.float64), np.ones(1))


class Missing(Rule):
    name = "missing"
    needs_background = takes_background = False

    def references(self, rows: Table, background: Background | None) -> References:
        return _shared(np.full((1, len(rows.columns)), np.nan), np.ones(1))


class Path(Rule):
    name = "path"
    needs_background = takes_background = False
    needs_trees = True


@dataclass(frozen=True)
class CustomRule(Rule):
    needs_background = False
    is_custom = True

    absence: Absence

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.absence.name)

    def parameters(self) -> dict[str, Any]:
        return _fields(self.absence)


@dataclass(frozen=True)
class Local(Rule):
    """Absent columns come from the row's `k` nearest background rows, by Gower distance.

    Parameters
    ----------
    k : int
        The number of neighbours, from 1 up. Rows that tie with the k-th are kept.

    Examples
    --------
    >>> import numpy as np
    >>> import apportion as ap
    >>> row, background = np.array([[2.0]]), np.array([[1.0], [2.5], [50.0]])
    >>> ap.explain(lambda t: t[:, 0], row, background=background, absence=ap.Local(2)).base_value
    array([1.75])
    """

    name = "local"
    k: int

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or self.k < 1:
            raise InputError(f"Local takes a number of neighbours from 1 up, not {self.k!r}.")

    @property
    def neighbours(self) -> int:
        return self.k

    def references(self, rows: Table, background: Background | None) -> References:
        assert background is not None
        shared = _shared(background.table.matrix, background.weights)
        if self.k > len(shared.weights):
            raise InputError(
                f"Local({self.k}) needs at least {self.k} background rows, but there are "
                f"{len(shared.weights)}. Lower k, or pass more rows."
            )
        categories = np.array([column.is_category for column in background.table.columns])
        return Neighbours.among(shared, categories, int(self.k))


RULES: dict[str, Callable[[], Rule]] = {
    **{rule.name: rule for rule in (Interventional, Mean, Missing, Path)},
    # Loaded when used, since that module builds on this one.
    "conditional": lambda: resolve_name("apportion.tables.conditional.rules:Conditional")(),
}
_WITH_PARAMETERS = {
    Local.name: (
        "The local game needs a number of neighbours: pass "
        f"{argument('absence', 'local(k=20)', python='ap.Local(k)')}."
    ),
    "causal": (
        "The causal game needs the order of the causes: pass "
        f"{argument('order', 'a,b', python='ap.Causal(order)')}."
    ),
}


def as_absence(absence: str | Rule | Absence) -> Rule:
    if isinstance(absence, Rule):
        return absence
    if isinstance(absence, str):
        if absence in _WITH_PARAMETERS:
            raise InputError(_WITH_PARAMETERS[absence])
        return choose("absence", absence, RULES)()
    if isinstance(absence, type) or not isinstance(absence, Absence):
        raise InputError(
            f"{absence!r} is no absence rule. Pass a name, ap.Local(k), ap.Conditional(method), "
            "ap.Causal(order), or an object with a `name` and a method "
            "`replacements(row, present, background)`."
        )
    if absence.name in (*RULES, *_WITH_PARAMETERS):
        raise InputError(f"The name {absence.name!r} is a built-in rule's. Give yours another.")
    return CustomRule(absence)


def _fields(absence: Rule | Absence) -> dict[str, Any]:
    return asdict(absence) if is_dataclass(absence) else {}


def _mean_cells(table: Table, weights: Floats) -> Floats:
    """The row of the mean game, for arrays. Their integers stay integers."""
    cells, weights = _shared(table.matrix, weights)[:2]
    known = ~np.isnan(cells)
    with np.errstate(invalid="ignore"):
        means = weights @ np.where(known, cells, 0) / (weights @ known)
    means = means.clip(np.fmin.reduce(cells), np.fmax.reduce(cells))
    return np.where(numbers_of_kind(table.columns, "biu"), means.round(), means)[None]


def _typical_entries(table: Table, weights: Floats) -> Floats:
    """The row of the mean game, from a sparse table's entries."""
    cells, weights = _shared(table.cells, weights)[:2]
    column, width = table.columns[0], cells.shape[1]
    gaps, weight = np.isnan(cells.data), weights[entry_rows(cells)]
    totals = np.bincount(cells.indices, np.where(gaps, 0, cells.data) * weight, width)
    known = 1 - np.bincount(cells.indices[gaps], weight[gaps], width)
    lowest, highest = (end(axis=0).toarray().ravel() for end in (cells.nanmin, cells.nanmax))
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.clip(totals / known, lowest, highest)
    if column.is_category:
        means = means.round()
    return (column.stored(means) if column.storage.kind == "f" else means)[None].astype(np.float64)


def _shared(matrix: Cells, weights: Floats) -> References:
    if not weights.all():
        matrix, weights = matrix[weights > 0], weights[weights > 0]
    return References(matrix, weights)
