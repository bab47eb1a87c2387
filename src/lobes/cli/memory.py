"""`lobes memory`."""

import click

from ..agent import Agent, Fact, agent_names_sync
from ..agent.memory import MAX_PAGE
from . import agents, common
from .common import remark, say_json


@click.group()
def memory() -> None:
    """List, add and delete what an agent remembers. Without --agent, it is the agent that runs without a file."""


@memory.command("list")
@click.argument("query", required=False)
@agents.on_stored
def list_(query: str | None, agent: str | None, scope: str, store: str | None, as_json: bool) -> None:
    """List the facts, newest first, or those that best match QUERY."""
    keeper = _keeper(agent, store)
    facts: list[Fact] = []
    while page := keeper.memory.list_sync(scope=scope, query=query, before=facts[-1].id if facts else None):
        facts += page
        if query is not None or len(page) < MAX_PAGE:
            break
    if as_json:
        say_json([fact.to_json() for fact in facts])
    elif facts:
        rows = ((it.id, it.author, f"{it.created.astimezone():%Y-%m-%d}", it.text) for it in facts)
        common.say_table(("id", "author", "added", "fact"), rows, right=["id"])
    else:
        others = ", ".join(name for name in agent_names_sync(keeper.store) if name != keeper.name)
        remark(f"{keeper.name} has no {'such ' if query else ''}facts in scope {scope!r}.")
        if others:
            remark(f"--agent chooses another: {others}")


@memory.command()
@click.argument("text", required=False)
@agents.on_stored
def add(text: str | None, agent: str | None, scope: str, store: str | None, as_json: bool) -> None:
    """Add a fact, from TEXT or else from piped input. It goes in the system prompt, so you must trust it."""
    keeper = _keeper(agent, store, may_be_new=True)
    unseen = agent and not keeper.file and keeper.name not in agent_names_sync(keeper.store)
    fact = keeper.memory.add_sync(common.read_prompt(None) if text is None else text, scope=scope)
    if as_json:
        say_json(fact.to_json())
    remark(f"{keeper.name} has it as fact {fact.id} in scope {scope!r}.")
    if unseen:
        remark(f"note: this store had not heard of an agent named {keeper.name!r}")
    if keeper.file and not keeper.remembers:
        remark(f"note: it is unused until {keeper.file} says `memory: true`")


@memory.command()
@click.argument("id", type=click.IntRange(min=1))
@agents.on_stored
def delete(id: int, agent: str | None, scope: str, store: str | None, as_json: bool) -> None:
    """Delete a fact for good, and print the sessions that saw it, whose logs still hold it."""
    keeper = _keeper(agent, store)
    saw = keeper.memory.delete_sync(id, scope=scope)
    remark(f"Deleted fact {id}. " + ("These sessions saw it, and still hold it:" if saw else "No session saw it."))
    if as_json:
        say_json({"deleted": id, "sessions": saw})
    elif saw:
        common.say("\n".join(saw))
    if saw:
        remark(f"To erase one: {agents.command_line('sessions delete', saw[0], agent=keeper.name)}")


def _keeper(agent: str | None, store: str | None, may_be_new: bool = False) -> Agent:
    return agents.named(agents.PLAIN_AGENT if agent is None else agent, store, may_be_new)[0]
