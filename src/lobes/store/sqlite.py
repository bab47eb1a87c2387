"""The SQLite driver."""

import contextlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..errors import StoreError
from . import format
from .scrub import PageFile
from .tx import Connection, Driver, Row, Value, in_statements

FENCE = "upgrade_lobes_to_write_format_{}"
OLDEST_SQLITE = (3, 35)  # The first with RETURNING.
BUSY_SECONDS = 0.05  # SQLite waits ever longer between tries, so a fresh start competes better for the lock.
WAL_BYTES_KEPT = 8 * 1024 * 1024
ROWS_PER_INSERT = 64
PAGE_BYTES = 2048  # Half the usual: each table and index takes a page, and a commit writes one of each that it changes.

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened",
    sqlite3.SQLITE_CORRUPT: "is damaged",
    sqlite3.SQLITE_FULL: "has no room left on its disk",
    sqlite3.SQLITE_IOERR: "cannot be read or written, as on a full or failing disk",
    sqlite3.SQLITE_NOTADB: "is damaged, or is no database",
    sqlite3.SQLITE_READONLY: "cannot be written",
}


class SQLiteConnection(Connection):
    _durable = True

    def __init__(self, driver: Driver, path: Path | str) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(f"a store needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}")
        self.db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.db.create_function(FENCE.format(format.FORMAT), 0, int)
        self.driver = driver

    def run(self, sql: str, *args: Value) -> int:
        return self.db.execute(sql, args).rowcount

    def many(self, sql: str, rows: Iterable[Sequence[Value]]) -> None:
        # `executemany` gives up the GIL for each row, and a busy event loop keeps it for 5 ms each time.
        for statement, args in in_statements(sql, rows, ROWS_PER_INSERT):
            self.db.execute(statement, args)

    def all(self, sql: str, *args: Value) -> list[Row]:
        return self.db.execute(sql, args).fetchall()

    def each(self, sql: str, *args: Value) -> Iterator[Row]:
        return self.db.execute(sql, args)

    def locked(self, sql: str, *args: Value) -> Row | None:
        return self.one(sql, *args)

    def lock(self, *name: str) -> None:
        """A write already has the whole file."""

    def some_unlocked(self, table: str, where: str, limit: int) -> str:
        return f"rowid IN (SELECT rowid FROM {table} WHERE {where} LIMIT {limit})"

    def begin(self, write: bool, durable: bool = True) -> None:
        if write and durable != self._durable:
            self.db.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        self.db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        self.now = time.time_ns() // 1_000_000
        self._changes_before_read = None if write else self.db.total_changes

    def commit(self) -> None:
        if self._changes_before_read not in (None, self.db.total_changes):
            raise sqlite3.ProgrammingError("a read-only transaction tried to write")
        self.db.execute("COMMIT")

    def roll_back(self) -> None:
        self.db.rollback()

    def close(self) -> None:
        self.db.close()

    def tables(self) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND substr(name, 1, 7) != 'sqlite_' ORDER BY name"
        return [name for (name,) in self.all(query)]

    def columns(self, table: str) -> list[str]:
        return [name for (name,) in self.all("SELECT name FROM pragma_table_info(?)", table)]

    def define(self, script: str) -> None:
        statement = ""  # `executescript` would commit first.
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                self.db.execute(statement)
                statement = ""
        self.db.execute(statement)

    def load(self, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        self.db.executemany(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})", rows
        )

    def last_id(self, table: str) -> int:
        counted = self._counts_ids(table) and self.value("SELECT seq FROM sqlite_sequence WHERE name = ?", table)
        return counted or 0

    def skip_ids(self, table: str, last: int) -> None:
        if self._counts_ids(table) and last > self.last_id(table):
            self.run("DELETE FROM sqlite_sequence WHERE name = ?", table)
            self.run("INSERT INTO sqlite_sequence VALUES (?, ?)", table, last)

    def _counts_ids(self, table: str) -> bool:
        return "PRIMARY KEY AUTOINCREMENT" in self.value("SELECT sql FROM sqlite_master WHERE name = ?", table)

    def allow_pauses(self) -> None:
        """SQLite never ends a transaction."""

    def begin_migration(self) -> None:
        self.begin(write=True)

    def shut_out_older(self, format: int) -> None:
        # The triggers never fire, but a statement compiles only on a connection that has the function which they name.
        for table in self.tables():
            for event in ("INSERT", "UPDATE", "DELETE"):
                trigger, body = f"fence_{table}_{event.lower()}", f"SELECT {FENCE.format(format)}();"
                self.run(f"DROP TRIGGER IF EXISTS {trigger}")
                self.run(f"CREATE TRIGGER {trigger} BEFORE {event} ON {table} WHEN 0 BEGIN {body} END")


class FileConnection(SQLiteConnection):
    driver: "FileDriver"
    _migrating = False

    def begin_migration(self) -> None:
        super().begin_migration()
        self._migrating = True

    def commit(self) -> None:
        super().commit()
        self._migrating = False

    @contextlib.contextmanager
    def salvaging(self) -> Iterator[Callable[..., list[Row] | None]]:
        if not self._migrating:  # The rows of a copy are new, and no other connection sees them yet.
            yield self.all
            return

        def read(sql: str, *args: Value) -> list[Row] | None:
            try:
                return reader.all(sql, *args)
            except sqlite3.DatabaseError as error:
                if _code(error) != sqlite3.SQLITE_CORRUPT:
                    raise
                return None

        # A transaction that has met a damaged page may write nothing more, so another connection reads.
        with contextlib.closing(SQLiteConnection(self.driver, self.driver.path)) as reader:
            yield read

    def empty_log(self) -> bool:
        self.run("PRAGMA wal_checkpoint(PASSIVE)")  # Does most of the work, and holds up no writer.
        return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")

    def find_traces(self) -> list[int]:
        if hasattr(os, "pwrite"):
            with self._pages() as file:
                if file.is_plain:
                    return file.stained()
        self.run("VACUUM")
        return []

    def remove_traces(self, pages: list[int]) -> bool:
        with self._pages() as file:
            with contextlib.closing(SQLiteConnection(self.driver, self.driver.path)) as writer:
                writer.begin(write=True)
                if not self._catch_up():
                    return False
                file.zero_gaps(pages)
                # A commit makes every other connection drop its cached pages, which it could otherwise write back.
                writer.run(f"PRAGMA user_version = {int(not writer.value('PRAGMA user_version'))}")
                writer.commit()
            file.sync()
        return True

    def _catch_up(self) -> bool:
        """Copy the whole log to the file, giving reads that began before the last commit a moment to end."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            ((busy, logged, copied),) = self.all("PRAGMA wal_checkpoint(PASSIVE)")
            if not busy and logged == copied:
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)

    @contextlib.contextmanager
    def _pages(self) -> Iterator[PageFile]:
        try:
            yield PageFile(self.driver.path)
        except OSError as error:
            raise StoreError(
                f"the rows are erased, but traces of them may stay in {self.driver.name}: {error}"
            ) from None


class SQLiteDriver(Driver):
    error = sqlite3.Error
    writers = 1
    group = 256

    def is_passing(self, error: Exception) -> bool:
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def explain(self, error: Exception) -> str:
        if "decode to UTF-8" in str(error):  # Its text would quote the value.
            return f"the store {self.name} is damaged: a name in it is no longer text"
        return f"the store {self.name} {_CAUSES.get(_code(error), 'failed')}: {error}"


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class FileDriver(SQLiteDriver):
    readers = 4

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        self._opening = threading.Lock()
        self._inode: int | None = None

    def connect(self) -> Connection:
        with self._opening:
            try:
                self._create()
                self._inode = os.stat(self.path).st_ino
                with contextlib.ExitStack() as on_failure:
                    db = on_failure.enter_context(contextlib.closing(FileConnection(self, self.path)))
                    self._prepare(db)
                    on_failure.pop_all()
            except OSError as error:
                raise StoreError(f"the store {self.name} cannot be opened: {error}") from error
            except UnicodeDecodeError:  # Of SQLite's own complaint, which quotes the damaged part.
                raise StoreError(f"the store {self.name} is damaged: its schema cannot be read") from None
            return db

    def _create(self) -> None:
        if self.path.is_dir():
            raise StoreError(f"the store {self.name} is a folder: name a file in it")
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Exclusive, because closing a descriptor of a file that is in use would drop this process's locks on it.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))

    def _prepare(self, db: SQLiteConnection) -> None:
        found = format.read_version(db, self.name)
        if not found:
            if not self.path.is_file() or self.path.stat().st_size == 1:  # SQLite takes one byte for an empty file.
                raise StoreError(f"the store {self.name} is no database")
            self.path.chmod(0o600)  # SQLite gives the -wal and -shm files the same mode.
            db.all(f"PRAGMA page_size={PAGE_BYTES}")
        for setting in ("synchronous=FULL", "secure_delete=ON", f"journal_size_limit={WAL_BYTES_KEPT}"):
            db.all(f"PRAGMA {setting}")
        db.all("PRAGMA journal_mode=WAL")
        if found < format.FORMAT and self.migrates:
            format.upgrade(db, self.name)

    def was_replaced(self) -> bool:
        try:
            replaced = self._inode is not None and self._inode != os.stat(self.path).st_ino
        except OSError:
            replaced = True
        if replaced:
            self._inode = None
        return replaced


class _Lasting(SQLiteConnection):
    def close(self) -> None:
        """The data lives only as long as this connection."""


class MemoryDriver(SQLiteDriver):
    name = ":memory:"
    readers = 0
    _db: _Lasting | None = None

    def connect(self) -> Connection:
        if self._db is None:
            db = _Lasting(weakref.proxy(self), ":memory:")
            db.run("PRAGMA temp_store=MEMORY")
            format.migrate(db, 0, format.FORMAT)
            self._db = db
        return self._db

    def __del__(self) -> None:
        if self._db is not None:
            self._db.db.close()
