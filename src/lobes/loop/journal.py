"""Where the loop writes before it acts."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from .._util.jsonio import Json
from ..core.cost import Charge, Posting
from ..core.episode import Episode
from ..core.log import Entry
from ..wire import Transcripts
from .ledger import Ledger


class Journal:
    """Keeps the log in memory. A subclass also stores it."""

    omitted = 0
    """How many entries of the conversation are not in `log`, since a summary stands in for them."""

    charges: Sequence[Charge] = ()
    """What its last turn had cost when it was read from the store."""
    status: str | None = None
    reserve: Callable[[Posting], Awaitable[None]] | None = None
    """Stores a request's reservation, and with it what is staged."""
    ledger: Ledger | None = None
    """A child's, whose charges are stored with its log."""
    earlier_writes: Sequence[Json] = ()
    """For a child, the writing calls of the team before it began, if the outcome of any is unknown."""
    id_suffix = ""
    """For a child, what sets its calls' ids apart from other children's, if the endpoint only counts them."""
    transcripts: Transcripts | None = None
    """The log as it is sent, where that outlasts one turn."""

    def __init__(self, log: Iterable[Entry] = ()) -> None:
        self.log = list(log)
        self.held: dict[str, list[Json]] = {}
        """By call, the given results that hooks have yet to see. The log never forgets, so they are not in it."""

    @property
    def length(self) -> int:
        return self.omitted + len(self.log)

    def stage(self, *entries: Entry, then: Callable[[], None] | None = None) -> None:
        """Add entries for the next commit to store, such as that of a request's reservation. `then` is called after."""
        self.log += entries
        if then:
            then()

    async def append(self, *entries: Entry) -> None:
        """Commit these and what is staged, all or nothing. The loop makes one call at a time."""
        self.log += entries

    async def child(self, name: str, is_new: bool) -> "Journal":
        """The journal of the child that a call of this one's begins."""
        return Journal()

    def recording_failure(self) -> contextlib.AbstractAsyncContextManager[None]:
        """If the block raises after it has begun to write, record why."""
        return contextlib.nullcontext()

    async def finish(self, output: Any, is_typed: bool) -> None:
        """Record that the turn has its answer."""

    def episode(self) -> Episode:
        return Episode(tuple(self.log))
