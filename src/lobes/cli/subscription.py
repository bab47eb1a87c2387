"""An agent on a subscription: its sessions, memory and tools are its own, and Claude Code makes the requests."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from ..agent import Agent
from ..agent.run import Message, Run
from ..cost import Charge
from ..files import Attachments
from ..jsonio import Json
from ..loop import Journal, Turn, Typed
from ..repl import run as claude_code
from ..repl.answer import Answer
from ..repl.billing import account_for
from ..repl.launch import Launch
from ..repl.process import find_binary
from ..result import Result
from ..schema import Output
from ..stream import Emit, Stream


@dataclass(repr=False, eq=False, kw_only=True)
class _Turn(Turn[Any]):
    answer: Answer[Any]
    launch: Launch
    agent: Agent

    async def run(self) -> Result[Any]:
        means = self.journal, self.answer, self.toolbox, self.context, self.approver
        return await claude_code.Run(self.launch, *means, self.max_turns, self.agent.budget, None, self.emit).run()


@dataclass(repr=False, eq=False, kw_only=True)
class _Run(Run[Any]):
    token: str

    def _turn(self, journal: Journal, goal: Typed[Any], kept: Json, charges: Sequence[Charge]) -> Turn[Any]:
        turn, account = (
            super()._turn(journal, goal, kept, charges),
            account_for(self.claude, "subscription", self.token),
        )
        launch = Launch(find_binary(), self.claude, account, None, (), self.claude.cap(turn.ask.max_tokens))
        usual = {field.name: getattr(turn, field.name) for field in fields(turn)}
        return _Turn(**usual, answer=Answer(self.output, self.check), launch=launch, agent=self.agent)


@dataclass(repr=False)
class Subscribed:
    agent: Agent
    token: str

    def stream(
        self,
        prompt: str,
        *,
        session: str | None = None,
        scope: str | None = None,
        output: Output[Any] = str,
        attach: Attachments | None = None,
    ) -> Stream[Any]:
        message = Message.of(prompt, None, attach, None, None, None)
        return Stream(lambda emit: self._run(session, scope, output, emit).send(message))

    def resume_stream(self, session: str, *, scope: str | None = None, output: Output[Any] = str) -> Stream[Any]:
        return Stream(lambda emit: self._run(session, scope, output, emit).resume([]))

    def _run(self, session: str | None, scope: str | None, output: Output[Any], emit: Emit) -> _Run:
        return _Run(self.agent, session, scope, None, output, None, emit, token=self.token)


def subscribed(agent: Agent, token: str) -> Subscribed:
    """Fails now, before a message is stored, if Claude Code is not installed."""
    find_binary()
    return Subscribed(agent, token)
