"""What everyday workloads are billed, by the simulator's prompt cache and the list prices."""

import asyncio
import contextlib
import importlib
import os
import re
import tempfile
from statistics import geometric_mean

import lobes
from lobes.core.models import find
from lobes.testing import Call, Simulator

from . import work, workloads
from .billing import best_by_hand, billed, with_lobes, with_peer
from .contest import PEERS
from .figures import Figure

TURNS = 100
SEEDS = range(1000, 1100)


def reader(every=TURNS):
    """Reads the next page, and answers after every so many. It keeps no state."""

    def reply(request):
        page = re.search(r"Line of page (\d+)", str(request.results))
        asked = re.search(r"from page (\d+)", request.prompt)
        read = int(page[1]) if page else int(asked[1]) - 1 if asked else 0
        return work.DONE if page and read % every == 0 else Call("read_page", number=read + 1)

    return reply


async def peer_bills(name, listed):
    """The peer's bill for each workload, at the one setting that gives it the lowest geometric mean."""
    peer, runs = importlib.import_module(f"benchmarks.contestants.{PEERS[name]}"), {}
    for setting in peer.CACHE_SETTINGS:
        runs[setting] = [(await billed(with_peer, it, peer.conversation, setting))[0] for it in listed]
    ttl, places = best = min(runs, key=lambda setting: geometric_mean(runs[setting]))
    return f"{name} ({ttl}, {places})", runs[best]


async def everyday():
    listed = workloads.listed()
    ours = [await billed(with_lobes, workload) for workload in listed.values()]
    columns = dict([await peer_bills(name, listed.values()) for name in ("SDK", "pydantic-ai", "LangChain")])
    figures = [
        Figure(name, "$", bill, {peer: bills[row] for peer, bills in columns.items()})
        for row, (name, (bill, _)) in enumerate(zip(listed, ours, strict=True))
    ]
    means = {peer: geometric_mean(bills) for peer, bills in columns.items()}
    mean = geometric_mean(bill for bill, _ in ours)
    figures.append(Figure("The bill, as the geometric mean of all workloads", "$", mean, means, target=2))
    for name, (bill, sent) in zip(listed, ours, strict=True):
        figures.append(Figure(f"{name}: over the best marks set by hand", "x", bill / best_by_hand(sent), target=1.5))
    ratios = []
    for seed in SEEDS:
        bill, sent = await billed(with_lobes, workloads.drawn(seed))
        ratios.append(bill / best_by_hand(sent))
    drawn = f"{len(SEEDS)} random workloads, over the best marks set by hand"
    return [
        *figures,
        Figure(f"{drawn}: geometric mean", "x", geometric_mean(ratios)),
        Figure(f"{drawn}: worst", "x", max(ratios), target=1.5),
    ]


def measure():
    os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    yield from asyncio.run(everyday())
    yield Figure("With a restart, a new fact and a new tool: over perfect caching", "%", over_perfect(), target=10)


def over_perfect():
    def bookmark(page: int) -> str:
        """Mark a page."""
        return "Marked."

    def agent(*more_tools):
        claude = lobes.Claude(work.MODEL, base_url=simulator.url)
        persona = "You read manuals with care. " * 300
        return lobes.Agent(claude, persona=persona, tools=[work.read_page, *more_tools], memory=True, store="bill.db")

    with Simulator() as simulator, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        simulator.reply(reader(every=TURNS // 4), times=None)
        where = {"session": "one", "scope": "reader"}
        agent().run_sync("Read from page 1.", **where)
        agent().run_sync("Read from page 26.", **where)  # A new object, which knows only the store.
        agent().memory.add_sync("The reader prefers metric units.", scope="reader")
        agent().run_sync("Read from page 51.", **where)
        agent(bookmark).run_sync("Read from page 76.", **where)
        assert simulator.count == TURNS + 4 and not simulator.rejected

        # Perfect: each request reads all of the one before it, and writes only what is new.
        price, perfect, before = find(work.MODEL).price, 0, 0
        for usage in (request.usage for request in simulator.requests):
            prompt = usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
            perfect += before * price.cache_read + (prompt - before) * price.cache_write_5m
            perfect += usage["output_tokens"] * price.output
            before = prompt
        return float(simulator.bill / (perfect / 1_000_000) - 1) * 100
