"""Freeing a job whose loop was ended by an exception in a notebook or at a prompt.

There the traceback is kept, and with it the loop's iterator, which would hold the job for as long as the process lives.
Such an interpreter puts each uncaught exception in `sys.last_value`. A loop that was waiting for its body when that
happened, and still is, has been abandoned.
"""

import asyncio
import contextlib
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..errors import SessionBusyError

if TYPE_CHECKING:
    from ..store import Claim, Store

R = TypeVar("R")


class _Job(Protocol):
    name: str
    store: "Store"
    claim: "Claim"


class _Loop:
    def __init__(self, job: str | None) -> None:
        self.job = job
        self._is_paused = self._is_released = False
        self._last_error: object = None
        if job is not None:
            with _lock:
                _loops.add(self)

    def pause(self) -> None:
        self._is_paused, self._last_error = True, vars(sys).get("last_value")

    def resume(self) -> None:
        self._is_paused = False
        if self._is_released:  # The rows must not seem to have simply ended.
            raise SessionBusyError(f"the job {self.job!r} was run again after an error had ended this loop")

    async def release_if_abandoned(self, store: "Store") -> None:
        if self._is_paused and not self._is_released and self._last_error is not vars(sys).get("last_value"):
            self._is_released = await self._release(store)

    async def _release(self, store: "Store") -> bool:
        raise NotImplementedError


class _SyncLoop(_Loop):
    def __init__(self, rows: Generator[Any, None, None], job: str) -> None:
        super().__init__(job)
        self._rows = rows

    async def _release(self, store: "Store") -> bool:
        await asyncio.to_thread(self._rows.close)  # It waits for the run to end, which would block this loop.
        return True


class AsyncLoop(_Loop):
    """Call `pause` before handing a row to the loop's body, and `resume` after."""

    def __init__(self, rows: AsyncGenerator[Any, None], job: _Job | None) -> None:
        super().__init__(job.name if job else None)
        self._rows, self._held, self._loop = rows, job, asyncio.get_running_loop()

    async def _release(self, store: "Store") -> bool:
        from ..store import revoke

        job = self._held
        if not (job and job.store.pool is store.pool and job.claim.held):
            return False
        if self._loop is asyncio.get_running_loop():
            await self._rows.aclose()
        else:  # Its loop may be blocked by this very call.
            await store.write(lambda tx: revoke(tx, "job", job.name))
        return True


_loops: weakref.WeakSet[_Loop] = weakref.WeakSet()
_lock = threading.RLock()


def watch_sync(rows: Generator[R, None, None], job: str) -> Generator[R, None, None]:
    loop = _SyncLoop(rows, job)
    with contextlib.closing(rows):
        for row in rows:
            loop.pause()
            yield row
            loop.resume()


async def release_abandoned(job: str, store: "Store") -> None:
    with _lock:
        loops = [loop for loop in _loops if loop.job == job]
    # A sync loop goes first, since closing it also ends the async loop behind it.
    for loop in sorted(loops, key=lambda it: isinstance(it, AsyncLoop)):
        await loop.release_if_abandoned(store)
