"""`Sitting`: what a panel tells a `Reviewer` about the review in hand, also through a subclass or a wrapper."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from .._util.jsonio import Json
from ..core.log import Entry, starts_write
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
        return _StoredJournal(self, f"{self._begun.count(reviewer)} {reviewer}", opening)


current: ContextVar[Sitting | None] = ContextVar("lobes_sitting", default=None)


class _StoredJournal(Journal):
    """Stores the log from the moment that a writing tool is about to start. Until then, starting again is harmless."""

    def __init__(self, sitting: Sitting, key: str, opening: Iterable[Entry] = (), acts: bool = False) -> None:
        """With `acts`, it is stored from the start: a Repl's own writes have no `started` entry."""
        earlier = sitting.logs.get(key, ())
        super().__init__(map(Entry.from_json, earlier) if earlier else opening)
        self._sitting, self._key, self._stored, self._acts = sitting, key, len(earlier), acts

    def stage(self, *entries: Entry, then: Callable[[], None] | None = None) -> None:
        super().stage(*entries, then=then)
        if self._stored:  # So that a stop keeps them.
            kept = self._sitting.logs[self._key]
            kept += [entry.to_json() for entry in self.log[len(kept) :]]

    async def append(self, *entries: Entry) -> None:
        self.log += entries
        sitting = self._sitting
        writes = any(map(starts_write, entries)) or (self._acts and self._stored < len(self.log))
        is_vote = bool(entries) and entries[-1].kind == "result"  # It is stored as the review, and the log is dropped.
        if sitting.save and (writes or (0 < self._stored < len(self.log) and not is_vote)):
            sitting.logs[self._key], self._stored = [entry.to_json() for entry in self.log], len(self.log)
            await sitting.save()

    async def child(self, name: str, is_new: bool) -> Journal:
        acts = any(starts_write(entry) and entry.data.get("child") == name for entry in self.log)
        return _StoredJournal(self._sitting, f"{self._key}/{name}", acts=acts)
