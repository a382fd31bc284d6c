"""Means over a result's rows, with their standard errors, for all rows or for cohorts."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from apportion.data.labels import by_index
from apportion.errors import InputError, argument, listing
from apportion.game import Floats, Ints, as_label

if TYPE_CHECKING:
    import pandas as pd

    from apportion.tables.result import TableExplanation

MOST_COHORTS = 1000
# Numbers or times with more distinct values than this are cut at their quartiles.
MOST_DISTINCT = 12


class RowMean(NamedTuple):
    """Each array is (terms, outputs)."""

    mean: Floats
    variance: Floats  # from taking these rows of their population; NaN for a single row
    shared_variance: Floats  # from errors that all the rows have in common

    @property
    def stderr(self) -> Floats:
        return np.sqrt(self.variance + self.shared_variance)


def mean_over(result: "TableExplanation", values: Floats, rows: Ints | slice) -> RowMean:
    """The mean of `values` (rows, terms, outputs), which stand for the result's own."""
    values, errors = values[rows], result.as_cube(result.stderr)[rows]
    count = len(values)
    spread = values.var(0, ddof=1) if count > 1 else np.full(values.shape[1:], np.nan)
    if not result.has_error_bars:
        return RowMean(values.mean(0), spread / count, np.zeros_like(spread))
    shared = result.as_cube(result.fit_stderr)[rows].mean(0) ** 2
    # Elsewhere rows share their design, so errors need not cancel.
    if result.evidence.kind not in ("per-draw", "sampled-draws", "guided"):
        shared = shared + errors.mean(0) ** 2
    # The spread between rows already holds their sampling noise, unless rows are too few.
    return RowMean(values.mean(0), np.maximum(spread, (errors**2).mean(0)) / count, shared)


def summary(result: "TableExplanation", values: Floats, name: str, by: Any) -> "pd.DataFrame":
    """The means under `name`, largest first within each cohort."""
    import pandas as pd

    def of(rows: Ints | slice) -> pd.DataFrame:
        mean = mean_over(result, values, rows)
        frame = result.labelled({name: mean.mean, "stderr": mean.stderr})
        return frame.sort_values(name, ascending=False, kind="stable", ignore_index=True)

    if by is None:
        return of(slice(None))
    groups = cohorts(result, by)
    counts = np.bincount(groups.codes)
    members = np.split(groups.codes.argsort(kind="stable"), counts.cumsum()[:-1])
    frame = pd.concat(map(of, members), ignore_index=True)
    cohort = np.arange(len(counts)).repeat(len(frame) // len(counts))
    frame.insert(0, "cohort", groups.categories[cohort])
    return frame.assign(rows=counts[cohort])


def per_row(result: "TableExplanation", source: Any, name: str) -> "pd.Series":
    import pandas as pd

    subject, index = result.subject, result.index
    if np.ndim(source) == 0:
        if (label := as_label(source)) in subject.positions:
            return pd.Series(subject.column(subject.positions[label]), index, name=label)
        if source is not None and source in index.names:
            return pd.Series(index.get_level_values(source).array, index, name=source)
        raise InputError(
            f"{argument(name)} is {source!r}, which names no column and no level of the index. "
            f"There are {listing(subject.columns)}. Or pass a value for each row."
        )
    if subject.labels is not None:
        source = by_index(source, pd.DataFrame(index=index), name)
    if np.ndim(source) != 1 or len(source) != len(index):
        raise InputError(
            f"{argument(name)} has shape {np.shape(source)}, and there are {len(index):,} rows. "
            "Pass one value for each row, or a column's name."
        )
    source = source.to_flat_index() if isinstance(source, pd.Index) else source
    entries = source.array if isinstance(source, pd.Series) else source
    return pd.Series(entries, index, name=getattr(source, "name", None))


def cohorts(result: "TableExplanation", by: Any) -> "pd.Categorical":
    import pandas as pd

    from apportion.formatting import format_number

    labels = per_row(result, by, "by")
    kind, is_named = labels.dtype.kind, np.ndim(by) == 0
    # Labels that the user passes are taken as they are, unless they can only be measurements.
    is_measure = kind in "fMm" and (is_named or (kind == "f" and (labels % 1 > 0).any()))
    if is_measure and labels.nunique() > MOST_DISTINCT:
        # By rank, so that a value which most rows share leaves the others a cohort of their own.
        groups = (labels.rank() - 0.5) * 4 // labels.count()
        ends = (
            labels.groupby(groups.to_numpy())
            .agg(["min", "max"])
            .map(format_number if kind == "f" else str)
        )
        names = ends["min"].where(ends["min"] == ends["max"], ends["min"] + " to " + ends["max"])
        found = pd.Categorical(groups.map(names), names.unique())
    else:
        is_whole = kind == "f" and not (labels.dropna() % 1).any()
        found = pd.Categorical(labels.astype("Int64") if is_whole else labels)
    if found.isna().any():
        missing = [] if "missing" in found.categories else ["missing"]
        found = found.add_categories(missing).fillna("missing")
    found = found.remove_unused_categories()
    if len(found.categories) > MOST_COHORTS:
        raise InputError(
            f"{argument('by')} makes {len(found.categories):,} cohorts, and the limit is "
            f"{MOST_COHORTS:,}. Merge its values first, with pandas.cut for instance."
        )
    return found
