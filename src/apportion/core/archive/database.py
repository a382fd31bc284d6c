"""The SQLite file: its tables, its lock and its transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from apportion.core.archive.lines import Line, extended, is_of_result
from apportion.core.method import Location
from apportion.errors import ArchiveError
from apportion.estimators.journal import Entry
from apportion.estimators.schema import DamageError

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"APRT")
# SQLite holds at most 10^9 bytes in a row, so larger arrays continue in further rows.
PIECE_BYTES = 1 << 27
_CONTINUED = ""  # in place of the JSON

_ENTRIES = """CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    topic TEXT NOT NULL,
    row INTEGER NOT NULL,
    json TEXT NOT NULL,
    arrays BLOB NOT NULL,
    sha256 TEXT NOT NULL
)"""
_SEAL = "CREATE TABLE seal (last_id INTEGER NOT NULL, sha256 TEXT NOT NULL)"


class Database:
    def __init__(self, connection: sqlite3.Connection, path: Location) -> None:
        self._connection, self._execute, self._path = connection, connection.execute, path
        self._scan = connection.cursor()

    def close(self) -> None:
        """A scan that an error cut short would keep the file locked while its traceback lives."""
        self._scan.close()
        self._connection.close()

    def check_format(self) -> None:
        name = repr(str(self._path))
        if self._value("PRAGMA application_id") != APPLICATION_ID:
            raise ArchiveError(f"{name} is not an apportion archive. Name another file.")
        if (version := self._value("PRAGMA user_version")) not in range(1, FORMAT_VERSION + 1):
            raise ArchiveError(
                f"{name} has archive format {version}, and this apportion reads up to "
                f"{FORMAT_VERSION}. Upgrade apportion to open a newer file."
            )
        # A view or a trigger in a table's place could run for ever.
        if self._schema("entries") != [_ENTRIES] or self._schema("seal") not in ([], [_SEAL]):
            raise DamageError("its tables are missing or altered")
        if self._value("PRAGMA quick_check") != "ok":
            raise DamageError("its pages are inconsistent")

    def create(self, first: Entry) -> None:
        self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self._execute(_ENTRIES)
        self.insert(Line.of(first))
        self.seal()

    def lines(self) -> Iterator[Line]:
        """Every entry, in the order of writing."""
        (last, expected), seal, sealed = self._stored_seal(), "", set()
        for number, line in self._numbered_lines():
            if number <= last:
                seal = extended(seal, line.topic, line.sha256)
                sealed.add(line.sha256)
            elif line.sha256 in sealed and not is_of_result(line.topic):
                raise DamageError("an entry was copied")
            yield line
        if seal != expected:
            raise DamageError("an entry was removed, added or moved")

    def append(self, entry: Entry) -> None:
        """Store one entry, in a transaction of its own."""
        with self.transaction():
            self.insert(Line.of(entry))
            self.seal()

    def insert(self, line: Line) -> None:
        topic, row, text, arrays, checksum = line
        for start in range(0, len(arrays), PIECE_BYTES):
            piece = memoryview(arrays)[start : start + PIECE_BYTES]
            self._execute(
                "INSERT INTO entries (topic, row, json, arrays, sha256) VALUES (?, ?, ?, ?, ?)",
                (topic, row, _CONTINUED if start else text, piece, checksum),
            )

    def seal(self) -> str:
        """Extend the seal over the evaluations that were inserted since it was made."""
        last, seal = self._stored_seal()
        query = "SELECT id, topic, sha256 FROM entries WHERE id > ? AND json != ? ORDER BY id"
        for number, topic, checksum in self._execute(query, (last, _CONTINUED)).fetchall():
            if not is_of_result(topic):
                last, seal = number, extended(seal, topic, checksum)
        self._execute(_SEAL.replace("TABLE", "TABLE IF NOT EXISTS"))
        self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._execute("DELETE FROM seal")
        self._execute("INSERT INTO seal VALUES (?, ?)", (last, seal))
        return seal

    def drop_result(self) -> None:
        for (topic,) in self._execute("SELECT DISTINCT topic FROM entries").fetchall():
            if is_of_result(topic):
                self._execute("DELETE FROM entries WHERE topic = ?", [topic])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._connection.rollback()  # Ctrl-C can leave one open, just before its commit
        with self._connection:  # commits, or rolls back
            self._execute("BEGIN EXCLUSIVE")
            yield

    def _numbered_lines(self) -> Iterator[tuple[int, Line]]:
        first, pieces = 0, list[Line]()
        for row in chain(self._scan.execute("SELECT * FROM entries ORDER BY id"), [None]):
            if row and tuple(map(type, row)) != (int, str, int, str, bytes, str):
                raise DamageError("a field of an entry has the wrong type")
            if pieces and not (row and row[3] == _CONTINUED):
                line = pieces[0]._replace(arrays=b"".join(piece.arrays for piece in pieces))
                pieces.clear()
                yield first, line
            if row:
                first = first if pieces else row[0]
                pieces.append(Line(*row[1:]))

    def _stored_seal(self) -> tuple[int, str]:
        rows = self._schema("seal") and self._execute("SELECT * FROM seal").fetchall()
        match rows:
            case []:
                return 0, ""
            case [(int(last), str(seal))]:
                return last, seal
        raise DamageError("its seal cannot be read")

    def _schema(self, table: str) -> list[object]:
        query = "SELECT sql FROM sqlite_master WHERE lower(tbl_name) = ? AND type != 'index'"
        return [sql for (sql,) in self._execute(query, [table])]

    def _value(self, query: str) -> object:
        return self._execute(query).fetchone()[0]


def located(path: Location) -> Path:
    return Path(path).expanduser().resolve()


@contextmanager
def reading(path: Location) -> Iterator[Database]:
    if not located(path).is_file():
        raise ArchiveError(f"There is no file {str(path)!r}. Check the path.")
    # Read-write, so that SQLite can roll back what a killed run left; it falls back to read-only.
    # By path, since SQLite refuses the URI of a file on a Windows share.
    connection = sqlite3.connect(located(path), timeout=0.5)
    with closing(Database(connection, path)) as database:
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
            raise ArchiveError(
                f"{str(path)!r} is empty. If a run was stopped as it began, run it again."
            )
        database.check_format()
        yield database


@contextmanager
def writing(path: Location, first: Entry) -> Iterator[Database]:
    """Hold an archive. A file that is missing or empty becomes one, with the entry `first`."""
    # A run may carry on in another thread while its caller waits.
    connection = sqlite3.connect(
        located(path), timeout=0.5, isolation_level=None, check_same_thread=False
    )
    with closing(Database(connection, path)) as database:
        # The lock is then held until the connection closes, and dies with its process.
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        with database.transaction():
            if located(path).stat().st_size:
                database.check_format()
            else:
                database.create(first)
        yield database
