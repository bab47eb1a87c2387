"""The threads that run transactions. Each owns a connection; both come with demand and go when idle."""

import asyncio
import atexit
import contextlib
import itertools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias, TypeVar

from ..errors import StoreError
from .tx import Connection, Driver

IDLE_SECONDS = 5.0
PATIENCE_SECONDS = 30.0
"""How long work waits for a lock, or for a server to come back."""
SHIELDED_PATIENCE_SECONDS = 60 * 60.0
"""Likewise for a write that records what has already happened, until its task is cancelled."""
AWAY_SECONDS = 2.0
"""A longer wait than this is an outage, and not a busy moment."""
EXIT_SECONDS = 2.0

R = TypeVar("R")
Mode: TypeAlias = Literal["read", "write", "bare", "long read", "long bare"]
"""Bare work runs outside a transaction. Long work takes turns on a thread of its own, and so holds up nothing else."""


class Operation:
    """One piece of work on its way through a pool."""

    __slots__ = (
        "_outcome",
        "callbacks",
        "deadline",
        "done",
        "durable",
        "error",
        "faults",
        "finished",
        "mode",
        "submitted",
        "value",
        "work",
    )

    def __init__(
        self,
        work: Callable[[Any], Any],
        mode: Mode,
        done: asyncio.Future[None] | threading.Event,
        patient: bool = False,
        durable: bool = True,
    ) -> None:
        self.work = work
        self.mode = mode
        self.done = done
        self.durable = durable
        self.submitted = time.monotonic()
        self.deadline = self.submitted + (SHIELDED_PATIENCE_SECONDS if patient else PATIENCE_SECONDS)
        self.faults = 0
        self.finished = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.callbacks: list[Callable[[], object]] = []
        self._outcome: dict[None, str] = {}  # `setdefault` is atomic, so the first thread to decide wins.

    def is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline

    def hurry(self) -> None:
        """Wait no longer than ordinary work would from now."""
        self.deadline = min(self.deadline, time.monotonic() + PATIENCE_SECONDS)

    def withdraw(self) -> bool:
        """False if it is too late, because the commit is under way."""
        return self._outcome.setdefault(None, "withdrawn") == "withdrawn"

    def start_commit(self) -> bool:
        """False if the caller has withdrawn it."""
        return self._outcome.setdefault(None, "committing") == "committing"

    @property
    def withdrawn(self) -> bool:
        return self._outcome.get(None) == "withdrawn"

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class _Worker:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.busy = threading.Lock()
        self.db: Connection | None = None

    def disconnect(self) -> None:
        db, self.db = self.db, None
        if db is not None:
            with contextlib.suppress(self.driver.error):
                db.close()

    def settle(self, operations: list[Operation]) -> list[Operation]:
        """Give each operation its value or its error. Returns those that met a passing fault, and are to run again."""
        operations = [operation for operation in operations if not operation.withdrawn]
        error = self._attempt(operations) if operations else None
        if error is None:
            return []
        if not (isinstance(error, Exception) and self.driver.is_passing(error)):
            if len(operations) > 1:  # One write that fills the disk need not take its neighbours with it.
                return [again for operation in operations for again in self.settle([operation])]
            operations[0].error = self._explained(error)
            return []
        waiting = []
        for operation in operations:
            operation.faults += 1
            if operation.faults > 1 and time.monotonic() - operation.submitted > AWAY_SECONDS:
                self.driver.away_at = time.monotonic()
            if operation.faults > 1 and operation.is_overdue():  # The first may come of this process's own stall.
                operation.error = self._explained(error)
            else:
                waiting.append(operation)
        if waiting:
            time.sleep(min(0.001 * 2 ** min(waiting[0].faults, 8), 0.2))
        return waiting

    def _attempt(self, operations: list[Operation]) -> BaseException | None:
        with self.busy:
            try:
                self.db = self.db or self.driver.connect()
                self._transact(self.db, operations)
                del self.db.is_overdue  # Or it would keep the operation's value in memory.
            except BaseException as error:
                self._roll_back()
                return error
        for operation in operations:
            try:
                for callback in operation.callbacks:
                    callback()
            except Exception as error:  # Or this thread would end, and leave every caller waiting.
                operation.error = error
        return None

    def _transact(self, db: Connection, operations: list[Operation]) -> None:
        db.is_overdue = operations[0].is_overdue
        if operations[0].mode.endswith("bare"):
            operations[0].value = operations[0].work(db)
            return
        db.begin(write=operations[0].mode == "write", durable=any(operation.durable for operation in operations))
        if len(operations) == 1:
            if not self._run(db, operations[0]):
                db.roll_back()
                return
        else:
            for operation in operations:
                db.run("SAVEPOINT work")
                if not self._run(db, operation):
                    db.run("ROLLBACK TO work")
                db.run("RELEASE work")
        db.commit()

    def _run(self, db: Connection, operation: Operation) -> bool:
        """Whether to keep what the operation wrote."""
        operation.error, operation.callbacks, db.callbacks = None, [], []
        try:
            operation.value = operation.work(db)
            db.confirm()  # While the database is away, the caller can still withdraw.
        except self.driver.error:
            raise
        except BaseException as error:
            operation.error = error
            return False
        if operation.start_commit():
            operation.callbacks = db.callbacks
        return not operation.withdrawn

    def _roll_back(self) -> None:
        try:
            if self.db is not None:
                self.db.roll_back()
        except self.driver.error:
            self.disconnect()

    def _explained(self, error: BaseException) -> BaseException:
        if not isinstance(error, self.driver.error):
            return error
        # Not chained: the driver's own text may hold a password.
        return StoreError(self.driver.explain(error), retryable=self.driver.is_retryable(error))


class _Lane:
    """A queue of operations, and up to `size` threads that serve it."""

    def __init__(self, pool: "Pool", size: int, group: int) -> None:
        self.pool = pool
        self.size = size
        self.group = group
        self.operations: queue.SimpleQueue[Operation] = queue.SimpleQueue()
        self.workers: list[_Worker] = []
        self.unfinished = 0
        self.counting = threading.Lock()

    def submit(self, operation: Operation) -> None:
        with self.counting:
            if len(self.workers) < min(self.size, self.unfinished + 1):
                worker = _Worker(self.pool.driver)
                threading.Thread(target=self._serve, args=(worker,), name="lobes store", daemon=True).start()
                self.workers.append(worker)
            self.unfinished += 1
            self.operations.put(operation)

    def _serve(self, worker: _Worker) -> None:
        with _pausing, self.counting:  # From here on, a pause finds this worker in the list.
            pass
        while True:
            try:
                self._serve_group(worker, [self.operations.get(timeout=IDLE_SECONDS)])
            except queue.Empty:
                with worker.busy:
                    worker.disconnect()
                with self.counting:
                    if self.operations.empty():
                        self.workers.remove(worker)
                        return

    def _serve_group(self, worker: _Worker, operations: list[Operation]) -> None:
        if self.pool.driver.was_replaced():
            self.pool.disconnect()
        while len(operations) < self.group and not self.operations.empty():
            operations.append(self.operations.get_nowait())  # A lane that groups has one thread.
        for mode, alike in itertools.groupby(operations, lambda operation: operation.mode):
            for group in [list(alike)] if mode == "write" else [[operation] for operation in alike]:
                if waiting := worker.settle(group):
                    for operation in waiting:  # To the back, or a patient one would keep the rest past their time.
                        self.operations.put(operation)
                    group = [operation for operation in group if operation not in waiting]
                with self.counting:
                    self.unfinished -= len(group)
                _announce(group)


def _announce(operations: list[Operation]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for operation in operations:
        operation.finished = True
        done = operation.done  # Read last: a cancelled caller swaps it, and then looks at `finished`.
        if isinstance(done, threading.Event):
            done.set()
        else:
            by_loop.setdefault(done.get_loop(), []).append(done)
    for loop, futures in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_wake, futures)


def _wake(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


class Pool:
    """This process's connections to one database."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.reset()
        with _pausing:
            _pools.add(self)

    def reset(self) -> None:
        self.writes = _Lane(self, self.driver.writers, self.driver.group)
        self.reads = _Lane(self, self.driver.readers, 1) if self.driver.readers else self.writes
        long = _Lane(self, 1, 1) if self.driver.readers else self.writes
        self._lanes = {
            "write": self.writes,
            "bare": self.writes,
            "read": self.reads,
            "long read": long,
            "long bare": long,
        }

    def submit(self, operation: Operation) -> None:
        self._lanes[operation.mode].submit(operation)

    def wait_for(self, work: Callable[[Connection], R], mode: Mode) -> R:
        """Run work for a thread that has no event loop."""
        done = threading.Event()
        operation = Operation(work, mode, done)
        self.submit(operation)
        done.wait()
        value: R = operation.result()
        return value

    @contextlib.contextmanager
    def paused(self, timeout: float = -1) -> Iterator[None]:
        """Let transactions end, close every connection, and open none inside the block."""
        with contextlib.ExitStack() as held:
            for worker in {worker for lane in self._lanes.values() for worker in list(lane.workers)}:
                if worker.busy.acquire(timeout=timeout):
                    held.callback(worker.busy.release)
                    worker.disconnect()
            yield

    def disconnect(self, timeout: float = -1) -> None:
        with _pausing, self.paused(timeout):
            pass


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_pausing = threading.RLock()
_forking = contextlib.ExitStack()


def _before_fork() -> None:
    # A child that inherits an open SQLite file believes that it holds its parent's locks, and can corrupt it.
    _pausing.acquire()
    for pool in list(_pools):
        _forking.enter_context(pool.paused())


def _after_fork() -> None:
    _forking.close()
    _pausing.release()


def _in_child() -> None:
    global _pausing
    _forking.close()
    _pausing = threading.RLock()
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


@atexit.register
def _disconnect_all() -> None:
    """The last connection to close leaves a SQLite store as one file."""
    for pool in list(_pools):
        pool.disconnect(EXIT_SECONDS)
