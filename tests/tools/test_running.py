import asyncio
import contextvars
import dataclasses
import datetime
import io
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from pydantic import BaseModel
from support.tooling import CTX, PNG, run, said

from lobes import ToolError, tool
from lobes.core.blocks import text_of
from lobes.tools.results import MAX_RESULT_CHARS, MAX_RESULT_FILE_BYTES, MAX_RESULT_FILES


class Note(BaseModel):
    text: str


@dataclasses.dataclass
class Point:
    x: object


def returning(value):
    return tool(lambda: value, name="give")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("plain", "plain"),
        (None, "(no output)"),
        (" \n", "(no output)"),
        (0, "0"),
        (False, "false"),
        ([], "[]"),
        (["a", "é"], '["a","é"]'),
        ({"on": datetime.date(2026, 1, 2), "n": float("nan")}, '{"on":"2026-01-02","n":"NaN"}'),
        ([Note(text="a"), Point(1)], '[{"text":"a"},{"x":1}]'),
        (Path(__file__), __file__),
    ],
)
async def test_results_become_text(value, text):
    outcome = await run(returning(value))
    assert (outcome.content, outcome.is_error) == ([{"type": "text", "text": text}], False)


@pytest.mark.parametrize("value", ["\ud800", {"\ud800": 1}, Point("\ud800"), Note(text="\ud800"), Path("\udc80")])
async def test_a_lone_surrogate_in_a_result_is_replaced(value):
    assert "\ufffd" in await said(returning(value))


@pytest.mark.parametrize("odd", ["\ud800", b"bytes", {"cite": 1}])
async def test_an_odd_value_does_not_empty_the_iterator_beside_it(odd):
    assert '{"rows":{"x":[1,2]},' in await said(returning({"rows": Point(map(int, "12")), "odd": odd}))


async def test_a_lazy_result_is_read_as_part_of_its_call():
    def query():
        return sqlite3.connect(":memory:").execute("SELECT 7, 'bolts'")

    def chart():
        (buffer := io.BytesIO()).write(PNG)
        return buffer

    assert await said(query) == '[[7,"bolts"]]'
    assert [block["type"] for block in (await run(chart)).content] == ["image"]
    broken = await run(returning(map(int, "1x")))
    assert broken.is_error and broken.unknown


async def test_text_images_and_pdfs_keep_their_order():
    outcome = await run(returning(["chart", PNG, "", {"n": 1}, bytearray(b"%PDF-1.7")]))
    assert [block["type"] for block in outcome.content] == ["text", "image", "text", "document"]


async def test_an_oversized_result_is_cut_with_a_mark():
    assert await said(returning("x" * MAX_RESULT_CHARS)) == "x" * MAX_RESULT_CHARS
    text = await said(returning(["x" * 60_000, PNG, "y" * 60_000, "z"]))
    assert text == f"{'x' * 60_000}\n{'y' * 40_000}\n[Cut: these are the first 100,000 of 120,001 characters.]"
    *images, mark = (await run(returning([PNG] * (MAX_RESULT_FILES + 3)))).content
    assert len(images) == MAX_RESULT_FILES and mark["text"].startswith("[Cut: 3 of the files")
    assert (await said(returning(b"%PDF-" + bytes(MAX_RESULT_FILE_BYTES)))).startswith("[Cut: 1 of the files")


@pytest.mark.parametrize("value", [object(), bytes(range(256))])
async def test_a_result_that_cannot_be_sent_is_no_failed_call(value):
    outcome = await run(returning(value))
    assert not outcome.is_error
    assert text_of(outcome.content).startswith(("The call ran to its end", "[Returned, but not shown"))


async def test_a_tool_error_is_told_to_the_model():
    def fail(why: str):
        raise ToolError(why)

    outcome = await run(fail, why="no such order")
    assert (text_of(outcome.content), outcome.is_error, outcome.unknown) == ("no such order", True, False)
    assert await said(fail, why="") == "The tool failed."


@pytest.mark.parametrize("kind", [ValueError, TimeoutError, SystemExit, asyncio.CancelledError])
async def test_any_other_exception_is_logged_and_shows_only_its_type(kind, caplog):
    def blocking():
        raise kind("secret")

    async def awaiting():
        raise kind("secret")

    for function in (blocking, awaiting):
        outcome = await run(tool(function, timeout=30))
        assert text_of(outcome.content).startswith(f"The tool failed with {kind.__name__}. It may or may not have")
        assert (outcome.is_error, outcome.unknown) == (True, True)
    assert [(record.name, record.exc_info[0]) for record in caplog.records] == [("lobes", kind)] * 2


async def test_stop_iteration_in_a_thread_does_not_hang_the_call():
    assert (await run(tool(lambda: next(iter([])), name="first"))).is_error


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_time_out_is_unknown_unless_the_tool_only_reads(read_only):
    async def slow():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            raise ToolError("nothing happened") from None

    outcome = await run(tool(slow, timeout=0.01, read_only=read_only))
    assert outcome.is_error and outcome.unknown is not read_only
    assert ("may or may not" in text_of(outcome.content)) is not read_only


async def test_cancelling_reaches_the_tool_and_the_caller_even_if_the_tool_swallows_it():
    started, seen = asyncio.Event(), []

    async def stubborn():
        started.set()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            seen.append("cancelled")

    task = asyncio.create_task(run(stubborn))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and seen == ["cancelled"]


async def test_sync_tools_run_off_the_loop_with_contextvars():
    user = contextvars.ContextVar("user")
    user.set("dana")
    where = tool(lambda: [user.get(), threading.current_thread() is threading.main_thread()], name="where")
    assert await said(where) == '["dana",false]'


async def test_hung_tools_starve_no_other():
    release = threading.Event()
    hung = tool(lambda: release.wait(), name="hung", timeout=0.05)
    try:
        assert all(outcome.unknown for outcome in await asyncio.gather(*(run(hung) for _ in range(100))))
        assert await said(returning("alive")) == "alive"
    finally:
        release.set()


def test_a_hung_tool_does_not_block_exit_and_tools_work_after_a_fork():
    code = """
import asyncio, os, time, lobes
quick = lobes.tool(lambda: 1, name="quick", timeout=10)
asyncio.run(quick.run(None, {}))
if not os.fork():
    os._exit(asyncio.run(quick.run(None, {})).is_error)
hung = lobes.tool(lambda: time.sleep(600), name="hung", timeout=0.01)
print(os.wait()[1], asyncio.run(hung.run(None, {})).unknown)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "0 True\n"


async def over_limit(ctx, args):
    return args["cents"] > 5000


@pytest.mark.parametrize("rule", [over_limit, lambda ctx, args: args.pop("cents") > 5000])
@pytest.mark.parametrize(("sent", "needed"), [({"cents": 10}, False), ({"cents": "9000"}, True), ({}, True)])
async def test_approval_judges_the_arguments_that_would_run(rule, sent, needed):
    @tool(approval=rule)
    def refund(cents: int = 9000):
        return cents

    args = refund.parse(sent)
    assert refund.may_need_approval
    assert await refund.needs_approval(CTX, args) is needed
    assert args == {"cents": int(sent.get("cents", 9000))}


@pytest.mark.parametrize("rule", [True, lambda ctx, args: args["typo"], lambda ctx, args: asyncio.sleep(60)])
async def test_a_rule_that_fails_to_answer_asks_for_approval(rule):
    assert await tool(lambda: 1, name="pay", approval=rule, timeout=0.1).needs_approval(CTX, {})
