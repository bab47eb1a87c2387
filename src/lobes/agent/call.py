"""`AgentCall`: one call of an agent. It finds the session, opens or resumes a turn, and hands that to the loop."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from .._util.jsonio import Json
from ..core.blocks import text_of
from ..core.cost import ZERO, Charge
from ..core.log import Entry, last, open_calls
from ..core.result import Result
from ..core.schema import Output, shape_of
from ..core.turns import final_text
from ..errors import ApprovalRequired, ConfigError, ConflictError, LobesError, NotFoundError, SessionBusyError
from ..events import Emit, Waiting
from ..loop import (
    Budget,
    Calls,
    Check,
    Compaction,
    Journal,
    Ledger,
    Loop,
    RunContext,
    Typed,
    note,
    opening,
)
from ..loop.children import may_wait
from ..loop.context import enclosing, is_inside_a_tool
from ..loop.hooks import on_message
from ..store import Tx, need_store, scope_key, spend
from ..store.book import Book
from ..tools import Context, Toolbox
from ..tools.calling import call
from ..wire import Claude, RequestOptions, Reuse, require_prices
from ..wire.caching.memory import Owner, Trail
from ..wire.tracing import add_content, trace_parent
from . import cache_notes, prompt
from .admission import admit, needs_session, passing_over
from .caps import capped
from .decisions import owed
from .journal import SessionJournal, holding, no_session
from .memory import Known
from .message import Message
from .records import Earlier
from .resuming import CannotResumeError, lacking_tools, needs_of, require, require_tools
from .session import Session, close_and_read
from .settings import AgentSettings

T = TypeVar("T")

_BY_HAND = (
    "The agent was called inside a tool, where nobody can decide that. "
    "Give it to the outer agent as `agent.as_tool(...)`, and its calls wait in the outer session."
)


@dataclass(repr=False, eq=False)
class AgentCall(Generic[T]):
    agent: AgentSettings
    session: str | None
    scope: str | None
    deps: Any
    output: Output[T]
    check: Check[T] | None
    emit: Emit | None = None
    parent: tuple[RunContext, str] | None = None
    """For a child, its parent's context and the name of the tool that it is."""
    notices: list[str] = field(default_factory=list)
    is_in_hooks: bool = False
    """Still true after an error, if an `on_message` hook raised it."""
    claude: Claude = field(init=False)
    toolbox: Toolbox = field(init=False)

    def __post_init__(self) -> None:
        scope_key(self.scope)
        for memory in self.agent.memories:
            memory._where(self.scope)
        self.claude = self.agent.claude

    async def send(self, message: Message) -> Result[T]:
        async with self._reporting():
            if self.session is None and "key" in message.kept:
                need_store(self.agent.store, "an idempotency key")
                self.session = message.new_session()
            if is_named := self.session is not None:
                await self._prepare(message)
            # A repeat gets its stored answer without the claim, so also while a later turn runs.
            earlier = await self._earlier(message)
            if earlier.number and (earlier.number < earlier.turns or earlier.is_done):
                return await self._stored(earlier.number)
            async with self.agent._toolbox.open() as self.toolbox:
                goal = functools.partial(Typed, output=self.output, check=self.check)
                if not is_named:  # Hooks and `make_deps` are told the id that is made up.
                    self.session = message.new_session() if needs_session(self.agent, self.toolbox) else None
                    await self._prepare(message)
                await self._make_deps()
                if self.session is None:
                    return await self._begin(Journal(), message, goal(self.claude), ())
                async with self._holding() as journal:
                    if number := (earlier if earlier.turns == journal.turn else await self._earlier(message)).number:
                        return await self._finish(journal, number)
                    self.claude.cap(message.kept.get("max_tokens"))
                    admit(journal, message, asks_inline=self.agent.approver is not None)
                    return await self._begin_stored(journal, message, goal(self.claude))

    async def submit(self, message: Message, also: Callable[[Tx], None] | None = None) -> Session:
        """Returns the session as the message left it. `also` writes in the commit that stores the message."""
        self.session = message.new_session() if self.session is None else self.session
        async with self._reporting():
            shape_of(self.output)
            await self._prepare(message)
            if not (earlier := await self._earlier(message)).number:
                async with self._holding() as journal:
                    if earlier.turns == journal.turn or not (await self._earlier(message)).number:
                        return await self._queue(journal, message, also)
        return await self.agent.records.session(self.session, scope=self.scope)

    async def _queue(self, journal: SessionJournal, message: Message, also: Callable[[Tx], None] | None) -> Session:
        self.claude.cap(message.kept.get("max_tokens"))
        admit(journal, message, asks_inline=False)
        if journal.status == "queued" or owed(journal.log):
            raise SessionBusyError(f"session {self.session!r} has a turn that must be resumed first")
        before = [*message.seed, *passing_over(journal.log, journal.status, journal.about)]
        asked = opening([*journal.log, *before], None, message.content, **message.kept)
        journal.about |= {"needs": needs_of(self.output, None, None), "trace": trace_parent()}
        return await close_and_read(journal, "queued", *before, *asked, also=also)

    async def resume(self, decided: list[Entry]) -> Result[T]:
        async with self._reporting(), self.agent._toolbox.open() as self.toolbox, self._holding() as journal:
            if journal.status is None:
                raise no_session(journal.key)
            fresh = await self.agent.records.news(journal, decided, self.toolbox)
            async with capped(journal.claim.store, spend.Account("", "", *journal.key, journal.turn)):
                await self._make_deps()
                return await self._finish(journal, journal.turn, fresh)

    async def delegated(self, journal: Journal, prompt: str) -> Result[T]:
        """Begin a child's one turn, or go on with it."""
        await self._make_deps()
        async with self.agent._toolbox.open() as self.toolbox:
            if isinstance(journal, SessionJournal):
                self._choose_model(journal)
                if journal.log:
                    return await self._finish(journal, 1)
            elif journal.log:  # A reviewer's child has a stored log, and no session.
                async with self._context(journal, 1, ()) as run:
                    return await self._drive(self._loop(run, journal, Typed(self.claude, self.output), {}))
            await self._prepare(message := Message.of(prompt))
            return await self._begin(journal, message, Typed(self.claude, self.output), (), {})

    async def _prepare(self, message: Message) -> None:
        """Pass the message through the hooks, and read its attachments."""
        text = await self._through_hooks(message.prompt)
        await message.read(message.prompt if message.is_from_log else text, self.notices.append)

    async def _through_hooks(self, text: str) -> str:
        inherited, store = self.parent[0].hooks if self.parent else (), self.agent.store
        # The inherited ones saw the text when it was handed over.
        if hooks := [it for it in self.agent.hooks if not any(it is other for other in inherited)]:
            await self._make_deps()
            account = spend.Account(agent=self.agent.name, scope=scope_key(self.scope))
            ledger = Ledger(book=Book(store, account) if store and not self.parent else None)
            async with RunContext(ledger) as run:  # No turn has begun yet, on whose account a hook's requests could go.
                with run.user_code():
                    self.is_in_hooks = True
                    text = await on_message(hooks, Context(self.deps, self.scope, self.session, ""), text)
                    self.is_in_hooks = False
        return text

    async def _make_deps(self) -> None:
        if self.deps is None and self.agent.make_deps:
            try:
                self.deps = await call(self.agent.make_deps, self.scope, self.session)
            except (NotFoundError, SessionBusyError, ConflictError, ApprovalRequired, ConfigError) as error:
                # It is about some other work, and whoever runs this session would take it to be about this one.
                raise LobesError(f"the deps cannot be made: {error}") from error

    @contextlib.asynccontextmanager
    async def _reporting(self) -> AsyncIterator[None]:
        try:
            yield
        except LobesError as error:
            error.session = self.session
            if self.emit and isinstance(error, ApprovalRequired):  # Only now is the session free for a decision.
                self.emit(Waiting(error.calls))
            if isinstance(error, ApprovalRequired) and is_inside_a_tool():
                error.args = (f"{error}. {_BY_HAND}",)
            raise

    @contextlib.asynccontextmanager
    async def _holding(self) -> AsyncIterator[SessionJournal]:
        agent = self.agent
        async with holding(agent.records.store, agent.records.key(self.session, self.scope)) as journal:  # type: ignore[arg-type]
            if agent.claude.cache:
                await cache_notes.recall(journal)
            self._choose_model(journal)
            yield journal

    def _choose_model(self, journal: SessionJournal) -> None:
        agent, about = self.agent, journal.about
        if not about or (agent.switches_model and about["asked_for"] != agent.claude.name):
            about |= {"asked_for": agent.claude.name, "model": agent.claude.model.id}
        elif about["model"] != agent.claude.model.id:
            self.claude = agent.claude.using(about["model"])
        if agent.file:
            about["file"] = str(agent.file)

    async def _earlier(self, message: Message) -> Earlier:
        if self.session is None or "key" not in message.kept:
            return Earlier()
        earlier = await self.agent.records.earlier(self.session, message.kept["key"], self.scope)
        if earlier.message and earlier.message.content != message.content:
            # A hook that gives another text each time, as one that draws tokens does, leaves nothing to compare.
            is_repeatable = await self._through_hooks(message.prompt) == message.text
            if is_repeatable:
                raise ConfigError(f"the idempotency key {message.kept['key']!r} was used for another message")
        return earlier

    async def _begin_stored(self, journal: SessionJournal, message: Message, goal: Typed[T]) -> Result[T]:
        """Calls that a person has approved run first, on the account of their own turn."""
        needs, status = needs_of(self.output, self.check, self.deps), journal.status
        lacking = lacking_tools(journal.log, self.toolbox)
        async with journal.recording_failure():
            if calls := [it for it in owed(journal.log) if it not in lacking]:
                require(journal.key.name, {"deps": journal.about.get("needs", {}).get("deps")}, needs)
                async with self._context(journal, journal.turn, journal.charges) as run:
                    while calls:
                        with contextlib.suppress(CannotResumeError):  # A child lacks the tool, and is passed over.
                            await Calls(run, journal, self.toolbox).settle(calls)
                        calls = [it for it in open_calls(journal.log) if it in calls][1:]
                    await journal.append()
            return await self._begin(journal, message, goal, passing_over(journal.log, status, journal.about), needs)

    async def _begin(
        self, journal: Journal, message: Message, goal: Typed[T], before: Sequence[Entry], needs: Json | None = None
    ) -> Result[T]:
        entries = [*message.seed, *before]
        entries += opening([*journal.log, *entries], None, message.content, goal.instructions, **message.kept)
        entries += await self._briefing([*journal.log, *entries])
        number = sum(entry.kind == "user" for entry in entries) + getattr(journal, "turn", 0)
        async with self._context(journal, number, ()) as run:
            loop = self._loop(run, journal, goal, message.kept)
            if isinstance(journal, SessionJournal):
                journal.about |= {"needs": needs, "trace": trace_parent()}
            journal.stage(*entries)
            return await self._drive(loop)

    async def _finish(self, journal: SessionJournal, number: int, decided: Sequence[Entry] = ()) -> Result[T]:
        log, name = journal.log, journal.key.name
        if number < journal.turn or journal.status == "done":
            return await self._stored(number)
        if journal.status == "cancelled":
            raise NotFoundError(f"the turn in session {name!r} was cancelled: send a new message")
        asked, given = last(log, "user"), needs_of(self.output, self.check, self.deps)
        needs = journal.about.get("needs", {"output": True} if any("native" in it.data for it in log[asked:]) else {})
        require(name, needs, given)
        require_tools(name, [*log, *decided], self.toolbox)
        if self.output is str and "output" in needs:
            self.output = needs["output"]
        goal, entries = Typed(self.claude, self.output, self.check), list(decided)
        if goal.instructions and last(log, "reply") < asked and note(goal.instructions) not in log[asked:]:
            entries.append(note(goal.instructions))
        entries += await self._briefing([*log, *entries])
        async with (
            journal.recording_failure(),
            self._context(journal, number, journal.charges, journal.about.get("trace")) as run,
        ):
            loop = self._loop(run, journal, goal, log[asked].data)
            journal.about |= {"needs": needs | given, "trace": journal.about.get("trace") or trace_parent()}
            journal.stage(*entries)
            return await self._drive(loop)

    async def _stored(self, number: int) -> Result[T]:
        """The answer that a turn was given. It passed its `check` then, so that is not called again."""
        records, session = self.agent.records, str(self.session)
        found, turn = await records.turn(session, number, scope=self.scope)
        if turn.answer is None:
            raise NotFoundError("that message was never answered, and a later one has taken its place")
        claude = self.claude.using(found.model)
        goal = Typed(claude, self.output)
        goal.reasks = 0
        async with RunContext(Ledger(charges=turn.charges), session=session, emit=self.emit) as run:
            result = await Loop(run, claude, Journal(turn.entries), goal, RequestOptions()).answer()
        episode = await records.episode_until(session, number, scope=self.scope)
        return replace(result, output=turn.output if self.output is str else result.output, episode=episode)

    def _context(
        self, journal: Journal, number: int, charges: Sequence[Charge], trace: str | None = None
    ) -> RunContext:
        agent = self.agent
        if agent.budget is not None:
            require_prices(self.claude)
        approver = functools.partial(call, agent.approver) if agent.approver else None
        if self.parent:
            run = self.parent[0].child(self.parent[1], journal, agent.budget, approver, agent.hooks, agent.tool_timeout)
            run.deps = self.deps
            if agent.remembers and isinstance(journal, SessionJournal):
                run.writer = journal
                if journal.claim.store.pool is agent.records.store.pool:
                    journal.reader = journal.root._replace(agent=agent.name)
        else:
            spent = sum((charge.at_most for charge in charges), ZERO)
            writer = journal if isinstance(journal, SessionJournal) else None
            book = writer.open_book(number) if writer else None
            run = RunContext(
                Ledger(None if agent.budget is None else Budget(agent.budget, spent), book, charges, journal.reserve),
                name=agent.name,
                scope=self.scope,
                session=self.session,
                deps=self.deps,
                emit=self.emit,
                approver=approver,
                hooks=agent.hooks,
                tool_timeout=agent.tool_timeout,
                writer=writer,
                trace=trace,
                trail=writer.trail if writer else self._trail(),
            )
        usages = [entry.data["message"].get("usage") or {} for entry in journal.log if entry.kind == "reply"]
        run.ledger.longest_output = max([usage.get("output_tokens") or 0 for usage in usages], default=0)
        run.notices += self.notices
        return run

    def _trail(self) -> Trail | None:
        """For a run with no session. The work around it keeps its notes, but nothing of a scope's messages."""
        if self.scope is None:
            return None
        outer = (run.trail if (run := enclosing()) else None) or Trail()
        return replace(outer, owner=Owner(self.scope), with_messages=False)

    def _loop(self, run: RunContext, journal: Journal, goal: Typed[T], kept: Json) -> Loop[T]:
        agent, max_tokens = self.agent, kept.get("max_tokens", self.agent.max_tokens)
        self.claude.cap(max_tokens)
        continues = bool(self.toolbox.definitions) or (self.session is not None and not self.parent)
        waits = any(may_wait(tool, has_approver=run.approver is not None) for tool in self.toolbox)
        sender = f"agent {agent.name} {self.parent[1] if self.parent else ''}"
        options = RequestOptions(max_tokens, reuse=Reuse(sender, continues, waits, trail=run.trail))
        compaction = Compaction(agent.compact_at, self._notes)
        return Loop(
            run, self.claude, journal, goal, options, self.toolbox, max_turns=agent.max_turns, compaction=compaction
        )

    async def _drive(self, loop: Loop[T]) -> Result[T]:
        journal, span = loop.journal, loop.run.span
        if span:
            asked = text_of(journal.log[last(journal.log, "user")].content, "\n\n")
            add_content(
                span, "gen_ai.input.messages", [{"role": "user", "parts": [{"type": "text", "content": asked}]}]
            )
        result = await (self.agent.driver(loop, self.output, self.check) if self.agent.driver else loop.answer())
        if span:
            parts = [{"type": "text", "content": final_text(journal.log, typed=False)}]
            add_content(
                span, "gen_ai.output.messages", [{"role": "assistant", "parts": parts, "finish_reason": "stop"}]
            )
        if not isinstance(journal, SessionJournal):
            return result
        await journal.finish(result.output, self.output is not str)
        return replace(result, episode=journal.episode())

    async def _briefing(self, log: Sequence[Entry]) -> list[Entry]:
        """Today's persona, memory and tools, as far as they differ from what the log holds."""
        asked, known = last(log, "user"), await self._known(log)
        instructions = self.agent.instructions(log[asked].data.get("briefs"))
        setup = prompt.setup(log, instructions, known, self.toolbox.definitions)
        if setup and asked and (notice := prompt.restating([*log, *setup])):
            self.notices.append(notice)
        return setup + (prompt.notes(log, known) if last(log, "reply") < asked else [])

    async def _notes(self, log: Sequence[Entry]) -> list[Entry]:
        return prompt.notes(log, await self._known(log))

    async def _known(self, log: Sequence[Entry]) -> Known:
        if self.agent.remembers:
            return await self.agent.memory.known(self.scope, prompt.owner_facts_in(log) | prompt.recalled_in(log))
        return Known([], [], gone=sorted(prompt.owner_facts_in(log)))
