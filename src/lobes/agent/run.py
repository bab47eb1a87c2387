"""One call of an agent: finding its session, opening or resuming a turn, and handing that to the loop."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from .._util.jsonio import Json
from ..core.blocks import text_of
from ..core.cost import ZERO, Charge
from ..core.log import Entry, final_reply, last, turns_of, waiting_calls
from ..core.result import Result
from ..core.schema import Output
from ..errors import ApprovalRequired, ConfigError, LobesError, NotFoundError, SessionBusyError
from ..events import Emit, Waiting
from ..loop import Check, History, Journal, Turn, Typed, as_event, log_of, note, opening
from ..loop.inputs import Attachments, Briefs, read_briefs, user_content
from ..store import check_key, need_store, scope_key
from ..tools import Context, Tool, Toolbox
from ..tools.calling import call
from ..wire import Budget, Claude, RequestOptions, require_prices
from . import prompt
from .decisions import news, owed
from .journal import SessionJournal, holding, no_session
from .memory import Known

if TYPE_CHECKING:
    from .agent import Agent

T = TypeVar("T")

Driver: TypeAlias = Callable[[Turn[Any], Output[Any], Check[Any] | None], Awaitable[Result[Any]]]

TITLE_CHARS = 80


@dataclass(repr=False)
class Message:
    content: list[Json]
    seed: tuple[Entry, ...]
    kept: Json
    """Stored with it, for whoever resumes its turn."""

    @classmethod
    def of(
        cls,
        prompt: str,
        on: History | None,
        attach: Attachments | None,
        briefs: Briefs | None,
        max_tokens: int | None,
        idempotency_key: str | None,
    ) -> Message:
        key = None if idempotency_key is None else check_key(idempotency_key, "idempotency key")
        at = datetime.now(UTC).isoformat(timespec="seconds")
        kept = {"at": at, "key": key, "briefs": read_briefs(briefs) or None, "max_tokens": max_tokens}
        seed = tuple(Entry("user", content=it.content) if "key" in it.data else it for it in log_of(on))
        return cls(user_content(prompt, attach), seed, {name: it for name, it in kept.items() if it is not None})

    def turn_in(self, log: Sequence[Entry]) -> int | None:
        """The number of the turn that this message has already begun."""
        if "key" in self.kept:
            for number, span in enumerate(turns_of(log), 1):
                if log[span.start].data.get("key") == self.kept["key"]:
                    if log[span.start].content != self.content:
                        raise ConfigError(f"the idempotency key {self.kept['key']!r} was used for another message")
                    return number
        return None

    def new_session(self) -> str:
        """A retry with the same key finds the same session."""
        source = self.kept["key"].encode() if "key" in self.kept else os.urandom(16)
        return hashlib.sha256(source).hexdigest()[:20]


@dataclass(repr=False, eq=False)
class Run(Generic[T]):
    agent: Agent
    session: str | None
    scope: str | None
    deps: Any
    output: Output[T]
    check: Check[T] | None
    emit: Emit | None = None
    claude: Claude = field(init=False)
    toolbox: Toolbox = field(init=False)

    def __post_init__(self) -> None:
        scope_key(self.scope)
        if self.agent.remembers:
            self.agent.memory._where(self.scope)
        self.claude = self.agent.claude

    async def send(self, message: Message) -> Result[T]:
        async with self._reporting():
            if self.session is None and "key" in message.kept:
                need_store(self.agent.store, "an idempotency key")
                self.session = message.new_session()
            if answered := await self._answered_before(message):
                return answered
            async with self.agent._toolbox.open() as self.toolbox:
                if self.session is None and not self._needs_session():
                    return await self._begin(Journal(), message)
                self.session = message.new_session() if self.session is None else self.session
                async with self._holding() as journal:
                    if number := message.turn_in(journal.log):
                        return await self._finish(journal, number)
                    self._admit(journal, message, asks_inline=self.agent.approver is not None)
                    async with journal.running():
                        return await self._begin(journal, message)

    async def submit(self, message: Message) -> str:
        """Returns the session's id."""
        self.session = message.new_session() if self.session is None else self.session
        async with self._reporting():
            with contextlib.suppress(NotFoundError):
                if "key" in message.kept and message.turn_in(
                    (await self.agent.records.read(self.session, self.scope)).log
                ):
                    return self.session
            async with self._holding() as journal:
                if not message.turn_in(journal.log):
                    self._admit(journal, message, asks_inline=False)
                    if journal.status == "queued" or owed(journal.log):
                        raise SessionBusyError(f"session {self.session!r} has a turn that must be resumed first")
                    asked = opening(journal.log or message.seed, None, message.content, **message.kept)
                    await journal.close("queued", *message.seed, *asked)
        return self.session

    async def resume(self, decided: list[Entry]) -> Result[T]:
        async with self._reporting(), self.agent._toolbox.open() as self.toolbox, self._holding() as journal:
            if journal.status is None:
                raise no_session(journal.key)
            return await self._finish(journal, journal.turn, news(journal.log, decided))

    @contextlib.asynccontextmanager
    async def _reporting(self) -> AsyncIterator[None]:
        try:
            yield
        except LobesError as error:
            error.session = self.session
            if self.emit and isinstance(error, ApprovalRequired):  # Only now is the session free for a decision.
                self.emit(Waiting(error.calls))
            raise

    @contextlib.asynccontextmanager
    async def _holding(self) -> AsyncIterator[SessionJournal]:
        agent = self.agent
        async with holding(agent.records.store, agent.records.key(self.session, self.scope)) as journal:  # type: ignore[arg-type]
            about = journal.about
            if not about or (agent.switches_model and about["asked_for"] != agent.claude.name):
                about |= {"asked_for": agent.claude.name, "model": agent.claude.model.id}
            elif about["model"] != agent.claude.model.id:
                self.claude = agent.claude.using(about["model"])
            if agent.file:
                about["file"] = str(agent.file)
            yield journal

    def _needs_session(self) -> bool:
        """Whether a run that names no session may leave something that has to outlive it."""
        asking = [tool for tool in self.toolbox if tool.may_need_approval]
        if asking and self.agent.approver is None:
            need_store(self.agent.store, f"waiting for approval of {asking[0].name} (with no approver=)")
        return self.agent.store is not None and (self.agent.remembers or any(map(_may_wait, self.toolbox)))

    def _admit(self, journal: SessionJournal, message: Message, asks_inline: bool) -> None:
        self.claude.cap(message.kept.get("max_tokens"))
        if message.seed and journal.log:
            raise ConfigError(f"session {self.session!r} already has a history, and on= can only begin one")
        if not asks_inline and (waiting := waiting_calls(journal.log)):
            raise ApprovalRequired([as_event(entry) for entry in waiting])
        journal.about.setdefault("title", " ".join(text_of(message.content, " ")[:1000].split())[:TITLE_CHARS])

    async def _begin(self, journal: Journal, message: Message) -> Result[T]:
        goal = Typed(self.claude, self.output, self.check)
        if calls := owed(journal.log):
            await self._turn(journal, goal, {}, []).settle(calls)
        turn = self._turn(journal, goal, message.kept, [])
        asked = opening(journal.log or message.seed, None, message.content, goal.instructions, **message.kept)
        entries = [*message.seed, *asked]
        await journal.append(*entries, *await self._briefing([*journal.log, *entries]))
        return await self._drive(turn)

    async def _finish(self, journal: SessionJournal, number: int, decided: Sequence[Entry] = ()) -> Result[T]:
        log = journal.log
        if number < journal.turn:
            return await self._stored(number)
        if journal.status == "done":
            return await self._replay(log, journal.charges)
        if journal.status == "cancelled":
            raise NotFoundError(f"the turn in session {self.session!r} was cancelled: send a new message")
        asked = last(log, "user")
        goal = Typed(self.claude, self.output, self.check)
        turn = self._turn(journal, goal, log[asked].data, journal.charges)
        entries = list(decided)
        if goal.instructions and last(log, "reply") < asked and note(goal.instructions) not in log[asked:]:
            entries.append(note(goal.instructions))
        async with journal.running():
            await journal.append(*entries, *await self._briefing([*log, *entries]))
            return await self._drive(turn)

    async def _answered_before(self, message: Message) -> Result[T] | None:
        """A repeat gets its stored answer without the claim, so also while a later turn runs."""
        if self.session is None or "key" not in message.kept:
            return None
        try:
            found, log, _ = await self.agent.records.read(self.session, self.scope)
        except NotFoundError:
            return None
        number = message.turn_in(log)
        return await self._stored(number) if number and (number < found.turns or found.status == "done") else None

    async def _stored(self, number: int) -> Result[T]:
        found, log, charges = await self.agent.records.read(str(self.session), self.scope)
        self.claude = self.claude.using(found.model)
        return await self._replay(log[: turns_of(log)[number - 1].stop], charges.get(number, []))

    async def _replay(self, log: Sequence[Entry], charges: list[Charge]) -> Result[T]:
        if not final_reply(log):
            raise NotFoundError("that message was never answered, and a later one has taken its place")
        goal = Typed(self.claude, self.output, self.check)
        goal.reasks = 0
        context = Context(None, self.scope, self.session, "")
        return await Turn(self.claude, Journal(log, charges), goal, context=context, emit=self.emit).run()

    def _turn(self, journal: Journal, goal: Typed[T], kept: Json, charges: Sequence[Charge]) -> Turn[T]:
        agent, max_tokens = self.agent, kept.get("max_tokens", self.agent.max_tokens)
        self.claude.cap(max_tokens)
        gates = []
        if agent.budget is not None:
            require_prices(self.claude)
            gates.append(Budget(agent.budget, sum((charge.at_most for charge in charges), ZERO)))
        return Turn(
            self.claude,
            journal,
            goal,
            RequestOptions(max_tokens, cache_setup=True, cache_history=True),
            self.toolbox,
            Context(self.deps, self.scope, self.session, ""),
            functools.partial(call, agent.approver) if agent.approver else None,
            gates,
            agent.max_turns,
            compacts=True,
            compact_at=agent.compact_at,
            restate=self._notes,
            emit=self.emit,
        )

    async def _drive(self, turn: Turn[T]) -> Result[T]:
        return await (self.agent.driver(turn, self.output, self.check) if self.agent.driver else turn.run())

    async def _briefing(self, log: Sequence[Entry]) -> list[Entry]:
        """Today's persona, memory and tools, as far as they differ from what the log holds."""
        asked, known = last(log, "user"), await self._known(log)
        instructions = self.agent._instructions(log[asked].data.get("briefs"))
        setup = prompt.setup(log, instructions, known, self.toolbox.definitions)
        return setup + (prompt.notes(log, known) if last(log, "reply") < asked else [])

    async def _notes(self, log: Sequence[Entry]) -> list[Entry]:
        return prompt.notes(log, await self._known(log))

    async def _known(self, log: Sequence[Entry]) -> Known:
        if self.agent.remembers:
            return await self.agent.memory.known(self.scope, prompt.owner_facts_in(log) | prompt.recalled_in(log))
        return Known([], [], gone=sorted(prompt.owner_facts_in(log)))


def _may_wait(tool: Tool) -> bool:
    """Repeating a writing call that timed out needs approval too."""
    return tool.may_need_approval or (tool.timeout is not None and not tool.read_only)
