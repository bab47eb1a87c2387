"""Where the loop writes before it acts."""

from collections.abc import Iterable, Sequence

from ..core.cost import Charge
from ..core.log import Entry


class Journal:
    """Keeps the log in memory. A subclass that stores it commits first and then calls this `append`."""

    def __init__(self, log: Iterable[Entry] = (), charges: Iterable[Charge] = ()) -> None:
        self.log = list(log)
        self.charges = list(charges)
        """Of the turn in hand, from its start."""

    async def append(self, *entries: Entry, charges: Sequence[Charge] = ()) -> None:
        """All or nothing. The loop makes one call at a time."""
        self.log += entries
        self.charges += charges
