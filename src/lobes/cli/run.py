"""`lobes run`."""

import contextlib
import copy
import os
import re
import sys
from pathlib import Path
from typing import Any

import click

from ..agent import Agent
from ..loop.recording import remembered
from ..wire import Claude
from . import agents, common
from .outcome import finish
from .screen import Screen
from .settings import setup_token

session_option = click.option("--session", "-s", metavar="ID", help="Continue this session, or begin it.")


@click.command()
@click.argument("words", nargs=-1, metavar="[AGENT.md] [PROMPT]")
@session_option
@click.option("--resume", is_flag=True, help="Send nothing new: finish the session's turn after a crash or a failure.")
@agents.scope_option
@common.model_option
@common.effort_option
@common.schema_option
@common.attach_option
@common.cite_option
@common.save_option
@common.max_tokens_option
@common.store_option
@common.json_option
def run(
    words: tuple[str, ...],
    session: str | None,
    resume: bool,
    scope: str | None,
    model: str | None,
    effort: str | None,
    schema: str | None,
    attach: tuple[Path, ...],
    cite: bool,
    save: Path | None,
    max_tokens: int | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Send an agent one message, and run its tools until it answers. Piped input goes before PROMPT.

    If a call needs approval, the session waits: the exit code is 3, and the command to approve it is printed.
    """
    file, prompt = _file_and_prompt(words)
    output = common.read_schema(schema)
    screen = Screen(live=not as_json and schema is None)
    if resume:
        if session is None or prompt is not None or attach:
            raise click.UsageError("--resume takes --session, and no prompt or attachment")
        agent = _resumable(file, session, scope, store, model, max_tokens)
        screen = Screen(live=screen.live and not agent.session_sync(session, scope=scope).typed)
        agent = _ready(agent, screen, effort)
        return finish(agent, screen, agent.resume_stream(session, scope=scope, output=output), session)
    text = common.read_prompt(prompt)
    if not text and not attach:
        raise click.UsageError("give a prompt, or pipe one in")
    agent = agents.load(file, store, model, max_tokens)
    agents.refuse_anothers(agent, session, scope)
    files = common.attachments(attach, cite)
    stream = _ready(agent, screen, effort).stream(text, session=session, scope=scope, output=output, attach=files)
    store_of_notes = agent.store if session is None else None
    with remembered(store_of_notes, f"lobes run {agent.name}") if store_of_notes else contextlib.nullcontext():
        return finish(agent, screen, stream, session)


def _ready(agent: Agent, screen: Screen, effort: Any) -> Agent:
    """Parking a call on a subscription stops Claude Code, so a person who is at the keyboard is asked on the spot."""
    if setup_token() and sys.stdin is not None and sys.stdin.isatty():
        agent.approver = screen.approver
    if effort:  # It beats the file's, and is refused if the model has no such level.
        agent.claude = copy.copy(agent.claude)
        agent.claude.effort = Claude(agent.claude.name, effort=effort).effort
    return agents.ready(agent)


def _resumable(
    file: Path | None, session: str, scope: str | None, store: str | None, model: str | None, max_tokens: int | None
) -> Agent:
    if file is not None:
        return agents.load_to_continue(file, store, model, max_tokens)
    return agents.owner_of(agents.find(session, None, scope, store)[1], store, model, max_tokens)


def _file_and_prompt(words: tuple[str, ...]) -> tuple[Path | None, str | None]:
    if not words:
        return None, None
    first, *rest = words
    if len(rest) > 1 or (rest and not agents.is_agent_file(first)):
        raise click.UsageError("put the prompt in quotes; before it can come one agent file, whose name ends in .md")
    if rest or (agents.is_agent_file(first) and re.fullmatch(r"\S+|(\.{0,2}/|\w:\\).*", first)):
        return Path(first), rest[0] if rest else None
    if agents.is_agent_file(first) and os.path.exists(first):
        raise click.UsageError(f"{first!r} could be a prompt or an agent file: for the file, put ./ before it")
    return None, first
