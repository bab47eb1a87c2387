"""The routes that the console's inbox reads."""

from fastapi import APIRouter

from .._util.jsonio import Json
from ..workers.roster import Roster
from .agents import in_all_scopes
from .panel_models import Inbox
from .panels import queue_of
from .routing import PAGE, Limit


def inbox_routes(api: APIRouter, roster: Roster) -> None:
    @api.get("/inbox", response_model=Inbox)
    async def get_inbox(limit: Limit = PAGE) -> Json:
        """All that waits for a person."""
        approvals = await in_all_scopes(roster.agents.values(), "waiting", limit, None)
        return {"approvals": approvals, "queues": [await queue_of(it, limit, None) for it in roster.panels.values()]}
