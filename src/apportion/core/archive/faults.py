"""What can go wrong with an archive, in words that name the remedy."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from apportion.core.method import Location
from apportion.errors import ArchiveError
from apportion.estimators.schema import DamageError


@contextmanager
def explained(path: Location) -> Iterator[None]:
    name = repr(str(path))
    try:
        yield
    except DamageError as error:
        raise DamageError(error.fault, name) from error
    except OSError as error:
        raise ArchiveError(
            f"Could not use {name} ({error.strerror}). Check that its folder exists and is "
            "writable."
        ) from error
    except UnicodeDecodeError as error:  # SQLite's message quotes the damaged bytes
        raise DamageError("its schema cannot be read", name) from error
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
    return DamageError(repr(str(error)[:100]), name)
