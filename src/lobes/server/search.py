"""The route that finds sessions, and the task that keeps its index up to date."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from .._util.jsonio import Json
from ..agent import Session
from ..agent.records import position_of
from ..agent.session import read_session
from ..store import Tx, search, sessions
from ..workers.roster import Roster
from . import models
from .problems import logger
from .routing import PAGE, Cursor, Limit, page

INDEX_WAIT_SECONDS = 1
MAX_QUERY_CHARS = 500

Words = Annotated[str, Query(max_length=MAX_QUERY_CHARS, description="Words that must all be found.")]


class Found(models.Page[models.Session]):
    complete: bool = Field(description="False while sessions are still being indexed, so that some may be missing.")


class Indexer:
    """Brings the search index up to date, in one task at a time."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._task: asyncio.Task[bool] | None = None

    def start(self) -> asyncio.Task[bool]:
        """The task's result says whether it got to the end."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._catch_up())
        return self._task

    async def is_current(self) -> bool:
        """Whether the index catches up within a moment. If not, it goes on doing so."""
        done, _ = await asyncio.wait([self.start()], timeout=INDEX_WAIT_SECONDS)
        return any(task.result() for task in done)

    async def _catch_up(self) -> bool:
        try:
            for agent in self._roster.agents:
                await search.catch_up(self._roster.store, agent)
        except Exception as error:
            logger.error("cannot index sessions for search: %r", error)
            return False
        return True


def search_routes(api: APIRouter, roster: Roster, indexer: Indexer) -> None:
    @api.get("/search", response_model=Found)
    async def search_sessions(
        search: Words = "",
        agent: str | None = None,
        status: Literal["waiting", "failed", "done"] | None = None,
        limit: Limit = PAGE,
        cursor: Cursor = None,
    ) -> Json:
        """The sessions of all scopes whose id, scope and messages hold these words, the latest to change first."""
        agents = list(roster.agents) if agent is None else [roster.agent(agent).name]
        complete = not search.strip() or await indexer.is_current()
        return await find_sessions(roster, agents, status, search, limit, cursor) | {"complete": complete}


async def find_sessions(
    roster: Roster, agents: list[str], status: str | None, words: str, limit: int, cursor: str | None
) -> Json:
    """A page of the sessions that have this status and these words. Without either, any will do."""
    statuses, span = (status,) if status else sessions.STATUSES, (position_of(cursor), limit + 1)

    def heads(tx: Tx, agent: str) -> list[sessions.Head]:
        if words.strip():
            return search.find(tx, agent, statuses, words, *span)
        return sessions.with_status(tx, agent, statuses, *span)

    def work(tx: Tx) -> list[Session]:
        found = [(agent, head) for agent in agents for head in heads(tx, agent)]
        found.sort(key=lambda it: (it[1].updated, it[1].id), reverse=True)
        return [read_session(tx, *it) for it in found[: limit + 1]]

    return page(await roster.store.read(work), limit, Session.to_json, lambda it: it.cursor)
