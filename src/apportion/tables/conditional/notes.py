"""Notes on a conditional result: identifiers, unseen levels and rows far from the background."""

import numpy as np

from apportion.data.columns import Column, is_blank
from apportion.data.table import Table
from apportion.errors import listing
from apportion.game import Floats, Label

# In fewer rows than this, an ordinary column can be all distinct.
LEAST_IDENTIFIED_ROWS = 20
# A category with no level commoner than this may name people or places that have several rows each.
MOST_NAMED_SHARE = 0.05
# A number is far outside if it is this share of the background's range beyond it.
FAR = 0.5


class BackgroundSummary:
    """Each column's distinct values and their counts."""

    def __init__(self, background: Table, names: tuple[Label, ...]) -> None:
        self._names = names
        self._distinct = [np.unique(values[np.isfinite(values)]) for values in background.matrix.T]
        self._counts = [
            np.unique(_known(column, values), return_counts=True)[1]
            for column, values in zip(background.columns, background.matrix.T, strict=True)
        ]

    def notes_on(self, rows: Table) -> tuple[str, ...]:
        identifiers, repeated, unseen, far = [], [], [], []
        for name, column, seen, counts, values in zip(
            self._names, rows.columns, self._distinct, self._counts, rows.matrix.T, strict=True
        ):
            values, count = values[~np.isnan(values)], counts.sum()
            countable = column.is_category or (seen == seen.round()).all()
            if countable and count >= LEAST_IDENTIFIED_ROWS and len(seen) > 0.95 * count:
                identifiers.append(name)
            elif column.is_category:
                repeated += [name] * int(0 < counts.max(initial=0) <= MOST_NAMED_SHARE * count)
                unseen += [name] * (not np.isin(values, seen).all())
            elif len(seen) and len(values):
                margin = FAR * np.ptp(seen)
                far += [name] * int(max(seen[0] - values.min(), values.max() - seen[-1]) > margin)
        notes = (
            (
                identifiers,
                "Nearly every background row has its own value of {}. If that is an identifier, "
                "its credit comes from the order of the rows or from memorising them: drop it.",
            ),
            (
                repeated,
                "Each level of {} has only a small share of the background. If that is an "
                "identifier of several rows, its credit comes from memorising them: drop it.",
            ),
            (
                unseen,
                "Some rows have a level of {} that the background lacks. The model receives it, "
                "but the background cannot say what goes with it.",
            ),
            (
                far,
                "Some rows lie far outside the background in {}. What is drawn given such a "
                "value is an extrapolation.",
            ),
        )
        return tuple(text.format(listing(names)) for names, text in notes if names)


def _known(column: Column, values: Floats) -> Floats:
    """Among objects, None is coded as a level."""
    blanks = [code for code, level in enumerate(column.levels or ()) if is_blank(level)]
    return values[~np.isnan(values) & ~np.isin(values, blanks)]
