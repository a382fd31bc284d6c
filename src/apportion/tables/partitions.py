"""Explaining a Dask DataFrame, partition by partition."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from apportion.errors import InputError, choose
from apportion.parallel.broadcast import Broadcast
from apportion.parallel.threads import run_capped
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

Explain = Callable[..., TableExplanation]


def explain_partitions(explainer: Explain, frame: Any, y: Hashable | None) -> Any:
    if not hasattr(frame, "map_partitions") or frame.ndim != 2:
        raise InputError(
            f"map_partitions takes a Dask DataFrame, not a {type(frame).__name__}. Call the "
            "explainer on any other table."
        )
    import dask

    if y is not None:
        choose("column", y, dict.fromkeys(frame.columns))
    # One row settles the result's columns, and raises a mistake here rather than on each worker.
    heads = (part.map_partitions(lambda rows: rows.iloc[:1]).compute() for part in frame.partitions)
    first = next((head for head in heads if len(head)), None)
    if first is None:
        raise InputError("The rows table is empty. It needs a row.")
    like = _lines(explainer, first, y)[:0]
    # As a task of its own, it is fetched once by each worker, and survives a lost worker.
    broadcast = Broadcast(explainer)
    name = "explainer-{}-{}".format(*broadcast.name)
    shared = dask.delayed(broadcast, name=name, traverse=False)
    return frame.map_partitions(_on_worker, shared, y, like, meta=like, clear_divisions=True)


def _on_worker(
    rows: "pd.DataFrame", broadcast: Broadcast[Explain], y: Hashable | None, like: "pd.DataFrame"
) -> "pd.DataFrame":
    return run_capped(1, _lines, broadcast.value(), rows, y) if len(rows) else like


def _lines(explainer: Explain, rows: "pd.DataFrame", y: Hashable | None) -> "pd.DataFrame":
    result = explainer(rows) if y is None else explainer(rows.drop(columns=[y]), y=rows[y])
    lines = result.to_frame(complete=True)
    lines = lines.assign(row=rows.index.repeat(len(lines) // len(rows)), converged=result.converged)
    return lines.assign(
        **{name: _typed(lines[name]) for name in lines.columns[lines.dtypes == "O"]}
    )


def _typed(labels: "pd.Series") -> "pd.Series":
    """Dask cannot write a column of objects, such as classes that are numbers, to Parquet."""
    typed = labels.convert_dtypes()
    return typed.astype("string") if typed.dtype == object else typed
