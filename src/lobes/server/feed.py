"""A turn's events as server-sent frames: kept for the clients that follow it in this process."""

import asyncio
import contextlib
from collections import deque
from itertools import islice

from .._util.jsonio import Json, encode
from ..events import Event
from ..workers.runner import QueuedTurn
from .models import Reply
from .problems import Problem, problem_of

MAX_FEED_BYTES = 2**19


def frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))


class Feed:
    """The latest frames of a running turn. A reader holds only its position, so a slow one costs no memory."""

    def __init__(self) -> None:
        self.count = 0
        self.ended = asyncio.Event()
        self.outcome: Reply | Problem | None = None
        """`None` after the end means that only the store knows."""
        self.declined: Problem | None = None
        """Why this process left the turn in the queue."""
        self._told: set[object] = set()
        self._frames: deque[bytes] = deque()
        self._size = 0
        self._changed = asyncio.Event()

    async def catch_up(self, turn: QueuedTurn) -> None:
        _, stored = await turn.agent.records.turn(turn.session, turn.number, scope=turn.scope)
        for key, event in stored.events():
            if key not in self._told:
                self._told.add(key)
                self.hear(event)

    def fail(self, error: Exception) -> None:
        self.outcome = problem_of(error)
        self.end()

    def hear(self, event: Event) -> None:
        if event.type == "waiting":  # It is sent with the outcome, once the session is free for a decision.
            return
        self._frames.append(added := frame(event.to_json()))
        self.count += 1
        self._size += len(added)
        while self._size > MAX_FEED_BYTES and len(self._frames) > 1:
            self._size -= len(self._frames.popleft())
        self._wake()

    def end(self) -> None:
        self.ended.set()
        self._wake()

    def since(self, position: int) -> bytes | None:
        """The frames after that many, or `None` if some of them have been dropped."""
        if (behind := self.count - position) > len(self._frames):
            return None
        return b"".join(reversed(list(islice(reversed(self._frames), behind))))

    async def wait(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
