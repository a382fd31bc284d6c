"""A file's columns and cells, before the model has had a say in their types."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

# Stands for bytes that are not text, or for a formula with no result. Only a column that is
# used is refused for it.
UNREADABLE = "\0"


class RawRows(NamedTuple):
    lines: np.ndarray  # each row's number in the file
    cells: list[Any]  # by column: Arrow's text, or pandas' series if the file has types
    labels: Any = None  # of the rows, where the file has some


class RawTable(NamedTuple):
    columns: list[str]
    chunks: Callable[[], Iterator[RawRows]]  # reads the file from its start
    unreadable: str = ""  # the error for a cell that holds UNREADABLE
    separator: str | None = None


def plain(text: object) -> str:
    """A cell without its case, its spacing and its choice among equal Unicode forms."""
    return " ".join(normalize("NFKC", str(text)).split()).casefold()


def name_key(name: object) -> str:
    """Equal for the spellings of one column's name."""
    return plain(str(name).replace("_", " "))
