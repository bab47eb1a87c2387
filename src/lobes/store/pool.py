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
EXIT_SECONDS = 2.0

R = TypeVar("R")
Mode: TypeAlias = Literal["read", "write", "bare"]  # Bare work runs outside a transaction.


class Job:
    __slots__ = ("_fate", "callbacks", "deadline", "done", "error", "finished", "mode", "value", "work")

    def __init__(self, work: Callable[[Any], Any], mode: Mode, done: asyncio.Future[None] | threading.Event) -> None:
        self.work = work
        self.mode = mode
        self.done = done
        self.deadline = time.monotonic() + PATIENCE_SECONDS
        self.finished = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.callbacks: list[Callable[[], object]] = []
        self._fate: dict[None, str] = {}  # `setdefault` is atomic, so the first thread to decide wins.

    def withdraw(self) -> bool:
        """False if it is too late, because the commit is under way."""
        return self._fate.setdefault(None, "withdrawn") == "withdrawn"

    def seal(self) -> bool:
        """False if the caller has withdrawn it."""
        return self._fate.setdefault(None, "sealed") == "sealed"

    @property
    def withdrawn(self) -> bool:
        return self._fate.get(None) == "withdrawn"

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

    def settle(self, jobs: list[Job]) -> None:
        """Give each job its value or its error."""
        pause = 0.002
        while jobs := [job for job in jobs if not job.withdrawn]:
            error = self._attempt(jobs)
            if error is None:
                return
            passing = isinstance(error, Exception) and self.driver.is_passing(error)
            if passing and time.monotonic() < jobs[0].deadline:
                time.sleep(pause)
                pause = min(pause * 2, 0.2)
            elif len(jobs) > 1:  # One write that fills the disk need not take its neighbours with it.
                for job in jobs:
                    self.settle([job])
                return
            else:
                jobs[0].error = self._explained(error)
                return

    def _attempt(self, jobs: list[Job]) -> BaseException | None:
        with self.busy:
            try:
                self.db = self.db or self.driver.connect()
                self._transact(self.db, jobs)
            except BaseException as error:
                self._roll_back()
                return error
        for job in jobs:
            try:
                for callback in job.callbacks:
                    callback()
            except Exception as error:  # Or this thread would end, and leave every caller waiting.
                job.error = error
        return None

    def _transact(self, db: Connection, jobs: list[Job]) -> None:
        if jobs[0].mode == "bare":
            jobs[0].value = jobs[0].work(db)
            return
        db.begin(write=jobs[0].mode == "write")
        if len(jobs) == 1:
            if not self._run(db, jobs[0]):
                db.roll_back()
                return
        else:
            for job in jobs:
                db.run("SAVEPOINT work")
                if not self._run(db, job):
                    db.run("ROLLBACK TO work")
                db.run("RELEASE work")
        db.commit()

    def _run(self, db: Connection, job: Job) -> bool:
        """Whether to keep what the job wrote."""
        job.error, job.callbacks, db.callbacks = None, [], []
        try:
            job.value = job.work(db)
        except self.driver.error:
            raise
        except BaseException as error:
            job.error = error
            return False
        if job.seal():
            job.callbacks = db.callbacks
        return not job.withdrawn

    def _roll_back(self) -> None:
        try:
            if self.db is not None:
                self.db.roll_back()
        except self.driver.error:
            self.disconnect()

    def _explained(self, error: BaseException) -> BaseException:
        if not isinstance(error, self.driver.error):
            return error
        return StoreError(self.driver.explain(error))  # Not chained: the driver's own text may hold a password.


class _Lane:
    """A queue of jobs, and up to `size` threads that serve it."""

    def __init__(self, pool: "Pool", size: int, group: int) -> None:
        self.pool = pool
        self.size = size
        self.group = group
        self.jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self.workers: list[_Worker] = []
        self.unfinished = 0
        self.counting = threading.Lock()

    def submit(self, job: Job) -> None:
        with self.counting:
            if len(self.workers) < min(self.size, self.unfinished + 1):
                worker = _Worker(self.pool.driver)
                threading.Thread(target=self._serve, args=(worker,), name="lobes store", daemon=True).start()
                self.workers.append(worker)
            self.unfinished += 1
            self.jobs.put(job)

    def _serve(self, worker: _Worker) -> None:
        with _pausing, self.counting:  # From here on, a pause finds this worker in the list.
            pass
        while True:
            try:
                self._serve_group(worker, [self.jobs.get(timeout=IDLE_SECONDS)])
            except queue.Empty:
                with worker.busy:
                    worker.disconnect()
                with self.counting:
                    if self.jobs.empty():
                        self.workers.remove(worker)
                        return

    def _serve_group(self, worker: _Worker, jobs: list[Job]) -> None:
        if self.pool.driver.was_replaced():
            self.pool.disconnect()
        while len(jobs) < self.group and not self.jobs.empty():
            jobs.append(self.jobs.get_nowait())  # A lane that groups has one thread.
        for mode, alike in itertools.groupby(jobs, lambda job: job.mode):
            for group in [list(alike)] if mode == "write" else [[job] for job in alike]:
                worker.settle(group)
                with self.counting:
                    self.unfinished -= len(group)
                _announce(group)


def _announce(jobs: list[Job]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for job in jobs:
        job.finished = True
        done = job.done  # Read last: a cancelled caller swaps it, and then looks at `finished`.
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
        self.start_afresh()
        with _pausing:
            _pools.add(self)

    def start_afresh(self) -> None:
        self.writes = _Lane(self, self.driver.writers, self.driver.group)
        self.reads = _Lane(self, self.driver.readers, 1) if self.driver.readers else self.writes

    def submit(self, job: Job) -> None:
        (self.reads if job.mode == "read" else self.writes).submit(job)

    def wait_for(self, work: Callable[[Connection], R], mode: Mode) -> R:
        """Run work for a thread that has no event loop."""
        done = threading.Event()
        job = Job(work, mode, done)
        self.submit(job)
        done.wait()
        value: R = job.result()
        return value

    @contextlib.contextmanager
    def paused(self, timeout: float = -1) -> Iterator[None]:
        """Let transactions end, close every connection, and open none inside the block."""
        with contextlib.ExitStack() as held:
            for worker in {*self.writes.workers, *self.reads.workers}:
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
        pool.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


@atexit.register
def _fold_logs_in() -> None:
    """The last connection to close leaves a SQLite store as one file."""
    for pool in list(_pools):
        pool.disconnect(EXIT_SECONDS)
