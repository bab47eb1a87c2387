"""A turn's events as server-sent frames: live from this process, or retold from the store."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator
from itertools import islice

from .._util.jsonio import Json, encode
from ..events import Text, ToolCall, ToolResult
from .models import Reply
from .problems import Problem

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
        self._frames: deque[bytes] = deque()
        self._size = 0
        self._changed = asyncio.Event()

    def add(self, event: Json) -> None:
        self._frames.append(added := frame(event))
        self.count += 1
        self._size += len(added)
        while self._size > MAX_FEED_BYTES and len(self._frames) > 1:
            self._size -= len(self._frames.popleft())
        self._wake()

    def end(self) -> None:
        self.ended.set()
        self._wake()

    def since(self, position: int) -> bytes | None:
        """`None` if some of those frames have been dropped."""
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


def retold(turn: Json) -> Iterator[tuple[tuple[int, str], Json]]:
    """The events that a stored turn stands for, each with a key that it keeps as the turn grows."""
    steps = [*turn["steps"], *([{"type": "text", "text": turn["answer"]}] if turn["answer"] else ())]
    for at, step in enumerate(steps):
        if step["type"] == "text":
            yield (at, "text"), Text(step["text"]).to_json()
        elif step["type"] == "tool_call" and (step["status"] == "started" or step["result"] is not None):
            yield (at, "call"), ToolCall(step["id"], step["name"], step["args"]).to_json()
            if step["result"] is not None:
                result = ToolResult(step["id"], step["name"], step["result"], step["status"] != "done")
                yield (at, "result"), result.to_json()
