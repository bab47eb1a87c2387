import asyncio
import contextvars
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.wire import python, shown_text

import lobes
from lobes._util.threads import in_thread

tenant = contextvars.ContextVar("tenant")


async def test_a_sync_call_works_inside_a_running_loop(claude):
    claude.reply("ok")
    assert lobes.Atom().ask_sync("Hi").output == "ok"
    assert inspect.signature(lobes.Atom.ask_sync) == inspect.signature(lobes.Atom.ask)


def test_threads_share_one_atom_and_each_keeps_its_contextvars(claude):
    claude.reply(lambda request: request.prompt, times=None)
    atom = lobes.Atom()

    def ask(name):
        tenant.set(name)
        return atom.ask_sync(name, check=lambda text: text == tenant.get()).output

    with ThreadPoolExecutor(8) as pool:
        assert "".join(pool.map(ask, "abcdefghijklmnop")) == "abcdefghijklmnop"


def test_a_sync_stream_yields_events_and_can_be_left(claude):
    claude.reply("one two three", chunk=2)
    claude.reply("never finished", fault="stall")
    with lobes.Atom().stream_sync("Hi") as stream:
        assert shown_text(list(stream)) == stream.result().output == "one two three"
    with lobes.Atom().stream_sync("Hi") as stream:
        assert next(iter(stream)).type in ("thinking", "text")


def test_a_sync_call_from_async_code_of_a_sync_call_is_an_error_and_no_deadlock(claude):
    claude.reply("ok")

    async def check(_):
        lobes.Atom().ask_sync("Nested")

    with pytest.raises(lobes.ConfigError, match="await its async twin"):
        lobes.Atom().ask_sync("Hi", check=check)


def test_the_loop_outlives_an_exit_in_a_callback(claude):
    claude.reply("ok", times=3)

    def leave(_):
        raise SystemExit

    with pytest.raises(SystemExit):
        lobes.Atom().ask_sync("Hi", check=leave)
    with pytest.raises(SystemExit), lobes.Atom().stream_sync("Hi", check=leave) as stream:
        stream.result()
    assert lobes.Atom().ask_sync("Hi").output == "ok"


async def test_a_thread_call_carries_contextvars_and_errors():
    tenant.set("a")
    assert await asyncio.gather(*(in_thread(tenant.get) for _ in range(40))) == ["a"] * 40
    with pytest.raises(ZeroDivisionError):
        await in_thread(divmod, 1, 0)


PROGRAMS = {
    "sync": "ask()",
    "many loops": "for _ in range(3): asyncio.run(atom.ask('Hi'))",
    "a loop left open": "asyncio.new_event_loop().run_until_complete(atom.ask('Hi'))",
    "a loop closed by hand": """
for _ in range(2):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(atom.ask('Hi'))
    loop.close()
""",
    "fork": """
ask()
for works in (True, False):
    if not os.fork():
        works and ask()
        sys.exit()
    assert os.wait()[1] == 0
    ask()
""",
    "a fork inside a stream": """
with atom.stream_sync('Hi') as stream:
    if not os.fork():
        ask()
        sys.exit()
    assert os.wait()[1] == 0
    stream.result()
""",
    "a map left unfinished": "rows = atom.map_sync(['Hi'] * 500); next(rows)",
    "a stream left unfinished": "next(iter(atom.stream_sync('Hi').__enter__()))",
    "many threads": """
from concurrent.futures import ThreadPoolExecutor
import threading
together = threading.Barrier(80)
with ThreadPoolExecutor(80) as pool:
    list(pool.map(lambda _: atom.ask_sync('Hi', check=lambda _: together.wait(15) >= 0), range(80)))
""",
    "a generator left unfinished": """
async def answers():
    while True:
        yield await atom.ask('Hi')
rows = blocking_iter(answers)()
next(rows)
""",
    "ctrl-c": """
async def interrupted(_):
    os.kill(os.getpid(), signal.SIGINT)
    try:
        await asyncio.sleep(20)
    except asyncio.CancelledError:
        cancelled.append(True)
        raise
cancelled = []
try:
    atom.ask_sync('Hi', check=interrupted)
except KeyboardInterrupt:
    ask()
assert cancelled
""",
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_exits_in_silence_with_nothing_closed_by_hand(claude, program):
    claude.reply("ok", times=None)
    start = """
import asyncio, os, signal, sys, lobes
from lobes._util.sync import blocking_iter
signal.signal(signal.SIGINT, signal.default_int_handler)
atom = lobes.Atom(lobes.Claude(timeout=5, max_retries=0))
ask = lambda: atom.ask_sync('Hi')
"""
    done = python(start + PROGRAMS[program], "-W", "ignore:This process:DeprecationWarning")
    assert (done.returncode, done.stderr) == (0, "") and claude.count
