"""`lobes sessions`."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from .._util.jsonio import Json
from ..agent import Agent, Session, agent_names_sync
from ..agent.memory import MAX_PAGE
from ..core.citations import stored_citation
from ..core.cost import Cost
from ..errors import NotFoundError
from . import agents, common
from .common import remark, say, say_json
from .outcome import say_waiting

_COLUMNS = ("session", "agent", "status", "turns", "cost", "updated", "title")


@click.group()
def sessions() -> None:
    """List, read, fork, export and erase agents' sessions. --agent is needed only where two agents share an id."""


@sessions.command("list")
@agents.on_stored
@click.option("--all-scopes", is_flag=True, help="Look in every scope.")
@click.option("--waiting", is_flag=True, help="Only those that wait for approval.")
@click.option("--limit", type=click.IntRange(min=1), default=50, metavar="N", help="Default: 50.")
def list_(
    agent: str | None, scope: str | None, store: str | None, as_json: bool, all_scopes: bool, waiting: bool, limit: int
) -> None:
    """List sessions, the latest to change first."""
    found = [it for keeper in agents.named(agent, store) for it in _latest(keeper, scope, all_scopes, waiting, limit)]
    found.sort(key=lambda session: session.updated, reverse=True)
    shown = found[:limit]
    if as_json:
        say_json([session.to_json() for session in shown])
    elif shown:
        rows = ([it.scope] * all_scopes + _row(it) for it in shown)
        common.say_table(["scope"] * all_scopes + list(_COLUMNS), rows, right=("turns", "cost"))
    else:
        remark("No sessions." if all_scopes else f"No sessions in scope {scope or ''!r}; --all-scopes looks in all.")
    if len(found) > limit:
        remark(f"There are more than these {limit:,}: raise --limit.")


@sessions.command()
@click.argument("session")
@agents.on_stored
def show(session: str, agent: str | None, scope: str | None, store: str | None, as_json: bool) -> None:
    """Print a session's messages, calls, decisions and costs. Thinking is left out."""
    keeper, found = agents.find(session, agent, scope, store)
    shown = keeper.show_sync(session, scope=scope)
    if as_json:
        return say_json(shown)
    lines = [f"{found.id} · {found.agent} · {found.status} · {found.model} · {found.cost}"]
    for turn in shown["history"]:
        lines += _turn(turn, found.agent)
    # Also into a pipe, which here is most often a pager.
    say(common.inert("\n".join([*lines, *([f"\nfailed: {found.error}"] if found.error else [])])))
    if found.pending:
        say_waiting(keeper, session, found.pending)
    return None


@sessions.command()
@click.argument("session")
@agents.on_stored
@click.option("--output", "-o", type=common.FILE, help="Write an owner-only file in place of stdout.")
@click.option("--messages", is_flag=True, help="Role and content objects, for other software.")
def export(
    session: str,
    agent: str | None,
    scope: str | None,
    store: str | None,
    as_json: bool,
    output: Path | None,
    messages: bool,
) -> None:
    """Print a session as a JSON episode without thinking, which `lobes ask --episode` and `Episode.loads` take."""
    keeper, _ = agents.find(session, agent, scope, store)
    episode = keeper.episode_sync(session, scope=scope).redacted()
    text = json.dumps(episode.to_messages(), ensure_ascii=False) if messages else episode.dumps()
    if output:
        common.write_private(output, text + "\n")
    else:
        say(text)


@sessions.command()
@click.argument("session")
@agents.on_stored
@click.option("--before-turn", type=click.IntRange(min=1), metavar="N", help="Keep only the turns before this one.")
@click.option("--to", metavar="SESSION", help="The new session's id. Default: a random one.")
def fork(
    session: str,
    agent: str | None,
    scope: str | None,
    store: str | None,
    as_json: bool,
    before_turn: int | None,
    to: str | None,
) -> None:
    """Begin a new session with this one's history, and print its id. No call runs again."""
    keeper, found = agents.find(session, agent, scope, store)
    made = keeper.fork_sync(session, before_turn=before_turn or found.turns + 1, to=to, scope=scope)
    say_json(made.to_json()) if as_json else say(made.id)


@sessions.command()
@click.argument("session", required=False)
@agents.on_stored
@click.option("--whole-scope", is_flag=True, help="In place of SESSION: all of --agent's sessions and memory there.")
def delete(
    session: str | None, agent: str | None, scope: str | None, store: str | None, as_json: bool, whole_scope: bool
) -> None:
    """Erase a session for good. The facts that it saved stay in memory."""
    if whole_scope == (session is not None) or (whole_scope and agent is None):
        raise click.UsageError("give a session, or --whole-scope with --agent")
    if session is None:
        (keeper,) = agents.named(agent, store)
        if keeper.name not in agent_names_sync(keeper.store):
            raise NotFoundError(f"this store has no agent named {keeper.name!r}")
        erased = keeper.erase_sync(scope=scope)
        remark(f"Erased the memory and the sessions ({erased:,}) of {keeper.name} in scope {scope!r}.")
    else:
        erased = agents.find(session, agent, scope, store)[0].erase_sync(session, scope=scope)
        remark(f"Erased session {session}.")
    if as_json:
        say_json({"erased": erased})


def _latest(agent: Agent, scope: str | None, all_scopes: bool, waiting: bool, limit: int) -> list[Session]:
    """More than `limit`, if there are that many."""
    found: list[Session] = []
    before, size = None, min(limit + 1, MAX_PAGE)
    while len(found) <= limit:
        if all_scopes or waiting:
            page = agent.sessions_in_all_scopes_sync("waiting" if waiting else None, limit=size, before=before)
        else:
            page = agent.sessions_sync(scope=scope, limit=size, before=before)
        found += [session for session in page if all_scopes or session.scope == scope]
        if len(page) < size:
            break
        before = page[-1].cursor
    return found


def _row(it: Session) -> list[str | None]:
    updated = f"{it.updated.astimezone():%Y-%m-%d %H:%M}"
    return [it.id, it.agent, it.status, f"{it.turns:,}", str(it.cost), updated, it.title]


def _turn(turn: Json, agent: str) -> Iterator[str]:
    yield "\n" + " · ".join(filter(None, (f"Turn {turn['number']}", turn["at"], str(Cost.from_json(turn["cost"])))))
    yield from _steps(turn, agent)
    cited = [stored_citation(it) for it in turn["citations"]]
    yield from common.numbered_sources(cited)[0]


def _steps(turn: Json, agent: str) -> Iterator[str]:
    yield from (_said("attached", name) for name in turn["attachments"])
    yield _said("user", turn["prompt"])
    for step in turn["steps"]:
        if step["type"] == "text":
            yield _said(agent, step["text"])
        elif step["type"] == "compaction":
            yield "(the history was summarised here)"
        else:
            yield _said("call", f"{step['name']} {json.dumps(step['args'], ensure_ascii=False)}")
            if decision := step["decision"]:
                verdict = "approved" if decision["approved"] else "denied"
                yield _said(verdict, f"by {decision['by']}" if decision["by"] else "on the spot")
                if decision["args"] is not None:
                    yield _said("changed to", json.dumps(decision["args"], ensure_ascii=False))
            if child := step["child"]:
                yield textwrap.indent("\n".join(_steps(child, step["name"])), "  | ", lambda _: True)
            yield _said(step["status"], step["result"] or "")
    if turn["answer"] is not None:
        yield _said(agent, turn["answer"])


def _said(who: str, text: str) -> str:
    """Later lines are indented, so that no text can pass for another speaker's."""
    return f"{who}: {textwrap.indent(text, '    ').lstrip()}".rstrip()
