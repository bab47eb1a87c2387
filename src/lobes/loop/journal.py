"""Where the loop writes before it acts."""

from collections.abc import Callable, Iterable

from ..core.episode import Episode
from ..core.log import Entry


class Journal:
    """Keeps the log in memory. A subclass also stores it."""

    omitted = 0
    """How many entries of the conversation are not in `log`, since a summary stands in for them."""

    def __init__(self, log: Iterable[Entry] = ()) -> None:
        self.log = list(log)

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

    def episode(self) -> Episode:
        return Episode(tuple(self.log))
