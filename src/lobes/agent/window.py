"""The part of a stored log that a new turn needs, so that history behind a summary costs nothing to go on from."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from .._util.jsonio import encode
from ..core.citations import may_have_sources
from ..core.log import Entry, calls_in, last
from ..loop.writes import has_doubts

_POSITIONS = {"compaction": "keep", "withheld": "entry"}
"""The fields that hold a position in the log."""


class Window(NamedTuple):
    """The entries from the position `start` on, and before them those at the positions `also`."""

    start: int = 0
    also: Sequence[int] = ()

    @property
    def omitted(self) -> int:
        return self.start - len(self.also)

    def position(self, index: int) -> int:
        """Where the window's entry at this index is in the whole log."""
        return self.also[index] if index < len(self.also) else index + self.omitted

    def narrowed(self, log: Sequence[Entry]) -> "Window":
        """The window behind the latest summary in `log`, which is what this window holds."""
        compacted = last(log, "compaction")
        if compacted < 0 or (keep := log[compacted].data["keep"]) <= len(self.also):
            return self
        return Window(keep + self.omitted, [*map(self.position, _still_needed(log[:keep]))])


def shifted(entry: Entry, by: int) -> Entry:
    """The entry for a log that has so many more entries at its start."""
    field = _POSITIONS.get(entry.kind)
    return Entry(entry.kind, **entry.data | {field: entry.data[field] + by}) if field and by else entry


def _still_needed(summarised: Sequence[Entry]) -> list[int]:
    """The prompt in force, the modes, the last message, its sources and its last reply, and the calls in doubt."""
    needed = {last(summarised, "setup"), last(summarised, "user"), last(summarised, "status")} - {-1}
    needed |= {at for at, entry in enumerate(summarised) if entry.kind == "mode"}
    turn = range(last(summarised, "user") + 1, len(summarised))
    if may_have_sources(summarised[turn.start :]):
        needed |= {at for at in turn if summarised[at].kind in ("reply", "result", "note")}
    replies = [at for at, entry in enumerate(summarised) if entry.kind == "reply"]
    doubtful: set[bytes] = set()
    for start, stop in pairwise([*replies, len(summarised)]):
        calls = {call["id"]: encode([call["name"], call["input"]]) for call in calls_in(summarised[start])}
        steps = [at for at in range(start, stop) if summarised[at].kind in ("decision", "started", "result")]
        doubtful |= {calls.get(summarised[at].data["id"], b"") for at in steps if has_doubts([summarised[at]])}
        if stop == len(summarised) or doubtful.intersection(calls.values()):
            needed |= {start, *steps}
    return sorted(needed)
