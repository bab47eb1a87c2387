"""Recording in a store what work that has no account of its own spends."""

import contextlib
from collections.abc import Iterator

from .._util.sync import run
from ..store import Store, spend
from ..store.book import Book
from .context import RunContext
from .ledger import Ledger


@contextlib.contextmanager
def recorded(store: Store, name: str) -> Iterator[None]:
    """Every request made inside the block shows in the store's costs, under this name as its agent."""
    context = RunContext(Ledger(book=Book(store, spend.Account(agent=name))))
    try:
        with context.user_code():
            yield
    finally:
        run(context.ledger.close())
