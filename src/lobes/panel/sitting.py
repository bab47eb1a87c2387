"""`Sitting`: what a panel tells a `Reviewer` about the review in hand, also through a subclass or a wrapper."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from .._util.jsonio import Json
from ..core.log import Entry
from ..errors import LobesError
from ..loop import Journal
from .items import Item


@dataclass(slots=True)
class Sitting:
    """One reviewer's turn at one item."""

    panel: str
    item: Item
    may_write: bool = True
    """Whether tools that are not `read_only` are offered."""
    logs: dict[str, list[Json]] = field(default_factory=dict)
    """The conversations in which a writing tool has started, to go on from after a stop."""
    save: Callable[[], Awaitable[None]] | None = None
    """Stores `logs`."""

    model: str | None = None
    from_text: bool = False
    fault: LobesError | None = None
    """What kept the reviewer from starting, whatever the item."""
    _begun: list[str] = field(default_factory=list)
    """Whose each conversation so far was."""

    def journal(self, reviewer: str, opening: Iterable[Entry]) -> Journal:
        """For that reviewer's next conversation. A subclass may hold several."""
        self._begun.append(reviewer)
        key = f"{self._begun.count(reviewer)} {reviewer}"
        earlier = self.logs.get(key)
        return _StoredJournal(map(Entry.from_json, earlier) if earlier else opening, self, key)


current: ContextVar[Sitting | None] = ContextVar("lobes_sitting", default=None)


class _StoredJournal(Journal):
    """Stores the log from the moment that a writing tool is about to start. Until then, starting again is harmless."""

    def __init__(self, log: Iterable[Entry], sitting: Sitting, key: str) -> None:
        super().__init__(log)
        self._sitting, self._key = sitting, key

    async def append(self, *entries: Entry) -> None:
        self.log += entries
        sitting, stored = self._sitting, self._sitting.logs.get(self._key, ())
        writes = any(entry.kind == "started" and not entry.data.get("read_only") for entry in entries)
        is_vote = bool(entries) and entries[-1].kind == "result"  # It is stored as the review, and the log is dropped.
        if sitting.save and (writes or (stored and len(stored) < len(self.log) and not is_vote)):
            sitting.logs[self._key] = [entry.to_json() for entry in self.log]
            await sitting.save()
