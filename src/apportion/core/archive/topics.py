"""The arrays of each topic. Kernels trust their shapes and positions, so a file's are checked."""

from collections import ChainMap
from typing import Any

import numpy as np

from apportion.core.archive.faults import Damage
from apportion.core.archive.records import HEADERS, Columns, Media, checked, header_as
from apportion.estimators.journal import Entry

# Each array's kind, then its axes. These axes have one length in the whole archive:
_SHARED = ("players", "octets", "rows", "outputs")
# and the others within an entry. As a kind, an axis stands for positions along it.
_ENDS = {"base_value": "finite rows outputs", "prediction": "finite rows outputs"}
# The other arrays of these are checked with their trees, when those are rebuilt.
_TREE_GAMES = ("tree-game", "combination-game")
_ARRAYS = {
    "coalitions": {"coalitions": "uint8 k octets", "payoffs": "finite k outputs"},
    "scores": {"scores": "finite rows width"},
    "tables": {"payoffs": "finite block size outputs", "active": "bool players"},
    "table-batch": {"start": "count", "payoffs": "finite k outputs"},
    "linear-game": {"worth": "float rows players outputs"} | _ENDS,
    **dict.fromkeys(_TREE_GAMES, {"players": "count"} | _ENDS),
    "draw-payoffs": {
        "row": "rows pairs",
        "place": "count pairs",
        "count": "count pairs",
        "coalitions": "uint8 k octets",
        "payoffs": "finite k outputs",
    },
    "draw-shard": {
        "row": "rows pairs",
        "place": "count pairs",
        "draws": "count pairs",
        "seed": "uint64 pairs",
        "weight": "finite pairs",
        "live": "uint8 pairs octets",
        "empty": "finite pairs outputs",
        "full": "finite pairs outputs",
        "replicates": "count pairs",
        "enumerated": "bool pairs",
    },
    "drawn-payoffs": {"rows": "rows block", "payoffs": "finite block coalitions outputs"},
    "drawn-run": {
        "replicates": "count rows",
        "empty": "finite rows outputs",
        "empty_stderr": "float rows outputs",
        "full": "finite rows outputs",
    },
}
_TABLE = {"matrix": "float rows columns", "index": "any rows"}
_SPARSE_TABLE = {
    "data": "float entries",
    "indices": "count entries",
    "indptr": "count starts",
    "shape": "count axes",
    "index": "any rows",
}
# A lone player's game draws no coalition, and rows may be all zero.
_MAY_BE_EMPTY = ("coalitions", "entries")


def check_entry(entry: Entry, kind: str, shared: dict[str, int]) -> None:
    """`kind` is the question's. `shared` gains the lengths that this entry is the first to show."""
    sizes = ChainMap({}, shared)
    for name, description in _layout(entry, kind).items():
        array, (content, *axes) = entry.arrays.get(name), description.split()
        fits = array is not None and array.ndim == len(axes)
        for axis, length in zip(axes, np.shape(array), strict=False):  # type: ignore[arg-type]
            known = (shared if axis in _SHARED else sizes).setdefault(axis, length)
            fits &= length == known and (length > 0 or axis in _MAY_BE_EMPTY)
        if not (fits and _holds(np.asarray(array), content, sizes)):
            raise Damage(f"its {entry.topic!r} entry has a wrong or missing array {name!r}")
    if entry.topic in HEADERS:
        header_as(HEADERS[entry.topic], entry)
    if not _agrees(entry, kind, sizes):
        raise Damage(f"the parts of its {entry.topic!r} entry do not fit together")


def _layout(entry: Entry, kind: str) -> dict[str, str]:
    if entry.topic == "subject" and "indptr" in entry.arrays:
        return _SPARSE_TABLE
    if entry.topic == "subject":
        return _TABLE if kind == "table" else {}
    return _ARRAYS.get(entry.topic, {})


def _holds(array: np.ndarray, content: str, sizes: ChainMap[str, int]) -> bool:
    if content in ("float", "finite"):
        is_float = array.dtype in (np.float32, np.float64)
        return is_float and (content == "float" or bool(np.isfinite(array).all()))
    if content in ("bool", "uint8", "uint64"):
        return array.dtype == content
    if content == "any":
        return array.dtype.kind != "V"
    end = sizes.get(content, np.inf)
    return array.dtype == np.int64 and bool(((array >= 0) & (array < end)).all())


def _agrees(entry: Entry, kind: str, sizes: ChainMap[str, int]) -> bool:
    """The rules that tie an entry's arrays and records to each other."""
    arrays = entry.arrays
    match entry.topic:
        case "coalitions":
            needed: Any = list[dict[str, Any]] if kind == "prompt" else None
            records = checked(needed, entry.records, "its 'coalitions' entry")
            in_range = 0 <= entry.row < sizes.get("rows", np.inf)
            return in_range and (records is None or len(records) == sizes["k"])
        case "tables":
            return sizes["size"] == 1 << int(arrays["active"].sum())
        case topic if topic in _TREE_GAMES:
            return arrays["players"] == sizes["players"]
        case "draw-payoffs":
            return sum(arrays["count"].tolist()) == sizes["k"]
        case "draw-shard":
            is_sorted = (np.diff(arrays["row"]) >= 0).all()
            return bool(is_sorted and (arrays["place"] < arrays["draws"]).all())
        case "draw-run":
            header = entry.header
            return header["rows"] == sizes.get("rows") and header["active"] <= sizes["players"]
        case "subject" if kind == "table" and "indptr" in arrays:
            table, starts = header_as(Columns, entry), arrays["indptr"]
            return bool(
                arrays["shape"].tolist() == [sizes["rows"], len(table.columns)]
                and list(table.levels) == [None] * len(table.columns)
                and (len(starts), starts[0], starts[-1]) == (sizes["rows"] + 1, 0, sizes["entries"])
                and (np.diff(starts) >= 0).all()
                and (arrays["indices"] < len(table.columns)).all()
            )
        case "subject" if kind == "table":
            table, matrix = header_as(Columns, entry), arrays["matrix"]
            return len(table.columns) == len(table.levels) == sizes["columns"] and all(
                levels is None or np.isin(codes[~np.isnan(codes)], range(len(levels))).all()
                for levels, codes in zip(table.levels, matrix.T, strict=True)
            )
        case "subject" if kind == "prompt":
            count = len(header_as(Media, entry).media)
            return all(f"medium {number}" in arrays for number in range(count))
    return True
