"""The routes for the AI SDK's `useChat`. A chat is a session, and after a regeneration a fork of it."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from .._util.jsonio import Json
from ..agent import Session
from ..core.log import starts_write
from ..core.turns import CallStep, Turn
from ..documents import Document
from ..errors import ConflictError, NotFoundError
from ..store import Tx, branches, check_key
from ..tools import Tool
from ..ui import VERCEL_HEADERS, ChatRequest
from ..ui.chunks import Chunker, parts_of
from ..ui.requests import ChatBody
from ..ui.streams import DONE, add_files, framed
from ..wire.files import File
from ..workers.roster import Roster
from . import approvals, models
from .answers import PING, STREAM, as_json, visible
from .dispatch import Dispatcher
from .follow import TurnFollower
from .identity import Caller, Scope, for_customers
from .turns import Turns

CHAT = "/agents/{name:quoted}/chat"
KEY = "chat:"
"""Begins the idempotency key that holds the id which the browser gave a message."""
NUMBERED = "question-"
"""Begins the id of a message that came by another way."""


def chat_routes(api: APIRouter, roster: Roster, dispatcher: Dispatcher) -> None:
    @api.post(CHAT, response_class=StreamingResponse, responses={200: STREAM})
    @for_customers
    async def chat(name: str, body: ChatBody, caller: Caller, scope: Scope) -> Response:
        """Send the last message, give a browser's tool results, or regenerate. Answers with a UI message stream."""
        request, turns = ChatRequest.parse(body), Turns(dispatcher, caller, roster.agent(name), scope)
        follower = await _Chat(turns, request.session).take(request)
        await follower.give_head_start()
        return _response(turns, follower, request.shown)

    @api.get(CHAT + "/{id:quoted}/stream", response_class=StreamingResponse, responses={200: STREAM, 204: {}})
    @for_customers
    async def resume_chat(name: str, id: str, caller: Caller, scope: Scope) -> Response:
        """The last answer from its beginning, whether or not it has ended. 204 if the chat has none."""
        turns = Turns(dispatcher, caller, roster.agent(name), scope)
        session = await _Chat(turns, id).session()
        return _response(turns, turns.follower(session)) if session and session.turns else Response(status_code=204)

    @api.post(CHAT + "/{id:quoted}/cancel")
    @for_customers
    async def cancel_chat(name: str, id: str, caller: Caller, scope: Scope) -> models.Cancelled:
        """End the answer that is being given. Closing its stream does not."""
        turns = Turns(dispatcher, caller, roster.agent(name), scope)
        session = await _Chat(turns, id).session()
        return models.Cancelled(cancelled=session is not None and await turns.cancel(session))

    @api.get(CHAT + "/{id:quoted}", response_model=models.Chat)
    @for_customers
    async def get_chat(name: str, id: str, caller: Caller, scope: Scope) -> Response:
        """The stored history, as the `messages` of `useChat`."""
        return as_json(await _Chat(Turns(dispatcher, caller, roster.agent(name), scope), id).history())


@dataclass(frozen=True, slots=True)
class _StoredAttachments(Document):
    """The files of a message that is sent again, as the log has them."""

    stored: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        pass

    def blocks(self, notice: object = None) -> list[Json]:
        return self.stored


class _Chat:
    def __init__(self, turns: Turns, id: str) -> None:
        self._turns, self._agent, self._scope = turns, turns.agent, turns.scope
        self._store, self._key = turns.agent.records.store, turns.agent.records.key(id, turns.scope)

    async def session(self) -> Session | None:
        return (await self._find(None))[0]

    async def take(self, request: ChatRequest) -> TurnFollower:
        if request.action == "results":
            return await self._give_results(request)
        key = check_key(KEY + request.message_id, "message's id")
        if request.action == "send":
            return await self._send(request, key, *await self._find(key))
        async with approvals.one_at_a_time(self._agent, self._key.name, self._scope, "branches"):
            session, number = await self._find(key)
            if session is None or number is None:  # It never arrived, and this is the browser's retry.
                return await self._send(request, key, session, None)
            if request.action == "regenerate" and number == session.turns and session.status in ("failed", "stopped"):
                return await self._send(request, key, session, number)
            return await self._branch(request, key, session, number)

    async def history(self) -> Json:
        if (session := await self.session()) is None:
            return {"session": None, "messages": []}
        keys = await self._store.read(lambda tx: branches.keys_by_turn(tx, branches.lineage(tx, self._key)))
        messages = []
        for number in range(1, session.turns + 1):
            _, turn = await self._turn(session, number)
            id = key[len(KEY) :] if (key := keys.get(number, "")).startswith(KEY) else f"{NUMBERED}{number}"
            asked: list[Json] = [{"type": "data-attachment", "data": {"name": name}} for name in turn.attachments]
            messages.append({"id": id, "role": "user", "parts": [*asked, {"type": "text", "text": turn.prompt}]})
            messages.append(self._answer(session, turn))
        return {"session": session.id, "messages": messages}

    def _answer(self, session: Session, turn: Turn) -> Json:
        events, chunker = [event.to_json() for _, event in turn.events()], Chunker()
        if turn.status == "waiting":
            events.append({"type": "waiting", "calls": [call.to_json() for call in session.pending]})
        for file in turn.files:
            chunker.add_file(file.id, file.name, None)
        events.append({"type": "result", "status": turn.status, "pending": []})
        chunks = [it for event in visible(self._turns.caller, events) for it in chunker.chunks(event)]
        parts = parts_of([*chunker.start(), *chunks])
        return {"id": _answer_id(turn.number), "role": "assistant", "parts": parts, "metadata": {"status": turn.status}}

    async def _find(self, key: str | None) -> tuple[Session | None, int | None]:
        """The chat's present session, and the turn that the message with this key began."""

        def work(tx: Tx) -> tuple[str | None, int | None]:
            line = branches.lineage(tx, self._key)
            return line[0][0].name if line else None, branches.turn_by_key(tx, line, key) if key else None

        name, number = await self._store.read(work)
        if name is None:
            return None, None
        session = await self._agent.session(name, scope=self._scope)
        given = (key or "").removeprefix(KEY + NUMBERED)
        if number is None and given.isascii() and given.isdigit() and 0 < int(given) <= session.turns:
            number = int(given)
        return session, number

    async def _turn(self, session: Session, number: int) -> tuple[Session, Turn]:
        return await self._agent.records.turn(session.id, number, scope=self._scope)

    async def _send(self, request: ChatRequest, key: str, session: Session | None, number: int | None) -> TurnFollower:
        if session is None or number is None:
            name = session.id if session else self._key.name
            return await self._turns.send(name, request.prompt, key, attach=request.attach)
        if number == session.turns:
            with self._turns.dispatcher.reserve():
                session = await self._turns.start(session, retry=True)
        return self._turns.follower(session, number)

    async def _give_results(self, request: ChatRequest) -> TurnFollower:
        """The browser goes on with the message that it has, so it is told only what is new."""
        if (session := await self.session()) is None:
            raise NotFoundError(f"there is no chat {self._key.name!r}")
        awaited = [call.id for call in session.pending if call.external and call.id in request.outputs]
        if not awaited:
            raise ConflictError("no call waits for a result in this message: resume the stream to see how it stands")
        _, before = await self._turn(session, session.turns)
        follower = await self._turns.give_results(session.id, {id: request.outputs[id] for id in awaited})
        follower.told.news(event.to_json() for _, event in before.events())
        return follower

    async def _branch(self, request: ChatRequest, key: str, session: Session, number: int) -> TurnFollower:
        await self._turns.require_room()
        await self._refuse_after_writes(session, number)
        if await self._turns.cancel(session):
            await self._refuse_after_writes(session, number)  # One may have begun in between.
        prompt, attach = request.prompt, request.attach
        if regenerates := request.action == "regenerate":
            *files, last = (await self._turn(session, number))[1].entries[0].content
            prompt, files = (last["text"], files) if last["type"] == "text" else ("", [*files, last])
            attach = [_StoredAttachments(stored=files)]
        name = f"{self._key.name[:150]}~{os.urandom(6).hex()}"
        await self._store.write(lambda tx: branches.add(tx, self._key, name, number))
        await self._agent.fork(session.id, before_turn=number, to=name, scope=self._scope)
        try:
            return await self._turns.send(name, prompt, key, attach=attach, is_from_log=regenerates)
        except Exception:
            with contextlib.suppress(Exception):  # A refused edit must leave the chat as it was.
                await self._agent.erase(name, scope=self._scope)
            raise

    async def _refuse_after_writes(self, session: Session, first: int) -> None:
        reading = {tool.name for tool in self._agent.tools if isinstance(tool, Tool) and tool.read_only}
        for number in range(first, session.turns + 1):
            _, turn = await self._turn(session, number)
            if _has_written(turn) or not _answered_from_outside(turn) <= reading:
                raise ConflictError("this answer has already changed something, so it cannot be given again")


def _has_written(turn: Turn) -> bool:
    """A call to a child is a write only if the child made one."""
    for entry in turn.entries:
        if starts_write(entry):
            child = turn.children.get(entry.data.get("child", ""))
            if child is None or _has_written(child) or _has_unmarked_calls(child):
                return True
    return False


def _has_unmarked_calls(child: Turn) -> bool:
    """Claude Code runs its own tools, so the log does not say which of them wrote."""
    marked = {entry.data["id"] for entry in child.entries if entry.kind in ("started", "waiting")}
    return any(isinstance(it, CallStep) and not it.server and it.id not in marked for it in child.steps)


def _answered_from_outside(turn: Turn) -> set[str]:
    """The tools of the external calls that have had their results. A child's has its path before its name."""
    answered = {it.data["id"] for it in turn.entries if it.kind == "decision" and "result" in it.data}
    waits = (it.data for it in turn.entries if it.kind == "waiting" and it.data["id"] in answered)
    return {"/".join([*it.get("source", ()), it["name"]]) for it in waits}


def _answer_id(turn: int) -> str:
    return f"answer-{turn}"


def _response(turns: Turns, follower: TurnFollower, shown: Iterable[str] = ()) -> Response:
    chunker = Chunker(_answer_id(follower.turn), shown)

    async def frames() -> AsyncIterator[bytes]:
        yield framed(chunker.start())
        async for events in follower.events():
            if events and (made := events[-1].get("files")):
                await add_files(chunker, [File(it["id"], it["name"], turns.agent.claude) for it in made])
            yield framed(it for event in visible(turns.caller, events) for it in chunker.chunks(event)) or PING
        yield DONE

    return StreamingResponse(frames(), headers=VERCEL_HEADERS)
