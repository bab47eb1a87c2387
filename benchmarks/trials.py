"""A contestant's process: reads the name of a trial, runs it, checks the answers and prints its figures."""

import asyncio
import gc
import json
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

from . import work

contestant = import_module(f"benchmarks.contestants.{sys.argv[1]}")
runner = asyncio.Runner()
form_type = cache(work.form_type)


@cache
def prepared(ability, *arguments):
    """Clients and agents are built once, outside the clock."""
    return getattr(contestant, ability)(*arguments)


@contextmanager
def clock(figures, count=1):
    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    figures["cpu_ms"] = (time.process_time() - cpu) * 1000 / count
    figures["per_second"] = count / (time.perf_counter() - wall)


def typed(figures, url, fields, calls, in_flight=1):
    ask = prepared("typed", url, form_type(fields))

    async def some():
        return [await ask() for _ in range(calls // in_flight)]

    async def side_by_side():
        return await asyncio.gather(*(some() for _ in range(in_flight)))

    with clock(figures, calls):
        answers = runner.run(side_by_side())
    assert all(answer.model_dump() == work.form_values(fields) for some in answers for answer in some)


def typed_sync(figures, url, fields, calls):
    ask = prepared("typed_sync", url, form_type(fields))
    with clock(figures, calls):
        answers = [ask() for _ in range(calls)]
    assert all(answer.model_dump() == work.form_values(fields) for answer in answers)


def rows(figures, url, count):
    ask_all = prepared("rows", url, form_type(4))
    _rows(figures, count, lambda prompts: runner.run(ask_all(prompts)))


def rows_sync(figures, url, count):
    _rows(figures, count, prepared("rows_sync", url, form_type(4)))


def rows_on_disk(figures, url, count):
    ask_all = prepared("rows_on_disk", url, form_type(4))
    with tempfile.TemporaryDirectory() as folder:
        _rows(figures, count, lambda prompts: runner.run(ask_all(prompts, Path(folder, "jobs.db"))))


def _rows(figures, count, ask_all):
    with clock(figures, count):
        answers = ask_all(work.rows(count))
    assert [answer.model_dump() for answer in answers] == [work.form_values(4)] * count


def loop(figures, url):
    run = prepared("loop", url)
    with clock(figures):
        assert runner.run(run()) == work.DONE


def team(figures, url, helper_url, runs, calls):
    run = prepared("team", url, helper_url)
    with clock(figures, runs * calls):
        assert [runner.run(run()) for _ in range(runs)] == [work.DONE] * runs


def loop_on_disk(figures, url):
    with tempfile.TemporaryDirectory() as folder:
        with clock(figures):
            assert runner.run(contestant.loop_on_disk(url, Path(folder, "sessions.db"))) == work.DONE
        figures["megabytes"] = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6


def durable_turns(figures, url, database, in_flight, seconds):
    async def some(turn):
        answers = []
        while time.perf_counter() < end:
            answers.append(await turn(os.urandom(8).hex()))
        return answers

    async def side_by_side():
        nonlocal end
        async with contestant.durable_turns(url, database, in_flight) as turn:
            await asyncio.gather(*(turn(os.urandom(8).hex()) for _ in range(in_flight)))  # Opens the connections.
            with clock(figures):
                end = time.perf_counter() + seconds
                return [it for each in await asyncio.gather(*(some(turn) for _ in range(in_flight))) for it in each]

    end = 0.0
    answers = runner.run(side_by_side())
    assert set(answers) == {work.DONE}
    figures.update(cpu_ms=figures["cpu_ms"] / len(answers), per_second=figures["per_second"] * len(answers))


def deltas(figures, url, count):
    read = prepared("deltas", url)
    with clock(figures):
        pieces = runner.run(read())
    assert "".join(pieces) == work.DELTA * count and len(pieces) > count // 2


def deltas_sync(figures, url, count):
    read = prepared("deltas_sync", url)
    with clock(figures):
        pieces = read()
    assert "".join(pieces) == work.DELTA * count and len(pieces) > count // 2


for line in sys.stdin:
    trial, arguments = json.loads(line)
    figures = {}
    if hasattr(contestant, trial):
        globals()[trial](figures, **arguments)
    print(json.dumps(figures), flush=True)
os._exit(0)  # The peers' clients were never closed, and would each say so.
