"""`Turns`: the ways in which a request sets a turn going or ends it, whichever route it came by."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from ..agent import Agent, Session
from ..agent.call import AgentCall
from ..agent.caps import SPENT
from ..agent.journal import error_text
from ..agent.message import Message
from ..errors import APIError, LimitError, SessionBusyError, StoreError
from ..loop.inputs import Attachments
from ..store import Tx, caps, scope_totals, sessions, spend
from ..store.spend import Account
from . import approvals
from .dispatch import Dispatcher
from .follow import TurnFollower
from .identity import forbidden
from .problems import Problem, logger
from .tokens import Identity

MAX_CUSTOMER_TURNS = 32
"""Running in one process, so that no customer can take all its places."""


class Turns:
    def __init__(self, dispatcher: Dispatcher, caller: Identity, agent: Agent, scope: str | None) -> None:
        self.dispatcher, self.caller, self.agent, self.scope = dispatcher, caller, agent, scope

    def follower(self, session: Session, turn: int | None = None) -> TurnFollower:
        return TurnFollower(self.dispatcher, self.agent, session, turn or session.turns)

    async def send(
        self, id: str, prompt: str, key: str | None, attach: Attachments, output: Any = str, is_from_log: bool = False
    ) -> TurnFollower:
        """Store a message and start its turn. With a known `key`, it is that turn."""
        if self.caller.kind == "customer" and self.dispatcher.running_in(self.agent, self.scope) >= MAX_CUSTOMER_TURNS:
            raise Problem(429, "overloaded", "too many answers are under way: try again shortly")
        with self.dispatcher.reserve():
            known = key is not None and await self.agent.turn_of(id, key, scope=self.scope)
            if not known:
                await self.require_room()
            message = Message.of(prompt, attach=attach, idempotency_key=key)
            message.is_from_log = is_from_log
            session = await self._submit(id, message, output)
            if (turn := known or session.turns) == session.turns:
                session = await self.start(session, retry=True, new=not known)
        return self.follower(session, turn)

    async def start(self, session: Session, retry: bool = False, new: bool = False) -> Session:
        """Have the last turn run if it is queued or, with `retry`, if it failed."""
        if retry and session.status in ("failed", "stopped"):
            if self.caller.kind == "customer":
                await self.require_room()
                await self.agent.records.store.write(functools.partial(self._cap, id=session.id, turn=session.turns))
            with contextlib.suppress(SessionBusyError):  # Another retry came first.
                session = await self.agent.requeue(session.id, scope=self.scope)
        status: str = session.status
        if status == "running":  # Or it is only held for a moment, by a request that is being refused.
            status, *_ = await self.agent.progress(session.id, scope=self.scope)
        if status in ("queued", "interrupted"):
            await self.dispatcher.start(self.agent, session, new)
        return session

    async def give_results(self, id: str, results: Mapping[str, Any], by: str | None = None) -> TurnFollower:
        """Answer external calls. No call that waits for approval can be settled this way."""
        with self.dispatcher.reserve():
            async with approvals.one_at_a_time(self.agent, id, self.scope):
                before = await self.agent.session(id, scope=self.scope)
                if any(call.id in results and not call.external for call in before.pending):
                    raise forbidden("that call waits for approval, and takes no result")
                if self.caller.budget is not None:
                    await self.agent.records.store.write(lambda tx: self._cap(tx, id, before.turns))
                session = await self.agent.decide(id, scope=self.scope, results=results, by=self.caller.by(by))
            await self.start(session)
        return self.follower(session, before.turns)

    async def cancel(self, session: Session) -> bool:
        if self.caller.kind == "customer" and any(not call.external for call in session.pending):
            raise forbidden("a call waits for approval, and only the person who decides it can end that")
        if cancelled := await self.agent.cancel(session.id, scope=self.scope):
            self.dispatcher.abandon(session)
        return cancelled

    async def require_room(self) -> None:
        """Refuse a customer whose scope has spent its cap."""
        if (cap := self.caller.budget) is None:
            return
        store, owner = self.agent.records.store, (self.agent.name, self.scope or "")
        is_behind, spent = await store.read(lambda tx: (scope_totals.is_behind(tx, *owner), spend.of_scope(tx, *owner)))
        if is_behind:
            await store.write(lambda tx: scope_totals.catch_up(tx, *owner))
        if spent.cost.known >= cap:
            raise Problem(402, "limit", SPENT)

    async def _submit(self, id: str, message: Message, output: Any) -> Session:
        """The cap is in the message's commit, so that none runs without it and a refused one leaves none behind."""
        cap = None if self.caller.budget is None else functools.partial(self._cap, id=id)
        call = AgentCall(self.agent, id, self.scope, None, output, None)
        try:
            return await call.submit(message, also=cap)
        except Exception as error:
            if not call.is_in_hooks or isinstance(error, APIError | LimitError | StoreError):
                raise
            logger.warning("a hook of %s rejected a message: %r", self.agent.name, error)
            raise Problem(422, "rejected", f"a hook rejected the message: {error_text(error)}") from None

    def _cap(self, tx: Tx, id: str, turn: int | None = None) -> None:
        """Put the caller's cap on a turn, by default the last, where any process that runs it will find it."""
        key = self.agent.records.key(id, self.scope)
        caps.put(tx, Account("", "", *key, turn or sessions.count_turns(tx, key)), self.caller.budget)
