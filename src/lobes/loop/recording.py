"""Recording in a store what work that has no session of its own spends, and what it learns about caching."""

import contextlib
import math
from collections.abc import AsyncIterator, Iterator

from .._util import clock
from .._util.jsonio import Json, decode, encode
from .._util.sync import run
from ..errors import StoreError
from ..store import Store, cache_notes, spend
from ..store.book import Book
from ..wire.caching.memory import MEMORY, Trail
from .context import RunContext
from .ledger import Ledger

SAVE_SECONDS = 10


@contextlib.contextmanager
def recorded(store: Store, name: str) -> Iterator[None]:
    """Every request made inside the block shows in the store's costs, under this name as its agent."""
    with remembered(store, name):
        context = RunContext(Ledger(book=Book(store, spend.Account(agent=name))))
        try:
            with context.user_code():
                yield
        finally:
            run(context.ledger.close())


@contextlib.contextmanager
def remembered(store: Store, name: str, with_messages: bool = True) -> Iterator[None]:
    """What the block's requests teach about caching is kept under this name, for the next process.

    A session keeps its own notes, and nothing is kept here of a scope's messages.
    """
    notes = CacheNotes(store, name, with_messages)
    run(notes.recall())
    try:
        with RunContext(trail=notes.trail).user_code():
            yield
    finally:
        run(notes.save())


class CacheNotes:
    """What some work has learnt about caching, under its name in a store. A fault of the store only loses that."""

    def __init__(self, store: Store, name: str, with_messages: bool = False) -> None:
        self._store, self._name = store, name
        self.trail = Trail(with_messages=with_messages)
        self._stored: Json | None = None
        self._next_save = -math.inf

    @contextlib.asynccontextmanager
    async def kept_for(self, context: RunContext) -> AsyncIterator[None]:
        """Around a run, unless the work around that keeps notes. A busy caller saves them only now and then."""
        if context.trail:
            yield
            return
        context.trail = self.trail
        if self._stored is None:
            await self.recall()
        yield
        if (now := clock.now()) >= self._next_save:
            self._next_save = now + SAVE_SECONDS
            await self.save()

    async def recall(self) -> None:
        with contextlib.suppress(OSError, StoreError):
            if stored := await self._store.read(lambda tx: cache_notes.load(tx, self._name)):
                MEMORY.recall(notes := decode(stored), self.trail.owner)
                self.trail.keys.update(dict.fromkeys(notes["sightings"]))
                self.trail.senders.update(dict.fromkeys(notes["habits"]))
        self._stored = MEMORY.notes(self.trail)

    async def save(self) -> None:
        if (notes := MEMORY.notes(self.trail)) and notes != self._stored:
            self._stored = notes
            with contextlib.suppress(OSError, StoreError):
                await self._store.write(lambda tx: cache_notes.save(tx, self._name, encode(notes)))
