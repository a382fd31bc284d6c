"""What every job provides, and where its files are kept."""

import os
from pathlib import Path

CACHE = Path(os.environ.get("APPORTION_BENCHMARKS", "~/.cache/apportion-benchmarks"))
CACHE = CACHE.expanduser().absolute()
COMPARED_ROWS = 8


class Job:
    """Making one costs nothing and imports nothing, since a peer's script does so too."""

    count = 1  # its rows or model calls
    suffix = ".parquet"  # of the tables that a command reads and writes
    is_prepared = False  # whether an explainer's setup is left out of the time

    def write(self):
        """Makes any of its files that are missing."""

    def read(self):
        """Reads what a peer needs."""

    def load(self):
        """Reads what either side needs."""
        self.read()
        return self

    def truth(self):
        """The first rows' true values, where they are to be sampled."""

    def run(self, **method):
        """Our work in Python. Returns any values, with rows on the first axis."""
        raise NotImplementedError

    def command(self, **method):
        """The same work as arguments of `apportion`, where there is a command for it."""


def kept(name, write):
    """The path of a cached file, which `write(path)` makes if it is missing."""
    if not (path := CACHE / name).exists():
        write(unfinished := scratch(path.suffix))
        unfinished.replace(path)
    return path


def scratch(suffix):
    """A path at which there is no file."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"scratch{suffix}"
    path.unlink(missing_ok=True)
    return path
