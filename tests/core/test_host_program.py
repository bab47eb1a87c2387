"""`_sync` calls in programs that have threads, greenlets, an ORM and connections of their own."""

import asyncio
import contextlib
import contextvars
import itertools
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.wire import python

import lobes
from lobes._util import loops
from lobes._util.sync import on_one_loop, run
from lobes.testing import Call, Simulator

tenant = contextvars.ContextVar("tenant")


@pytest.fixture
def db():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        yield connection


def agent_with(claude, tool):
    """It calls the tool once, and answers with what that returned."""

    def reply(request):
        if request.prompt == "Nested":
            return "inner"
        return request.results[0]["content"][0]["text"] if request.results else Call(tool.__name__)

    claude.reply(reply, times=None)
    return lobes.Agent(tools=[tool])


def streamed(stream, pause=0.0):
    with stream:
        for _ in stream:
            time.sleep(pause)
        return stream.result()


WAYS = {
    "ask_sync": lambda check: lobes.Atom().ask_sync("Hi", check=check),
    "stream_sync": lambda check: streamed(lobes.Atom().stream_sync("Hi", check=check)),
    "map_sync": lambda check: next(lobes.Atom().map_sync(["Hi"], check=check)).result,
    "ask": lambda check: asyncio.run(lobes.Atom().ask("Hi", check=check)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_sync_check_can_use_the_callers_connection(claude, db, way):
    claude.reply("select 1", times=None)

    def complaining(query):
        try:
            db.execute(query)
        except sqlite3.Error as error:
            return str(error)

    assert WAYS[way](complaining).output == "select 1"
    assert WAYS[way](lambda query: db.execute(query).fetchone() == (1,)).output == "select 1"
    assert claude.count == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_sync_check_can_make_a_sync_call_with_the_callers_contextvars(claude, way):
    claude.reply("ok", times=None)
    seen = []
    tenant.set(way)
    WAYS[way](lambda _: lobes.Atom().ask_sync("Nested", check=lambda _: seen.append(tenant.get())).output == "ok")
    assert seen == [way]


async def test_a_slow_check_holds_up_no_other_call(claude):
    claude.reply("ok", times=None)
    atom, together = lobes.Atom(), threading.Barrier(4)

    def check(_):
        together.wait(10)

    in_threads = [asyncio.to_thread(atom.ask_sync, "Hi", check=check) for _ in range(2)]
    await asyncio.gather(*in_threads, atom.ask("Hi", check=check), atom.ask("Hi", check=check))
    assert claude.count == 4


def test_an_async_tool_can_use_the_callers_connection_even_if_the_caller_is_slow(claude, db):
    async def count() -> int:
        "Count."
        await asyncio.sleep(0.01)
        return db.execute("select 7").fetchone()[0]

    agent = agent_with(claude, count)
    assert agent.run_sync("Go").output == "7"
    with agent.stream_sync("Go") as stream:
        time.sleep(4 * loops.AWAY_SECONDS)
        assert stream.result().output == "7"


def test_a_sync_tool_can_make_a_sync_call(claude):
    def delegate() -> str:
        "Delegate."
        return f"{lobes.Atom().ask_sync('Nested').output} for {tenant.get()}"

    tenant.set("acme")
    assert agent_with(claude, delegate).run_sync("Go").output == "inner for acme"


def test_a_sync_call_is_cancelled_with_the_tool_that_made_it(claude):
    ended = threading.Event()
    claude.reply(Call("delegate"))
    claude.reply("never", fault="stall")

    def delegate() -> str:
        "Delegate."
        try:
            return lobes.Atom().ask_sync("Nested").output
        finally:
            ended.set()

    with lobes.Agent(tools=[lobes.tool(delegate, read_only=True)]).stream_sync("Go"):
        wait_until(lambda: claude.count == 2)
    assert ended.wait(10)


def wait_until(ready):
    deadline = time.monotonic() + 10
    while not ready():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_work_goes_on_while_the_caller_is_busy(claude):
    claude.reply("ok", times=None)
    with lobes.Atom().stream_sync("Hi"):
        wait_until(lambda: claude.count == 1)
    rows = lobes.Atom().map_sync(["Hi"] * 20, concurrency=1)
    next(rows)
    wait_until(lambda: claude.count == 21)
    assert len(list(rows)) == 19


def test_a_task_that_a_tool_leaves_behind_goes_on(claude):
    tasks, may_end = [], threading.Event()

    async def notify() -> str:
        "Notify."
        tasks.append(asyncio.create_task(asyncio.to_thread(may_end.wait, 10)))
        return "sent"

    agent_with(claude, notify).run_sync("Go")
    may_end.set()
    wait_until(tasks[0].done)


def test_a_call_that_is_preempted_while_a_stand_in_has_its_loop_does_not_hang(claude, monkeypatch):
    tasks, may_end, run_once = [], asyncio.Event(), loops.Loop.run_once

    async def linger() -> str:
        tasks.append(asyncio.create_task(may_end.wait()))
        return "started"

    def preempted(loop, ready):
        time.sleep(0.02)
        run_once(loop, ready)

    agent_with(claude, linger).run_sync("Go")
    wait_until(tasks[0].get_loop().is_running)
    claude.reply("Hello")
    monkeypatch.setattr(loops.Loop, "run_once", preempted)
    assert lobes.Atom().ask_sync("Hi").output == "Hello"
    tasks[0].get_loop().call_soon_threadsafe(may_end.set)
    wait_until(tasks[0].done)


def test_each_row_may_be_read_by_another_thread(claude):
    claude.reply(lambda request: request.prompt, times=None)
    rows, read = lobes.Atom().map_sync(map(str, range(70))), []
    for _ in range(7):
        with ThreadPoolExecutor(1) as thread:
            read += thread.submit(list, itertools.islice(rows, 10)).result()
    assert [row.result.output for row in read] == [str(number) for number in range(70)]
    assert not list(rows)


def test_threads_that_come_and_go_reuse_a_loop_and_its_connections(claude):
    claude.reply("ok", times=None)
    seen = set()

    async def check(_):
        seen.add(asyncio.get_running_loop())

    for _ in range(5):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(lobes.Atom().ask_sync, "Hi", check=check).result()
    assert len(seen) == 1


def test_threads_share_the_loop_of_a_connected_agent(claude):
    async def where() -> int:
        "Say which loop this is."
        await asyncio.sleep(0.01)
        return id(asyncio.get_running_loop())

    with agent_with(claude, where).connected_sync() as agent, ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(agent.run_sync, "Go") for _ in range(6)]
        calls += [threads.submit(streamed, agent.stream_sync("Go")) for _ in range(6)]
        assert {call.result().output for call in calls} == {agent.run_sync("Go").output}


def test_threads_share_an_async_http_client_of_the_callers():
    import anthropic
    import httpx2

    seen, prompts = set(), list("abcdefgh" * 5)

    async def note(_):
        seen.add(asyncio.get_running_loop())

    with Simulator() as simulator, ThreadPoolExecutor(8) as threads:
        simulator.reply(lambda request: request.prompt, times=None)
        http = httpx2.AsyncClient(event_hooks={"request": [note]})
        client = anthropic.AsyncAnthropic(api_key="made-up-key", base_url=simulator.url, http_client=http)
        atom = lobes.Atom(lobes.Claude(client=client, timeout=5, max_retries=0))
        assert list(threads.map(lambda prompt: streamed(atom.stream_sync(prompt)).output, prompts)) == prompts
        run(on_one_loop(client.close()))
    assert len(seen) == 1


SITE = """
import subprocess, django, lobes
from concurrent.futures import ThreadPoolExecutor
from django.conf import settings
from django.db import connection

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()

def query() -> str:
    "Query."
    subprocess.run(["true"])
    return str(connection.cursor().execute("select 7").fetchone()[0])

def view(_):
    atom = lobes.Atom()
    atom.ask_sync("Nested", check=lambda _: query() == "7")
    assert [query() for _ in atom.map_sync("Nested" for _ in range(2) if query())] == ["7"] * 2
    with lobes.Agent(tools=[query], store=":memory:").stream_sync("Go") as stream:
        assert {query() for _ in stream} == {stream.result().output}
    return query()

with ThreadPoolExecutor(5) as pool:
    print(*pool.map(view, range(5)), view(0))
"""


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()"], ids=["threads", "gevent"])
def test_django_queries_work_in_and_around_sync_calls(claude, patch):
    pytest.importorskip("django")
    pytest.importorskip("gevent")

    claude.reply(
        lambda request: "ok" if request.prompt == "Nested" else "7" if request.results else Call("query"), times=None
    )
    done = python(patch + SITE)
    assert (done.stdout, done.stderr) == ("7 7 7 7 7 7\n", "")
