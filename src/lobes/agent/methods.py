"""The ways to run an agent, and to look at its sessions."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self

from .._util.forwarding import forwarded
from .._util.sync import blocking, blocking_iter
from ..core.result import Result
from ..core.schema import Output, T, shape_of
from ..errors import ConfigError
from ..events import Emit
from ..loop import Check, ChildTool, History, Journal, RunContext
from ..loop.children import may_wait
from ..loop.inputs import Attachments, Briefs
from ..loop.stream import Stream, blocking_stream
from ..tools import MCP, Tool
from ..tools.base import Approval
from .call import AgentCall
from .decisions import Approvals, Denials, Results, decisions
from .message import Message
from .prompt import render
from .queue import TurnQueue
from .records import SessionRecords
from .session import Session
from .settings import AgentSettings


class AgentMethods(AgentSettings):
    @classmethod
    def load(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """From Markdown with front matter. `overrides` are arguments of `Agent`, and beat the file's."""
        return cls._load(Path(path), overrides, ())[0]

    @classmethod
    def _load(cls, path: Path, overrides: dict[str, Any], above: tuple[Path, ...]) -> tuple[Self, str | None]:
        """The agent, and its file's description of it. `above` are the files that led to this one."""
        from .file import read_agent

        def child(file: Path, description: str | None) -> Tool:
            if file.resolve() in (chain := (*above, path.resolve())):
                raise ConfigError(f"{file.name} is among the agents that lead to it")
            shared: dict[str, Any] = {name: overrides[name] for name in ("store", "defaults") if name in overrides}
            agent, own = cls._load(file, shared, chain)
            return agent.as_tool(description=description or own or f"Hands a task to the agent {agent.name}.")

        settings = read_agent(path, overrides, child)
        description = settings.pop("description", None)
        agent = cls(**settings)
        agent.file = path.absolute()
        return agent, description

    async def run(
        self,
        prompt: str,
        *,
        session: str | None = None,
        scope: str | None = None,
        deps: Any = None,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        idempotency_key: str | None = None,
    ) -> Result[T]:
        """Send a message, and run tools until the model answers.

        With no `session` nothing is stored, unless the agent has memory or a call may have to wait: then an id is made
        up, and is the `session` of the result or the error. `briefs` add to the system prompt for this turn.
        """
        message = Message.of(prompt, on, attach, briefs, max_tokens, idempotency_key)
        return await AgentCall(self, session, scope, deps, output, check).send(message)

    def stream(
        self,
        prompt: str,
        *,
        session: str | None = None,
        scope: str | None = None,
        deps: Any = None,
        output: Output[T] = str,  # type: ignore[assignment]
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        check: Check[T] | None = None,
        idempotency_key: str | None = None,
    ) -> Stream[T]:
        """`run`, with events on the way: `async with agent.stream(...) as stream`."""

        async def work(emit: Emit) -> Result[T]:
            message = Message.of(prompt, on, attach, briefs, max_tokens, idempotency_key)
            return await AgentCall(self, session, scope, deps, output, check, emit).send(message)

        return Stream(work)

    async def submit(
        self,
        prompt: str,
        *,
        session: str | None = None,
        scope: str | None = None,
        output: Output[Any] = str,
        on: History | None = None,
        attach: Attachments | None = None,
        briefs: Briefs | None = None,
        max_tokens: int | None = None,
        idempotency_key: str | None = None,
    ) -> Session:
        """Store a message and run nothing. Any process can then `resume` the session."""
        message = Message.of(prompt, on, attach, briefs, max_tokens, idempotency_key)
        return await AgentCall(self, session, scope, None, output, None).submit(message)

    async def resume(
        self,
        session: str,
        *,
        scope: str | None = None,
        deps: Any = None,
        output: Output[T] = str,  # type: ignore[assignment]
        check: Check[T] | None = None,
        approve: Approvals = (),
        deny: Denials = (),
        results: Results | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> Result[T]:
        """Record any decisions, and finish the session's last turn. A turn that is done costs no new request."""
        decided = decisions(approve, deny, results, by, note)
        return await AgentCall(self, session, scope, deps, output, check).resume(decided)

    def resume_stream(
        self,
        session: str,
        *,
        scope: str | None = None,
        deps: Any = None,
        output: Output[T] = str,  # type: ignore[assignment]
        check: Check[T] | None = None,
        approve: Approvals = (),
        deny: Denials = (),
        results: Results | None = None,
        by: str | None = None,
        note: str | None = None,
    ) -> Stream[T]:
        """`resume`, with events on the way."""

        async def work(emit: Emit) -> Result[T]:
            return await AgentCall(self, session, scope, deps, output, check, emit).resume(
                decisions(approve, deny, results, by, note)
            )

        return Stream(work)

    def as_tool(
        self, *, description: str, name: str | None = None, output: Output[Any] = str, approval: Approval = False
    ) -> Tool:
        """This agent as another's tool. It shares that one's scope, `deps`, hooks, budget and approvals.

        It runs beside its neighbours if all its tools are `read_only`.
        """
        shape_of(output)

        async def work(parent: RunContext, tool: str, journal: Journal, prompt: str) -> Result[Any]:
            call = AgentCall(self, parent.session, parent.scope, parent.deps, output, None, parent=(parent, tool))
            return await call.delegated(journal, prompt)

        servers = [source for source in self.tools if isinstance(source, MCP)]
        has_unlisted = any(server.only is None or server.only - server.allow for server in servers)
        asks = has_unlisted or any(may_wait(tool, has_approver=False) for tool in self._toolbox)
        return ChildTool(
            self.name if name is None else name,
            description,
            work,
            owner=self,
            toolbox=self._toolbox,
            approval=approval,
            read_only=not servers and all(tool.read_only for tool in self._toolbox),
            waits=asks and self.approver is None,
        )

    async def system_prompt(self, *, scope: str | None = None) -> str:
        """What a new session in this scope would be given: identity, persona, `system` and the owner's facts."""
        return render(self.instructions(), (await self.memory.known(scope)).owner if self.remembers else ())

    async def _connected(self) -> AsyncIterator[AgentMethods]:
        """A copy of the agent whose MCP servers stay connected, and keep their state, until the block ends."""
        agent = copy.copy(self)
        async with self._toolbox.kept() as agent._toolbox:
            yield agent

    session = forwarded("records", SessionRecords.session)
    sessions = forwarded("records", SessionRecords.sessions)
    sessions_in_all_scopes = forwarded("records", SessionRecords.sessions_in_all_scopes)
    pending = forwarded("records", SessionRecords.pending)
    episode = forwarded("records", SessionRecords.episode)
    show = forwarded("records", SessionRecords.show)
    decide = forwarded("records", SessionRecords.decide)
    fork = forwarded("records", SessionRecords.fork)
    cancel = forwarded("records", SessionRecords.cancel)
    requeue = forwarded("queue", TurnQueue.requeue)
    recover = forwarded("queue", TurnQueue.recover)
    give_up = forwarded("queue", TurnQueue.give_up)
    turn_of = forwarded("records", SessionRecords.turn_of)
    progress = forwarded("records", SessionRecords.progress)
    erase = forwarded("records", SessionRecords.erase)

    connected = contextlib.asynccontextmanager(_connected)
    connected_sync = contextlib.contextmanager(blocking_iter(_connected))
    run_sync = blocking(run)
    stream_sync = blocking_stream(stream)
    submit_sync = blocking(submit)
    resume_sync = blocking(resume)
    resume_stream_sync = blocking_stream(resume_stream)
    system_prompt_sync = blocking(system_prompt)
    session_sync = blocking(session)
    sessions_sync = blocking(sessions)
    sessions_in_all_scopes_sync = blocking(sessions_in_all_scopes)
    pending_sync = blocking(pending)
    episode_sync = blocking(episode)
    show_sync = blocking(show)
    decide_sync = blocking(decide)
    fork_sync = blocking(fork)
    cancel_sync = blocking(cancel)
    requeue_sync = blocking(requeue)
    recover_sync = blocking(recover)
    give_up_sync = blocking(give_up)
    turn_of_sync = blocking(turn_of)
    progress_sync = blocking(progress)
    erase_sync = blocking(erase)

    def __repr__(self) -> str:
        return f"Agent({self.claude.model.id!r}, name={self.name!r})"
