"""The routes of agents and their sessions."""

import contextlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from .._util.jsonio import Json
from ..agent import Agent, Session
from ..errors import NotFoundError, SessionBusyError
from ..workers.roster import Roster
from . import approvals, models
from .dispatch import Dispatcher
from .follow import UNDER_WAY, TurnFollower
from .identity import Caller, Scope
from .retries import Key, first_seen
from .routing import PAGE, Cursor, Limit, counted_page, page

SESSION = "/agents/{name:quoted}/sessions/{id:quoted}"
EVENTS = "text/event-stream"

Wait = Annotated[bool, Query(description="If false, answer 202 as soon as the request is stored.")]

_STREAM: Json = {"content": {EVENTS: {}}}
_REPLIES: dict[str, Any] = {
    "response_model": models.Reply,
    "responses": {
        200: {"description": f"The answer or, with `Accept: {EVENTS}`, the turn's events.", **_STREAM},
        202: {"description": "The turn waits for approval, or was not waited for.", "model": models.Reply},
    },
}


def agent_routes(api: APIRouter, roster: Roster, dispatcher: Dispatcher) -> None:
    async def start(agent: Agent, session: Session, retry: bool = False, new: bool = False) -> Session:
        if retry and session.status in ("failed", "stopped"):
            with contextlib.suppress(SessionBusyError):  # Another retry came first.
                session = await agent.requeue(session.id, scope=session.scope)
        status: str = session.status
        if status == "running":  # Or it is only held for a moment, by a request that is being refused.
            status, *_ = await agent.progress(session.id, scope=session.scope)
        if status in ("queued", "interrupted"):
            await dispatcher.start(agent, session, new)
        return session

    async def original_turn(
        request: Request, key: str | None, session: Session, body: models.Body | None = None
    ) -> tuple[int, str]:
        """The session's last turn and its cursor, as they were when this request first came."""
        created = session.created.isoformat()
        state = await first_seen(roster.store, request, key, f"{created} {session.turns} {session.cursor}", body)
        first_created, turn, cursor = state.split()
        if first_created != created:
            raise NotFoundError("the session that this idempotency key was used on has been erased")
        return int(turn), cursor

    @api.post(SESSION + "/messages", **_REPLIES)
    async def send_message(
        request: Request,
        name: str,
        id: str,
        message: models.Message,
        scope: Scope = None,
        wait: Wait = True,
        idempotency_key: Key = None,
    ) -> Response:
        """Begin a turn, and the session if it is new. The turn goes on if the client leaves."""
        agent = roster.agent(name)
        with dispatcher.reserve():
            known = idempotency_key is not None and await agent.turn_of(id, idempotency_key, scope=scope)
            session = await agent.submit(message.prompt, session=id, scope=scope, idempotency_key=idempotency_key)
            if (turn := known or session.turns) == session.turns:
                session = await start(agent, session, retry=True, new=not known)
        return await _answer(request, TurnFollower(dispatcher, agent, session, turn), wait)

    @api.post(SESSION + "/approvals", **_REPLIES)
    async def decide_calls(
        request: Request,
        name: str,
        id: str,
        decided: models.Approvals,
        caller: Caller,
        scope: Scope = None,
        wait: Wait = True,
        idempotency_key: Key = None,
    ) -> Response:
        """Approve or deny waiting calls. The turn goes on once none waits."""
        agent = roster.agent(name)
        with dispatcher.reserve():
            async with approvals.one_at_a_time(agent, id, scope):
                session, by = await agent.session(id, scope=scope), caller.by(decided.by)
                turn, cursor = await original_turn(request, idempotency_key, session, decided)
                if decided.if_cursor in (None, session.cursor):
                    session = await agent.decide(id, scope=scope, approve=decided.approve, deny=decided.deny, by=by)
                else:
                    _, stored = await agent.records.turn(id, turn, scope=scope)
                    if cursor != decided.if_cursor or not approvals.stands(stored, decided, by):  # Or it is a retry.
                        raise approvals.stale(stored, [*decided.approve, *decided.deny])
            await start(agent, session)
        return await _answer(request, TurnFollower(dispatcher, agent, session, turn), wait)

    @api.post(SESSION + "/resume", **_REPLIES)
    async def resume_turn(
        request: Request, name: str, id: str, scope: Scope = None, wait: Wait = True, idempotency_key: Key = None
    ) -> Response:
        """Go on with a turn that failed, from where it stopped."""
        agent = roster.agent(name)
        with dispatcher.reserve():
            turn, cursor = await original_turn(
                request, idempotency_key, session := await agent.session(id, scope=scope)
            )
            session = await start(agent, session, retry=cursor == session.cursor)
        return await _answer(request, TurnFollower(dispatcher, agent, session, turn), wait)

    @api.post(SESSION + "/cancel")
    async def cancel_turn(
        request: Request, name: str, id: str, scope: Scope = None, idempotency_key: Key = None
    ) -> models.Cancelled:
        """End the last turn for good, wherever it runs."""
        agent = roster.agent(name)
        session = await agent.session(id, scope=scope)
        turn, _ = await original_turn(request, idempotency_key, session)
        if cancelled := turn == session.turns and await agent.cancel(id, scope=scope):
            dispatcher.abandon(session)
        return models.Cancelled(cancelled=cancelled)

    @api.get(SESSION + "/events", response_class=StreamingResponse, responses={200: _STREAM})
    async def follow_turn(name: str, id: str, scope: Scope = None) -> Response:
        """The last turn's events, from its beginning to its end."""
        agent = roster.agent(name)
        session = await agent.session(id, scope=scope)
        return _stream(TurnFollower(dispatcher, agent, session, session.turns))

    @api.get(SESSION, response_model=models.Transcript)
    async def get_session(name: str, id: str, scope: Scope = None) -> Json:
        """Each turn with its calls and its cost, and no thinking."""
        return await roster.agent(name).show(id, scope=scope)

    @api.get("/agents/{name:quoted}/sessions", response_model=models.Page[models.Session])
    async def list_sessions(name: str, scope: Scope = None, limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """One scope's sessions, the latest to change first."""
        return _page(await roster.agent(name).sessions(scope=scope, limit=limit + 1, before=cursor), limit)

    @api.get("/sessions", response_model=models.Page[models.Session])
    async def list_all_sessions(agent: str | None = None, limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """The sessions of all scopes, of one agent or of all."""
        agents = roster.agents.values() if agent is None else [roster.agent(agent)]
        return await in_all_scopes(agents, None, limit, cursor)

    @api.get("/approvals", response_model=models.Page[models.Session])
    async def list_approvals(limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        """The sessions with calls that wait, of all agents and scopes."""
        return await in_all_scopes(roster.agents.values(), "waiting", limit, cursor)

    @api.get("/agents", response_model=models.Page[models.Agent])
    async def list_agents(limit: Limit = PAGE, cursor: Cursor = None) -> Json:
        agents = roster.agents.values()
        rows = [{"name": it.name, "model": it.claude.model.id, "memory": it.remembers} for it in agents]
        return counted_page(rows, limit, cursor)


async def in_all_scopes(
    agents: Iterable[Agent], only: Literal["waiting"] | None, limit: int, cursor: str | None
) -> Json:
    found = [it for agent in agents for it in await agent.sessions_in_all_scopes(only, limit=limit + 1, before=cursor)]
    return _page(sorted(found, key=lambda it: [*map(int, it.cursor.split("-"))], reverse=True), limit)


def _page(sessions: list[Session], limit: int) -> Json:
    return page(sessions, limit, Session.to_json, lambda it: it.cursor)


async def _answer(request: Request, follower: TurnFollower, wait: bool) -> Response:
    if wait and EVENTS in request.headers.get("accept", ""):
        return _stream(follower)
    session = follower.session
    if wait or session.status not in UNDER_WAY or follower.turn < session.turns:
        reply = await follower.reply()
    else:
        reply = models.Reply(status="running", session=session.id, turn=follower.turn)
    return Response(reply.model_dump_json(), 200 if reply.status == "done" else 202, media_type="application/json")


def _stream(follower: TurnFollower) -> Response:
    return StreamingResponse(follower.frames(), media_type=EVENTS, headers={"x-accel-buffering": "no"})
