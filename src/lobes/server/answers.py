"""A followed turn as an HTTP response: one JSON reply, or server-sent events."""

from collections.abc import AsyncIterator
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from .._util.jsonio import Json, encode
from ..ui import customers
from . import models
from .follow import UNDER_WAY, TurnFollower
from .tokens import Identity

EVENTS = "text/event-stream"
PING = b": ping\n\n"
"""Keeps a proxy from closing a quiet stream."""

STREAM: Json = {"content": {EVENTS: {}}}
REPLIES: dict[str, Any] = {
    "response_model": models.Reply,
    "responses": {
        200: {"description": f"The answer or, with `Accept: {EVENTS}`, the turn's events.", **STREAM},
        202: {"description": "The turn waits, or was not waited for.", "model": models.Reply},
    },
}


async def answer(request: Request, caller: Identity, follower: TurnFollower, wait: bool) -> Response:
    if wait and EVENTS in request.headers.get("accept", ""):
        await follower.give_head_start()
        return stream(caller, follower)
    session = follower.session
    if wait or session.status not in UNDER_WAY or follower.turn < session.turns:
        reply = await follower.reply()
    else:
        reply = models.Reply(status="running", session=session.id, turn=follower.turn)
    shown = customers.reply(reply.model_dump()) if caller.kind == "customer" else reply.model_dump()
    return as_json(shown, 200 if reply.status == "done" else 202)


def as_json(value: Json, status: int = 200) -> Response:
    return Response(encode(value), status, media_type="application/json")


def stream(caller: Identity, follower: TurnFollower) -> Response:
    async def frames() -> AsyncIterator[bytes]:
        async for events in follower.events():
            yield b"".join(map(_frame, visible(caller, events))) or PING

    return StreamingResponse(frames(), media_type=EVENTS, headers={"x-accel-buffering": "no"})


def _frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))


def visible(caller: Identity, events: list[Json]) -> list[Json]:
    return [*filter(None, map(customers.event, events))] if caller.kind == "customer" else events
