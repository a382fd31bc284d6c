"""One SQLite file that holds a question, every evaluation and the latest result.

Arrays are stored as `.npz` and all else as JSON, so opening a file runs no code. Each batch is one
transaction, and the file has no side files at rest. The format is described in docs/archives.md.
"""

import hashlib
import io
import json
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from apportion.errors import ArchiveError
from apportion.estimators.journal import Entry, Journal
from apportion.solving.manifest import Manifest, Question
from apportion.solving.method import Location

if TYPE_CHECKING:
    from apportion.solving.explanation import Explanation

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"APRT")

_SCHEMA = """
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    row INTEGER NOT NULL,
    json TEXT NOT NULL,
    arrays BLOB NOT NULL,
    sha256 TEXT NOT NULL
)
"""
# These belong to the latest result, and are replaced with it.
_RESULT_TOPICS = ("result", "subject")
_NUMBERS = ("values", "base_value", "prediction", "stderr")


class Contents(NamedTuple):
    """A finished archive."""

    manifest: Manifest
    numbers: dict[str, Any]  # the arguments of `Explanation`
    evidence_kind: str
    journal: Journal


class Recording(NamedTuple):
    """A run's journal, and what stores its result where the run names an archive."""

    journal: Journal
    finish: Callable[["Explanation"], None]


@contextmanager
def recording(path: Location | None, question: Question) -> Iterator[Recording]:
    """Hold the archive of one game for writing, creating it if need be."""
    if path is None:
        yield Recording(Journal(), lambda result: None)
        return

    @_explained(path)
    def finish(result: "Explanation") -> None:
        journaled = getattr(result.evidence, "journal", None) is journal
        _store(database, result, [] if journaled else result.evidence.entries())

    # Only our own statements are wrapped: a game may raise SQLite errors of its own.
    with ExitStack() as stack:
        with _explained(path):
            database = stack.enter_context(closing(_open_for_writing(path, question)))
            earlier = [e for e in _entries(database, path) if e.topic not in _RESULT_TOPICS]
        _confirm_question(earlier[0], question, path)
        journal = Journal(earlier[1:], _explained(path)(partial(_insert, database)))
        stack.callback(setattr, journal, "write", None)
        yield Recording(journal, finish)


def save(result: "Explanation", path: Location) -> None:
    """Write a new archive in one step. A file is replaced only if that loses no evaluation."""
    target, question = Path(path).expanduser().resolve(), result.manifest.question
    entries = result.evidence.entries()
    with _explained(path):
        if target.exists() and target.stat().st_size:
            with closing(_open_for_writing(path, question)) as database:
                _save_over(database, result, entries, path)
            return
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".apportion") as folder:
            draft = Path(folder, "draft")
            with closing(_open_for_writing(draft, question)) as database:
                _store(database, result, entries)
            os.replace(draft, target)


def read(path: Location) -> Contents:
    target = Path(path).expanduser().resolve()
    if not target.is_file():
        raise ArchiveError(f"There is no file {str(path)!r}. Check the path.")
    # Read-write, so that SQLite can roll back what a killed run left; it falls back to read-only.
    address = f"{target.as_uri()}?mode=rw"
    with _explained(path), closing(sqlite3.connect(address, uri=True, timeout=0.5)) as database:
        _check_format(database, path)
        entries = _entries(database, path)
    results = [entry for entry in entries if entry.topic == "result"]
    if not results:
        raise ArchiveError(
            f"{str(path)!r} holds an unfinished run. Its evaluations are safe: make the same call "
            "again, with the same archive, to finish it."
        )
    record, arrays = results[-1].header, results[-1].arrays
    numbers: dict[str, Any] = {"stderr": np.broadcast_to(0.0, arrays["values"].shape)} | arrays
    numbers = {name: array[()] for name, array in numbers.items()}
    flags = {"exact": record["exact"], "converged": record["converged"]}
    numbers["subject"] = next((entry for entry in entries if entry.topic == "subject"), None)
    journal = Journal(entry for entry in entries[1:] if entry.topic not in _RESULT_TOPICS)
    return Contents(Manifest(**record["manifest"]), numbers | flags, record["evidence"], journal)


def _open_for_writing(path: Location, question: Question) -> sqlite3.Connection:
    database = sqlite3.connect(Path(path).expanduser().resolve(), timeout=0.5, isolation_level=None)
    try:
        # The lock is then held until the connection closes, and dies with its process.
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        if database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            _check_format(database, path)
        else:
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            database.execute(_SCHEMA)
            _insert(database, Entry("question", 0, {}, [question.model_dump()]))
        database.execute("COMMIT")
    except BaseException:
        database.close()
        raise
    return database


def _check_format(database: sqlite3.Connection, path: Location) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ArchiveError(f"{str(path)!r} is not an apportion archive. Name another file.")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
        raise ArchiveError(
            f"{str(path)!r} has archive format {version}, and this apportion reads format "
            f"{FORMAT_VERSION}. Upgrade apportion to open a newer file."
        )


def _confirm_question(stored: Entry, question: Question, path: Location) -> None:
    theirs = dict(Question(**stored.header))
    if differing := [name for name, value in question if theirs[name] != value]:
        raise ArchiveError(
            f"{str(path)!r} belongs to another game: it differs in {', '.join(differing)}. "
            "It is unchanged; name another file."
        )


def _save_over(
    database: sqlite3.Connection, result: "Explanation", entries: list[Entry], path: Location
) -> None:
    """Replace the result in an archive that holds no evaluation which `entries` lack."""
    stored = _entries(database, path)
    _confirm_question(stored[0], result.manifest.question, path)
    ours = {_as_line(entry)[-1] for entry in entries}
    if any(_as_line(e)[-1] not in ours for e in stored[1:] if e.topic not in _RESULT_TOPICS):
        raise ArchiveError(
            f"{str(path)!r} holds evaluations that this result lacks. It is unchanged; name "
            "another file, or delete it first."
        )
    _store(database, result, entries)


def _store(database: sqlite3.Connection, result: "Explanation", entries: list[Entry]) -> None:
    record = {
        "manifest": result.manifest.model_dump(),
        "exact": result.exact,
        "converged": result.converged,
        "evidence": result.evidence.kind,
    }
    names = _NUMBERS[:-1] if result.exact else _NUMBERS
    arrays = {name: np.asarray(getattr(result, name)) for name in names}
    subject = [result.subject] if result.subject else []
    database.execute("BEGIN")
    database.execute("DELETE FROM entries WHERE topic IN (?, ?)", _RESULT_TOPICS)
    stored = {digest for (digest,) in database.execute("SELECT sha256 FROM entries")}
    lines = map(_as_line, [*entries, *subject, Entry("result", 0, arrays, [record])])
    database.executemany(_INSERT, (line for line in lines if line[-1] not in stored))
    database.execute("COMMIT")


_INSERT = "INSERT INTO entries (topic, row, json, arrays, sha256) VALUES (?, ?, ?, ?, ?)"


def _insert(database: sqlite3.Connection, entry: Entry) -> None:
    database.execute(_INSERT, _as_line(entry))


def _as_line(entry: Entry) -> tuple[str, int, str, bytes, str]:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **entry.arrays)
    fields = entry.topic, int(entry.row), json.dumps(entry.records), buffer.getvalue()
    return *fields, _checksum(*fields)


def _checksum(topic: str, row: int, text: str, blob: bytes) -> str:
    return hashlib.sha256(f"{topic}\n{row}\n{text}\n".encode() + blob).hexdigest()


def _entries(database: sqlite3.Connection, path: Location) -> list[Entry]:
    if database.execute("PRAGMA quick_check").fetchone()[0] != "ok":
        raise _damaged(path, "its pages are inconsistent")
    entries = []
    query = "SELECT topic, row, json, arrays, sha256 FROM entries ORDER BY id"
    for topic, row, text, blob, checksum in database.execute(query):
        if not isinstance(blob, bytes) or _checksum(topic, row, text, blob) != checksum:
            raise _damaged(path, "an entry does not match its checksum")
        with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
            entries.append(Entry(topic, row, dict(arrays), json.loads(text)))
    if not entries or entries[0].topic != "question":
        raise _damaged(path, "its question is missing")
    return entries


def _damaged(path: Location, cause: object) -> ArchiveError:
    return ArchiveError(
        f"{str(path)!r} is damaged or is not an archive: {cause}. It is unchanged; restore it from "
        "a copy, or name another file."
    )


@contextmanager
def _explained(path: Location) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the remedy."""
    try:
        yield
    except OSError as error:
        raise ArchiveError(
            f"Could not use {str(path)!r} ({error.strerror}). Check that its folder exists and is "
            "writable."
        ) from error
    except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes
        raise _damaged(path, "its schema cannot be read") from error
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        name = repr(str(path))
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            message = f"Another run is writing to {name}. Wait for it, or name another file."
        elif code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            message = (
                f"Could not write to {name} ({error}); the disk may be full. What was stored is "
                "safe: free some space and run again to resume."
            )
        elif code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
            message = (
                f"Could not open {name} ({error}). Check that its folder exists and is writable."
            )
        else:
            raise _damaged(path, error) from error
        raise ArchiveError(message) from error
