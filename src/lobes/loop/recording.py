"""Recording in a store what work that has no account of its own spends."""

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
    """Every request made inside the block shows in the store's costs, under this name as its agent.

    What they teach about caching is kept under that name too, for the next process.
    """
    trail = Trail()
    with contextlib.suppress(StoreError):
        if stored := run(store.read(lambda tx: cache_notes.load(tx, name))):
            MEMORY.recall(notes := decode(stored), trail.owner)
            trail.keys.update(dict.fromkeys(notes["sightings"]))
            trail.senders.update(dict.fromkeys(notes["habits"]))
    before = MEMORY.notes(trail)
    context = RunContext(Ledger(book=Book(store, spend.Account(agent=name))), trail=trail)
    try:
        with context.user_code():
            yield
    finally:
        run(context.ledger.close())
        if (notes := MEMORY.notes(trail)) and notes != before:
            with contextlib.suppress(StoreError):
                run(store.write(lambda tx: cache_notes.save(tx, name, encode(notes))))
