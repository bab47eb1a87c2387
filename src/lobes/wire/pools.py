"""Connection pools, kept for each event loop and closed with it."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import AsyncGenerator, Callable, Hashable
from typing import Any, TypeVar

from .._util.loops import Loop
from .._util.threads import checkpoint, keep_for_ever

P = TypeVar("P")

_pools: dict[tuple[asyncio.AbstractEventLoop, Hashable], tuple[Any, AsyncGenerator[None, None]]] = {}


async def pooled(key: Hashable, make: Callable[[], P]) -> P:
    """The running loop's pool for `key`. `make` gives an object with an async `close`."""
    await checkpoint()  # On an open connection, a request is sent before anything is awaited.
    slot = asyncio.get_running_loop(), key
    if slot not in _pools:
        _close_orphans()
        pool = make()
        _pools[slot] = pool, _closer(slot, pool)
        await anext(_pools[slot][1])
    found: P = _pools[slot][0]
    return found


def _close_orphans() -> None:
    """The pools of loops that were closed by hand. With its loop gone, a pool has nothing to wait for."""
    for slot in list(_pools):
        if slot[0].is_closed() and (orphan := _pools.pop(slot, None)):
            with contextlib.suppress(StopIteration, RuntimeError):
                orphan[1].aclose().send(None)


def _leave_to_parent() -> None:
    keep_for_ever(*_pools.items())
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


@atexit.register
def _close_at_exit() -> None:
    _close_orphans()
    for (loop, _), (_, closer) in list(_pools.items()):
        if not loop.is_running() and not isinstance(loop, Loop):  # Those close their generators themselves.
            loop.run_until_complete(closer.aclose())


async def _closer(slot: tuple[asyncio.AbstractEventLoop, Hashable], pool: Any) -> AsyncGenerator[None, None]:
    # A loop has no hook for its end, but `asyncio.run` does close the generators that are left.
    try:
        yield
    finally:
        _pools.pop(slot, None)
        await pool.close()
