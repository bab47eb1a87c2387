"""`Lookahead`: which attachments a run's rows have in common, so that each is written to the cache once."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Awaitable, Iterator

from .._util.jsonio import Json, encode
from ..wire.caching.memory import put
from .pace import WARM_SECONDS
from .rows import Prompt, Prompts

MAX_REMEMBERED = 8192
ROUNDS = 30
"""How many replies, one after another, are expected within the five minutes for which a prefix is kept."""


class Lookahead:
    def __init__(self) -> None:
        self._rows: OrderedDict[int, int] = OrderedDict()
        """How many rows begin with each run of blocks."""
        self._repeated: set[int] = set()
        self._reading: set[asyncio.Future[None]] = set()

    def survey(self, prompts: Prompts, concurrency: int) -> None:
        """In a list, find the rows whose attachments come again soon, though perhaps not among the rows in hand."""
        latest: dict[object, int] = {}
        self._repeated.clear()
        for position, prompt in enumerate(prompts if isinstance(prompts, list | tuple) else ()):
            if isinstance(prompt, Prompt) and prompt.attach:
                with contextlib.suppress(TypeError):  # The row itself will say what is wrong with it.
                    key = tuple(prompt.attach) if isinstance(prompt.attach, list) else prompt.attach
                    if (earlier := latest.get(key)) is not None and position - earlier <= ROUNDS * concurrency:
                        self._repeated.add(earlier)
                    latest[key] = position

    async def read(self, position: int, reading: Awaitable[list[Json]]) -> list[Json]:
        """A row's content, once the other rows in hand have been read too."""
        self._reading.add(done := asyncio.get_running_loop().create_future())
        try:
            content = await reading
            for key in _beginnings(content):
                put(self._rows, key, self._rows.get(key, 0) + 1 + (position in self._repeated), MAX_REMEMBERED)
        finally:
            self._reading.discard(done)
            done.set_result(None)
        if self._reading:
            await asyncio.wait(set(self._reading), timeout=WARM_SECONDS)
        return content

    def shared(self, content: list[Json]) -> int:
        """How many of its first blocks another row begins with too."""
        return sum(self._rows.get(key, 0) > 1 for key in _beginnings(content))


def _beginnings(content: list[Json]) -> Iterator[int]:
    key = 0
    for block in content[:-1]:
        source = block.get("source")
        data = source.get("data") if isinstance(source, dict) else None
        # A string keeps its hash, so a large file is read through once.
        yield (key := hash((key, block.get("title"), data or encode(block))))
