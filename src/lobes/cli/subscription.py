"""An agent on a subscription: its sessions, memory and tools are its own, and Claude Code makes the requests."""

from typing import Any

from ..agent import Agent
from ..core.result import Result
from ..core.schema import Output
from ..loop import Check, Loop
from ..repl.answer import Answer
from ..repl.billing import account_for
from ..repl.claude_code import ClaudeCodeLoop
from ..repl.launch import Launch
from ..repl.process import find_binary


def subscribed(agent: Agent, token: str) -> Agent:
    """Fails now, before a message is stored, if Claude Code is not installed."""
    binary, account = find_binary(), account_for(agent.claude, "subscription", token)

    async def drive(loop: Loop[Any], output: Output[Any], check: Check[Any] | None) -> Result[Any]:
        launch = Launch(binary, loop.claude, account, None, (), loop.claude.cap(loop.options.max_tokens))
        goal = Answer(output, check)
        return await ClaudeCodeLoop(loop.run, launch, loop.journal, goal, loop.toolbox, loop.max_turns, None).answer()

    def hand_over(agent: Agent) -> None:
        agent.driver = drive
        for tool in agent.tools:
            if isinstance(child := getattr(tool, "owner", None), Agent):
                hand_over(child)

    hand_over(agent)
    return agent
