"""`SessionRecords`: what can be done with an agent's sessions without its model or its tools."""

import os
import re
from collections.abc import Callable
from types import EllipsisType
from typing import Literal, NamedTuple, TypeVar

from .._util.checks import whole_number
from .._util.jsonio import Json, decode
from .._util.sync import blocking
from ..core.episode import Episode
from ..core.log import Entry, final_reply, has_container
from ..core.turns import Status, Turn, ending, read_turns
from ..errors import ConfigError, ConflictError, NotFoundError
from ..events import ToolCall
from ..loop import closing
from ..store import Store, StoreSpec, Tx, check_key, need_store, open_store, scope_key, sessions, spend
from ..store.sessions import Head, Key
from ..tools import Toolbox
from ..wire.caching.memory import MEMORY
from .children import copy_children, memories_of_children, read_children, tool_names
from .decisions import Approvals, Denials, Results, decisions, hold_results, news
from .journal import SessionJournal, holding, no_session, read_log, stored_episode
from .memory import page_size
from .recent import recent
from .session import Session, read_session

R = TypeVar("R")

PAGE = 50


class Earlier(NamedTuple):
    """What a session holds under an idempotency key."""

    turns: int = 0
    is_done: bool = False
    """Whether its last turn is."""
    number: int | None = None
    """Of the turn that the key began, if it began one."""
    message: Entry | None = None


class SessionRecords:
    def __init__(self, name: str, store: Store | None, toolbox: Toolbox, has_hooks: bool) -> None:
        """The tools, if they are at hand, give calls their own names and validate changed arguments."""
        self.name, self._optional_store, self._toolbox, self._has_hooks = name, store, toolbox, has_hooks

    async def session(self, session: str, *, scope: str | None = None) -> Session:
        """Its status, cost and waiting calls, without reading its log."""
        return await self._read(self.key(session, scope), lambda tx, head: read_session(tx, self.name, head))

    async def sessions(
        self, *, scope: str | None = None, limit: int = PAGE, before: str | None = None
    ) -> list[Session]:
        """One scope's sessions, the latest to change first. `before` is the `cursor` of the last one listed."""
        page = scope_key(scope), position_of(before), page_size(limit)
        return await self._list(lambda tx: sessions.in_scope(tx, self.name, *page))

    async def sessions_in_all_scopes(
        self, only: Literal["waiting", "unfinished"] | None = None, *, limit: int = PAGE, before: str | None = None
    ) -> list[Session]:
        """For an operator. The unfinished ones are queued or interrupted: nobody runs them, and `resume` would."""
        page = position_of(before), page_size(limit)
        if only == "unfinished":
            return await self._list(lambda tx: sessions.unattended(tx, self.name, *page))
        if only not in ("waiting", None):
            raise ConfigError(f'only is "waiting", "unfinished" or None, not {only!r}')
        statuses = (only,) if only else sessions.STATUSES
        return await self._list(lambda tx: sessions.with_status(tx, self.name, statuses, *page))

    async def pending(self, session: str, *, scope: str | None = None) -> list[ToolCall]:
        """The calls that wait for a decision."""
        return (await self.session(session, scope=scope)).pending

    async def episode(self, session: str, *, scope: str | None = None) -> Episode:
        """The whole log, thinking included."""
        key = self.key(session, scope)
        return Episode(tuple(read_log(key, await self._read(key, sessions.entries))))

    async def show(self, session: str, *, scope: str | None = None) -> Json:
        """The session as JSON for people: its summary, and under "history" each turn with its calls and cost."""
        key = self.key(session, scope)

        def work(tx: Tx, head: Head) -> tuple[Session, list[Turn]]:
            (found, now), log = self._state(tx, head), read_log(key, sessions.entries(tx, head))
            below = read_children(tx, head.id, log, self._toolbox, now[0])
            return found, read_turns(log, spend.session_charges(tx, *key), tool_names(self._toolbox), now, below)

        found, turns = await self._read(key, work)
        return found.to_json() | {"history": [turn.to_json() for turn in turns]}

    async def turn(self, session: str, number: int, *, scope: str | None = None) -> tuple[Session, Turn]:
        """The session and one of its turns, without reading the others."""
        key = self.key(session, scope)

        def work(tx: Tx, head: Head) -> tuple[Session, Turn]:
            log = read_log(key, sessions.entries(tx, head, *self._span(tx, head, number)))
            (found, now), charges = self._state(tx, head), spend.charges(tx, spend.Account("", "", *key, number))
            below = read_children(tx, head.id, log, self._toolbox, now[0])
            latest = now if number == found.turns else None
            return found, Turn(log, number, charges, tool_names(self._toolbox), latest, below)

        return await self._read(key, work)

    async def episode_until(self, session: str, number: int, *, scope: str | None = None) -> Episode:
        """The log up to the end of a turn. It is read when it is first used."""

        def work(tx: Tx, head: Head) -> tuple[int, int]:
            return head.id, min(self._span(tx, head, number)[1], sessions.last_entry(tx, head.id) + 1)

        key = self.key(session, scope)
        return stored_episode(self.store, key, *await self._read(key, work))

    async def decide(
        self,
        session: str,
        *,
        scope: str | None = None,
        approve: Approvals = (),
        deny: Denials = (),
        results: Results | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> Session:
        """Record decisions and run nothing. Once no call waits, the session is queued for `resume`."""
        decided, found = decisions(approve, deny, results, by, note), await self.session(session, scope=scope)
        is_awaited = {call.id for call in found.pending}.intersection(entry.data["id"] for entry in decided)
        if not is_awaited and not news((await self.episode(session, scope=scope)).log, decided, self._toolbox):
            return found  # Repeats need no claim, so they are taken while the turn runs too.
        async with holding(self.store, self.key(session, scope)) as journal:
            if fresh := await self.news(journal, decided, self._toolbox):
                await journal.close("queued", *fresh)
        return await self.session(session, scope=scope)

    async def news(self, journal: SessionJournal, decided: list[Entry], toolbox: Toolbox) -> list[Entry]:
        """The decisions that answer a waiting call. A repeat may be of one that lies behind a summary."""
        try:
            return hold_results(journal, news(journal.log, decided, toolbox), self._has_hooks)
        except NotFoundError:
            if not journal.omitted:
                raise
        return news(read_log(journal.key, await self._read(journal.key, sessions.entries)), decided, toolbox)

    async def cancel(self, session: str, *, scope: str | None = None) -> bool:
        """End the turn for good, in whichever process it runs. False if it had ended. A new message may follow."""
        if (await self.session(session, scope=scope)).status in ("done", "cancelled"):
            return False
        async with holding(self.store, self.key(session, scope), by_force=True) as journal:
            if unfinished := journal.status not in (None, "done", "cancelled"):
                await journal.close("cancelled", *closing(journal.log))
            return unfinished

    async def fork(self, session: str, *, before_turn: int, to: str | None = None, scope: str | None = None) -> Session:
        """Begin the session `to` with this one's turns before `before_turn`, thinking included. No call runs again."""
        key, name = self.key(session, scope), os.urandom(10).hex() if to is None else to
        whole_number("before_turn", before_turn)

        def work(tx: Tx, head: Head) -> tuple[int, Json, list[Entry], bool]:
            about = decode(head.about)
            is_all = before_turn == about["turns"] + 1
            stop = sessions.END if is_all else self._span(tx, head, before_turn)[0]
            return (
                head.id,
                about,
                read_log(key, sessions.entries(tx, head, stop=stop)),
                is_all and head.status != "done",
            )

        origin, about, log, is_unfinished = await self._read(key, work)
        for entry in log:
            entry.data.pop("key", None)  # A retry of the original message must not find the copy.
        # Two sessions must not write in one container, and this one's holds what its later turns did.
        apart = [Entry("mode", name="new_container")] if has_container(log) else []
        ended = ending(log)
        is_done = not log or (ended.data["status"] == "done" if ended else bool(final_reply(log)) and not is_unfinished)
        async with holding(self.store, self.key(name, scope)) as journal:
            if journal.status is not None:
                raise ConflictError(f"session {name!r} exists already, and a fork begins a new one")
            journal.about = {it: about[it] for it in ("asked_for", "model", "file") if it in about}
            journal.about["title"] = about["title"] if log else ""
            if ended and "output" in ended.data:
                journal.about["needs"] = {"output": True}
            journal.with_last_commit = lambda tx, id: copy_children(tx, origin, id, log)
            await journal.close(
                "done" if is_done else "cancelled", *log, *closing(log), *apart, logged=not is_done and not ended
            )
        return await self.session(name, scope=scope)

    async def turn_of(self, session: str, idempotency_key: str, *, scope: str | None = None) -> int | None:
        """The number of the turn that a message with this key began."""
        return (await self.earlier(session, idempotency_key, scope)).number

    async def earlier(self, session: str, idempotency_key: str, scope: str | None) -> Earlier:
        key, idempotency_key = self.key(session, scope), check_key(idempotency_key, "idempotency key")

        def work(tx: Tx) -> Earlier:
            if (head := sessions.find(tx, key)) is None:
                return Earlier()
            number, seq = sessions.turn_by_key(tx, head.id, idempotency_key) or (None, 0)
            message = read_log(key, sessions.entries(tx, head, seq, seq + 1))[0] if number else None
            return Earlier(decode(head.about)["turns"], head.status == "done", number, message)

        return await self.store.read(work)

    async def progress(self, session: str, *, scope: str | None = None) -> tuple[str, int, bool]:
        """Cheap to poll, and different whenever the session's status or log is."""
        key = self.key(session, scope)
        return await self._read(
            key, lambda tx, head: (head.status, sessions.last_entry(tx, head.id), sessions.is_claimed(tx, key))
        )

    async def erase(self, session: str | EllipsisType = ..., *, scope: str | None = None) -> int:
        """Remove a session for good or, given only a scope, all its sessions and its team's memory. Counts sessions."""
        if session is not ...:
            key = self.key(session, scope)
            erased = await self.store.write(lambda tx: sessions.erase_session(tx, key))
        elif scope is None:
            raise ConfigError("name the session or the scope to erase")
        else:
            whole = scope_key(scope)
            erased = await self.store.write(lambda tx: sessions.erase_scope(tx, self.name, whole))
            for memory in memories_of_children(self._toolbox):  # They may lie in other stores.
                await memory._erase(scope)
        recent.clear()
        MEMORY.forget(scope, None if session is ... else session)
        await self.store.purge()
        return erased

    @property
    def store(self) -> Store:
        return need_store(self._optional_store, "a session")

    def key(self, session: str, scope: str | None) -> Key:
        return Key(self.name, scope_key(scope), check_key(session, "session id"))

    async def _read(self, key: Key, work: Callable[[Tx, Head], R]) -> R:
        def found(tx: Tx) -> R:
            if (head := sessions.find(tx, key)) is None:
                raise no_session(key)
            return work(tx, head)

        return await self.store.read(found)

    async def _list(self, select: Callable[[Tx], list[Head]]) -> list[Session]:
        return await self.store.read(lambda tx: [read_session(tx, self.name, head) for head in select(tx)])

    def _state(self, tx: Tx, head: Head) -> tuple[Session, tuple[Status, str | None]]:
        """The session, and how its last turn stands. One that is done stays so while the next writer has the claim."""
        found = read_session(tx, self.name, head)
        return found, ("done" if head.status == "done" else found.status, found.error)

    def _span(self, tx: Tx, head: Head, number: int) -> tuple[int, int]:
        if span := sessions.turn_span(tx, head.id, number):
            return span
        raise NotFoundError(f"session {head.name!r} has no turn {number}")


async def agent_names(store: StoreSpec = None) -> list[str]:
    """The agents that have sessions or memory in a store."""
    return await need_store(open_store(store), "a list of agents").read(sessions.agents)


agent_names_sync = blocking(agent_names)


def position_of(cursor: str | None) -> tuple[int, int]:
    if cursor is None:
        return sessions.NEWEST
    if found := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", str(cursor)):
        return int(found[1]), int(found[2])
    raise ConfigError(f"before takes the cursor of a listed session, not {cursor!r}")
