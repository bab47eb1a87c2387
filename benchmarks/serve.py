"""`lobes serve` under load. The model's stand-in begins after 200 ms, and then sends 40 deltas a second."""

import asyncio
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

import lobes

from . import mock, work
from .figures import Figure
from .panel import multiply

TOKEN = "a-token-for-the-benchmark"
LATENCY, PACE = 0.2, 0.025
DELTAS = 80
PANEL = '[[reviewers]]\nid = "a"\n[[reviewers]]\nid = "b"\n[[reviewers]]\nid = "c"\n'


def measure():
    with tempfile.TemporaryDirectory() as scratch, running("-m", __name__) as model:
        folder = Path(scratch)
        (folder / "writer.md").write_text(f"---\nmodel: {work.MODEL}\n---\nYou write.\n")
        (folder / "deals.toml").write_text(PANEL)
        with serving(folder, "long.db", f"{model}/text/{4 * DELTAS}/0") as url:
            peak, lost = asyncio.run(crowd(url, 500, 4 * DELTAS))
        yield Figure("Sessions streaming at once", "sessions", peak, target=500, more_is_better=True)
        yield Figure("Of those 500, with a delta or an answer lost", "sessions", lost, target=0)

        with serving(folder, "short.db", model := f"{model}/text/{DELTAS}/0") as url:
            for label, spread, rounds, target in (
                ("50 streaming", DELTAS * PACE, 5, 10),
                ("50 sent at once", 0, 1, 15),
            ):
                direct, served = (asyncio.run(first_token(it, spread, rounds)) for it in (model, url))
                yield Figure(f"Added to the first token, {label}", "median ms", served - direct, target=target)

        for count in (100, 100_000):
            asyncio.run(fill(folder / f"{count}.db", count))
        with serving(folder, "100.db", model) as few, serving(folder, "100000.db", model) as many:
            small, large = asyncio.run(inbox_times(few, many))
        yield Figure("Opening the inbox, 100 decisions stored", "median ms", small)
        yield Figure("Opening the inbox, 100,000 decisions stored", "median ms", large)
        yield Figure("The second over the first", "x", large / small, target=1.1)


@contextlib.contextmanager
def running(*arguments, **environment):
    """Gives the URL that the process prints."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **pipes) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def serving(folder, store, model):
    command = ("-m", "lobes", "serve", folder, "--port", "0", "--store", folder / store)
    return running(*command, LOBES_TOKEN=TOKEN, ANTHROPIC_BASE_URL=model)


def client():
    headers = {"Authorization": f"Bearer {TOKEN}", "Accept": "text/event-stream"}
    return aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))


async def converse(http, url, session):
    """The times of the request, the first token and the end, and all that came. `url` is lobes's or the model's."""
    if "/text/" in url:
        address, body = f"{url}/v1/messages", {"stream": True}
    else:
        address, body = f"{url}/v1/agents/writer/sessions/{session}/messages", {"prompt": work.PROMPT}
    sent, first, received = time.perf_counter(), None, bytearray()
    async with http.post(address, json=body) as response:
        async for data in response.content.iter_any():
            received += data
            if first is None and work.DELTA.encode() in received:
                first = time.perf_counter()
    return sent, first, time.perf_counter(), received


async def crowd(url, count, deltas):
    async with client() as http:
        done = await asyncio.gather(*(converse(http, url, number) for number in range(count)))
        lost = 0
        for number, (*_, received) in enumerate(done):
            events = [json.loads(line[6:]) for line in received.splitlines() if line.startswith(b"data: ")]
            async with http.get(f"{url}/v1/agents/writer/sessions/{number}") as response:
                stored = (await response.json())["history"][0]["answer"]
            streamed = "".join(event["text"] for event in events if event["type"] == "text")
            lost += not (streamed == events[-1].get("output") == stored == work.DELTA * deltas)
    spans = [(first, end) for _, first, end, _ in done if first]
    return max(sum(first <= moment < end for first, end in spans) for moment, _ in spans), lost


async def first_token(url, spread, rounds):
    """Fifty clients begin within `spread` seconds, and each sends its next message as soon as it has an answer."""

    async def talk(http, number):
        await asyncio.sleep(random.Random(number).uniform(0, spread))
        turns = [await converse(http, url, f"{spread}-{number}") for _ in range(rounds)]
        return [(first - sent) * 1000 for sent, first, *_ in turns]

    async with client() as http:
        await converse(http, url, f"{spread}-warm")
        waits = await asyncio.gather(*(talk(http, number) for number in range(50)))
    return statistics.median(wait for some in waits for wait in some)


class Voter:
    def __init__(self, id):
        self.id = id

    def review(self, item):
        return lobes.Vote("approve", 0.8, "The margin stays above the floor, and they have always paid on time.")


async def fill(path, count):
    """Copies of two real decisions: one that waits, and one with a ruling."""
    panel = lobes.Panel(map(Voter, "abc"), name="deals", store=path)
    waiting, _ = [await panel.process({"id": id, "title": "A discount"}) for id in ("0", "1")]
    await multiply(panel, [waiting, await panel.resolve("1", "approve")], count // 2)


async def inbox_times(*urls):
    times = {url: [] for url in urls}
    async with client() as http:
        for url in urls * 200:
            began = time.perf_counter()
            async with http.get(f"{url}/v1/inbox") as response:
                body = await response.read()
            times[url].append((time.perf_counter() - began) * 1000)
            assert len(json.loads(body)["queues"][0]["data"]) == 50
    return [statistics.median(some) for some in times.values()]


class _Paced(mock._Connection):
    def answer(self, path, body):
        pieces = mock._response("text", int(path[1]), 0, None, True)
        first = next(at for at, piece in enumerate(pieces) if work.DELTA.encode() in piece) + 1
        last = first + int(path[1]) - 1
        paced = [b"".join(pieces[:first]), *pieces[first:last], b"".join(pieces[last:])]
        asyncio.get_running_loop().call_later(LATENCY, self.send, iter(paced))

    def send(self, pieces):
        if piece := next(pieces, None):
            self.transport.write(piece)
            asyncio.get_running_loop().call_later(PACE, self.send, pieces)


async def _main():
    server = await asyncio.get_running_loop().create_server(_Paced, "127.0.0.1", 0, backlog=2048)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_main())
