"""A Messages endpoint that does as little as it can, so that the client is what gets measured.

The base URL's path picks the reply: /form/FIELDS, /vote/1, /loop/TURNS, /team/CALLS or /text/DELTAS, then
/paced (an event every half millisecond), /burst, or /MILLISECONDS of latency.
"""

import asyncio
import contextlib
import functools
import json
import re
import subprocess
import sys
import time

from . import work

_CALL = re.compile(rb"toolu_(\d+)")
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_HEAD = b"HTTP/1.1 200 OK\r\nrequest-id: req_1\r\ncontent-type: "


@contextlib.contextmanager
def serving():
    """Runs in a process of its own. Gives the URL."""
    with subprocess.Popen([sys.executable, "-m", __name__], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@functools.cache
def _response(kind, size, turn, tool, streamed):
    """The pieces to write."""
    if kind == "loop" and turn < size:
        block = {"type": "tool_use", "id": f"toolu_{turn + 1}", "name": "read_page", "input": {"number": turn + 1}}
    elif kind == "team" and turn < size:
        block = {"type": "tool_use", "id": f"toolu_{turn + 1}", "name": "helper", "input": {"prompt": work.PROMPT}}
    elif kind == "vote":
        block = {"type": "tool_use", "id": "toolu_1", "name": "respond", "input": work.VOTE}
    elif kind == "form" and tool:
        block = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": work.form_values(size)}
    else:
        text = {"form": json.dumps(work.form_values(size)), "text": work.DELTA * size}.get(kind, work.DONE)
        block = {"type": "text", "text": text}
    thinking = {"type": "thinking", "thinking": "", "signature": "c2ln" * 100}
    message = {
        "id": f"msg_{turn}",
        "type": "message",
        "role": "assistant",
        "model": work.MODEL,
        "content": [thinking, block] if kind == "loop" else [block],
        "stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 50 + 500 * turn, "output_tokens": 50},
    }
    if not streamed:
        body = json.dumps(message).encode()
        return [_HEAD + b"application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)]
    frames = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in _events(message))
    chunks = [b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames]
    return [_HEAD + b"text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n", *chunks, b"0\r\n\r\n"]


def _events(message):
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        start, kind, field, text = {
            "text": lambda it: (it | {"text": ""}, "text_delta", "text", it["text"]),
            "tool_use": lambda it: (it | {"input": {}}, "input_json_delta", "partial_json", json.dumps(it["input"])),
            "thinking": lambda it: (it, "thinking_delta", "thinking", ""),
        }[block["type"]](block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for at in range(0, len(text), len(work.DELTA)):
            delta = {"type": kind, field: text[at : at + len(work.DELTA)]}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 50}}
    yield {"type": "message_stop"}


class _Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread = transport, bytearray()

    def data_received(self, data):
        self.unread += data
        start = self.unread.find(b"\r\n\r\n") + 4
        if start >= 4 and len(self.unread) >= start + int(_LENGTH.search(self.unread, 0, start)[1]):
            request, self.unread = self.unread, bytearray()
            self.answer(request[: request.find(b"\r\n")].decode().split("/")[1:4], request[start:])

    def answer(self, path, body):
        kind, size, delivery = path
        call = _CALL.match(body, max(0, body.rfind(b"toolu_")))
        tool = json.loads(body)["tools"][0]["name"] if kind == "form" and b'"tools"' in body else None
        streamed = b'"stream":true' in body or b'"stream": true' in body
        pieces = _response(kind, int(size), int(call[1]) if call else 0, tool, streamed)
        if delivery == "paced":
            for piece in pieces:
                self.transport.write(piece)
                time.sleep(0.0005)
        elif delivery == "burst":
            self.transport.write(b"".join(pieces))
        else:
            asyncio.get_running_loop().call_later(int(delivery) / 1000, self.transport.write, b"".join(pieces))


async def _main():
    server = await asyncio.get_running_loop().create_server(_Connection, "127.0.0.1", 0, backlog=2048)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
