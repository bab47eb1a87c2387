"""From what a user names to a store, and from a coroutine to a transaction."""

import asyncio
import contextlib
import itertools
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from .._util import extras, redirect
from .._util.threads import cancel_at_next_await, checkpoint
from ..errors import ConfigError, StoreError
from .pool import PATIENCE_SECONDS, Mode, Operation, Pool
from .tx import Connection, Driver, Tx

R = TypeVar("R")
StoreSpec: TypeAlias = "str | os.PathLike[str] | Store | None"

MEMORY = ":memory:"
PAGES_PER_LOCK = 2000
_SCHEMES = ("postgresql://", "postgres://")
_SERVER = re.compile(r"(\w+://)(?:.*@)?((?:[\w.%-]*|\[[\w:]*\])(?::\d+)?(?:/[\w.%-]*)?)(?:\?[^@]*)?", re.DOTALL)

_shared: weakref.WeakValueDictionary[Path | str, Pool] = weakref.WeakValueDictionary()


class Store:
    """A database that is opened on first use. Nothing has to be closed."""

    def __init__(self, spec: str | os.PathLike[str]) -> None:
        self._target = _target(spec)
        self.name = _name(self._target)
        """Without user or password."""
        self._identity = os.urandom(16).hex() if self._target == MEMORY else str(self._target)
        self._own: Pool | None = None
        self._redirected: tuple[redirect.Redirect, Pool] | None = None

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._target == MEMORY:
            raise TypeError('a ":memory:" store cannot be copied or sent to another process')
        return Store, (self._target,)

    @property
    def path(self) -> Path | None:
        """The file, if it is one."""
        target = self._sandboxed(redirect.current) if redirect.current else self._target
        return target if isinstance(target, Path) else None

    @property
    def pool(self) -> Pool:
        if sandbox := redirect.current:
            if self._redirected is None or self._redirected[0] is not sandbox:
                self._redirected = sandbox, _pool(self._sandboxed(sandbox), "")
            return self._redirected[1]
        if self._own is None:
            self._own = _pool(self._target, self._identity)
        return self._own

    def _sandboxed(self, sandbox: redirect.Redirect) -> Path:
        import hashlib

        return sandbox.stores.resolve() / f"{hashlib.sha256(os.fsencode(self._identity)).hexdigest()[:16]}.db"

    async def read(self, work: Callable[[Tx], R]) -> R:
        """Run `work` on one snapshot, which holds every write that has returned."""
        return await transact(self.pool, work, "read")

    async def write(self, work: Callable[[Tx], R], *, shield: bool = False) -> R:
        """Run `work` and commit it durably.

        If this raises `CancelledError`, nothing was written. A cancellation that comes too late for that lets the
        write return, and strikes at the task's next `await`. With `shield` every cancellation does so, which is
        for recording what has already happened. Such a write also waits up to an hour for a store that is away,
        though no more than the usual 30 seconds once its task is cancelled.
        """
        return await transact(self.pool, work, "write", shield, patient=shield)

    async def write_claim(self, work: Callable[[Tx], R]) -> R:
        """`write` for work that changes only claims. Those need not outlast a power cut that ends their holders."""
        return await transact(self.pool, work, "write", durable=False)

    async def purge(self) -> None:
        """Call this after an erase has committed. It leaves no trace of the rows in a SQLite file or its log."""
        if self.path is None:  # A server's files, log and backups are beyond a client's reach.
            return
        await self._outwait_readers(lambda db: db.empty_log())
        pages = await self.run(lambda db: db.find_traces(), "long bare")
        for start in range(0, len(pages), PAGES_PER_LOCK):
            await self._outwait_readers(methodcaller("remove_traces", pages[start : start + PAGES_PER_LOCK]))
        await self._outwait_readers(lambda db: db.empty_log())

    async def empty_log(self) -> None:
        """Drop the old copies of rows in SQLite's log, unless a reader is in the way. Later writes overwrite those."""
        if self.path is not None:
            with contextlib.suppress(StoreError):
                await self.run(lambda db: db.empty_log(), "bare")

    async def _outwait_readers(self, step: Callable[[Connection], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        # Among this process's writes it need not compete for the lock, and among its reports none is in the way.
        modes: Iterator[Mode] = itertools.cycle(("bare", "long bare"))
        while not await self.run(step, next(modes)):
            if time.monotonic() > deadline:
                message = f"the rows are erased, but a long read keeps traces of them in {self.name}: erase again"
                raise StoreError(message, retryable=True)
            await asyncio.sleep(0.1)

    def unmigrated(self) -> Pool:
        """A new pool, whose connections leave the store in the format that it has."""
        driver = _driver(self.path or self._target)
        driver.migrates = False
        return Pool(driver)

    def disconnect(self) -> None:
        """Close the connections now, as before moving the file. The next use opens new ones."""
        self.pool.disconnect()

    async def run(self, work: Callable[[Connection], R], mode: Mode, shield: bool = False) -> R:
        return await transact(self.pool, work, mode, shield)


async def transact(
    pool: Pool,
    work: Callable[[Connection], R],
    mode: Mode,
    shield: bool = False,
    patient: bool = False,
    durable: bool = True,
) -> R:
    """Run `work` in the pool. With `shield` a cancellation waits for it, and if `patient` it outlasts a long outage."""
    task = asyncio.current_task()
    assert task is not None
    if not shield:
        await checkpoint()
    loop = task.get_loop()
    done: asyncio.Future[None] = loop.create_future()
    operation = Operation(work, mode, done, patient and not task.cancelling(), durable)
    pool.submit(operation)
    put_off = False
    while True:
        try:
            await done
            break
        except asyncio.CancelledError:
            if not shield and (operation.withdraw() or mode != "write"):
                raise
            put_off = True
            operation.hurry()
            done = operation.done = loop.create_future()
            if operation.finished:
                break
    if put_off:
        cancel_at_next_await()
    value: R = operation.result()
    return value


def _target(spec: object) -> Path | str:
    text = os.fspath(spec) if isinstance(spec, str | os.PathLike) else None
    if not isinstance(text, str):
        raise ConfigError(f'a store is a path, a postgresql:// URL or ":memory:", not {type(spec).__name__}')
    if not text.strip() or "\0" in text:
        raise ConfigError("the store's name is empty or holds a NUL")
    if text == MEMORY or text.startswith(_SCHEMES):
        return text
    # A mistyped URL or a connection string would otherwise become a file with a password in its name.
    if re.match(r"\s*[\w+]{2,}:/", text) or re.search(r"(^|\s)(host|dbname|password)=", text):
        raise ConfigError('a store is a plain path, ":memory:", or a string that begins with postgresql://')
    return Path(os.path.realpath(os.path.expanduser(text)))


def _name(target: Path | str) -> str:
    if isinstance(target, Path) or target == MEMORY:
        return str(target)
    # An @ in the query could be that of a password, so then nothing is known to be safe to show.
    server = None if "@" in target.partition("?")[2] else _SERVER.fullmatch(target)
    return server[1] + server[2] if server else "postgresql://..."


def _pool(target: Path | str, identity: str) -> Pool:
    key = identity if target == MEMORY else target
    return _shared.get(key) or _shared.setdefault(key, Pool(_driver(target)))


def _driver(target: Path | str) -> Driver:
    if isinstance(target, Path) or target == MEMORY:
        from .sqlite import FileDriver, MemoryDriver

        return FileDriver(target) if isinstance(target, Path) else MemoryDriver()
    extras.require("postgres", "psycopg")
    from .postgres import PostgresDriver

    return PostgresDriver(target, _name(target))


def open_store(spec: StoreSpec = None) -> Store | None:
    """The store that `spec` names, else the one that `LOBES_STORE` does, else `None`. Each ":memory:" is its own."""
    if spec is None:
        spec = os.environ.get("LOBES_STORE") or None
    return spec if spec is None or isinstance(spec, Store) else Store(spec)


def need_store(store: Store | None, what: str) -> Store:
    """`need_store(open_store(spec), "a panel")`."""
    if store is None:
        raise ConfigError(f'{what} needs a store: pass store="app.db" (or ":memory:"), or set LOBES_STORE')
    return store
