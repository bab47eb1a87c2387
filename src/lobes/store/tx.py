"""What `work` is given, and what a driver provides."""

import contextlib
import itertools
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

Row: TypeAlias = tuple[Any, ...]
Rows: TypeAlias = Callable[[], list[Row]]
Value: TypeAlias = int | float | str | bytes | None

_INSERT = re.compile(r"(INSERT INTO \w+ VALUES )(\([^()]+\))(| ON CONFLICT [^?]+)")


def in_statements(sql: str, rows: Iterable[Sequence[Value]], most: int) -> Iterator[tuple[str, list[Value]]]:
    """The statements and arguments for `many`. An INSERT takes up to `most` rows at once."""
    insert, rows = _INSERT.fullmatch(sql), iter(rows)
    while some := list(itertools.islice(rows, most if insert else 1)):
        if insert:
            sql = insert[1] + ", ".join([insert[2]] * len(some)) + insert[3]
        yield sql, [*itertools.chain.from_iterable(some)]


class Tx(ABC):
    """One transaction. It is valid only while `work` runs."""

    now: int
    """The database's clock when the transaction began, in milliseconds since 1970."""
    callbacks: list[Callable[[], object]]
    driver: "Driver"

    @abstractmethod
    def run(self, sql: str, *args: Value) -> int:
        """Returns the number of rows changed."""

    def send(self, sql: str, *args: Value) -> Rows:
        """Run a statement without waiting for it, which saves a round trip. Call the result if you need its rows."""
        rows = self.all(sql, *args)
        return lambda: rows

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[Value]]) -> None:
        """`send` one statement for each row of arguments."""

    @abstractmethod
    def all(self, sql: str, *args: Value) -> list[Row]: ...

    @abstractmethod
    def each(self, sql: str, *args: Value) -> Iterator[Row]:
        """The rows of a SELECT that may not fit in memory."""

    def one(self, sql: str, *args: Value) -> Row | None:
        rows = self.all(sql, *args)
        return rows[0] if rows else None

    def value(self, sql: str, *args: Value) -> Any:
        """The first column of the first row, or `None`."""
        rows = self.all(sql, *args)
        return rows[0][0] if rows else None

    @abstractmethod
    def locked(self, sql: str, *args: Value) -> Row | None:
        """Like `one`, and no other write changes or locks the selected rows until this one ends."""

    def require(self, error: Callable[[], Exception], sql: str, *args: Value) -> None:
        """`send` a `locked`. If it finds no row, `error()` is raised before any later result, and before the commit."""
        if self.locked(sql, *args) is None:
            raise error()

    @abstractmethod
    def lock(self, *name: str) -> None:
        """Wait for other writes that locked this name. For a row that may not exist yet; take only a few."""

    @abstractmethod
    def some_unlocked(self, table: str, where: str, limit: int) -> str:
        """A condition for UPDATE or DELETE that picks up to `limit` matching rows, and waits for no other write."""

    def was_away(self, seconds: float) -> bool:
        """Whether the database is known to have been away, or locked for long, within the last `seconds`."""
        return time.monotonic() - self.driver.away_at < seconds

    def is_connected(self, process: str) -> bool:
        """Whether the database knows of an open connection from this process."""
        return False

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call this once, on the store's thread, if the work commits. It must be quick and must not raise."""
        self.callbacks.append(callback)


class Connection(Tx):
    """A driver's side of a transaction. One thread uses it at a time."""

    is_overdue: Callable[[], bool] = staticmethod(lambda: True)
    """Whether the caller has stopped waiting for a database that is away."""

    @abstractmethod
    def begin(self, write: bool, durable: bool = True) -> None:
        """A commit that is not `durable` may be lost if the machine that all writers share goes down."""

    def confirm(self) -> None:
        """Wait until the transaction has begun, and each `require` is met."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def roll_back(self) -> None:
        """Harmless outside a transaction. Raises if the connection is of no more use."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def columns(self, table: str) -> list[str]: ...

    @abstractmethod
    def define(self, script: str) -> None:
        """Apply a `.sql` file."""

    @abstractmethod
    def load(self, table: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        """Fill an empty table."""

    @abstractmethod
    def last_id(self, table: str) -> int:
        """The highest id that the table has handed out, where it keeps count; else 0."""

    @abstractmethod
    def skip_ids(self, table: str, last: int) -> None:
        """Number new rows above both `last` and the rows that are there."""

    @abstractmethod
    def allow_pauses(self) -> None:
        """Let this transaction stay open for as long as it takes."""

    @abstractmethod
    def begin_migration(self) -> None:
        """Begin a write that runs alone, for as long as it takes."""

    @abstractmethod
    def shut_out_older(self, format: int) -> None:
        """Make every write fail on connections that were opened for a format before this one."""

    @contextlib.contextmanager
    def salvaging(self) -> Iterator[Callable[..., list[Row] | None]]:
        """Gives `all` for a table that a migration leaves as it is, but with `None` where it meets a damaged page."""
        yield self.all

    def empty_log(self) -> bool:
        """Outside a transaction, empty the write-ahead log. False while a reader needs it."""
        return True

    def find_traces(self) -> list[int]:
        """Outside a transaction, and holding up no other, find the pages where deleted rows may have left bytes."""
        return []

    def remove_traces(self, pages: list[int]) -> bool:
        """Outside a transaction, clean those pages. False while a reader is in the way."""
        return True


class Driver(ABC):
    name: str
    """Fit for an error message."""
    error: type[Exception]
    """The base of the database's own exceptions."""
    writers: int
    readers: int
    """With none, reads share the writers' connections."""
    group: int
    """The most writes that share a commit."""
    migrates = True
    """If false, `connect` takes a store in whatever format it has, up to the current one."""
    away_at = -math.inf
    """When work was last held up for long by a passing fault, on the monotonic clock."""

    @abstractmethod
    def connect(self) -> Connection:
        """A connection to a store of the current format."""

    @abstractmethod
    def is_passing(self, error: Exception) -> bool:
        """Whether nothing was committed, and another try may succeed."""

    def is_retryable(self, error: Exception) -> bool:
        """Whether the fault can end by itself, even if it is not worth waiting for."""
        return self.is_passing(error)

    @abstractmethod
    def explain(self, error: Exception) -> str: ...

    def was_replaced(self) -> bool:
        """Whether open connections lead to a database that no longer has this name."""
        return False
