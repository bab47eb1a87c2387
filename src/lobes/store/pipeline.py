"""`Pipeline`: statements on their way to PostgreSQL, several to a round trip.

It calls libpq through `psycopg.pq`, since a cursor costs several times the CPU of the statement that it sends.
"""

import functools
import itertools
import re
import selectors
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg import abc, errors, pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq.abc import PGresult

from .tx import Row, Value

BATCH_BYTES = 32 * 1024
"""So much leaves in one piece. The server would wait, locks held, for the rest of a batch whose client has frozen."""
STATEMENT_BYTES = 100
"""What a statement counts for beside its arguments."""
MAX_PREPARED = 200

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # Neither holds a file open.
_END, _FAILED = int(pq.ExecStatus.PIPELINE_SYNC), int(pq.ExecStatus.FATAL_ERROR)


class Statement:
    __slots__ = ("formats", "if_no_row", "key", "result", "values")

    def __init__(self, sql: str, args: Sequence[Value], adapter: abc.Transformer) -> None:
        self.values = adapter.dump_sequence(args, [PyFormat.AUTO] * len(args))
        self.key, self.formats = (_numbered(sql), adapter.types), adapter.formats
        self.result: PGresult | None = None
        self.if_no_row: Callable[[], Exception] | None = None


class Pipeline:
    """A statement waits here until the result of one is needed. Those with arguments are prepared on first use."""

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self._libpq, self._socket, self._adapter = db.pgconn, db.fileno(), Transformer(db)
        self._selector = _Selector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self.writing = False
        """Whether the statements are those of a write."""
        self._waiting: list[Statement] = []
        self._bytes = 0
        self._prepared: dict[object, bytes] = {}
        self._numbers = itertools.count()

    def drop(self) -> None:
        """Forget the statements that wait."""
        self._waiting, self._bytes = [], 0

    def begin(self, sql: str, writing: bool) -> None:
        self.writing = writing
        self.add(sql)
        if len(self._prepared) > MAX_PREPARED:
            self._prepared.clear()
            self.add("DEALLOCATE ALL")

    def add(self, sql: str, args: Sequence[Value] = ()) -> Statement:
        statement = Statement(sql, args, self._adapter)
        size = STATEMENT_BYTES + sum(map(len, filter(None, statement.values)))
        if self._bytes + size > BATCH_BYTES:
            self.flush()
        self._waiting.append(statement)
        self._bytes += size
        return statement

    def result(self, statement: Statement) -> PGresult:
        if statement.result is None:
            self.flush()
        assert statement.result is not None
        return statement.result

    def rows(self, statement: Statement) -> list[Row]:
        if not (result := self.result(statement)).ntuples:
            return []
        self._adapter.set_pgresult(result)
        rows = self._adapter.load_rows(0, result.ntuples, tuple)
        self._adapter.set_pgresult(None)  # Or it would keep a large one in memory.
        return rows

    def confirm(self) -> None:
        """Wait for the statements that must find a row."""
        if any(statement.if_no_row for statement in self._waiting):
            self.flush()

    def flush(self) -> None:
        """Send what waits, and wait for the answers. The server skips all after the first error, which is raised."""
        statements, self._waiting, self._bytes = self._waiting, [], 0
        if not statements:
            return
        try:
            new = self._send(statements)
            results = iter(self._receive())
        except BaseException:
            self._libpq.finish()  # Nobody could tell any more which answer is whose.
            raise
        for statement in statements:
            if name := new.pop(statement.key, None):
                self._checked(next(results))
                self._prepared[statement.key] = name
            statement.result = self._checked(next(results))
            if statement.if_no_row and not statement.result.ntuples:
                raise statement.if_no_row()

    def _checked(self, result: PGresult) -> PGresult:
        if result.status != _FAILED:
            return result
        error = errors.error_from_result(result)
        if self.writing and isinstance(error, errors.ReadOnlySqlTransaction):
            self._libpq.finish()  # The next connection may lead to the new primary.
            raise psycopg.OperationalError("the server is read-only, as during a failover")
        raise error

    def _send(self, statements: list[Statement]) -> dict[object, bytes]:
        """Returns the names of those that are being prepared."""
        libpq, new = self._libpq, dict[object, bytes]()
        libpq.enter_pipeline_mode()
        for statement in statements:
            sql, types = key = statement.key
            if not statement.values:
                libpq.send_query_params(sql, None)
                continue
            if not (name := self._prepared.get(key) or new.get(key)):
                name = new[key] = b"lobes_%d" % next(self._numbers)
                libpq.send_prepare(name, sql, types)
            libpq.send_query_prepared(name, statement.values, statement.formats)
        libpq.pipeline_sync()
        while libpq.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._read()
            self._selector.modify(self._socket, selectors.EVENT_READ)
        return new

    def _receive(self) -> list[PGresult]:
        libpq, results = self._libpq, list[PGresult]()
        while libpq.status == pq.ConnStatus.OK:
            if libpq.is_busy():
                self._read()
            elif (result := libpq.get_result()) is not None:
                if result.status == _END:
                    libpq.exit_pipeline_mode()
                    return results
                results.append(result)
                libpq.get_result()  # The `None` that ends a statement's results. Asking `is_busy` gives up the GIL.
        raise psycopg.OperationalError("the connection was lost")

    def _read(self) -> None:
        self._selector.select()
        self._libpq.consume_input()


@functools.lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()
