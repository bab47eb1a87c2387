"""Recording in a store what work that has no session of its own spends, and what it learns about caching."""

import contextlib
from collections.abc import Iterator

from .._util.jsonio import decode, encode
from .._util.sync import run
from ..errors import StoreError
from ..store import Store, cache_notes, spend
from ..store.book import Book
from ..wire.caching.memory import MEMORY, Trail
from .context import RunContext
from .ledger import Ledger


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
    trail = Trail(with_messages=with_messages)
    with contextlib.suppress(OSError, StoreError):
        if stored := run(store.read(lambda tx: cache_notes.load(tx, name))):
            MEMORY.recall(notes := decode(stored), trail.owner)
            trail.keys.update(dict.fromkeys(notes["sightings"]))
            trail.senders.update(dict.fromkeys(notes["habits"]))
    before = MEMORY.notes(trail)
    try:
        with RunContext(trail=trail).user_code():
            yield
    finally:
        if (notes := MEMORY.notes(trail)) and notes != before:
            with contextlib.suppress(OSError, StoreError):
                run(store.write(lambda tx: cache_notes.save(tx, name, encode(notes))))
