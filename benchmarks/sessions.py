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
        yield Figure("100 turns on disk, over the transcript's size", "x", stored / len(episode.dumps()), target=1.5)

        appends = timed_appends(f"{server}/loop/1000/burst", Path(folder, "long.db"))
    turn = len(appends) // 1000
    for label, some in (("10", appends[5 * turn : 35 * turn]), ("1,000", appends[-30 * turn :])):
        yield Figure(
            f"Storing one turn, near turn {label}",
            "CPU ms",
            statistics.median(map(sum, zip(*[iter(some)] * turn, strict=True))) * 1000,
        )


def timed_appends(url, path):
    times, append = [], SessionJournal._commit

    async def timed(*arguments, **options):
        began = time.process_time()
        await append(*arguments, **options)
        times.append(time.process_time() - began)

    SessionJournal._commit = timed
    assert asyncio.run(loop_on_disk(url, path)) == work.DONE
    return times
