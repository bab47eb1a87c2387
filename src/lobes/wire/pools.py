"""Connection pools, kept for each event loop and closed with it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Hashable
from typing import Any, TypeVar

P = TypeVar("P")

_pools: dict[tuple[asyncio.AbstractEventLoop, Hashable], tuple[Any, AsyncGenerator[None, None]]] = {}


async def pooled(key: Hashable, make: Callable[[], P]) -> P:
    """The running loop's pool for `key`. `make` gives an object with an async `close`."""
    slot = asyncio.get_running_loop(), key
    if slot not in _pools:
        for stale in [other for other in list(_pools) if other[0].is_closed()]:
            _pools.pop(stale, None)
        pool = make()
        _pools[slot] = pool, _closer(slot, pool)
        await anext(_pools[slot][1])
    found: P = _pools[slot][0]
    return found


async def _closer(slot: tuple[asyncio.AbstractEventLoop, Hashable], pool: Any) -> AsyncGenerator[None, None]:
    # A loop has no hook for its end, but `asyncio.run` does close the generators that are left.
    try:
        yield
    finally:
        _pools.pop(slot, None)
        await pool.close()
