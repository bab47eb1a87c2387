"""What a stored session costs: in bytes, and in time as it grows."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lobes
from lobes.agent.journal import SessionJournal
from lobes.agent.recent import recent

from . import mock, work
from .contestants.with_lobes import loop_on_disk
from .figures import Figure


def measure():
    with mock.serving() as server, tempfile.TemporaryDirectory() as folder:
        # In a process that then ends, so that the files are as a program leaves them.
        path = Path(folder, "short.db")
        code = f"from {__name__} import *; asyncio.run(loop_on_disk({server + '/loop/100/burst'!r}, {str(path)!r}))"
        subprocess.run([sys.executable, "-c", code], check=True)
        stored = sum(file.stat().st_size for file in Path(folder).iterdir())
        episode = lobes.Agent(name="reader", store=path).episode_sync("one")
        yield Figure(
            "100 tool calls on disk, over the transcript's size", "x", stored / len(episode.dumps()), target=1.5
        )

        appends = timed_appends(f"{server}/loop/1000/burst", Path(folder, "long.db"))
        messages = asyncio.run(timed_messages(f"{server}/text/20/burst", Path(folder, "chats.db")))
    commits = len(appends) // 1000
    for label, some in (("10", appends[5 * commits : 35 * commits]), ("1,000", appends[-30 * commits :])):
        yield Figure(
            f"Storing one tool call, near call {label}",
            "CPU ms",
            statistics.median(map(sum, zip(*[iter(some)] * commits, strict=True))) * 1000,
        )
    for (state, (short, long)), target in zip(messages.items(), (3, None, 1.5), strict=True):
        yield Figure(f"One message after 100 turns, {state}", "CPU ms", short)
        yield Figure(f"One message after 1,000 turns, {state}", "CPU ms", long)
        yield Figure("The second over the first", "x", long / short, target=target)


async def timed_messages(url, path):
    """The median CPU time of a message to a session of 100 turns and to one of 1,000, in each of three states."""
    agent, summarising = (
        lobes.Agent(lobes.Claude(work.MODEL, base_url=url), name="writer", store=path, compact_at=size)
        for size in (None, 1)
    )
    sessions = {"short": 100, "long": 1000}

    async def medians(before=lambda: None):
        times = {session: [] for session in sessions}
        for session in [*sessions] * 7:
            before()
            began = time.process_time()
            assert (await agent.run(work.PROMPT, session=session)).output == work.DELTA * 20
            times[session].append((time.process_time() - began) * 1000)
        return [statistics.median(some) for some in times.values()]

    for session, turns in sessions.items():
        for _ in range(turns):
            await agent.run(work.PROMPT, session=session)
    found = {"all sent": await medians(), "new to the process": await medians(recent.clear)}
    for session in sessions:
        await summarising.run(work.PROMPT, session=session)
    return found | {"behind a summary": await medians(recent.clear)}


def timed_appends(url, path):
    times, append = [], SessionJournal._commit

    async def timed(*arguments, **options):
        began = time.process_time()
        await append(*arguments, **options)
        times.append(time.process_time() - began)

    SessionJournal._commit = timed
    assert asyncio.run(loop_on_disk(url, path)) == work.DONE
    return times
