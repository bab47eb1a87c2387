"""Deciding calls, so that a decision is about what its maker saw, and each of two makers is told the truth."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable

from ..agent import Agent, Session
from ..core.turns import CallDecision, Turn
from ..errors import ConflictError, SessionBusyError
from ..store import Claim
from .models import Approvals

PAUSES = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


@contextlib.asynccontextmanager
async def one_at_a_time(agent: Agent, session: str, scope: str | None, doing: str = "decisions") -> AsyncIterator[None]:
    """Keep out other requests that are doing the same in this session, on any server."""
    store, key = agent.records.store, agent.records.key(session, scope)
    async with Claim(store, doing, *key, what=f"session {session!r}") as claim:
        for pause in PAUSES:
            with contextlib.suppress(SessionBusyError):
                await store.write(claim.take)
                break
            await asyncio.sleep(pause)
        else:
            raise SessionBusyError("another request is changing this session: try again")
        yield


async def is_voided(agent: Agent, session: Session, decided: Approvals) -> bool:
    """Whether one of these calls was approved and waits again, as after a deploy. No retry may approve it anew."""
    if not (waiting := {call.id for call in session.pending if not call.external}.intersection(decided.approve)):
        return False
    _, turn = await agent.records.turn(session.id, session.turns, scope=session.scope)
    return any(entry.kind == "decision" and entry.data["id"] in waiting for entry in turn.entries)


def stands(turn: Turn, decided: Approvals, by: str | None) -> bool:
    """Whether the log holds these very decisions."""
    found = _decisions(turn)
    wanted = dict.fromkeys([*decided.approve, *decided.results], (True, by)) | dict.fromkeys(decided.deny, (False, by))
    return all(id in found and (found[id].approved, found[id].by) == it for id, it in wanted.items())


def stale(turn: Turn, ids: Iterable[str]) -> ConflictError:
    """The error for decisions that came too late. It says what stands."""
    found = _decisions(turn)
    for id in ids:
        if decision := found.get(id):
            who = f" by {decision.by}" if decision.by else ""
            return ConflictError(f"the call was already {'approved' if decision.approved else 'denied'}{who}")
    return ConflictError("the session has changed since it was read, so nothing was decided")


def _decisions(turn: Turn) -> dict[str, CallDecision]:
    """From the log, which holds those about a child's calls too."""
    found = {}
    for entry in turn.entries:
        if entry.kind == "decision":
            found[entry.data["id"]] = CallDecision(entry.data["approved"], entry.data.get("by"), None)
        elif entry.kind == "waiting":
            found.pop(entry.data["id"], None)
    return found
