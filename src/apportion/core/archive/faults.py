"""What can go wrong with an archive, in words that name the remedy."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from apportion.core.method import Location
from apportion.errors import ArchiveError


class Damage(Exception):
    """A file's content breaks the format. The argument is a clause that says how."""


@contextmanager
def explained(path: Location) -> Iterator[None]:
    name = repr(str(path))
    try:
        yield
    except Damage as cause:
        raise _damaged(name, cause) from cause
    except OSError as error:
        raise ArchiveError(
            f"Could not use {name} ({error.strerror}). Check that its folder exists and is "
            "writable."
        ) from error
    except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes
        raise _damaged(name, "its schema cannot be read") from error
    except sqlite3.Error as error:
        raise _for_sqlite(name, error) from error


def _for_sqlite(name: str, error: sqlite3.Error) -> ArchiveError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return ArchiveError(f"Another run is writing to {name}. Wait for it, or name another file.")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return ArchiveError(
            f"Could not write to {name} ({error}); the disk may be full. What was stored is "
            "safe: free some space and run again to resume."
        )
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return ArchiveError(
            f"Could not open {name} ({error}). Check that its folder exists and is writable."
        )
    return _damaged(name, repr(str(error)[:100]))


def _damaged(name: str, cause: object) -> ArchiveError:
    return ArchiveError(
        f"{name} is damaged or is not an archive: {cause}. It is unchanged; restore it from a "
        "copy, or name another file."
    )
