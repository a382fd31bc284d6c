"""The record of a run's evaluations: what resumes it, and what it is reanalysed from."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

# Past this, a run keeps its evaluations in its archive alone.
MEMORY_LIMIT = 1 << 29


class Entry(NamedTuple):
    """Arrays and JSON records that are stored together. docs/archives.md lists each topic's."""

    topic: str
    row: int  # the first row that it is about, or the number of a part
    arrays: dict[str, np.ndarray]
    records: list[Any] | None = None

    @property
    def header(self) -> Any:
        """The record of an entry that has just one."""
        return (self.records or [None])[0]


class Journal:
    def __init__(
        self, earlier: Iterable[Entry] = (), write: Callable[[Entry], None] | None = None
    ) -> None:
        """`write` stores an entry in an archive."""
        self.write = write
        self.complete = True  # false once an entry did not fit in memory
        self._free_bytes = MEMORY_LIMIT
        self._entries: dict[tuple[str, int], list[Entry]] = defaultdict(list)
        for entry in earlier:
            self._entries[entry.topic, entry.row].append(entry)

    def add(self, entry: Entry) -> None:
        if self.write:
            self.write(entry)
        self._free_bytes -= sum(array.nbytes for array in entry.arrays.values())
        self.complete &= self._free_bytes >= 0
        if self.complete:
            self._entries[entry.topic, entry.row].append(entry)

    def at(self, topic: str, row: int = 0) -> list[Entry]:
        """The entries of one topic and row, oldest first."""
        return list(self._entries.get((topic, row), ()))

    def rows(self, topic: str) -> list[int]:
        return sorted(row for other, row in self._entries if other == topic)

    def entries(self, *topics: str) -> list[Entry]:
        """The entries of these topics; by default all."""
        groups = (own for key, own in self._entries.items() if not topics or key[0] in topics)
        return [entry for group in groups for entry in group]
