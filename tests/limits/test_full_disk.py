"""The disk fills in the middle of each use: a clear error, nothing else lost, and it goes on once there is room."""

import contextlib
import csv
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from support.agents import blocks
from support.panels import Says, respond

import lobes
from lobes.testing import Simulator

pytestmark = pytest.mark.slow
FULL = r"store .*\.db .*(full|no room)"


@pytest.fixture
def disk():
    """After `disk.fill()`, this process can write to no file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Disk:
        def fill(self):
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))

        @contextlib.contextmanager
        def failing(self):
            try:
                with pytest.raises(lobes.StoreError, match=FULL) as caught:
                    yield caught
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return Disk()


async def test_a_reply_that_cannot_be_stored_is_asked_again(claude, disk):
    agent = lobes.Agent(name="clerk", store="app.db")
    claude.reply("First.")
    await agent.run("One", session="s")
    claude.reply(lambda request: disk.fill() or "Lost.")
    with disk.failing() as caught:
        await agent.run("Two", session="s")
    assert caught.value.usage.requests == 1 and caught.value.session == "s"
    claude.reply("Second.")
    exchanges = (await agent.resume("s")).episode.exchanges
    assert [(it.input, it.output) for it in exchanges] == [("One", "First."), ("Two", "Second.")]


async def test_a_call_whose_result_cannot_be_stored_does_not_run_again(claude, disk):
    paid = []

    def pay(cents: int) -> str:
        paid.append(cents)
        disk.fill()
        return "paid"

    agent = lobes.Agent(name="clerk", tools=[pay], store="app.db")
    claude.call(pay, cents=5)
    with disk.failing():
        await agent.run("Pay", session="s")
    claude.reply("Check with the bank.")
    await agent.resume("s")
    assert paid == [5] and "unknown" in str(blocks(claude.requests[-1], "tool_result"))


async def test_a_panel_decides_the_item_once_there_is_room(claude, disk):
    panel = lobes.Panel([lobes.Reviewer("risk"), Says("rule")], store="app.db", strategy=lobes.Unanimous())
    claude.reply(respond("approve"))
    earlier = await panel.process({"id": "a"})
    claude.reply(lambda request: disk.fill() or respond("approve"))
    with disk.failing():
        await panel.process({"id": "b"})
    claude.reply(respond("approve"))
    assert (await panel.process({"id": "b"})).position == "approve"
    assert await panel.get("a") == earlier


async def test_a_job_keeps_the_rows_that_it_had_stored(claude, disk):
    prompts, job = [f"row {number}" for number in range(6)], {"job": "j", "store": "app.db", "concurrency": 1}
    claude.reply(lambda request: disk.fill() or "Lost.", when="row 3")
    claude.reply(lambda request: request.prompt, times=None)
    given = []
    with disk.failing():
        async for row in lobes.Atom().map(prompts, **job):
            given.append(row.result.output)
    asked = claude.count
    assert [row.result.output async for row in lobes.Atom().map(prompts, **job)] == prompts
    assert given == prompts[:3] and claude.count - asked == 3


@pytest.fixture
def command(tmp_path):
    with Simulator() as api:
        tests = str(Path(__file__).parents[1])
        env = os.environ | {"PYTHONPATH": tests, "ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": "made-up-key"}

        def run(*args, room=2**40):
            line = [sys.executable, "-B", "-m", "support.full_disk", str(room), *args]
            return subprocess.run(line, cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=60)

        run.api = api
        yield run


def assert_clear(run, cause="full or failing disk"):
    assert run.returncode == 1 and cause in run.stderr and "Traceback" not in run.stderr, run.stderr


LONG = "word " * 10_000
ROOM = 300_000


def test_the_run_command(command):
    command.api.reply(LONG * 10, usage={"output_tokens": 1}, times=None)
    assert_clear(command("run", "Hello", "--session", "s", "--store", "app.db", room=3 * ROOM // 2))
    assert command("run", "--resume", "--session", "s", "--store", "app.db").stdout.strip() == (LONG * 10).strip()


def test_the_panel_command(command, tmp_path):
    (tmp_path / "panel.toml").write_text('[[reviewers]]\nid = "risk"\n')
    (tmp_path / "items.csv").write_text("id,text\n" + "".join(f"{number},{LONG}\n" for number in range(8)))
    command.api.reply(respond("approve"), times=None)
    args = "panel", "process", "panel.toml", "items.csv", "--store", "app.db", "--json"
    assert_clear(command(*args, room=2 * ROOM))
    assert len(command(*args).stdout.splitlines()) == 8


def test_the_map_command(command, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n" + "".join(f"{number},Hi\n" for number in range(8)))
    command.api.reply(LONG, times=None)
    args = "map", "in.csv", "--prompt", "Row {id}", "--out", "out.csv", "--store", "app.db", "--concurrency", "1"
    assert_clear(command(*args, room=2 * ROOM))
    asked = command.api.count
    assert command(*args).returncode == 0 and command.api.count - asked < 8
    with open(tmp_path / "out.csv") as file:
        assert [row[0] for row in csv.reader(file)][1:] == list("01234567")


def test_an_episode_file_that_does_not_fit_leaves_the_old_one_and_the_answer(command, tmp_path):
    command.api.reply("Short.")
    command("ask", "One", "--episode", "talk.json")
    before = (tmp_path / "talk.json").read_bytes()
    command.api.reply(LONG)
    run = command("ask", "Two", "--episode", "talk.json", room=10_000)
    assert_clear(run, "talk.json")
    assert run.stdout.strip() == LONG.strip()
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*talk.json*")} == {"talk.json": before}
