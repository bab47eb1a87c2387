"""`Lookahead`: which attachments a run's rows have in common, so that each is written to the cache once."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Iterator

from .._util.jsonio import Json, encode
from ..wire import Attempt, Send
from ..wire.caching.memory import put
from .pace import WARM_SECONDS

MAX_REMEMBERED = 8192


class Lookahead:
    """As a `Wrapper`, it holds a request back while another row writes the prefix that both begin with."""

    def __init__(self) -> None:
        self._rows: OrderedDict[int, int] = OrderedDict()
        """How many rows begin with each run of blocks."""
        self._reading: set[asyncio.Future[None]] = set()
        self._writing: dict[str, asyncio.Future[None]] = {}

    async def read(self, reading: Awaitable[list[Json]]) -> list[Json]:
        """A row's content, once the other rows in hand have been read too."""
        self._reading.add(done := asyncio.get_running_loop().create_future())
        try:
            content = await reading
            for key in _beginnings(content):
                put(self._rows, key, self._rows.get(key, 0) + 1, MAX_REMEMBERED)
        finally:
            self._reading.discard(done)
            done.set_result(None)
        if self._reading:
            await asyncio.wait(set(self._reading), timeout=WARM_SECONDS)
        return content

    def shared(self, content: list[Json]) -> int:
        """How many of its first blocks another row begins with too."""
        return sum(self._rows.get(key, 0) > 1 for key in _beginnings(content))

    async def __call__(self, send: Send, attempt: Attempt) -> None:
        plan = attempt.plan
        if not plan or not (key := plan.writes) or plan.is_written:
            return await send(attempt)
        if first := self._writing.get(key):
            await asyncio.wait([first], timeout=WARM_SECONDS)
            return await send(attempt)
        self._writing[key] = done = asyncio.get_running_loop().create_future()
        try:
            return await send(attempt)
        finally:
            del self._writing[key]
            done.set_result(None)


def _beginnings(content: list[Json]) -> Iterator[int]:
    key = 0
    for block in content[:-1]:
        source = block.get("source")
        data = source.get("data") if isinstance(source, dict) else None
        # A string keeps its hash, so a large file is read through once.
        yield (key := hash((key, block.get("title"), data or encode(block))))
