"""Puts a message on the wire, as JSON or as server-sent events, whole or broken."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

from aiohttp import web
from pydantic_core import to_json

from .cache import Lookup
from .platforms import AWS_EVENTS, AWS_STREAM, aws_frame
from .prompt import compact
from .script import Json, Reply

PING_INTERVAL = 0.02
PING: Json = {"type": "ping"}
ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")


@dataclass(frozen=True)
class Answer:
    message: Json
    reply: Reply
    lookup: Lookup
    headers: dict[str, str]

    @property
    def first_pass(self) -> Json | None:
        """The prompt's own usage, if server tools have added to it."""
        return self.lookup.usage if any("tool_use_id" in block for block in self.message["content"]) else None


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except ValueError:  # A scripted lone surrogate goes out as an escape.
        return compact(value).encode(errors="backslashreplace")


def json_response(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(body), status=status, headers=headers, content_type="application/json")


async def stall() -> NoReturn:
    """Until the client or the server leaves, which cancels the handler."""
    while True:
        await asyncio.sleep(3600)


async def drop(http: web.BaseRequest) -> NoReturn:
    if http.transport:
        http.transport.close()
    await stall()


def opening_usage(usage: Json, first_pass: Json | None) -> Json:
    """What `message_start` reports."""
    later = ("iterations", "server_tool_use") if first_pass else ("iterations",)
    opening = {key: value for key, value in usage.items() if key not in later} | (first_pass or {})
    return opening | {"output_tokens": min(1, usage["output_tokens"] or 0)}


def _block_events(block: Json, chunk: int) -> tuple[Json, list[Json]]:
    def deltas(kind: str, key: str, text: str) -> list[Json]:
        return [{"type": kind, key: text[at : at + chunk]} for at in range(0, len(text), chunk)]

    match block["type"]:
        case "text":
            citations = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
            start: Json = {"type": "text", "text": "", **({"citations": []} if citations else {})}
            return start, citations + deltas("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            thought = deltas("thinking_delta", "thinking", block["thinking"])
            return block | {"thinking": "", "signature": ""}, [*thought, signature]
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            pieces = deltas("input_json_delta", "partial_json", compact(block["input"])) if block["input"] else []
            return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": ""}, *pieces]
    return block, []


def events_of(message: Json, chunk: int, first_pass: Json | None = None) -> Iterator[Json]:
    ending = {key: message[key] for key in ENDING if key in message}
    opening = message | dict.fromkeys(ending) | {"content": [], "usage": opening_usage(message["usage"], first_pass)}
    yield {"type": "message_start", "message": opening}
    yield PING
    for index, block in enumerate(message["content"]):
        start, deltas = _block_events(block, chunk)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {key: value for key, value in message["usage"].items() if key not in ("cache_creation", "service_tier")}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _before_fault(events: list[Json], after: int | None) -> list[Json]:
    deltas = [i for i, event in enumerate(events) if {"text", "partial_json"} & event.get("delta", {}).keys()]
    after = (len(deltas) + 1) // 2 if after is None else after
    if after > len(deltas) or not deltas:
        return events[:-2]
    return events[: deltas[after - 1] + 1 if after else deltas[0]]


def _frame(event: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event))


def _aws_frame(event: Json) -> bytes:
    return aws_frame(encode(event))


async def send_stream(http: web.Request, answer: Answer) -> web.StreamResponse:
    aws = http.path.endswith(AWS_STREAM)
    frame, kind = (_aws_frame, AWS_EVENTS) if aws else (_frame, "text/event-stream; charset=utf-8")
    reply, headers = answer.reply, answer.headers
    events = list(events_of(answer.message, reply.chunk, answer.first_pass))
    if reply.fault:
        events = _before_fault(events, reply.after)
    if reply.error:
        events.append(reply.error.body())
    response = web.StreamResponse(headers={"content-type": kind, **headers})
    await response.prepare(http)
    ready: list[bytes] = []
    for event in events:
        if reply.pace and event["type"] == "content_block_delta":
            await response.write(b"".join(ready))
            ready.clear()
            await asyncio.sleep(reply.pace)
        ready.append(frame(event))
    await response.write(b"".join(ready))
    while reply.fault == "pings":
        await asyncio.sleep(PING_INTERVAL)
        await response.write(frame(PING))
    return await _finish(http, response, reply)


async def send_json(http: web.Request, answer: Answer) -> web.StreamResponse:
    message, reply, headers = answer.message, answer.reply, answer.headers
    if not reply.fault:
        return json_response(message, headers=headers)
    body = encode(message)
    response = web.StreamResponse(headers={"content-type": "application/json", **headers})
    await response.prepare(http)
    await response.write(body[: len(body) // 2])
    return await _finish(http, response, reply)


async def _finish(http: web.Request, response: web.StreamResponse, reply: Reply) -> web.StreamResponse:
    if reply.fault == "drop":
        await drop(http)
    if reply.fault in ("stall", "pings"):
        await stall()
    await response.write_eof()
    return response
