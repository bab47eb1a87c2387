"""`Relay`: carries a turn's live events from the process that runs it to the servers whose clients follow it.

A server asks everyone for a turn. Its runner answers with the events so far, and then with each new one, so a turn that
nobody else follows sends none. A copy that misses a message or falls silent ends, and its readers turn to the store.
"""

import asyncio
import contextlib
import os
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from .._util.jsonio import Json
from ..store import Store
from ..store.engine import MEMORY
from .feed import Feed

if TYPE_CHECKING:
    from ..store.channel import Channel

BEAT_SECONDS = 1.5
SILENT_SECONDS = 5
CONNECT_SECONDS = 2


class Mirror(Feed):
    """A copy of a feed that is in another process. It is empty until a runner has answered."""

    def __init__(self) -> None:
        super().__init__()
        self.id = os.urandom(8).hex()
        self.runner: str | None = None
        self.changes = 0
        """How often a runner has said that it began or ended the turn."""
        self.heard = time.monotonic()


class Relay:
    """On a store that is not PostgreSQL it carries nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._channel: Channel | None = None
        self._offered: dict[str, tuple[Feed, asyncio.Event, set[str]]] = {}
        self._mirrors: weakref.WeakValueDictionary[str, Mirror] = weakref.WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._store.path is None and self._store.name != MEMORY:
            from ..store.channel import Channel

            self._channel = Channel(self._store, self._hear)
            self._tasks |= {asyncio.create_task(self._channel.run()), asyncio.create_task(self._end_silent())}
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._channel.connected.wait(), CONNECT_SECONDS)
        try:
            yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    @contextlib.contextmanager
    def offering(self, turn: str, feed: Feed) -> Iterator[None]:
        """Answer those who ask for the turn while the block runs it."""
        if self._channel is None:
            yield
            return
        offer = self._offered[turn] = feed, asyncio.Event(), set()
        self._channel.send({"changed": turn})
        try:
            yield
        finally:
            if self._offered.get(turn) is offer:
                del self._offered[turn]
            offer[1].set()
            feed.wake()
            self._channel.send({"changed": turn})

    def mirror(self, turn: str) -> Mirror | None:
        """Ask for a turn's events. The copy is kept for as long as someone holds it."""
        if self._channel is None or not self._channel.connected.is_set():
            return None
        if (mirror := self._mirrors.get(turn)) is None or mirror.ended.is_set():
            mirror = self._mirrors[turn] = Mirror()
        if mirror.runner is None:
            self._channel.send({"wanted": turn, "mirror": mirror.id, "at": self._channel.address})
        return mirror

    def _hear(self, message: Json) -> None:
        if "wanted" in message:
            if (offer := self._offered.get(message["wanted"])) and message["mirror"] not in offer[2]:
                offer[2].add(message["mirror"])
                self._tasks.add(task := asyncio.create_task(self._copy(offer[0], offer[1], message)))
                task.add_done_callback(self._tasks.discard)
        elif "changed" in message:
            if mirror := self._mirrors.get(message["changed"]):
                mirror.changes += 1
                mirror.wake()
        elif (mirror := self._mirrors.get(message["turn"])) and mirror.id == message["mirror"]:
            _extend(mirror, message)

    async def _copy(self, feed: Feed, over: asyncio.Event, asked: Json) -> None:
        assert self._channel is not None
        about = {"turn": asked["wanted"], "mirror": asked["mirror"], "runner": os.urandom(8).hex()}
        position = 0
        while (events := feed.since(position)) is not None:
            ended = over.is_set() or feed.ended.is_set()
            self._channel.send(about | {"after": position, "events": events, "ended": ended}, asked["at"])
            if ended:
                return
            position = feed.count
            await feed.wait(BEAT_SECONDS)

    def end_mirrors(self) -> None:
        """Send every reader of a copy back to the store, as when this process stops."""
        for mirror in list(self._mirrors.values()):
            mirror.end()

    async def _end_silent(self) -> None:
        while True:
            await asyncio.sleep(1)
            _end_silent(list(self._mirrors.values()))


def _extend(mirror: Mirror, message: Json) -> None:
    mirror.runner = mirror.runner or message["runner"]
    if mirror.runner != message["runner"] or mirror.ended.is_set():
        return
    mirror.heard = time.monotonic()
    if message["after"] != mirror.count:
        return mirror.end()
    for event in message["events"]:
        mirror.add(event)
    if message["ended"]:
        mirror.end()
    elif not message["after"]:
        mirror.wake()


def _end_silent(mirrors: list[Mirror]) -> None:
    for mirror in mirrors:
        if mirror.runner and time.monotonic() - mirror.heard > SILENT_SECONDS:
            mirror.end()
