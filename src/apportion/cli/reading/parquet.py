"""A Parquet file, or a folder of them, in batches that do not grow with its row groups."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from apportion.cli.reading.raw import RawRows, RawTable
from apportion.errors import InputError

BATCH_CELLS = 1 << 20
LEAST_ROWS = 1 << 10
# With no buffer, Arrow reads each column of a row group in one piece.
_BUFFER = 1 << 16


def read_parquet(path: Path) -> RawTable:
    if (first := next(_record_batches(path, 1), None)) is None:
        raise InputError("it has no rows. It needs one.")
    size = max(LEAST_ROWS, BATCH_CELLS // max(1, first.num_columns))
    # pandas stores a range of labels as its ends, and any other labels as columns.
    index = (first.schema.pandas_metadata or {}).get("index_columns") or [{"start": 0, "step": 1}]
    span = index[0] if isinstance(index[0], dict) else None

    def chunks() -> Iterator[RawRows]:
        done = 0
        for batch in _record_batches(path, size):
            batch.validate(full=True)
            frame, places = batch.to_pandas(use_threads=False), done + np.arange(len(batch))
            labels = frame.index if span is None else span["start"] + span["step"] * places
            yield RawRows(places + 1, [column for _, column in frame.items()], labels)
            done += len(batch)

    return RawTable(list(map(str, first.to_pandas())), chunks)


def _record_batches(path: Path, size: int) -> Iterator[pa.RecordBatch]:
    if not path.is_dir():
        with pq.ParquetFile(path, buffer_size=_BUFFER, pre_buffer=False) as file:
            yield from filter(len, file.iter_batches(size, use_threads=False))
        return
    dataset = pq.ParquetDataset(path, buffer_size=_BUFFER, pre_buffer=False)
    for fragment in dataset.fragments:
        yield from filter(len, fragment.to_batches(dataset.schema, batch_size=size))
