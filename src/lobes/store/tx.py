"""What `work` is given, and what a driver provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

Row: TypeAlias = tuple[Any, ...]
Value: TypeAlias = int | float | str | bytes | None


class Tx(ABC):
    """One transaction. It is valid only while `work` runs."""

    now: int
    """The database's clock when the transaction began, in milliseconds since 1970."""
    callbacks: list[Callable[[], object]]

    @abstractmethod
    def run(self, sql: str, *args: Value) -> int:
        """Returns the number of rows changed."""

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[Value]]) -> None:
        """Run one statement for each row of arguments."""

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

    @abstractmethod
    def lock(self, *name: str) -> None:
        """Wait for other writes that locked this name. For a row that may not exist yet; take only a few."""

    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call this once, on the store's thread, if the work commits. It must be quick and must not raise."""
        self.callbacks.append(callback)


class Connection(Tx):
    """A driver's side of a transaction. One thread uses it at a time."""

    @abstractmethod
    def begin(self, write: bool) -> None: ...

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
    def rewrite(self) -> None:
        """Outside a transaction, remove from the database's file what deleted rows left behind."""

    @abstractmethod
    def empty_log(self) -> bool:
        """Likewise for the write-ahead log. False while a reader needs it."""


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

    @abstractmethod
    def connect(self) -> Connection:
        """A connection to a store of the current format."""

    @abstractmethod
    def is_passing(self, error: Exception) -> bool:
        """Whether nothing was committed, and another try may succeed."""

    @abstractmethod
    def explain(self, error: Exception) -> str: ...

    def was_replaced(self) -> bool:
        """Whether open connections lead to a database that no longer has this name."""
        return False
