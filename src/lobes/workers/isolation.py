"""`Isolation`: lets a turn that may be killing its process run with no other turn beside it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

PATIENCE_SECONDS = 15
"""The longest that other turns and an isolated one wait for each other, so that a slow turn stalls no process."""


class Isolation:
    """A readers-writer lock whose two sides wait only so long for each other. Isolated turns never overlap."""

    def __init__(self) -> None:
        self._isolated = asyncio.Lock()
        self._open, self._empty = asyncio.Event(), asyncio.Event()
        self._open.set()
        self._empty.set()
        self._together = 0

    @property
    def in_force(self) -> bool:
        """Whether a turn runs alone, or is about to."""
        return not self._open.is_set()

    @contextlib.asynccontextmanager
    async def together(self) -> AsyncIterator[None]:
        """Run the block beside other turns, once the isolated one, if any, has ended."""
        if self.in_force:
            await _wait(self._open, 2 * PATIENCE_SECONDS)
        self._together += 1
        self._empty.clear()
        try:
            yield
        finally:
            self._together -= 1
            if not self._together:
                self._empty.set()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Run the block once the turns under way have ended, and keep new ones waiting."""
        async with self._isolated:
            self._open.clear()
            try:
                await _wait(self._empty, PATIENCE_SECONDS)
                yield
            finally:
                self._open.set()
                await asyncio.sleep(0)  # Those that waited go before the next isolated turn.


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
