"""What this process knows of the prefixes that it has sent: hashes, times and counts, and never any text.

Threads share it without a lock. Each value is replaced whole, so a race can only lose an observation.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ..._util.jsonio import Json
from .policy import Tally

MAX_SIGHTINGS = 8192
MAX_SENDERS = 1024
MAX_STORED = 24
"""Sightings in the notes of one session or command."""
KEPT_SECONDS = 24 * 60 * 60

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Owner(NamedTuple):
    scope: str | None = None
    session: str | None = None


class Sighting(NamedTuple):
    """The last time that a prefix was sent."""

    at: float
    lifetime: int
    """Of the cache entry that this left, if it is above 0."""
    size: int
    repeats: int
    """How often it had been sent before, counted up to a few."""
    returns: Tally
    owner: Owner


class Habits(NamedTuple):
    """How the prefixes of one sender, such as an agent, come again."""

    at: float
    kinds: dict[str, Tally]
    changes: int = 0
    """How many calls in a row began with a new system prompt or new tools of about the same size."""
    start_size: int = 0


class Outline(NamedTuple):
    """Checksums of the pieces of a sender's last system prompt. They are never stored."""

    owner: Owner
    checksums: bytes


@dataclass(slots=True)
class Trail:
    """What one piece of stored work has sent, with its children, and so what it should keep for other processes."""

    owner: Owner = field(default_factory=Owner)
    with_messages: bool = True
    """If not, it holds only tools and system prompts, and so nothing that an erase would have to find."""
    keys: OrderedDict[str, None] = field(default_factory=OrderedDict)
    senders: OrderedDict[str, None] = field(default_factory=OrderedDict)


def put(table: OrderedDict[K, V], key: K, value: V, limit: int) -> None:
    """Make this the newest entry, and drop the oldest if there are too many."""
    table[key] = value
    try:
        table.move_to_end(key)
        if len(table) > limit:
            table.popitem(last=False)
    except KeyError:  # Another thread has dropped it.
        pass


class Memory:
    def __init__(self) -> None:
        self.sightings: OrderedDict[str, Sighting] = OrderedDict()
        self.habits: OrderedDict[str, Habits] = OrderedDict()
        self.outlines: OrderedDict[str, Outline] = OrderedDict()
        self.skews: OrderedDict[str, float] = OrderedDict()
        """How far each endpoint's clock is ahead of ours."""
        self.refuse_an_hour: OrderedDict[str, None] = OrderedDict()
        """The models, each at its endpoint, that have refused the longer lifetime."""
        self.choices: OrderedDict[str, tuple[object, float, Any, list[int]]] = OrderedDict()
        """Each sender's latest: the case to which it applies, its time, its marks and their lifetimes."""
        self.too_small: OrderedDict[Hashable, int] = OrderedDict()
        """For a model and a setup, the size of the largest prompt that proved to be under the minimum."""
        self.recalled: OrderedDict[Hashable, float] = OrderedDict()
        """When the notes of each stored agent were last read."""

    def notes(self, trail: Trail) -> Json:
        """What to store of a trail. It is empty if nothing that could be cached was sent."""
        sightings = {key: seen for key in list(trail.keys) if (seen := self.sightings.get(key))}
        habits = {sender: known for sender in list(trail.senders) if (known := self.habits.get(sender))}
        if not sightings:
            return {}
        oldest = max(seen.at for seen in sightings.values()) - KEPT_SECONDS
        return {
            "sightings": {
                key: [round(it.at, 2), it.lifetime, it.size, it.repeats, _rounded(it.returns)]
                for key, it in sightings.items()
                if it.at > oldest
            },
            "habits": {
                sender: [round(it.at, 2), {kind: _rounded(tally) for kind, tally in it.kinds.items()}, *it[2:]]
                for sender, it in habits.items()
            },
        }

    def recall(self, notes: Json, owner: Owner) -> None:
        """Take in stored notes, where they are newer than what is known."""
        for key, (at, lifetime, size, repeats, returns) in notes.get("sightings", {}).items():
            if (known := self.sightings.get(key)) is None or round(known.at, 2) < at:
                put(self.sightings, key, Sighting(at, lifetime, size, repeats, Tally(*returns), owner), MAX_SIGHTINGS)
        for sender, (at, kinds, *rest) in notes.get("habits", {}).items():
            if (habits := self.habits.get(sender)) is None or round(habits.at, 2) < at:
                tallies = {kind: Tally(*tally) for kind, tally in kinds.items()}
                put(self.habits, sender, Habits(at, tallies, *rest), MAX_SENDERS)

    def forget(self, scope: str | None, session: str | None = None) -> None:
        """Drop all that came from a session, or from a whole scope."""
        tables: list[OrderedDict[str, Any]] = [self.sightings, self.outlines]
        for table in tables:
            for key, known in list(table.items()):
                if (known.owner.scope or None) == (scope or None) and session in (None, known.owner.session):
                    table.pop(key, None)

    def clear(self) -> None:
        for table in vars(self).values():
            table.clear()


def _rounded(numbers: Iterable[float]) -> list[float]:
    return [round(number, 3) for number in numbers]


MEMORY = Memory()
