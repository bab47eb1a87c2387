"""The routes of agents and their sessions."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from .._util.jsonio import Json
from ..agent import Agent, Session
from ..documents import Document
from ..errors import ConfigError, ConflictError, NotFoundError, ToolError
from ..ui import customers
from ..ui.requests import from_base64
from ..wire.files import File
from ..workers.roster import Roster
from . import approvals, models
from .answers import REPLIES, STREAM, answer, as_json, stream
from .dispatch import Dispatcher
from .identity import Caller, Scope, for_customers, forbidden
from .retries import Key, first_seen
from .routing import PAGE, Cursor, Limit, counted_page, page
from .tokens import Identity
from .turns import Turns

SESSION = "/agents/{name:quoted}/sessions/{id:quoted}"

Wait = Annotated[bool, Query(description="If false, answer 202 as soon as the request is stored.")]


def agent_routes(api: APIRouter, roster: Roster, dispatcher: Dispatcher) -> None:
    _acting(api, roster, dispatcher)
    _reading(api, roster, dispatcher)


def _acting(api: APIRouter, roster: Roster, dispatcher: Dispatcher) -> None:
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

    @contextlib.asynccontextmanager
    async def as_it_was_read(
        request: Request, key: str | None, turns: Turns, id: str, seen: models.IfUnchanged | None
    ) -> AsyncIterator[tuple[Session, int, str]]:
        """The session and its `original_turn`. Of two requests with one `if_cursor`, only the first gets in."""
        if_cursor = seen.if_cursor if seen else None
        alone = approvals.one_at_a_time(turns.agent, id, turns.scope)
        async with contextlib.nullcontext() if if_cursor is None else alone:
            session = await turns.agent.session(id, scope=turns.scope)
            turn, cursor = await original_turn(request, key, session, seen if if_cursor else None)
            if if_cursor not in (None, cursor):
                raise ConflictError("the session has changed since it was read, so nothing was done")
            yield session, turn, cursor

    @api.post(SESSION + "/messages", **REPLIES)
    @for_customers
    async def send_message(
        request: Request,
        name: str,
        id: str,
        message: models.Message,
        caller: Caller,
        scope: Scope,
        wait: Wait = True,
        idempotency_key: Key = None,
    ) -> Response:
        """Begin a turn, and the session if it is new. The turn goes on if the client leaves."""
        turns = Turns(dispatcher, caller, roster.agent(name), scope)
        follower = await turns.send(id, message.prompt, idempotency_key, **_extras(caller, message))
        return await answer(request, caller, follower, wait)

    @api.post(SESSION + "/approvals", **REPLIES)
    async def decide_calls(
        request: Request,
        name: str,
        id: str,
        decided: models.Approvals,
        caller: Caller,
        scope: Scope,
        wait: Wait = True,
        idempotency_key: Key = None,
    ) -> Response:
        """Approve or deny waiting calls. The turn goes on once none waits."""
        turns, by = Turns(dispatcher, caller, agent := roster.agent(name), scope), caller.by(decided.by)
        with dispatcher.reserve():
            async with approvals.one_at_a_time(agent, id, scope):
                session = await agent.session(id, scope=scope)
                turn, cursor = await original_turn(request, idempotency_key, session, decided)
                if decided.if_cursor in (None, session.cursor):
                    if cursor == session.cursor or not await approvals.is_voided(agent, session, decided):
                        said = decided.model_dump(exclude={"by", "if_cursor"})
                        session = await agent.decide(id, scope=scope, by=by, **said)
                else:
                    _, stored = await agent.records.turn(id, turn, scope=scope)
                    if cursor != decided.if_cursor or not approvals.stands(stored, decided, by):  # Or it is a retry.
                        raise approvals.stale(stored, [*decided.approve, *decided.deny, *decided.results])
            await turns.start(session)
        return await answer(request, caller, turns.follower(session, turn), wait)

    @api.post(SESSION + "/results", **REPLIES)
    @for_customers
    async def give_results(
        request: Request, name: str, id: str, given: models.Results, caller: Caller, scope: Scope, wait: Wait = True
    ) -> Response:
        """Give the results of waiting external calls. The turn goes on once no call waits."""
        if both := given.results.keys() & given.errors.keys():
            raise ConfigError(f"call {min(both)} cannot have both a result and an error")
        results = given.results | {call: ToolError(text) for call, text in given.errors.items()}
        follower = await Turns(dispatcher, caller, roster.agent(name), scope).give_results(id, results, given.by)
        return await answer(request, caller, follower, wait)

    @api.post(SESSION + "/resume", **REPLIES)
    @for_customers
    async def resume_turn(
        request: Request,
        name: str,
        id: str,
        caller: Caller,
        scope: Scope,
        seen: models.IfUnchanged | None = None,
        wait: Wait = True,
        idempotency_key: Key = None,
    ) -> Response:
        """Go on with a turn that failed, from where it stopped."""
        turns = Turns(dispatcher, caller, roster.agent(name), scope)
        with dispatcher.reserve():
            async with as_it_was_read(request, idempotency_key, turns, id, seen) as (session, turn, cursor):
                session = await turns.start(session, retry=cursor == session.cursor)
        return await answer(request, caller, turns.follower(session, turn), wait)

    @api.post(SESSION + "/cancel")
    @for_customers
    async def cancel_turn(
        request: Request,
        name: str,
        id: str,
        caller: Caller,
        scope: Scope,
        seen: models.IfUnchanged | None = None,
        idempotency_key: Key = None,
    ) -> models.Cancelled:
        """End the last turn for good, wherever it runs."""
        turns = Turns(dispatcher, caller, roster.agent(name), scope)
        async with as_it_was_read(request, idempotency_key, turns, id, seen) as (session, turn, _):
            return models.Cancelled(cancelled=turn == session.turns and await turns.cancel(session))

    @api.post(SESSION + "/forks", response_model=models.Session, status_code=201)
    async def fork_session(name: str, id: str, fork: models.Fork, scope: Scope) -> Json:
        """Begin a new session with this one's turns before `before_turn`. No call runs again."""
        return (await roster.agent(name).fork(id, before_turn=fork.before_turn, to=fork.to, scope=scope)).to_json()


def _reading(api: APIRouter, roster: Roster, dispatcher: Dispatcher) -> None:
    @api.get(SESSION + "/events", response_class=StreamingResponse, responses={200: STREAM})
    @for_customers
    async def follow_turn(name: str, id: str, caller: Caller, scope: Scope) -> Response:
        """The last turn's events, from its beginning to its end."""
        turns = Turns(dispatcher, caller, roster.agent(name), scope)
        return stream(caller, turns.follower(await turns.agent.session(id, scope=scope)))

    @api.get(SESSION, response_model=models.Transcript)
    @for_customers
    async def get_session(name: str, id: str, caller: Caller, scope: Scope) -> Json | Response:
        """Each turn with its calls and its cost, and no thinking. A customer gets fewer fields."""
        shown = await roster.agent(name).show(id, scope=scope)
        return as_json(customers.session(shown)) if caller.kind == "customer" else shown

    @api.get(SESSION + "/files/{file:quoted}", response_class=Response)
    @for_customers
    async def get_file(name: str, id: str, file: str, scope: Scope) -> Response:
        """The bytes of a file that code execution made in this session."""
        agent = roster.agent(name)
        history = (await agent.show(id, scope=scope))["history"]
        if not any(made["id"] == file for turn in history for made in turn["files"]):
            raise NotFoundError(f"session {id!r} has made no such file")
        return Response(await File(file, "", agent.claude).read(), media_type="application/octet-stream")

    @api.get("/agents/{name:quoted}/sessions", response_model=models.Page[models.Session])
    @for_customers
    async def list_sessions(
        name: str, caller: Caller, scope: Scope, limit: Limit = PAGE, cursor: Cursor = None
    ) -> Json | Response:
        """One scope's sessions, the latest to change first. A customer gets fewer fields."""
        found = _page(await roster.agent(name).sessions(scope=scope, limit=limit + 1, before=cursor), limit)
        return (
            as_json(found | {"data": [*map(customers.session, found["data"])]}) if caller.kind == "customer" else found
        )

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


def _extras(caller: Identity, message: models.Message) -> dict[str, Any]:
    """What a message has beside its prompt, as arguments of `submit`."""
    if caller.kind == "customer":
        if any(it.url is not None or it.file_id is not None for it in message.attachments):
            raise forbidden("a customer sends a file only as its bytes, in `data`")
        if message.output is not None:
            raise forbidden("a customer cannot give a schema")
    attach = [
        Document(None if it.data is None else from_base64(it.data), **it.model_dump(exclude={"data"}))
        for it in message.attachments
    ]
    return {"attach": attach} | ({} if message.output is None else {"output": message.output})
