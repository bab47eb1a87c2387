"""`Feed`: the events of a running turn, kept for those who follow it."""

import asyncio
from collections import deque
from itertools import islice

from .._util.jsonio import Json, encode
from ..core.turns import Turn
from ..events import Event

MAX_FEED_BYTES = 2**19
EVENT_BYTES = 44
"""What a delta counts for beside its text."""


class Feed:
    """The latest events of a turn, as JSON data. A reader holds only its position, so a slow one costs no memory."""

    def __init__(self) -> None:
        self.count = 0
        self.ended = asyncio.Event()
        self._told: set[object] = set()
        self._events: deque[tuple[Json, int]] = deque()
        self._size = 0
        self._changed = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None

    def catch_up(self, stored: Turn) -> None:
        """Add what the turn held before it went on."""
        for key, event in stored.events():
            if key not in self._told:
                self._told.add(key)
                self.hear(event)

    def hear(self, event: Event) -> None:
        if event.type != "waiting":  # That is sent with the outcome, once the session is free for a decision.
            self.add(event.to_json())

    def add(self, event: Json) -> None:
        size = len(event["text"]) + EVENT_BYTES if event["type"] == "text" else len(encode(event))
        self._events.append((event, size))
        self.count += 1
        self._size += size
        while self._size > MAX_FEED_BYTES and len(self._events) > 1:
            self._size -= self._events.popleft()[1]
        self.wake()

    def fail(self, error: Exception) -> None:
        """Called as soon as the store fails, since the run ends only when the store is back."""
        self.end()

    def end(self) -> None:
        self.ended.set()
        if self._alarm:
            self._alarm.cancel()
        self.wake()

    def since(self, position: int) -> list[Json] | None:
        """The events after that many, or `None` if some of them have been dropped."""
        if (behind := self.count - position) > len(self._events):
            return None
        if behind == 1:
            return [self._events[-1][0]]
        return [event for event, _ in islice(reversed(self._events), behind)][::-1]

    async def wait(self, seconds: float) -> None:
        """Until the next change, and at most for that long. All waits share one timer, which is cheaper."""
        loop = asyncio.get_running_loop()
        if self.ended.is_set():
            return
        if self._alarm is None or self._alarm.when() > loop.time() + seconds:
            if self._alarm:
                self._alarm.cancel()
            self._alarm = loop.call_later(seconds, self._ring)
        await self._changed.wait()

    def _ring(self) -> None:
        self._alarm = None
        self.wake()

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()
