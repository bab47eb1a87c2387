"""Which agent and which session a command means, and the commands that carry a session on."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from ..agent import DEFAULT_AGENT_MODEL, Agent, Session, agent_names_sync
from ..errors import ConfigError, NotFoundError
from ..store import Store
from . import common
from .settings import claude_for, existing_store, settings, setup_token, store_for

DEFAULT_SCOPE = "local"
PLAIN_AGENT = "Claude"
"""The agent that runs when no file is given. Its name keeps it apart from a program's unnamed agent."""
AGENT_SUFFIXES = (".md", ".markdown")

scope_option = click.option(
    "--scope",
    default=DEFAULT_SCOPE,
    callback=lambda _context, _option, scope: scope or None,
    metavar="SCOPE",
    help=f"Whose sessions and memory. Default: {DEFAULT_SCOPE}; '' for none.",
)
agent_option = click.option("--agent", metavar="NAME|AGENT.md", help="An agent's name, or its file.")


def on_stored(command: Callable[..., None]) -> Callable[..., None]:
    """The options of a command that looks in the store."""
    return agent_option(scope_option(common.store_option(common.json_option(command))))


def load(
    file: Path | None, store: str | None, model: str | None = None, max_tokens: int | None = None, **overrides: Any
) -> Agent:
    """The agent in `file`, or a plain one with memory. Flags and the environment beat the file; the config does not."""
    found = settings(model=model, max_tokens=max_tokens)
    claude = claude_for(model, max_tokens, DEFAULT_AGENT_MODEL)
    chosen = {"model": claude.name, "max_tokens": claude.max_tokens}
    options: dict[str, Any] = {name: it for name, it in chosen.items() if name in found and not found[name].is_stored}
    options |= {"defaults": claude, "store": store_for(store)} | overrides
    if file is None:
        return Agent(name=PLAIN_AGENT, memory=True, **options)
    with contextlib.redirect_stdout(sys.stderr):  # Importing its tools may print.
        return Agent.load(file, **options)


def ready(agent: Agent) -> Agent:
    """On the subscription, if that is the credential. With none, this fails before a message is stored."""
    if token := setup_token():
        from .subscription import subscribed

        return subscribed(agent, token)
    agent.claude.route.transport()
    return agent


def load_to_continue(file: Path | None, store: str | None, model: str | None, max_tokens: int | None) -> Agent:
    """A turn ends on the model that began it, unless a flag names another."""
    if model:
        return load(file, store, model, max_tokens)
    agent = load(file, store, None, max_tokens)
    agent.switches_model = False
    return agent


def owner_of(session: Session, store: str | None, model: str | None, max_tokens: int | None) -> Agent:
    """The agent that last ran a session, ready to continue it."""
    agent = load_to_continue(Path(session.file) if session.file else None, store, model, max_tokens)
    if session.file and agent.name != session.agent:
        raise ConfigError(f"{session.file} now describes the agent {agent.name!r}, not {session.agent!r}")
    if agent.name != session.agent:
        raise ConfigError(f"session {session.id!r} was run by a program, and only that has its tools")
    return agent


def is_agent_file(text: str) -> bool:
    return text.lower().endswith(AGENT_SUFFIXES)


def named(agent: str | None, store: str | None, may_be_new: bool = False) -> list[Agent]:
    """The agent that `--agent` names, or else all in the store. They can be looked at, and not run."""
    opened = Store(store_for(store)) if may_be_new else existing_store(store)
    if agent is None:
        return [Agent(name=name, store=opened) for name in agent_names_sync(opened)]
    return [load(Path(agent), store) if is_agent_file(agent) else Agent(name=agent, store=opened)]


def find(session: str, agent: str | None, scope: str | None, store: str | None) -> tuple[Agent, Session]:
    """The session with this id, if only one of the agents has it."""
    found = list(_having(session, named(agent, store), scope))
    if len(found) > 1:
        names = ", ".join(repr(owner.name) for owner, _ in found)
        raise ConfigError(f"the agents {names} each have a session {session!r}: choose one with --agent")
    if not found:
        whose = f"{agent} has" if agent else "there is"
        where = f"in scope {scope!r}" if scope else "without a scope"
        hint = "`lobes sessions list --all-scopes` shows the others, and --scope picks one"
        raise NotFoundError(f"{whose} no session {session!r} {where}; {hint}")
    return found[0]


def refuse_anothers(agent: Agent, session: str | None, scope: str | None) -> None:
    """With the agent's file left out by mistake, a message would begin a second session of that id."""
    if agent.file is None and session is not None:
        everyone = (Agent(name=name, store=agent.store) for name in agent_names_sync(agent.store))
        owners = {found.agent: found.file for _, found in _having(session, everyone, scope)}
        if owners and agent.name not in owners:
            name, file = owners.popitem()
            remedy = f"name its file, {file}, or choose another id" if file else "choose another id"
            raise ConfigError(f"session {session!r} belongs to the agent {name!r}: {remedy}")


def _having(session: str, candidates: Iterable[Agent], scope: str | None) -> Iterator[tuple[Agent, Session]]:
    for candidate in candidates:
        with contextlib.suppress(NotFoundError):
            yield candidate, candidate.session_sync(session, scope=scope)


def command_line(command: str, *arguments: str, **options: object) -> str:
    """For a person to paste. It repeats the running command's --scope, --store, --schema and --max-tokens."""
    given = click.get_current_context().params
    if (scope := given.get("scope", DEFAULT_SCOPE)) != DEFAULT_SCOPE:
        options["scope"] = scope or ""
    if store := given.get("store"):
        opened = Store(store)
        # Any other URL may hold a password.
        options["store"] = opened.name if opened.path or opened.name == store else "YOUR_STORE_URL"
    if schema := given.get("schema"):
        options["schema"] = os.path.abspath(schema) if os.path.exists(schema) else schema
    if max_tokens := given.get("max_tokens"):
        options["max-tokens"] = max_tokens
    flags = []
    for name, value in options.items():
        flags += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    dashed = any(argument.startswith("-") for argument in arguments)
    return f"lobes {command} " + shlex.join([*flags, "--", *arguments] if dashed else [*arguments, *flags])
