"""The ledger's SQLite file: its tables, and atomic, durable transactions."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from gp_rl.errors import UserError

FORMAT_VERSION = 3
WAIT_SECONDS = 60  # for another process's write
OPEN, DONE, FAILED = "open", "done", "failed"
SCHEMA = f"""
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE terms (refusal TEXT);
CREATE TABLE requests (
    id TEXT PRIMARY KEY, iteration INTEGER NOT NULL, steps INTEGER NOT NULL, event INTEGER);
CREATE TABLE episodes (id TEXT PRIMARY KEY, archive BLOB NOT NULL);
CREATE TABLE events (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, id TEXT NOT NULL,
    state TEXT NOT NULL, score REAL, reason TEXT, rewards BLOB);
CREATE INDEX by_iteration ON requests (iteration);
CREATE VIEW ledger AS
    SELECT requests.rowid AS position, requests.id, iteration, steps, event,
        coalesce(state, '{OPEN}') AS state, score, reason, rewards
    FROM requests LEFT JOIN events ON number = event;
"""
# An older file lacks some of these. It gets them with its next change, and is read as it is.
ADDED = {
    "components": """TABLE components (
        event INTEGER NOT NULL, name TEXT NOT NULL, score REAL, rewards BLOB,
        PRIMARY KEY (event, name))""",
    "calls": """TABLE calls (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, event INTEGER, scorer TEXT, returned TEXT)""",
    "failed_components": "TABLE failed_components (id TEXT, name TEXT, PRIMARY KEY (id, name))",
    "closed": "TABLE closed (id TEXT PRIMARY KEY)",
    "handouts": "TABLE handouts (id TEXT, folder TEXT, PRIMARY KEY (id, folder))",
    "starts": "TABLE starts (id TEXT PRIMARY KEY, seed INTEGER NOT NULL)",
    "kinds": "TABLE kinds (id TEXT PRIMARY KEY, kind TEXT NOT NULL)",
    "pairs": """TABLE pairs (
        id TEXT PRIMARY KEY, first TEXT NOT NULL, second TEXT NOT NULL,
        first_offset INTEGER NOT NULL, second_offset INTEGER NOT NULL, steps INTEGER)""",
    "repeats": "TABLE repeats (id TEXT PRIMARY KEY, origin TEXT NOT NULL)",
    "raters": "TABLE raters (event INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    "by_id": "INDEX by_id ON events (id)",
}


class Database:
    """Each change is on disk when its method returns. Threads and processes may share a file."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self._name = connection, name
        self._turn = threading.RLock()
        self._holds, self._closing = 0, False

    @classmethod
    def in_memory(cls, refusal: str | None = None) -> Self:
        """`refusal` says why a whole-episode score cannot be used, if it cannot."""
        database = cls(_connect(":memory:"), "the ledger")
        database._connection.executescript(SCHEMA)
        with database.together():
            database._rows("INSERT INTO terms VALUES (?)", refusal)
        return database

    @classmethod
    def open(cls, path: Path) -> Self:
        if not path.is_file():
            raise UserError(f"{path.parent} has no ledger")
        with _named_errors(str(path)):
            database = cls(_connect(path), str(path))
        if (version := database._column("PRAGMA user_version")[0]) not in range(
            1, FORMAT_VERSION + 1
        ):
            raise UserError(
                f"{path} has format version {version}; "
                f"this release of gp_rl reads versions 1 to {FORMAT_VERSION}"
            )
        return database

    def copy_to(self, path: Path) -> None:
        with _named_errors(str(path)), closing(_connect(path)) as copy:
            self._connection.backup(copy)

    def check(self) -> None:
        if (found := self._column("PRAGMA quick_check(1)")[0]) != "ok":
            raise UserError(f"{self._name} is damaged: {found}")

    def hold(self) -> None:
        """Put `close` off until `release`, for a call whose result may come after the run's end."""
        with self._turn:
            self._holds += 1

    def release(self) -> None:
        with self._turn:
            self._holds -= 1
            if self._closing:
                self.close()

    def close(self) -> None:
        with self._turn:
            self._closing = True
            if not self._holds:
                self._connection.close()

    @contextmanager
    def together(self) -> Iterator[None]:
        """All changes inside are made, or none."""
        with self._transaction("BEGIN IMMEDIATE") as outermost:
            if outermost and (lacking := ADDED.keys() - self._defined()):
                for name in sorted(lacking):
                    self._rows(f"CREATE {ADDED[name]}")
                self._rows(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """All reads inside see the same snapshot."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[bool]:
        with self._turn:
            if self._connection.in_transaction:
                yield False
                return
            with _named_errors(self._name), self._connection:
                self._connection.execute(begin)
                yield True

    def _defined(self) -> set[str]:
        return set(self._column("SELECT name FROM sqlite_master"))

    def _column(self, query: str, *values: Any) -> list[Any]:
        return [row[0] for row in self._rows(query, *values)]

    def _added_rows(self, table: str, query: str, *values: Any) -> list[Any]:
        """`_rows` of a query on one of the `ADDED` tables."""
        return self._rows(query, *values) if table in self._defined() else []

    def _rows(self, query: str, *values: Any) -> list[Any]:
        # A file name in a solver's message may hold bytes that are no UTF-8.
        texts = [
            v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v
            for v in values
        ]
        with self._turn, _named_errors(self._name):
            return self._connection.execute(query, texts).fetchall()


def _connect(path: Path | str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA synchronous = EXTRA")  # syncs the commit itself, too
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync leaves data in the drive's cache
    connection.execute("PRAGMA secure_delete = FAST")  # or dropped episodes are written twice more
    return connection


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:  # a full disk, or a lock that is never given up
        raise OSError(f"cannot use {name}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise UserError(f"{name} is damaged: {error}") from error
