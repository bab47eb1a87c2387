"""Helpers for tests of the wire: each transport, a bare server, and a few stock values."""

import contextlib
import json
import struct
import subprocess
import sys
import textwrap
import zlib

import pytest
from aiohttp import web

import lobes
from lobes.testing import Simulator

KEY = "sk-ant-made-up-key-0123456789"
TRANSPORTS = ("default", "sdk-async", "sdk-sync")


def claude_on(transport, url, model="claude/sonnet", **settings):
    if transport == "default":
        return lobes.Claude(model, api_key=KEY, base_url=url, **settings)
    import anthropic

    kind = anthropic.AsyncAnthropic if transport == "sdk-async" else anthropic.Anthropic
    return lobes.Claude(model, client=kind(api_key=KEY, base_url=url), **settings)


@pytest.fixture(params=TRANSPORTS)
def transport(request):
    return request.param


@pytest.fixture
def api(transport):
    """A simulator that nothing is redirected to. `api.atom(...)` reaches it by each transport in turn."""
    with Simulator() as simulator:
        simulator.atom = lambda *args, **settings: lobes.Atom(claude_on(transport, simulator.url, *args, **settings))
        yield simulator
    assert not simulator.problems


@pytest.fixture
def waits(monkeypatch):
    """The waits that retries ask for, which are skipped."""
    from lobes.wire import retry

    asked, real = [], retry.wait_before_retry
    monkeypatch.setattr(retry, "wait_before_retry", lambda *args: asked.append(real(*args)) or 0)
    return asked


@contextlib.asynccontextmanager
async def serving(handler, tls=None):
    """Yields the URL of a loopback server that gives every request to `handler`."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def message(text="Hello", **fields):
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5-6",
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "stop_details": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    } | fields


async def streamed(atom, prompt="Hi", **options):
    """The events and the result."""
    async with atom.stream(prompt, **options) as stream:
        return [event async for event in stream], await stream.result()


def shown_text(events):
    """What a consumer that obeys `Reset` is left with."""
    text = ""
    for event in events:
        text = "" if event.type == "reset" else text + event.text if event.type == "text" else text
    return text


def png(width=1, height=1):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = zlib.compress(bytes((width + 1) * height))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def python(code, *flags):
    """Runs a program in a process of its own."""
    command = [sys.executable, *flags, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, timeout=20)


@contextlib.asynccontextmanager
async def answering(*answers, model="claude/sonnet", **settings):
    """Yields a `Claude` whose endpoint gives these answers in order, the last one again and again, and the list of the
    bodies that it gets. An answer is a message, a list of stream events, or a status with a body."""
    sent = []

    async def handler(request):
        sent.append(await request.json())
        answer = answers[min(len(sent), len(answers)) - 1]
        if isinstance(answer, list):
            lines = (f"data: {it if isinstance(it, str) else json.dumps(it)}\n\n" for it in answer)
            return web.Response(text="".join(lines), content_type="text/event-stream")
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        return web.json_response(body, status=status)

    async with serving(handler) as url:
        yield claude_on("default", url, model, **{"max_retries": 0} | settings), sent
