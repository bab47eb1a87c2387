"""`Session`: what a list of sessions shows of each."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast

from .._util.jsonio import Json, decode
from ..core.cost import Cost, Usage, totals
from ..core.log import Entry
from ..core.turns import Status
from ..events import ToolCall
from ..loop import as_event
from ..store import Tx, sessions, spend
from ..store.sessions import Head, Key
from .journal import SessionJournal, summed_charges


@dataclass(frozen=True, slots=True)
class Session:
    agent: str
    scope: str | None
    id: str
    status: Status
    """That of its last turn. "interrupted" means that its process died."""
    title: str
    """The start of its first message."""
    turns: int
    model: str
    usage: Usage
    cost: Cost
    pending: list[ToolCall]
    """The calls that wait for a decision or a result."""
    error: str | None
    """Why the last turn failed."""
    typed: bool
    """Whether the last turn was asked for a typed answer."""
    file: str | None
    """The agent file that last ran it."""
    created: datetime
    updated: datetime
    cursor: str
    """Pass it as `before` to list the sessions that come after this one."""

    def to_json(self) -> Json:
        return {name: getattr(self, name) for name in self.__slots__} | {
            "usage": self.usage.to_json(),
            "cost": self.cost.to_json(),
            "pending": [call.to_json() for call in self.pending],
            "created": self.created.isoformat(),
            "updated": self.updated.isoformat(),
        }


def read_session(tx: Tx, agent: str, head: Head) -> Session:
    key, about = Key(agent, head.scope, head.name), decode(head.about)
    summed, sums = summed_charges(about)
    later = spend.session_charges(tx, *key, since=summed + 1)
    usage, cost = totals([*sums, *(charge for turn in later.values() for charge in turn)])
    status = "running" if sessions.is_claimed(tx, key) else "interrupted" if head.status == "running" else head.status
    return Session(
        agent=agent,
        scope=head.scope or None,
        id=head.name,
        status=cast(Status, status),
        title=about["title"],
        turns=about["turns"],
        model=about["model"],
        usage=usage,
        cost=cost,
        pending=[as_event(Entry("waiting", **call)) for call in about["pending"]],
        error=about["error"],
        typed="output" in about.get("needs", ()),
        file=about.get("file"),
        created=datetime.fromtimestamp(head.created / 1000, UTC),
        updated=datetime.fromtimestamp(head.updated / 1000, UTC),
        cursor=f"{head.updated}-{head.id}",
    )


async def close_and_read(
    journal: SessionJournal, status: str, *entries: Entry, also: Callable[[Tx], None] | None = None
) -> Session:
    """Close the journal, and read its session in the same transaction. `also` writes there too."""
    found: list[Session] = []

    def work(tx: Tx, _: int) -> None:
        if also:
            also(tx)
        head = sessions.find(tx, journal.key)
        assert head is not None
        found.append(read_session(tx, journal.key.agent, head))

    journal.with_last_commit = work
    await journal.close(status, *entries)
    return found[-1]  # The work may have run more than once.
