"""Matching a user's pandas objects with a table's rows by their index, as pandas would."""

from typing import Any

from apportion.errors import InputError, listing


def index_of(table: Any) -> Any:
    """A pandas table's index, or None. A Series is one row, and is named by its label."""
    if not hasattr(table, "iloc"):
        return None
    return table.index if table.ndim == 2 else table.to_frame().columns


def by_index(values: Any, table: Any, name: str) -> Any:
    """`values`, one for each row of `table`, in the rows' order if both have an index."""
    index = index_of(table)
    if index is None or not hasattr(values, "iloc") or values.index.equals(index):
        return values
    if table.ndim == 1 and table.name not in values.index:  # one row's several outcomes
        return values
    if not values.index.is_unique:
        problem = "repeats labels, and is not the rows' own"
    elif len(missing := index[values.index.get_indexer(index) < 0]):
        problem = f"lacks the rows' labels {listing(missing[:4].tolist(), 3)}"
    else:
        return values.reindex(index)
    raise InputError(
        f"The index of {name} {problem}. Give it the rows' index, or pass {name}.to_numpy() to "
        "match by position."
    )
