"""Typed rows, 200 in flight, against a mock that answers in 20 ms. The SDK is at its best: aiohttp, a fixed pool of
workers, and the schema made once. `lobes map` is timed from start to exit, to a CSV file, with its job on disk. The
paced runs face the simulator's token buckets, whose first fill counts as allowed."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lobes
from lobes.testing import RateLimit, Simulator

from . import mock, work
from .contest import compared, contest
from .figures import Figure

ROWS = 8000
COMMAND_ROWS = 20_000
FORM = "form/4/20"
LIMITS = {"requests": 6000, "input_tokens": 600_000, "output_tokens": 600_000}
"""A minute. Each allows about 100 rows a second."""
BURST_SECONDS = 1
PACED_ROWS = 800


def measure():
    with mock.serving() as server, contest({"lobes": "with_lobes", "SDK": "sdk"}) as run:
        url = f"{server}/{FORM}"
        plain = run("rows", 3, url=url, count=ROWS)
        yield compared("`map`", "rows/s", plain, "per_second", 3, more_is_better=True)
        for name, trial, target in (("`map` with `job=`", "rows_on_disk", 2), ("`map_sync`", "rows_sync", None)):
            results = plain | run(trial, 3, url=url, count=ROWS)
            yield compared(name, "rows/s", results, "per_second", target, more_is_better=True)
        for kind in ("csv", "xlsx"):
            results = plain | {"lobes": command(url, COMMAND_ROWS, kind)}
            yield compared(f"`lobes map`, from {kind}", "rows/s", results, "per_second", 2, more_is_better=True)
    for limit, per_minute in LIMITS.items():
        used, refused = asyncio.run(paced(limit, per_minute))
        name = f"Limit on {limit.replace('_', ' ')}"
        yield Figure(f"{name}: rate used", "%", used * 100, target=90, more_is_better=True)
        yield Figure(f"{name}: requests refused", "%", refused * 100, target=2)


def command(url, count, kind="csv"):
    with tempfile.TemporaryDirectory() as folder:
        with lobes.write_table(Path(folder, f"in.{kind}"), ["text"]) as table:
            for prompt in work.rows(count):
                table.write({"text": prompt})
        Path(folder, "form.json").write_text(json.dumps(work.form_type(4).model_json_schema()))
        words = f"map in.{kind} --prompt {{text}} --schema form.json --out out.csv --store jobs.db --model {work.MODEL}"
        arguments = [Path(sys.executable).with_name("lobes"), *words.split(), "--concurrency", str(work.IN_FLIGHT)]
        start = time.perf_counter()
        child = subprocess.Popen(arguments, cwd=folder, env=os.environ | {"ANTHROPIC_BASE_URL": url})
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        assert child.returncode == 0
        with Path(folder, "out.csv").open() as file:
            assert sum(work.form_values(4)["field_0"] in line for line in file) == count
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return {"per_second": count / seconds, "megabytes": megabytes}


async def paced(limit, per_minute):
    with Simulator(rate_limit=RateLimit(**{limit: per_minute}, burst=BURST_SECONDS), record=False) as api:
        api.reply("word " * 80, delay=0.1, thinking=False, times=None)
        atom = lobes.Atom(lobes.Claude(work.MODEL, base_url=api.url))
        prompts = (f"{number} " + "word " * (20 + number * 37 % 120) for number in range(PACED_ROWS))
        start, used = time.perf_counter(), 0
        async for row in atom.map(prompts, concurrency=work.IN_FLIGHT):
            used += getattr(row.result.usage, limit)
        allowed = per_minute / 60 * (time.perf_counter() - start + BURST_SECONDS)
        return used / allowed, api.statuses[429] / api.count
