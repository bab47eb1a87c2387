"""How `run`, `approve` and `deny` end: with an answer, or with the command that carries the session on."""

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from .._util.jsonio import Json
from ..agent import Agent
from ..errors import ApprovalRequired, ConfigError, LobesError
from ..events import ToolCall
from ..loop.stream import Stream
from . import common
from .agents import command_line
from .main import WAITING
from .screen import Screen, spelled_out


def finish(agent: Agent, screen: Screen, stream: Stream[Any], session: str | None) -> None:
    """Follow a turn to its end, as the running command's --scope, --schema and --json say."""
    given = click.get_current_context().params
    try:
        result = screen.follow(stream, agent)
    except ApprovalRequired as wait:
        if wait.usage.requests:
            common.remark(f"{wait.cost} so far", dim=True)
        park(agent, str(wait.session), wait.calls, {"usage": wait.usage.to_json(), "cost": wait.cost.to_json()})
    except (LobesError, KeyboardInterrupt) as error:
        session = getattr(error, "session", None) or session
        if session and not isinstance(error, ConfigError):
            _offer_to_resume(agent, session, given["scope"])
        raise
    if given["as_json"]:
        common.say_json({"status": "done"} | result.to_json())
    typed = given["schema"] is not None and not given["as_json"]
    common.say_result(result, False, typed=typed, shown=screen.shown or given["as_json"], save=given.get("save"))
    if result.session and result.session != session:
        common.remark(f"session {result.session}", dim=True)


def park(agent: Agent, session: str, calls: Sequence[ToolCall], more: Json) -> NoReturn:
    context = click.get_current_context()
    commands = say_waiting(agent, session, calls)
    if context.params["as_json"]:
        pending = [call.to_json() for call in calls]
        common.say_json({"status": "waiting", "session": session, "pending": pending} | commands | more)
    context.exit(WAITING)


def say_waiting(agent: Agent, session: str, calls: Sequence[ToolCall]) -> dict[str, str]:
    """Show the calls, and the commands that decide them, which are also returned."""
    asking, external = ([call.id for call in calls if call.external == it] for it in (False, True))
    named = {"approve": asking, "answer": external[:1], "deny": asking + external}
    commands = {verb: command_line(verb, session, *ids, agent=agent.name) for verb, ids in named.items() if ids}
    if external:
        commands["answer"] += " --result TEXT"
    common.remark(f"Session {session} waits for {'approval' if asking else 'the result'} of:")
    for call in calls:
        common.remark(f"{call.id}: {spelled_out(call)}")
    common.remark("Run one of:\n  " + "\n  ".join(commands.values()))
    return commands


def resume_command(agent: Agent, session: str) -> str:
    return command_line("run", *([str(agent.file)] if agent.file else []), session=session, resume=True)


def _offer_to_resume(agent: Agent, session: str, scope: str | None) -> None:
    with contextlib.suppress(LobesError):
        if agent.session_sync(session, scope=scope).status in ("failed", "stopped"):
            offer = f"To go on from there: {resume_command(agent, session)}"
            click.get_current_context().find_root().call_on_close(lambda: common.remark(offer))  # After the error.
