"""The route by which a person decides the one call that they are looking at, with a note."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import Field

from .._util.jsonio import Json, clean
from ..agent.decisions import decisions
from ..agent.journal import holding
from ..core.log import Entry
from ..errors import ConflictError
from ..workers.roster import Roster
from .agents import SESSION
from .approvals import one_at_a_time
from .identity import Caller, Scope
from .models import Body, Session


class CallChoice(Body):
    choice: Literal["approve", "deny", "answer"] = Field(description="`answer` gives an external call its result.")
    text: str = Field("", description="A note on the approval, the reason for the denial, or the result.")
    args: dict[str, Any] | None = Field(None, description="With `approve`, the arguments to change.")
    by: str | None = Field(None, description="A person's token gives their own name instead.")
    if_cursor: str = Field(description="The session's `cursor` as it was read. If it has changed, 409.")


def call_routes(api: APIRouter, roster: Roster) -> None:
    @api.post(SESSION + "/calls/{call:quoted}/decision", response_model=Session)
    async def decide_call(
        name: str, id: str, call: str, chosen: CallChoice, caller: Caller, scope: Scope = None
    ) -> Json:
        """Record one decision. Once no call waits the turn is queued, and `resume` begins it without delay."""
        agent, entry = roster.agent(name), _entry(call, chosen, caller.by(chosen.by))
        records = agent.records
        async with one_at_a_time(agent, id, scope):
            if (await agent.session(id, scope=scope)).cursor != chosen.if_cursor:
                raise ConflictError("the session has changed since it was read, so nothing was decided")
            async with holding(records.store, records.key(id, scope)) as journal:
                if not (fresh := await records.news(journal, [entry], records._toolbox)):
                    raise ConflictError("the call was already decided")
                await journal.close("queued", *fresh)
        return (await agent.session(id, scope=scope)).to_json()


def _entry(call: str, chosen: CallChoice, by: str | None) -> Entry:
    if chosen.choice == "answer":
        return decisions((), (), {call: chosen.text}, by)[0]
    if chosen.choice == "deny":
        return decisions((), {call: chosen.text or None}, None, by)[0]
    approval = decisions({call: chosen.args}, (), None, by)[0]
    return Entry("decision", **approval.data | {"reason": clean(chosen.text) or None})
