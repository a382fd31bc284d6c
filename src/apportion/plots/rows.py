"""What the plots of many rows share: their sample, their cohorts and their order."""

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from apportion.core.explanation import Explanation
from apportion.errors import InputError
from apportion.game import Ints, Label
from apportion.plots import canvas
from apportion.plots.colours import INK, SERIES
from apportion.plots.entries import levels_of
from apportion.plots.view import View
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

# A column's name, or an entry for each row.
PerRow: TypeAlias = "Label | pd.Series | pd.Index | np.ndarray | list[object]"
# More dots than this only hide each other, and more columns of a grid are thinner than a pixel.
MOST_DOTS, MOST_COLUMNS = 5000, 500


class Cohorts(NamedTuple):
    codes: Ints  # each row's cohort
    names: list[str]
    title: str

    @property
    def labels(self) -> list[str]:
        sizes = zip(self.names, np.bincount(self.codes), strict=True)
        return [f"{name} ({size:,} row{'s' * int(size > 1)})" for name, size in sizes]


def as_table(result: Explanation, plot: str) -> TableExplanation:
    if not isinstance(result, TableExplanation):
        raise InputError(
            f"{plot} shows the rows of a table, and this result explains a {result.manifest.kind}. "
            "Use plot.bar()."
        )
    return result


def cohorts_of(result: Explanation, by: "PerRow | None") -> Cohorts:
    """Without `by`, all rows are one cohort. The smallest of too many cohorts are merged."""
    import pandas as pd

    if by is None:
        return Cohorts(np.zeros(len(result.as_cube(result.values)), np.intp), [""], "")
    cohorts = pd.Series(as_table(result, "A plot of cohorts").cohorts(by))
    title = by if isinstance(by, str | int) else getattr(by, "name", None)
    codes, names = levels_of(cohorts, len(SERIES))
    return Cohorts(codes, names, "" if title is None else str(title))


def sample(count: int, most: int) -> tuple[Ints, list[str]]:
    """Rows in a shuffled order, so that none is drawn on top for its place in the table."""
    rows = np.random.default_rng(0).permutation(count)[:most]
    return rows, [f"A random {most:,} of the {count:,} rows are drawn."] * (count > most)


def by_prediction(view: View, cohorts: Cohorts) -> tuple[Ints, list[str]]:
    """A sample of the rows, by cohort and then from the lowest prediction to the highest."""
    rows, notes = sample(view.rows, MOST_COLUMNS)
    return rows[np.lexsort((view.prediction[rows], cohorts.codes[rows]))], notes


def name_sorted_rows(ax: Axes, rows: Ints, cohorts: Cohorts, y: str = "") -> None:
    """The x axis of the rows that `by_prediction` gives."""
    name = "rows, from the lowest prediction to the highest"
    if len(cohorts.names) == 1:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        codes, starts, sizes = np.unique(cohorts.codes[rows], return_index=True, return_counts=True)
        canvas.name_columns(ax, [cohorts.names[k] for k in codes], starts + (sizes - 1) / 2)
        for start in starts[1:]:
            ax.axvline(start - 0.5, color=INK, linewidth=1)
        name += " in each cohort"
    canvas.name_axes(ax, name, y)
