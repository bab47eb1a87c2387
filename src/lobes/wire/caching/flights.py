"""Requests in flight with a prefix that the cache lacks. One writes it, while the others wait to read it.

Any thread's event loop may take part. Each step on a table is atomic, so a race can only cost a second write.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

WAIT_SECONDS = 5
"""An entry can be read once its reply has begun. An unstreamed reply does not show that, so it is assumed by then."""


class _Flight:
    def __init__(self, ready_by: float) -> None:
        self.ready_by = ready_by
        self.done: Future[None] = Future()
        self.done.set_running_or_notify_cancel()  # So that no waiter can cancel it.


sending: dict[str, None] = {}
"""The cold prefixes that are in flight, with a mark or without."""
_writing: dict[str, _Flight] = {}


async def take_turns(cold: dict[str, bool], seconds: float, waits: bool, send: Callable[[], Awaitable[None]]) -> None:
    """`cold` has the request's uncached prefixes, shortest first, and whether it writes each."""
    written, first = [key for key, writes in cold.items() if writes], None
    sending.update(dict.fromkeys(cold))
    if ours := _Flight(time.monotonic() + seconds) if written else None:
        for key in written:
            if (flight := _writing.setdefault(key, ours)) is not ours and waits:
                first = flight
        if first:
            ours.ready_by = max(ours.ready_by, first.ready_by + seconds)
    try:
        if first and (left := first.ready_by - time.monotonic()) > 0:
            done = asyncio.wrap_future(first.done)
            try:
                await asyncio.wait([done], timeout=left)
            finally:
                done.cancel()
        await send()
    finally:
        for key in cold:
            sending.pop(key, None)
            if ours and _writing.get(key) is ours:
                del _writing[key]
        if ours:
            ours.done.set_result(None)
