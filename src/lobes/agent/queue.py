"""`TurnQueue`: what a process needs in order to run turns that another has stored."""

from .._util.jsonio import decode
from ..errors import SessionBusyError
from ..store import Tx, children, sessions
from .journal import holding, no_session, steps_in
from .records import SessionRecords
from .session import Session

MAX_DEATHS = 3
"""A turn fails when its process has died this often with the turn at one point."""


class TurnQueue:
    """Moves an agent's stored turns in and out of the status "queued". It runs none of them."""

    def __init__(self, records: SessionRecords) -> None:
        self._records = records

    async def take(self, session: str, *, turn: int, scope: str | None = None) -> int | None:
        """Get a turn ready for `resume`, and return how often its process has died at one point of it.

        Returns `None` if it is no longer to be run, and raises `SessionBusyError` while a writer has the session.
        A turn that is simply queued costs one read.
        """
        key = self._records.key(session, scope)
        head, claimed = await self._records.store.read(lambda tx: _head(tx, key))
        about = decode(head.about)
        if about["turns"] != turn:
            return None
        if claimed:
            raise SessionBusyError(f"session {session!r} is in use by another writer")
        if head.status == "running":
            return await self._count_death(key, turn)
        return _deaths(about.get("deaths"), turn) if head.status == "queued" else None

    async def recover(self, session: str, *, turn: int, scope: str | None = None) -> bool:
        """Whether this turn is unfinished, and is to be resumed. One that keeps dying at the same point fails."""
        return await self._count_death(self._records.key(session, scope), turn) is not None

    async def requeue(self, session: str, *, scope: str | None = None) -> Session:
        """Count a stopped or failed turn as unfinished again, as a server does with those that it shuts down on."""
        async with holding(self._records.store, self._records.key(session, scope)) as journal:
            if journal.status in ("stopped", "failed"):
                await journal.close("queued")
        return await self._records.session(session, scope=scope)

    async def hand_back(self, session: str, *, turn: int, scope: str | None = None) -> None:
        """Queue a turn that this process began and had to leave, so that it counts as neither a failure nor a death."""
        key, left = self._records.key(session, scope), ("running", "stopped")
        head, claimed = await self._records.store.read(lambda tx: _head(tx, key))
        if claimed or head.status not in left:  # As after a cancel, when our claim would refuse the next message.
            return
        async with holding(self._records.store, key) as journal:
            if journal.turn == turn and journal.status in left:
                await journal.close("queued")

    async def give_up(self, session: str, error: str, *, turn: int, scope: str | None = None) -> None:
        """Record why a queued turn cannot begin, so that it no longer counts as unfinished."""
        async with holding(self._records.store, self._records.key(session, scope)) as journal:
            if journal.turn == turn and journal.status == "queued":
                await journal.close("failed", error=error)

    async def _count_death(self, key: sessions.Key, turn: int) -> int | None:
        async with holding(self._records.store, key) as journal:
            if journal.turn == turn and journal.status == "running":  # We have the claim, so its writer is dead.
                below = await self._records.store.read(lambda tx: children.under(tx, journal.id or 0))
                point = [turn, steps_in(journal.log) + sum(decode(it.about)["steps"] for it in below.values())]
                *before, deaths = journal.about.get("deaths", [0])
                journal.about["deaths"] = [*point, deaths := deaths + 1 if before == point else 1]
                if deaths < MAX_DEATHS:
                    await journal.close("queued")
                else:
                    await journal.close("failed", error=f"its process died {deaths} times at the same point")
            queued = journal.turn == turn and journal.status == "queued"
            return _deaths(journal.about.get("deaths"), turn) if queued else None


def _head(tx: Tx, key: sessions.Key) -> tuple[sessions.Head, bool]:
    if (head := sessions.find(tx, key)) is None:
        raise no_session(key)
    return head, sessions.is_claimed(tx, key)


def _deaths(record: list[int] | None, turn: int) -> int:
    """The record is the turn's number, how far it had come, and the count."""
    return record[-1] if record and record[0] == turn else 0
