"""What can be done with an agent's sessions without its model or its tools."""

import re
from collections.abc import Callable, Mapping
from types import EllipsisType
from typing import Literal, NamedTuple

from .._util.jsonio import Json
from .._util.sync import blocking
from ..core.cost import Charge
from ..core.episode import Episode
from ..core.log import Entry, waiting_calls
from ..errors import ConfigError, NotFoundError
from ..events import ToolCall
from ..loop import as_event, closing
from ..store import Store, StoreSpec, Tx, check_key, need_store, open_store, scope_key, sessions, spend
from ..store.sessions import Head, Key
from .decisions import Approvals, Denials, decisions, news
from .journal import holding, no_session, read_log
from .memory import page_size
from .view import Session, history, summary

PAGE = 50


class Snapshot(NamedTuple):
    session: Session
    log: list[Entry]
    charges: dict[int, list[Charge]]


class SessionRecords:
    def __init__(self, name: str, store: Store | None, tool_names: Mapping[str, str]) -> None:
        """`tool_names` maps the names that tools have on the wire to their own."""
        self.name, self._optional_store, self._tool_names = name, store, tool_names

    async def session(self, session: str, *, scope: str | None = None) -> Session:
        """Its status, cost and waiting calls, without reading its log."""
        return (await self.read(session, scope, with_log=False)).session

    async def sessions(
        self, *, scope: str | None = None, limit: int = PAGE, before: str | None = None
    ) -> list[Session]:
        """One scope's sessions, the latest to change first. `before` is the `cursor` of the last one listed."""
        page = scope_key(scope), _position(before), page_size(limit)
        return await self._list(lambda tx: sessions.in_scope(tx, self.name, *page))

    async def sessions_in_all_scopes(
        self, only: Literal["waiting", "unfinished"] | None = None, *, limit: int = PAGE, before: str | None = None
    ) -> list[Session]:
        """For an operator. The unfinished ones are queued or interrupted: nobody runs them, and `resume` would."""
        page = _position(before), page_size(limit)
        if only == "unfinished":
            return await self._list(lambda tx: sessions.unattended(tx, self.name, *page))
        if only not in ("waiting", None):
            raise ConfigError(f'only is "waiting", "unfinished" or None, not {only!r}')
        statuses = (only,) if only else sessions.STATUSES
        return await self._list(lambda tx: sessions.with_status(tx, self.name, statuses, *page))

    async def pending(self, session: str, *, scope: str | None = None) -> list[ToolCall]:
        """The calls that wait for a decision."""
        return [as_event(entry) for entry in waiting_calls((await self.read(session, scope)).log)]

    async def episode(self, session: str, *, scope: str | None = None) -> Episode:
        """The whole log, thinking included."""
        return Episode(tuple((await self.read(session, scope)).log))

    async def show(self, session: str, *, scope: str | None = None) -> Json:
        """The session as JSON for people: its summary, and under "history" each turn with its calls and cost."""
        found, log, charges = await self.read(session, scope)
        return found.to_json() | {"history": list(history(log, charges, self._tool_names))}

    async def decide(
        self,
        session: str,
        *,
        scope: str | None = None,
        approve: Approvals = (),
        deny: Denials = (),
        by: str | None = None,
    ) -> Session:
        """Record decisions and run nothing. Once no call waits, the session is queued for `resume`."""
        decided = decisions(approve, deny, by)
        if news((await self.read(session, scope)).log, decided):  # A repeat does not need the claim.
            async with holding(self.store, self.key(session, scope)) as journal:
                if fresh := news(journal.log, decided):
                    await journal.close("queued", *fresh)
        return await self.session(session, scope=scope)

    async def cancel(self, session: str, *, scope: str | None = None) -> bool:
        """End the turn for good, in whichever process it runs. False if it had ended. A new message may follow."""
        if (await self.session(session, scope=scope)).status in ("done", "cancelled"):
            return False
        async with holding(self.store, self.key(session, scope), by_force=True) as journal:
            if unfinished := journal.status not in (None, "done", "cancelled"):
                await journal.close("cancelled", *closing(journal.log))
            return unfinished

    async def turn_of(self, session: str, idempotency_key: str, *, scope: str | None = None) -> int | None:
        """The number of the turn that a message with this key began."""
        try:
            log = (await self.read(session, scope)).log
        except NotFoundError:
            return None
        keys = [entry.data.get("key") for entry in log if entry.kind == "user"]
        return keys.index(idempotency_key) + 1 if idempotency_key in keys else None

    async def progress(self, session: str, *, scope: str | None = None) -> tuple[str, int, bool]:
        """Cheap to poll, and different whenever the session's status or log is."""
        key = self.key(session, scope)

        def work(tx: Tx) -> tuple[str, int, bool]:
            if (head := sessions.find(tx, key)) is None:
                raise no_session(key)
            return head.status, sessions.last_entry(tx, head.id), sessions.is_claimed(tx, key)

        return await self.store.read(work)

    async def erase(self, session: str | EllipsisType = ..., *, scope: str | None = None) -> int:
        """Remove a session for good or, given only a scope, all its sessions and its memory. Counts the sessions."""
        if session is not ...:
            key = self.key(session, scope)
            erased = await self.store.write(lambda tx: sessions.erase_session(tx, key))
        elif scope is None:
            raise ConfigError("name the session or the scope to erase")
        else:
            whole = scope_key(scope)
            erased = await self.store.write(lambda tx: sessions.erase_scope(tx, self.name, whole))
        await self.store.purge()
        return erased

    @property
    def store(self) -> Store:
        return need_store(self._optional_store, "a session")

    def key(self, session: str, scope: str | None) -> Key:
        return Key(self.name, scope_key(scope), check_key(session, "session id"))

    async def read(self, session: str, scope: str | None, with_log: bool = True) -> Snapshot:
        key = self.key(session, scope)

        def work(tx: Tx) -> tuple[Head, bool, dict[int, list[Charge]], list[bytes]]:
            if (head := sessions.find(tx, key)) is None:
                raise no_session(key)
            return head, *self._state(tx, head), sessions.entries(tx, head) if with_log else []

        head, claimed, charges, stored = await self.store.read(work)
        return Snapshot(summary(self.name, head, claimed, charges), read_log(key, stored), charges)

    async def _list(self, select: Callable[[Tx], list[Head]]) -> list[Session]:
        rows = await self.store.read(lambda tx: [(head, *self._state(tx, head)) for head in select(tx)])
        return [summary(self.name, *row) for row in rows]

    def _state(self, tx: Tx, head: Head) -> tuple[bool, dict[int, list[Charge]]]:
        key = Key(self.name, head.scope, head.name)
        return sessions.is_claimed(tx, key), spend.session_charges(tx, *key)


async def agent_names(store: StoreSpec = None) -> list[str]:
    """The agents that have sessions or memory in a store."""
    return await need_store(open_store(store), "a list of agents").read(sessions.agents)


agent_names_sync = blocking(agent_names)


def _position(cursor: str | None) -> tuple[int, int]:
    if cursor is None:
        return sessions.NEWEST
    if found := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", str(cursor)):
        return int(found[1]), int(found[2])
    raise ConfigError(f"before takes the cursor of a listed session, not {cursor!r}")
