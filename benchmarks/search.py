"""Searching 100,000 sessions and 100,000 items over HTTP, as the console does."""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

import lobes
from lobes.core.log import Entry
from lobes.store import search, sessions

from . import mock, work
from .figures import Figure
from .panel import multiply
from .serve import PANEL, Voter, client, serving

COUNT = 100_000
ORIGINALS = 500
ROUNDS = 15
TARGET_MS = 250
GOODS = ("desk", "lamp", "chair", "shelf", "table", "sofa", "rug", "mirror")
SESSIONS, ITEMS = "/v1/search", "/v1/panels/deals/items"
SEARCHES = (  # Each with the number of rows that it must give.
    ("sessions, one customer's", SESSIONS, "customer-4711", 5),
    ("sessions, a word that all hold", SESSIONS, "order", 50),
    ("sessions, two common words that none holds together", SESSIONS, "desk lamp", 0),
    ("items, a word that 200 hold", ITEMS, "firm411", 50),
    ("items, a word that all hold", ITEMS, "discount", 50),
    ("items, two common words that none holds together", ITEMS, "desk lamp", 0),
)


def measure():
    with tempfile.TemporaryDirectory() as scratch, mock.serving() as server:
        folder, model = Path(scratch), f"{server}/text/1/0"
        (folder / "writer.md").write_text(f"---\nmodel: {work.MODEL}\n---\nYou write.\n")
        (folder / "deals.toml").write_text(PANEL)
        asyncio.run(fill_items(folder / "store.db"))
        seconds = asyncio.run(fill_sessions(folder / "store.db", model))
        yield Figure("Indexing 100,000 sessions, once", "CPU s", seconds)
        with serving(folder, "store.db", model) as url:
            for label, path, words, rows in SEARCHES:
                took = asyncio.run(search_time(url + path, words, rows))
                yield Figure(f"Searching 100,000 {label}", "median ms", took, target=TARGET_MS)


async def fill_items(path):
    panel = lobes.Panel(map(Voter, "abc"), name="deals", store=path)
    items = ({"id": at, "title": f"A discount on a {GOODS[at % 8]} for firm{at}"} for at in range(ORIGINALS))
    await multiply(panel, [await panel.process(item) for item in items], COUNT // ORIGINALS)
    await panel.decisions(search="discount")  # Copies have no terms yet.


async def fill_sessions(path, model):
    """Sessions with a real one's summary and a message of their own. Returns the time that indexing them takes."""
    agent = lobes.Agent(lobes.Claude(work.MODEL, base_url=model), name="writer", store=path)
    await agent.run(work.PROMPT, session="real")
    store, luck = agent.records.store, random.Random(0)

    def add(tx):
        about, now = sessions.find(tx, sessions.Key("writer", "", "real")).about, tx.now
        for at in range(COUNT):
            tx.now = now - (COUNT - at) * 1000
            id = sessions.save(tx, sessions.Key("writer", f"customer-{at // 5}", f"ticket-x{at}"), "done", about)
            text = f"Hello, the {luck.choice(GOODS)} from order A{at} came late and is damaged. What can you do for me?"
            sessions.append(tx, id, 0, [Entry("user", content=[{"type": "text", "text": text}]).dumps()])
            sessions.add_turns(tx, id, [(1, 0, "")])
        tx.now = now

    await store.write(add)
    began = time.process_time()
    await search.catch_up(store, "writer")
    return time.process_time() - began


async def search_time(url, words, rows):
    times = []
    async with client() as http:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            async with http.get(url, params={"search": words}) as response:
                found = await response.json()
            times.append((time.perf_counter() - began) * 1000)
            assert len(found["data"]) == rows and found.get("complete", True)
    return statistics.median(times)
