"""Finished blocks, in a folder beside the output. Each is filed under a hash of all its causes."""

import io
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from apportion.cli.lines import RowValues
from apportion.core.explanation import Explanation
from apportion.core.manifest import Manifest
from apportion.errors import ApportionError

ENDING = ".apportion-work"


class ExplainedBlock(NamedTuple):
    numbers: RowValues
    manifest: Manifest
    converged: bool

    @classmethod
    def of(cls, result: Explanation) -> Self:
        return cls(RowValues.of(result), result.manifest, result.converged)


class BlockStore:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self._database = folder, database

    def __contains__(self, key: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM blocks WHERE key = ?", [key]).fetchall())

    def __getitem__(self, key: str) -> ExplainedBlock:
        query = "SELECT manifest, converged, arrays FROM blocks WHERE key = ?"
        [(manifest, converged, data)] = self._database.execute(query, [key]).fetchall()
        with np.load(io.BytesIO(data)) as arrays:
            numbers = RowValues._make(map(arrays.get, RowValues._fields))
        return ExplainedBlock(numbers, Manifest.model_validate_json(manifest), bool(converged))

    def __setitem__(self, key: str, block: ExplainedBlock) -> None:
        arrays = {name: a for name, a in block.numbers._asdict().items() if a is not None}
        np.savez(data := io.BytesIO(), **arrays)
        line = key, block.manifest.model_dump_json(), bool(block.converged), data.getbuffer()
        self._database.execute("REPLACE INTO blocks VALUES (?, ?, ?, ?)", line)

    def is_empty(self) -> bool:
        return not self._database.execute("SELECT 1 FROM blocks LIMIT 1").fetchall()


@contextmanager
def work_on(out: Path) -> Iterator[BlockStore]:
    """Hold the store of one output. It outlasts only a failure that leaves work to resume."""
    target = out.expanduser().resolve()
    folder, needed = target.with_name(target.name + ENDING), True
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        path = folder / "blocks.sqlite"
        with closing(sqlite3.connect(path, timeout=0.2, isolation_level=None)) as database:
            # The lock is then held until the connection closes, and dies with its process.
            database.executescript(
                "PRAGMA page_size = 65536; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS blocks (key PRIMARY KEY, manifest, converged, arrays);"
                "COMMIT;"
            )
            for draft in filter(Path.is_dir, folder.iterdir()):  # of a killed run
                shutil.rmtree(draft)
            store = BlockStore(folder, database)
            try:
                yield store
            except BaseException:
                needed = not store.is_empty()
                raise
            needed = False
    except (sqlite3.Error, OSError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise ApportionError(
                f"Another run is writing {str(out)!r}. Wait for it, or name another --out."
            ) from error
        raise ApportionError(
            f"Could not keep finished rows in {str(folder)!r}: {error}. Free some space and run "
            "again, or delete that folder to start afresh."
        ) from error
    finally:
        if not needed:
            shutil.rmtree(folder, ignore_errors=True)
