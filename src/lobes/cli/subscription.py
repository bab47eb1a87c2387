"""An agent on a subscription: its sessions, memory and tools are its own, and Claude Code makes the requests."""

from typing import Any

from ..agent import Agent
from ..core.result import Result
from ..core.schema import Output
from ..loop import Check, Turn
from ..repl.answer import Answer
from ..repl.billing import account_for
from ..repl.launch import Launch
from ..repl.process import find_binary
from ..repl.run import Run


def subscribed(agent: Agent, token: str) -> Agent:
    """Fails now, before a message is stored, if Claude Code is not installed."""
    binary, account = find_binary(), account_for(agent.claude, "subscription", token)

    async def drive(turn: Turn[Any], output: Output[Any], check: Check[Any] | None) -> Result[Any]:
        launch = Launch(binary, turn.claude, account, None, (), turn.claude.cap(turn.ask.max_tokens))
        means = turn.journal, Answer(output, check), turn.toolbox, turn.context, turn.approver
        return await Run(launch, *means, turn.max_turns, agent.budget, None, turn.emit).run()

    agent.driver = drive
    return agent
