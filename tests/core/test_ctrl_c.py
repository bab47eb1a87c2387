"""The first Ctrl-C lets work that has started land, and the second one does not."""

import asyncio
import signal
import subprocess
import sys
import threading
import time

import pytest

import lobes
from lobes._util.ordered import in_order
from lobes.testing import Call
from lobes.tools.calling import attempt, call

TOOLS = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)

def transfer() -> str:
    "Move money."
    print("debit", file=sys.stderr, flush=True)
    deadline = time.monotonic() + 20
    while not os.path.exists("go") and time.monotonic() < deadline:
        time.sleep(0.01)
    print("credit", file=sys.stderr, flush=True)
    return "Moved."
"""
PROGRAMS = {
    "run_sync": "agent.run_sync('Go')",
    "stream_sync": "with agent.stream_sync('Go') as stream: list(stream)",
    "a busy reader": "with agent.stream_sync('Go') as stream: time.sleep(20)",
    "asyncio.run": "asyncio.run(agent.run('Go'))",
    "an agent in a tool": """
async def transfer() -> str:
    "Delegate."
    return (await agent.run('Go')).output
lobes.Agent(tools=[transfer]).run_sync('Go')
""",
    "the command": "from lobes.cli.main import main; main(['run', 'bot.md', 'Go'])",
}


@pytest.mark.parametrize(
    "program, twice",
    [
        pytest.param(program, twice, marks=() if program == "run_sync" else pytest.mark.slow)
        for program in PROGRAMS
        for twice in (False, True)
    ],
)
def test_ctrl_c_waits_for_a_sync_writing_tool_and_says_so(claude, tmp_path, program, twice):
    claude.reply(Call("transfer"), times=None)
    (tmp_path / "bank.py").write_text(TOOLS)
    (tmp_path / "bot.md").write_text("---\ntools: [bank:transfer]\n---\nHelp.\n")
    code = f"import asyncio, time, lobes, bank\nagent = lobes.Agent(tools=[bank.transfer])\n{PROGRAMS[program]}"
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, text=True, **pipes) as process:
        assert "debit\n" in iter(process.stderr.readline, "")
        process.send_signal(signal.SIGINT)
        assert any("Waiting for the tool transfer" in line for line in iter(process.stderr.readline, ""))
        if twice:
            process.send_signal(signal.SIGINT)
        else:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2.5 if program == "an agent in a tool" else 0.7)  # Longer than other cancellations wait.
            (tmp_path / "go").touch()
        assert process.wait(10) in (130, -signal.SIGINT)
        assert ("credit" in process.stderr.read().split()) is not twice
    assert not any(request.results for request in claude.requests)


def test_a_job_keeps_the_answers_that_were_in_flight_at_ctrl_c(claude, tmp_path, caplog):
    asked, may_answer = threading.Semaphore(0), threading.Event()

    def answer(_):
        asked.release()
        return str(may_answer.wait(10))

    def prompts():
        yield "a"
        time.sleep(0.01)  # Long enough for "a" to be handed over by itself.
        yield "b"
        assert asked.acquire(timeout=10)
        threading.Timer(0.3, may_answer.set).start()
        raise KeyboardInterrupt

    claude.reply(answer, times=None)
    job = {"job": "j", "store": tmp_path / "jobs.db"}
    with pytest.raises(KeyboardInterrupt):
        list(lobes.Atom().map_sync(prompts(), **job))
    assert "Waiting up to 10 s" in caplog.text
    assert [row.result.output for row in lobes.Atom().map_sync(["a", "b"], **job)] == ["True"] * 2
    assert claude.count == 2


async def test_a_cancelled_attempt_returns_the_result_and_is_cancelled_at_the_next_await():
    started, may_end, seen = threading.Event(), threading.Event(), []

    def write():
        started.set()
        return may_end.wait(10)

    async def caller():
        seen.append(await attempt(lambda: call(write), None, finish="write"))
        await asyncio.sleep(10)

    task = asyncio.create_task(caller())
    await asyncio.to_thread(started.wait, 10)
    task.cancel()
    await asyncio.sleep(0)
    may_end.set()
    await asyncio.wait([task])
    assert task.cancelled() and seen == [True]


async def test_a_hung_sync_tool_does_not_outlast_a_time_out(claude):
    claude.reply(Call("hang"))
    started, may_end, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()

    def hang() -> str:
        "Hang."
        loop.call_soon_threadsafe(started.set)
        return str(may_end.wait(30))

    task = asyncio.create_task(lobes.Agent(tools=[hang]).run("Go"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task], timeout=10)
    may_end.set()
    assert task.cancelled()


@pytest.mark.parametrize("grace, cancels, expected", [(30, 1, [0, 1]), (30, 2, []), (0.01, 1, []), (0, 1, [])])
async def test_a_cancelled_map_lets_started_work_land_and_starts_no_more(grace, cancels, expected):
    started, landed, may_land = [], [], asyncio.Event()

    async def work(position, _):
        started.append(position)
        await may_land.wait()
        landed.append(position)

    task = asyncio.create_task(anext(in_order(range(9), work, 2, grace=grace)))
    while len(started) < 2:
        await asyncio.sleep(0)
    for _ in range(cancels):
        task.cancel()
        await asyncio.sleep(0)
    if expected:
        may_land.set()
    await asyncio.wait([task], timeout=10)
    assert task.cancelled() and (started, landed) == ([0, 1], expected)
