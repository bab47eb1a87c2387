"""`lobes serve --temporal` with one worker and with four, on a real PostgreSQL and a Temporal development server.

Each worker has room for 5 turns, and a turn is two replies of a second each with a tool call between them. Six rounds
of turns are sent at once, and timed until the store has the last answer. Writes are the transactions that PostgreSQL
commits for turns that go one at a time, with a model that answers at once.
"""

import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from lobes.store import Store
from tests.support import postgres, temporal

from . import mock, work
from .figures import Figure
from .serve import TOKEN, client, running

SLOTS, ROUNDS, LATENCY_MS = 5, 6, 1000
TOOL = 'def read_page(number: int) -> str:\n    """Read one page of the manual."""\n    return "A page."\n'


def measure():
    if reason := postgres.why_unavailable() or temporal.why_unavailable():
        print(f"workers: not measured, since {reason}", file=sys.stderr)
        return
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        folder, model = Path(enter(tempfile.TemporaryDirectory())), enter(mock.serving())
        (folder / "manual.py").write_text(TOOL)
        (folder / "reader.md").write_text(f"---\nmodel: {work.MODEL}\ntools: [manual:read_page]\n---\nYou read.\n")
        store, server = enter(postgres.Postgres()).new_database(), enter(temporal.Temporal())
        serve = ("-m", "lobes", "serve", folder, "--port", "0", "--store", store, "--temporal", server.address)
        url = enter(running(*serve, LOBES_TOKEN=TOKEN))

        def worker(calls, latency):
            environment = {"ANTHROPIC_BASE_URL": f"{model}/loop/{calls}/{latency}"}
            return temporal.Worker(server, store, folder, "--max-running", SLOTS, env=environment)

        writes = []
        for calls in (0, 1):
            with worker(calls, 0) as only:
                only.ready()
                writes.append(asyncio.run(writes_per_turn(url, Store(store), f"writes-{calls}")))
                only.process.terminate()
                only.exit_code()

        rates, workers = {}, []
        for count in (1, 4):
            workers += [enter(worker(1, LATENCY_MS)) for _ in range(count - len(workers))]
            for each in workers:
                each.ready()
            asyncio.run(turns(url, Store(store), f"warm-{count}", count * SLOTS))
            total = count * SLOTS * ROUNDS
            rates[count] = total / asyncio.run(turns(url, Store(store), f"timed-{count}", total))
    yield Figure("One worker", "turns/s", rates[1], more_is_better=True)
    yield Figure("Four workers", "turns/s", rates[4], more_is_better=True)
    yield Figure("The second over the first", "x", rates[4] / rates[1], target=3.5, more_is_better=True)
    yield Figure("Database writes for a turn with no call", "commits", writes[0])
    yield Figure("Database writes for a turn with one writing call", "commits", writes[1])


async def turns(url, store, name, count):
    """The seconds that they take."""

    async def send(http, number):
        address = f"{url}/v1/agents/reader/sessions/{name}-{number}/messages?wait=false"
        async with http.post(address, json={"prompt": work.PROMPT}) as response:
            assert response.status in (200, 202)

    began = time.perf_counter()
    async with client() as http, asyncio.timeout(60):
        await asyncio.gather(*(send(http, number) for number in range(count)))
        while await store.read(lambda tx: tx.value("SELECT COUNT(*) FROM sessions WHERE status <> 'done'")):
            await asyncio.sleep(0.05)
    return time.perf_counter() - began


async def writes_per_turn(url, store, name, count=5):
    """The fewest, since a process also renews its claims once a second."""

    def written(tx):
        return tx.value("SELECT COALESCE(SUM(number), 0) FROM receipts")

    counts = []
    for number in range(count):
        before = await store.read(written)
        await turns(url, store, f"{name}-{number}", 1)
        counts.append(await store.read(written) - before)
    return min(counts)
