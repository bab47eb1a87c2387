"""`TurnQueue`: what a process needs in order to run turns that another has stored."""

from .journal import holding
from .records import SessionRecords
from .session import Session

MAX_DEATHS = 3


class TurnQueue:
    def __init__(self, records: SessionRecords) -> None:
        self._records = records

    async def requeue(self, session: str, *, scope: str | None = None) -> Session:
        """Count a stopped or failed turn as unfinished again, as a server does with those that it shuts down on."""
        async with holding(self._records.store, self._records.key(session, scope)) as journal:
            if journal.status in ("stopped", "failed"):
                await journal.close("queued")
        return await self._records.session(session, scope=scope)

    async def recover(self, session: str, *, turn: int, scope: str | None = None) -> bool:
        """Whether this turn is unfinished, and is to be resumed. One that keeps dying at the same point fails."""
        async with holding(self._records.store, self._records.key(session, scope)) as journal:
            if journal.turn == turn and journal.status == "running":
                point = [turn, sum(entry.kind in ("reply", "result") for entry in journal.log)]
                *before, deaths = journal.about.get("deaths", [0])
                journal.about["deaths"] = [*point, deaths := deaths + 1 if before == point else 1]
                if deaths < MAX_DEATHS:
                    await journal.close("queued")
                else:
                    await journal.close("failed", error=f"its process died {deaths} times at the same point")
            return journal.turn == turn and journal.status == "queued"

    async def give_up(self, session: str, error: str, *, turn: int, scope: str | None = None) -> None:
        """Record why a queued turn cannot begin, so that it no longer counts as unfinished."""
        async with holding(self._records.store, self._records.key(session, scope)) as journal:
            if journal.turn == turn and journal.status == "queued":
                await journal.close("failed", error=error)
