"""The hashes under which blocks are filed. A block is reused only if none of its causes changed."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from apportion.cli.objects import is_reference, module_of
from apportion.core.explanation import Explanation
from apportion.core.manifest import fingerprint
from apportion.data.table import Table
from apportion.models import Adapter
from apportion.tables.layout import lay_out
from apportion.tables.scorer import call_in_batches


def run_key(first: Explanation, frame: pd.DataFrame, words: Iterable[str | None]) -> str:
    """Of the first row's result, the columns' types, and the files and code that `words` name."""
    types = [(name, str(t), list(getattr(t, "categories", ()))) for name, t in frame.dtypes.items()]
    numbers = map(_rounded, (first.values, first.base_value, first.prediction))
    sources = (f"{word} {_digest(word)}" for word in words if word)
    return fingerprint(first.manifest.model_dump_json(), repr(types), *numbers, *sources)


def block_key(run: str, rows: pd.DataFrame, y: pd.Series | None, model: Adapter | None) -> str:
    """`model` is one that its file does not pin down, and that is known by what it says."""
    parts = [pd.util.hash_pandas_object(p).to_numpy() for p in (rows, y) if p is not None]
    return fingerprint(run, *parts, *([] if model is None else [_says(model, rows)]))


def _says(model: Adapter, frame: pd.DataFrame) -> np.ndarray:
    table = Table.read(frame, "rows")
    taken = lay_out(model, table, None, None).taken
    return _rounded(call_in_batches(model, "raw", table.select(taken)))


def _rounded(numbers: Any) -> np.ndarray:
    """To the digits that survive another number of threads."""
    return np.asarray(numbers, dtype=np.float32)


def _digest(word: str) -> str:
    file = os.path.expanduser(word)
    if is_reference(word) and not os.path.exists(file):
        file = getattr(module_of(word), "__file__", None) or ""
    if not os.path.isfile(file):
        return ""
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
