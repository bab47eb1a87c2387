import asyncio
import gc
import itertools
import sqlite3
import time
from contextlib import aclosing, closing
from decimal import Decimal

import pytest
from support.bulk import collect, echo, outputs

import lobes
from lobes.testing import Failure, RateLimit, Reply

atom = lobes.Atom()


async def test_rows_come_in_input_order_with_their_keys(claude):
    claude.reply(lambda request: Reply(int(request.prompt), delay=0.02 * (int(request.prompt) % 3)), times=None)

    async def prompts():
        for number in range(12):
            yield lobes.Prompt(str(number), key=f"k{number}") if number % 2 else str(number)

    rows = await collect(atom.map(prompts(), output=int))
    assert outputs(rows) == list(range(12))
    assert [row.key for row in rows[:4]] == [0, "k1", 2, "k3"]
    assert sum(row.result.cost.total for row in rows) == claude.bill


async def test_an_endless_input_is_read_only_so_far_ahead(claude):
    claude.reply(lambda request: Reply("ok", delay=0.3 if request.prompt == "1" else 0), times=None)
    numbers = itertools.count()
    async with aclosing(atom.map(map(str, numbers), concurrency=2)) as rows:
        await anext(rows), await anext(rows)
    assert next(numbers) <= 2 + 2 * 8 + 1


async def test_runs_that_overlap_leave_the_garbage_collector_as_it_was(claude):
    echo(claude)
    before = gc.get_threshold()
    first, second = (atom.map(["a", "b"], concurrency=count) for count in (2, 3))
    await anext(first), await anext(second)
    await first.aclose()
    assert gc.get_threshold() > before
    await collect(second)
    assert gc.get_threshold() == before


async def test_a_slow_input_does_not_hold_back_finished_rows(claude):
    echo(claude)
    seen = asyncio.Event()

    async def prompts():
        yield "a"
        await seen.wait()

    async for _ in atom.map(prompts()):
        seen.set()
    assert claude.count == 1


async def test_a_bad_row_is_that_rows_error(claude, tmp_path):
    echo(claude)
    claude.reply("x", when="cut", stop_reason="max_tokens")
    claude.fail(400, when="odd")
    prompts = ["a", "cut", "odd", " ", None, lobes.Prompt("read", attach=[tmp_path / "gone.pdf"]), "z"]
    rows = await collect(atom.map(prompts))
    assert outputs(rows) == ["A", lobes.TruncatedError, lobes.APIError, *[lobes.ConfigError] * 3, "Z"]


@pytest.mark.parametrize(
    "failure",
    [
        Failure(401),
        Failure(429, code="enforced_spend_limit_reached"),
        Failure(400, "You have reached your specified API usage limits."),
    ],
)
async def test_a_bad_key_or_a_spend_cap_stops_the_job_at_once(claude, failure):
    claude.reply(failure, times=None)
    with pytest.raises(lobes.APIError):
        await collect(atom.map(map(str, itertools.count())))
    assert claude.count == 1


async def test_a_key_that_is_revoked_midway_is_no_rows_error(claude):
    claude.reply("ok")
    claude.fail(401, times=None, delay=0.05)
    rows = []
    with pytest.raises(lobes.APIError, match="401"):
        async for row in atom.map(map(str, range(100)), concurrency=8):
            rows.append(row)
    assert outputs(rows) == ["ok"]
    assert claude.count <= 9


async def test_an_outage_stops_the_job(claude):
    claude.fail(529, times=None)
    with pytest.raises(lobes.APIError, match="529"):
        await collect(lobes.Atom(lobes.Claude(max_retries=0)).map(map(str, range(10_000))))
    assert claude.count < 100


async def test_shared_briefs_are_written_to_the_cache_once(claude):
    claude.reply("ok", delay=0.05, times=None)
    rows = await collect(atom.map(map(str, range(10)), briefs=["Follow the house style. " * 400]))
    assert [bool(row.result.usage.cache_write_tokens) for row in rows] == [True] + [False] * 9
    assert all(row.result.usage.cache_read_tokens for row in rows[1:])


@pytest.mark.parametrize("limit", [{"requests": 3000}, {"input_tokens": 300_000}, {"output_tokens": 300_000}])
async def test_the_pace_follows_the_rate_limit_headers(claude, limit):
    claude.rate_limit = RateLimit(**limit, burst=0.5)
    claude.reply("word " * 80, delay=0.02, thinking=False, times=None)
    rows = await collect(atom.map((f"{number} " + "word " * 80 for number in range(80)), concurrency=80))
    assert not any(row.error for row in rows)
    assert claude.statuses[429] <= 8  # Unpaced, over 50 are refused.


async def test_429s_without_headers_narrow_the_flow(claude):
    started = []

    def four_at_a_time(request):
        if sum(time.monotonic() - moment < 0.03 for moment in started) >= 4:
            return Failure(429, retry_after=0)
        started.append(time.monotonic())
        return Reply("ok", delay=0.03)

    claude.reply(four_at_a_time, times=None)
    assert outputs(await collect(atom.map(map(str, range(60)), concurrency=32))) == ["ok"] * 60
    assert claude.statuses[429] < 80  # The first 32 go blind.


async def test_a_few_429s_do_not_end_a_row(claude):
    claude.fail(429, retry_after=0, times=9)
    echo(claude)
    assert outputs(await collect(atom.map(["a", "b"]))) == ["A", "B"]


async def test_a_budget_stops_the_job_before_it_is_passed(claude):
    claude.reply("ok", usage={"output_tokens": 100}, times=None)
    rows = []
    with pytest.raises(lobes.LimitError):
        async for row in atom.map(map(str, range(100)), max_tokens=100, budget="0.02"):
            rows.append(row)
    assert rows and not any(row.error for row in rows)
    assert Decimal("0.01") < claude.bill <= Decimal("0.02")


def test_the_sync_twin_reads_its_input_on_the_callers_thread(claude):
    echo(claude)
    cursor = sqlite3.connect(":memory:").execute("VALUES ('a'), ('b'), ('c')")
    assert outputs(atom.map_sync(text for (text,) in cursor)) == ["A", "B", "C"]

    class Query:
        def __iter__(self):
            return (text for (text,) in cursor.execute("VALUES ('d')"))

    assert outputs(atom.map_sync(Query())) == ["D"]
    cursor.connection.close()


def test_the_sync_twin_keeps_the_order_and_reads_only_so_far_ahead(claude):
    echo(claude)
    numbers = itertools.count()
    with closing(atom.map_sync(map(str, numbers), concurrency=2)) as rows:
        assert outputs(itertools.islice(rows, 100)) == list(map(str, range(100)))
        time.sleep(0.2)
        next(rows)
    assert next(numbers) <= 101 + 2 * 8 + 100


def test_an_input_that_fails_does_so_after_the_rows_before_it(claude):
    echo(claude)
    rows = atom.map_sync("abc"[index] for index in range(4))
    assert outputs(itertools.islice(rows, 3)) == ["A", "B", "C"]
    with pytest.raises(IndexError):
        next(rows)


@pytest.mark.parametrize(
    ("prompts", "options", "message"),
    [
        ("text", {}, "iterable of prompts"),
        ({"t1": "text"}, {}, "not dict"),
        (["a"], {"batch": True}, "needs a name"),
        (["a"], {"job": "j"}, "needs a store"),
        (["a"], {"store": ":memory:"}, "name of a job"),
        (["a"], {"concurrency": 0}, "concurrency"),
    ],
)
def test_a_mistake_is_refused_before_any_request(claude, prompts, options, message):
    with pytest.raises(lobes.ConfigError, match=message):
        list(atom.map_sync(prompts, **options))
    assert not claude.count


def test_an_estimate_needs_no_key():
    live, batch = (atom.estimate_sync(iter(["word " * 600, "", "b"]), batch=batch) for batch in (False, True))
    assert (live.rows, live.requests, live.unfit) == (3, 2, 1)
    assert 600 < live.input_tokens < 1200
    assert (live.likely, live.at_most) == (batch.likely * 2, batch.at_most * 2)
