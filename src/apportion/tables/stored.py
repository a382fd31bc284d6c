"""Checking what a table's result reads from an archive."""

import numpy as np
from pydantic import BaseModel

from apportion.core.manifest import Manifest
from apportion.estimators.journal import Entry
from apportion.estimators.schema import (
    DamageError,
    check_agreement,
    check_arrays,
    header_as,
    validated,
)
from apportion.game import Label

_DENSE = {"matrix": "float rows columns", "index": "any rows"}
_SPARSE = {
    "data": "float entries?",
    "indices": "count entries?",
    "indptr": "count starts",
    "shape": "count axes",
    "index": "any rows",
}


class _TableDetails(BaseModel):
    groups: dict[str, list[Label]]


class _ColumnsRecord(BaseModel):
    columns: list[Label]
    levels: list[list[str] | None]


def check_stored_table(manifest: Manifest, subject: Entry | None, rows: int) -> None:
    validated(_TableDetails, manifest.details, "its question")
    if subject is None:
        raise DamageError("the rows that it explains are missing")
    arrays, table = subject.arrays, header_as(_ColumnsRecord, subject)
    sizes = check_arrays(subject, _SPARSE if "indptr" in arrays else _DENSE, {"rows": rows})
    width, starts = len(table.columns), arrays.get("indptr")
    if starts is None:
        agrees = width == len(table.levels) == sizes["columns"] and all(
            levels is None or np.isin(codes[~np.isnan(codes)], range(len(levels))).all()
            for levels, codes in zip(table.levels, arrays["matrix"].T, strict=True)
        )
    else:
        agrees = (
            arrays["shape"].tolist() == [rows, width]
            and table.levels == [None] * width
            and (len(starts), starts[0], starts[-1]) == (rows + 1, 0, sizes["entries?"])
            and bool((np.diff(starts) >= 0).all() and (arrays["indices"] < width).all())
        )
    check_agreement(subject, agrees)
