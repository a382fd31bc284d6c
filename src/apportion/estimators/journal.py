"""The record of a run's evaluations: what resumes it, and what it is reanalysed from."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

# Past this, a run keeps its evaluations in its archive alone.
MEMORY_LIMIT = 1 << 29


class Entry(NamedTuple):
    """One batch of evaluations. Each topic's arrays are listed in docs/archives.md."""

    topic: str
    row: int  # the row, or the first of a block of rows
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
        self.write = write
        self.complete = True  # false once an entry did not fit in memory
        self._room = MEMORY_LIMIT
        self._entries: dict[tuple[str, int], list[Entry]] = defaultdict(list)
        for entry in earlier:
            self._entries[entry.topic, entry.row].append(entry)

    def archive_only(self, entry: Entry) -> None:
        """For what only a resumed run needs, so that memory does not keep it."""
        if self.write:
            self.write(entry)

    def add(self, entry: Entry) -> None:
        if self.write:
            self.write(entry)
        self._room -= sum(array.nbytes for array in entry.arrays.values())
        self.complete &= self._room >= 0
        if self.complete:
            self._entries[entry.topic, entry.row].append(entry)

    def at(self, topic: str, row: int = 0) -> list[Entry]:
        """The entries of one topic and row, oldest first."""
        return list(self._entries.get((topic, row), ()))

    def among(self, rows: range, *topics: str) -> list[Entry]:
        return [entry for topic in topics for row in rows for entry in self.at(topic, row)]

    def rows(self, topic: str) -> list[int]:
        return sorted(row for other, row in self._entries if other == topic)

    def entries(self) -> list[Entry]:
        return [entry for entries in self._entries.values() for entry in entries]
