"""`lobes chat`."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from ..agent import Agent, Session
from ..core.cost import NO_COST, Cost
from ..errors import LobesError, NotFoundError
from ..loop.stream import Stream
from . import agents, common
from .common import remark
from .main import FAILED
from .run import session_option
from .screen import Screen, read_line

HELP = """\
/resume  finish a turn that failed, was interrupted or waits for approval
/new     begin another session
/exit    leave, as Ctrl-D does
Ctrl-C ends the turn, and not the chat."""


@click.command()
@click.argument("file", required=False, type=common.FILE, metavar="[AGENT.md]")
@session_option
@agents.scope_option
@common.model_option
@common.max_tokens_option
@common.store_option
def chat(
    file: Path | None,
    session: str | None,
    scope: str | None,
    model: str | None,
    max_tokens: int | None,
    store: str | None,
) -> None:
    """Talk with an agent, and approve its calls as they come. Ctrl-C ends the turn; Ctrl-D or /exit ends the chat."""
    screen = Screen(live=True)
    agent = agents.ready(agents.load(file, store, model, max_tokens, approver=screen.approver))
    with agent.connected_sync() as connected:
        _converse(_Chat(connected, screen, scope), session)


def _converse(talk: "_Chat", session: str | None) -> None:
    at_keyboard = sys.stdin is not None and sys.stdin.isatty()
    if at_keyboard and sys.stdout.isatty():
        _edit_lines()
    talk.open(session)
    while True:
        try:
            if (line := read_line("> ")) is None or line.strip() in ("/exit", "/quit"):
                break
            talk.take(line)
        except KeyboardInterrupt:
            if not at_keyboard:
                raise
            remark("\nCtrl-D or /exit leaves.", dim=True)
    talk.close()
    if talk.failed and not at_keyboard:  # A script has only the exit code to go by.
        click.get_current_context().exit(FAILED)


class _Chat:
    def __init__(self, agent: Agent, screen: Screen, scope: str | None) -> None:
        self.failed = False
        self._agent, self._screen, self._scope = agent, screen, scope

    def open(self, session: str | None) -> None:
        agents.refuse_anothers(self._agent, session, self._scope)
        self._session = os.urandom(4).hex() if session is None else session
        stored = self._stored()
        so_far = f" · turn {stored.turns + 1:,} · {stored.cost} so far" if stored else ""
        remark(f"{self._agent.name} · session {self._session}{so_far} · /help", dim=True)
        if stored and stored.status not in ("done", "cancelled", "running"):
            remark(f"Its last turn is unfinished ({stored.status}): /resume goes on with it.")

    def close(self) -> None:
        if self._stored():
            file = [str(self._agent.file)] if self._agent.file else []
            remark(f"To come back: {agents.command_line('chat', *file, session=self._session)}", dim=True)

    def take(self, line: str) -> None:
        match line.strip():
            case "":
                pass
            case "/new":
                self.close()
                self.open(None)
            case "/resume":
                self._turn(self._agent.resume_stream(self._session, scope=self._scope))
            case command if re.fullmatch(r"/[a-z?]+", command):
                remark(HELP if command in ("/help", "/?") else f"There is no {command}.\n{HELP}")
            case _:
                self._turn(self._agent.stream(line, session=self._session, scope=self._scope))

    def _turn(self, stream: Stream[Any]) -> None:
        try:
            result = self._screen.follow(stream, self._agent)
        except KeyboardInterrupt:
            self._end_turn()
            if not sys.stdin.isatty():
                raise
            remark("\nStopped.")
            self._bill(None)
        except LobesError as error:
            self.failed = True
            remark(f"lobes: {error}")
            if (stored := self._stored()) and stored.status == "failed":
                remark("/resume tries that turn again.", dim=True)
            self._bill(error.cost)
        else:
            if not self._screen.shown:
                common.say(result.output)
            for notice in result.notices:
                remark(f"note: {notice}")
            self._bill(result.cost, result.model)

    def _end_turn(self) -> None:
        """So that the next message does not pick up this one's calls."""
        if (stored := self._stored()) and stored.status in ("stopped", "waiting"):
            self._agent.cancel_sync(self._session, scope=self._scope)

    def _bill(self, cost: Cost | None, model: str | None = None) -> None:
        """The total is the store's, which also has what stopped turns cost."""
        total = stored.cost if (stored := self._stored()) else NO_COST
        remark(" · ".join(str(part) for part in (cost, f"{total} in this session", model) if part), dim=True)

    def _stored(self) -> Session | None:
        try:
            return self._agent.session_sync(self._session, scope=self._scope)
        except NotFoundError:
            return None


def _edit_lines() -> None:
    """History and editing keys, and a pasted passage as one message."""
    with contextlib.suppress(ImportError):
        import readline

        readline.parse_and_bind("set enable-bracketed-paste on")
