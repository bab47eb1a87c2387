"""What `Panel.process` adds to its slowest reviewer's time, with the default strategy and an SQLite file.

Three reviewers, each right 90% of the time, take 25, 37 and 50 ms. Items go one at a time, and each that escalates is
ruled on before the next, so the strategy keeps refitting. The large store holds copies of the small one's rulings.
"""

import asyncio
import random
import statistics
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

import lobes
from lobes.panel import Tally
from lobes.store import panels

from .figures import Figure

ITEMS, ORIGINALS = 300, 100
SLOWEST = 0.05


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for count in (ORIGINALS, 100_000):
            asyncio.run(fill(path := Path(folder, f"{count}.db"), count))
            cuts = statistics.quantiles(asyncio.run(added_times(path)), n=20)
            for unit, added in (("median ms", cuts[9]), ("p95 ms", cuts[18])):
                yield Figure(f"Added to the slowest reviewer, {count:,} rulings stored", unit, added, target=5)


class Timed:
    def __init__(self, id, seconds):
        self.id, self.seconds, self.took = id, seconds, 0.0

    async def review(self, item):
        began = time.perf_counter()
        await asyncio.sleep(self.seconds)
        right = random.Random(f"{self.id} {item['id']}").random() < 0.9
        self.took = time.perf_counter() - began
        return lobes.Vote("approve" if item["sound"] == right else "reject")


def item(id):
    return {"id": id, "sound": random.Random(id).random() < 0.5, "title": "Discount: Globex Q4"}


async def rule(panel, decision):
    return await panel.resolve(decision.id, "approve" if decision.item["sound"] else "reject")


async def fill(path, count):
    panel = lobes.Panel([Timed(id, 0) for id in "abc"], store=path, auto=[])
    ruled = [await rule(panel, await panel.process(item(f"old-{at}"))) for at in range(ORIGINALS)]
    await multiply(panel, ruled, count // ORIGINALS)


async def multiply(panel, decisions, times):
    """Copies real decisions inside the store, until it holds each of them `times` times."""
    copy = (
        "INSERT INTO panel_items SELECT panel, ?, state, ?, ?, owed, summary, trail, item FROM panel_items"
        " WHERE panel = ? AND id = ?"
    )

    def work(tx):
        clock, copies = panels.mark(tx, panel.name).clock, decisions * (times - 1)
        tx.many(copy, ((f"copy-{at}", at, at, panel.name, it.id) for at, it in enumerate(copies, clock + 1)))
        tx.run("UPDATE panels SET clock = ? WHERE panel = ?", clock + len(copies), panel.name)
        counts = [count * (times - 1) for count in astuple(Tally.total(map(Tally.of, decisions)))]
        panels.add_counts(tx, panel.name, decisions[0].at.date().isoformat(), counts)

    await panel.store.write(work)


async def added_times(path):
    reviewers = [Timed(id, SLOWEST * share) for id, share in zip("abc", (0.5, 0.75, 1), strict=True)]
    panel, added = lobes.Panel(reviewers, store=path), []
    for at in range(ITEMS):
        began = time.perf_counter()
        decision = await panel.process(item(f"new-{at}"))
        added.append(1000 * (time.perf_counter() - began - max(it.took for it in reviewers)))
        if decision.position is None:
            await rule(panel, decision)
    assert (await panel.report()).total.automatic > ITEMS / 2, "the strategy must really be deciding"
    return added
