"""`lobes approve`, `lobes deny` and `lobes answer`."""

import contextlib
from collections.abc import Callable
from typing import Any

import click

from .._util.jsonio import decode
from ..agent import Agent, Session
from ..errors import ConfigError, ToolError
from . import agents, common
from .outcome import finish, park, say_waiting
from .screen import Screen


def _deciding(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        agents.on_stored,
        common.max_tokens_option,
        common.schema_option,
        click.option("--record-only", is_flag=True, help="Leave the session for a server or a program to continue."),
        click.option("--by", metavar="NAME", help="Who decides. Default: your user name."),
        click.option("--all", "every", is_flag=True, help="Every call that waits now."),
        click.argument("calls", nargs=-1, metavar="[CALL]..."),
        click.argument("session"),
    ):
        command = option(command)
    return command


@click.command()
@_deciding
@click.option("--args", metavar="JSON", help="Arguments to change in the one call, such as '{\"cents\": 4000}'.")
@click.option("--note", metavar="TEXT", help="Kept with the approval. The model is not told.")
def approve(args: str | None, note: str | None, **options: Any) -> None:
    """Approve calls that wait in SESSION, and continue it if its agent's file can be loaded."""
    try:
        changes = None if args is None else decode(args)
    except ValueError as error:
        raise click.UsageError(f"--args is not JSON: {error}") from None
    if args is not None and not isinstance(changes, dict):
        raise click.UsageError("--args is a JSON object, with the arguments to change")
    _decide(lambda ids: {"approve": {_only(ids, "--args"): changes} if changes else ids, "note": note}, **options)


@click.command()
@_deciding
@click.option("--result", metavar="TEXT", help="What the model is told. Default: what is piped in.")
@click.option("--error", "is_error", is_flag=True, help="Tell the model that the call failed, for that reason.")
def answer(result: str | None, is_error: bool, **options: Any) -> None:
    """Give the result of an external call that waits in SESSION, and continue it as `approve` does."""
    if result is None and not (result := common.read_prompt(None)):
        raise click.UsageError("give --result, or pipe the result in")
    _decide(lambda ids: {"results": {_only(ids, "a result"): ToolError(result) if is_error else result}}, **options)


@click.command()
@_deciding
@click.option("--reason", metavar="TEXT", help="What the model is told.")
def deny(reason: str | None, **options: Any) -> None:
    """Deny calls that wait in SESSION, and continue it if its agent's file can be loaded."""
    _decide(lambda ids: {"deny": dict.fromkeys(ids, reason)}, **options)


def _only(ids: list[str], what: str) -> str:
    if len(ids) != 1:
        raise click.UsageError(f"{what} is for one call, and not {len(ids)}: name it")
    return ids[0]


def _decide(
    decision: Callable[[list[str]], dict[str, Any]],
    session: str,
    calls: tuple[str, ...],
    every: bool,
    by: str | None,
    record_only: bool,
    schema: str | None,
    max_tokens: int | None,
    agent: str | None,
    scope: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    if calls and every:
        raise click.UsageError("name the calls or give --all, not both")
    output = common.read_schema(schema)
    keeper, found = agents.find(session, agent, scope, store)
    if not calls and not found.pending:
        raise ConfigError(f"no call waits in session {session!r}, which is {found.status}")
    if not calls and not every:
        say_waiting(keeper, session, found.pending)
        raise ConfigError("name the calls, or give --all")
    waiting = [call.id for call in found.pending]
    ids = list(calls) or waiting
    decided, judge = decision(ids), keeper
    if isinstance(decided.get("approve"), dict):  # Only the agent that has the tool can validate changed arguments.
        with contextlib.suppress(ConfigError):
            judge = agents.owner_of(found, store, None, None)
    found = judge.decide_sync(session, scope=scope, by=by or common.user_name(), **decided)
    news = not set(ids).isdisjoint(waiting)
    common.remark("Recorded." if news else "That was already decided.")
    # A repeat must not set off a later turn.
    if news and not record_only and (runner := _runner(keeper, found, store, max_tokens)):
        screen = Screen(live=not as_json and schema is None and not found.typed)
        return finish(runner, screen, runner.resume_stream(session, scope=scope, output=output), session)
    if found.pending:
        park(keeper, session, found.pending, {})
    if as_json:
        common.say_json({"status": found.status, "session": session})
    if found.status == "queued" and found.file:
        common.remark(f"To continue: {agents.command_line('run', found.file, session=session, resume=True)}")
    return None


def _runner(keeper: Agent, session: Session, store: str | None, max_tokens: int | None) -> Agent | None:
    try:
        if keeper.file:
            return agents.ready(agents.load_to_continue(keeper.file, store, None, max_tokens))
        return agents.ready(agents.owner_of(session, store, None, max_tokens))
    except ConfigError as error:
        common.remark(f"Not continued here: {error}")
        return None
