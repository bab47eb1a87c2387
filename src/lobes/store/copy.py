"""Moving a store's data to another, on any backend."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator

from ..errors import ConfigError, StoreError
from . import format
from .engine import MEMORY, Store, transact
from .tx import Connection, Driver, Row

_NOT_DATA = ("claims", "lobes_format")


class _Tally:
    """A count and a digest of rows, whatever their order."""

    def __init__(self) -> None:
        self.rows = self.digest = 0

    def add(self, row: Row) -> Row:
        self.rows += 1
        self.digest += int.from_bytes(hashlib.sha256(repr(row).encode()).digest())
        return row


async def copy_store(source: Store, target: Store) -> dict[str, int]:
    """Copy one snapshot into an empty store, and commit if it reads back the same. Returns each table's row count.

    A source of an older format is left as it is, and the copy is migrated.
    """
    if MEMORY in (source.name, target.name):
        raise ConfigError("a copy goes from a file or a server to another, and :memory: is neither")
    if source.path is not None and not source.path.exists():
        raise ConfigError(f"there is no store at {source.name}")
    if source.pool is target.pool:
        raise ConfigError(f"{source.name} cannot be copied onto itself")
    pool = source.unmigrated()
    driver = pool.driver
    try:  # A source that cannot be opened is found before the target is made.
        if not await transact(pool, lambda db: format.version(db, source.name), "read"):
            raise ConfigError(f"there is no store at {source.name}")
    finally:
        pool.disconnect(timeout=0)

    def work(into: Connection) -> dict[str, int]:
        into.allow_pauses()
        into.lock("copy")
        if any(into.one(f"SELECT 1 FROM {table} LIMIT 1") for table in _data_tables(into)):
            raise ConfigError(f"{target.name} already holds data, and was left as it is: copy into an empty store")
        with _blaming(driver):
            snapshot = driver.connect()
        with contextlib.closing(snapshot):
            with _blaming(driver):
                snapshot.begin(write=False)
                found = format.version(snapshot, source.name)
            if found < format.FORMAT:
                for table in into.tables():
                    into.run(f"DROP TABLE {table}")
                format.migrate(into, 0, found)
            counts = {table: _copy_table(table, driver, snapshot, into) for table in _data_tables(into)}
        format.migrate(into, found, format.FORMAT)
        return counts

    return await target.run(work, "write")


def _data_tables(db: Connection) -> list[str]:
    return [table for table in db.tables() if table not in _NOT_DATA]


def _copy_table(table: str, driver: Driver, snapshot: Connection, into: Connection) -> int:
    columns = [f'"{column}"' for column in into.columns(table)]
    select = f"SELECT {', '.join(columns)} FROM {table}"
    sent, found = _Tally(), _Tally()

    def rows() -> Iterable[Row]:
        with _blaming(driver):
            yield from map(sent.add, snapshot.each(select))

    into.load(table, columns, rows())
    with _blaming(driver):
        last = snapshot.last_id(table)
    into.skip_ids(table, last)
    for row in into.each(select):
        found.add(row)
    if vars(found) != vars(sent):
        raise StoreError(f"the table {table} did not read back as it was written, so nothing was copied")
    return sent.rows


@contextlib.contextmanager
def _blaming(driver: Driver) -> Iterator[None]:
    """The work runs on the target, which would otherwise take the source's errors for its own."""
    try:
        yield
    except driver.error as error:
        raise StoreError(driver.explain(error), retryable=driver.is_retryable(error)) from None
