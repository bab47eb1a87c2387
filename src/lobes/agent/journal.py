"""A session in the hands of its one writer."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar

from .._util.jsonio import Json, clean, decode, encode
from ..core.cost import Charge
from ..core.log import Entry, waiting_calls
from ..errors import LobesError, NotFoundError, StoreError
from ..loop import Journal, as_event
from ..store import Claim, Store, Tx, memory, sessions, spend
from ..store.sessions import Head, Key

MAX_ERROR_CHARS = 1_000

writer: ContextVar["SessionJournal | None"] = ContextVar("writer", default=None)
"""The session that this task holds, so that its tools' writes can check the claim too."""


class SessionJournal(Journal):
    """Commits entries and charges together, in a transaction that checks the claim."""

    def __init__(self, key: Key, claim: Claim, head: Head | None, log: list[Entry]) -> None:
        super().__init__(log)
        self.key, self.claim = key, claim
        self.id = head.id if head else None
        self.status = head.status if head else None
        self.about: Json = decode(head.about) if head else {}
        """Saved with each change of status."""
        self.turn = sum(entry.kind == "user" for entry in log)
        self._begun = False
        self._unbooked: Sequence[Charge] = ()

    async def append(self, *entries: Entry, charges: Sequence[Charge] = ()) -> None:
        if charges:
            self._unbooked = charges
        asks = any(entry.kind == "user" for entry in entries)
        await self._commit(entries, charges, "running" if asks or not self._begun else None)
        self._begun = True

    async def close(self, status: str, *entries: Entry, error: str | None = None) -> None:
        """The last write. A session with an undecided call waits, whatever else has happened."""
        waits = [as_event(entry).to_json() for entry in waiting_calls([*self.log, *entries])]
        ending = {"pending": waits, "error": None if waits else error}
        await self._commit(entries, (), "waiting" if waits else status, ending)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Records how the block ends, and gives the session up."""
        token = writer.set(self)
        try:
            yield
        except BaseException as error:
            with contextlib.suppress(LobesError):  # The first error is the one to report.
                if self._unbooked:
                    await self.claim.store.write(self._book_without_claim, shield=True)
                if self._begun:
                    await self.close("failed" if isinstance(error, Exception) else "stopped", error=_told(error))
            raise
        finally:
            writer.reset(token)
        await self.close("done")

    async def _commit(
        self, entries: Sequence[Entry], charges: Sequence[Charge], status: str | None, ending: Json | None = None
    ) -> None:
        first, encoded = len(self.log), [entry.dumps() for entry in entries]
        turn = self.turn + sum(entry.kind == "user" for entry in entries)
        seen = [id for entry in entries for id in entry.data.get("facts", ())]
        about = encode(self.about | {"turns": turn, "pending": [], "error": None} | (ending or {})) if status else b""

        def work(tx: Tx) -> int:
            (self.claim.release if ending else self.claim.check)(tx)
            id = sessions.save(tx, self.key, status, about) if status else self.id
            assert id is not None
            sessions.append(tx, id, first, encoded)
            if charges:
                spend.record(tx, spend.Account("", "", *self.key, turn), charges)
            if seen:
                memory.sight(tx, *self.key, seen)
            return id

        # What has already happened is recorded even under cancellation; what is about to is not.
        self.id = await self.claim.store.write(work, shield=not any(it.kind in ("user", "started") for it in entries))
        if charges:
            self._unbooked = ()
        if turn != self.turn:
            self.charges.clear()
        self.turn, self.status = turn, status or self.status
        await super().append(*entries, charges=charges)

    def _book_without_claim(self, tx: Tx) -> None:
        """The money was spent though the session is lost. An erased one's name is not written back."""
        named = self.id is not None and sessions.exists(tx, self.id)
        account = spend.Account("", "", *self.key, self.turn) if named else spend.Account(agent=self.key.agent)
        spend.record(tx, account, self._unbooked)


@contextlib.asynccontextmanager
async def holding(store: Store, key: Key, by_force: bool = False) -> AsyncIterator[SessionJournal]:
    """Claim the session and read it. The block is interrupted if the claim is lost."""
    async with sessions.claim_on(store, key) as claim, claim.interrupting():

        def work(tx: Tx) -> tuple[Head | None, list[bytes], dict[int, list[Charge]]]:
            head = sessions.take(tx, key, claim, by_force)
            return (head, sessions.entries(tx, head), spend.session_charges(tx, *key)) if head else (None, [], {})

        head, stored, charges = await store.write(work)
        journal = SessionJournal(key, claim, head, read_log(key, stored))
        journal.charges = charges.get(journal.turn, [])
        yield journal


def read_log(key: Key, stored: list[bytes]) -> list[Entry]:
    try:
        return [Entry.loads(entry) for entry in stored]
    except ValueError as error:
        raise StoreError(f"the log of session {key.name!r} is damaged: {error}") from None


def no_session(key: Key) -> NotFoundError:
    where = f"in scope {key.scope!r}" if key.scope else "without a scope"
    return NotFoundError(f"agent {key.agent!r} has no session {key.name!r} {where}")


def _told(error: BaseException) -> str | None:
    """Only our own errors are known to hold no secret."""
    if isinstance(error, LobesError):
        return str(clean(str(error)[:MAX_ERROR_CHARS]))
    return type(error).__name__ if isinstance(error, Exception) else None
