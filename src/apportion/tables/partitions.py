"""Explaining a Dask or Spark DataFrame, partition by partition."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from apportion.errors import InputError, choose
from apportion.parallel.broadcast import Broadcast
from apportion.parallel.progress import showing
from apportion.parallel.threads import run_capped
from apportion.tables.result import TableExplanation

if TYPE_CHECKING:
    import pandas as pd

_SPARK_TYPES = {"b": "boolean", "i": "long", "f": "double"}


class Partitions(NamedTuple):
    """An explainer, and the columns of a frame that are not the model's."""

    explainer: Callable[..., TableExplanation]
    y: Hashable | None
    label: Hashable | None
    labels_typed: bool = False  # Spark knows the labels' type, such as a date, and wants it back

    def lines(self, rows: "pd.DataFrame") -> "pd.DataFrame":
        rows = rows if self.label is None else rows.set_index(self.label)
        truth = None if self.y is None else rows[self.y]
        result = self.explainer(rows if self.y is None else rows.drop(columns=[self.y]), y=truth)
        lines = result.to_frame(complete=True)
        labels = rows.index.repeat(len(lines) // len(rows))
        lines = lines.assign(row=labels, converged=result.converged)
        objects = lines.columns[lines.dtypes == "O"].difference(["row"] * self.labels_typed)
        return lines.assign(**{name: _typed(lines[name]) for name in objects})

    def no_lines(self, first: "pd.DataFrame | None") -> "pd.DataFrame":
        """One row settles the result's columns, and raises a mistake before any worker starts."""
        if first is None or not len(first):
            raise InputError("The rows table is empty. It needs a row.")
        return self.lines(first)[:0]


def is_lazy(frame: Any) -> bool:
    return hasattr(type(frame), "map_partitions") or hasattr(type(frame), "mapInPandas")


def explain_partitions(partitions: Partitions, frame: Any) -> Any:
    if not (is_lazy(frame) and hasattr(frame, "columns")):
        raise InputError(
            "map_partitions takes a Dask DataFrame or a pyspark.sql DataFrame, not a "
            f"{type(frame).__name__}. Call the explainer on any other table."
        )
    for column in partitions.y, partitions.label:
        if column is not None:
            choose("column", column, dict.fromkeys(frame.columns))
    return (_on_spark if hasattr(type(frame), "mapInPandas") else _on_dask)(partitions, frame)


def _on_dask(partitions: Partitions, frame: Any) -> Any:
    import dask

    heads = (part.map_partitions(lambda rows: rows.iloc[:1]).compute() for part in frame.partitions)
    like = partitions.no_lines(next((head for head in heads if len(head)), None))
    # As a task of its own, it is fetched once by each worker, and survives a lost worker.
    broadcast = Broadcast(partitions)
    name = "explainer-{}-{}".format(*broadcast.name)
    shared = dask.delayed(broadcast, name=name, traverse=False)
    return frame.map_partitions(_on_worker, shared, like, meta=like, clear_divisions=True)


def _on_spark(partitions: Partitions, frame: Any) -> Any:
    from pyspark.sql.functions import monotonically_increasing_id

    partitions = partitions._replace(labels_typed=True)
    if partitions.label is None:
        partitions = partitions._replace(label="apportion_row")
        frame = frame.withColumn(partitions.label, monotonically_increasing_id())
    like = partitions.no_lines(frame.limit(1).toPandas())
    kinds = {name: _SPARK_TYPES.get(dtype.kind, "string") for name, dtype in like.dtypes.items()}
    kinds["row"] = frame.schema[partitions.label].dataType.simpleString()
    schema = ", ".join(f"`{name}` {kind}" for name, kind in kinds.items())
    task = partial(_on_batches, Broadcast(partitions), frame.columns, like)
    # Spark takes a dot in a column's name for a field of a struct.
    return frame.toDF(*map(str, range(len(frame.columns)))).mapInPandas(task, schema)


def _on_batches(
    broadcast: Broadcast[Partitions],
    names: list[str],
    like: "pd.DataFrame",
    batches: "Iterator[pd.DataFrame]",
) -> "Iterator[pd.DataFrame]":
    return (_on_worker(rows.set_axis(names, axis=1), broadcast, like) for rows in batches)


def _on_worker(
    rows: "pd.DataFrame", broadcast: Broadcast[Partitions], like: "pd.DataFrame"
) -> "pd.DataFrame":
    with showing(False):
        return run_capped(1, broadcast.value().lines, rows) if len(rows) else like


def _typed(labels: "pd.Series") -> "pd.Series":
    """A column of objects, such as classes that are numbers, cannot be written to Parquet."""
    typed = labels.convert_dtypes()
    return typed.astype("string") if typed.dtype == object else typed
