"""Moving a store's data to another, on any backend."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator

from ..errors import ConfigError, StoreError
from .engine import MEMORY, Store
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
    """Copy one snapshot into an empty store, and commit if it reads back the same. Returns each table's row count."""
    if MEMORY in (source.name, target.name):
        raise ConfigError("a copy goes from a file or a server to another, and :memory: is neither")
    if source.path is not None and not source.path.exists():
        raise ConfigError(f"there is no store at {source.name}")
    if source.pool is target.pool:
        raise ConfigError(f"{source.name} cannot be copied onto itself")
    await source.read(lambda _: None)  # A source that cannot be opened is found before the target is made.
    driver = source.pool.driver

    def work(into: Connection) -> dict[str, int]:
        into.allow_pauses()
        into.lock("copy")
        tables = [table for table in into.tables() if table not in _NOT_DATA]
        if any(into.one(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
            raise ConfigError(f"{target.name} already holds data, and was left as it is: copy into an empty store")
        with _blaming(driver):
            snapshot = driver.connect()
        with contextlib.closing(snapshot):
            with _blaming(driver):
                snapshot.begin(write=False)
            return {table: _copy_table(table, driver, snapshot, into) for table in tables}

    return await target.run(work, "write")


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
        raise StoreError(driver.explain(error)) from None
