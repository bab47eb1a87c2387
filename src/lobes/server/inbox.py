"""The routes that the console's inbox reads."""

import hashlib

from fastapi import APIRouter
from pydantic import BaseModel, Field

from .._util.jsonio import Json, decode, encode
from ..store import Tx, panels, sessions
from ..workers.roster import Roster
from .agents import in_all_scopes
from .markdown import markdown_routes
from .models import Page
from .panel_models import Inbox
from .panels import queue_of
from .routing import MAX_PAGE, PAGE, Cursor, Limit
from .search import Indexer, find_sessions, search_routes

VALUE_CHARS, PREVIEW_CHARS = 40, 200


class Counts(BaseModel):
    version: str = Field(description="Different whenever the inbox is, so only then need its lists be read again.")
    calls: int
    failures: int
    items: dict[str, int] = Field(description="By panel.")
    more: list[str] = Field(description=f"Which of `calls` and `failures` were counted only to {MAX_PAGE} sessions.")


class CallRow(BaseModel):
    """What a list shows of a call that waits."""

    agent: str
    scope: str | None
    session: str
    turn: int
    id: str
    name: str
    preview: str = Field(description="The start of its arguments.")
    external: bool
    at: str


def inbox_routes(api: APIRouter, roster: Roster) -> None:
    indexer = Indexer(roster)
    search_routes(api, roster, indexer)
    markdown_routes(api)

    @api.get("/inbox", response_model=Inbox)
    async def get_inbox(limit: Limit = PAGE) -> Json:
        """The calls and items that wait for a person, each whole."""
        approvals = await in_all_scopes(roster.agents.values(), "waiting", limit, None)
        return {"approvals": approvals, "queues": [await queue_of(it, limit, None) for it in roster.panels.values()]}

    @api.get("/inbox/counts")
    async def count_inbox() -> Counts:
        """How much waits for a person. It is cheap to poll."""
        indexer.start()  # A console is open, so a search may follow.
        items = {name: (await panel.report()).total.waiting for name, panel in roster.panels.items()}
        return await roster.store.read(lambda tx: _counts(tx, roster, items))

    @api.get("/inbox/calls", response_model=Page[CallRow])
    async def list_calls(limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """A row for each call that waits. `limit` counts sessions."""
        found = await find_sessions(roster, list(roster.agents), "waiting", "", limit, cursor)
        return found | {"data": [_row(session, call) for session in found["data"] for call in session["pending"]]}


def _counts(tx: Tx, roster: Roster, items: dict[str, int]) -> Counts:
    def heads(status: str) -> list[list[sessions.Head]]:
        return [sessions.with_status(tx, agent, [status], sessions.NEWEST, MAX_PAGE) for agent in roster.agents]

    found = {"calls": heads("waiting"), "failures": heads("failed")}
    state = [found, items, [panels.mark(tx, name) for name in roster.panels]]
    return Counts(
        version=hashlib.sha256(repr(state).encode()).hexdigest()[:16],
        calls=sum(len(decode(head.about)["pending"]) for some in found["calls"] for head in some),
        failures=sum(map(len, found["failures"])),
        items=items,
        more=[name for name, each in found.items() if MAX_PAGE in map(len, each)],
    )


def _row(session: Json, call: Json) -> CallRow:
    pairs = (f"{name}: {_clipped(encode(value).decode(), VALUE_CHARS)}" for name, value in call["args"].items())
    return CallRow(
        agent=session["agent"],
        scope=session["scope"],
        session=session["id"],
        turn=session["turns"],
        id=call["id"],
        name=call["name"],
        preview=_clipped(", ".join(pairs), PREVIEW_CHARS),
        external=call.get("external", False),
        at=session["updated"],
    )


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
