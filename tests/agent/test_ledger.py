"""Every request is on one ledger: those made inside tools, checks and reviewers, and those that are lost."""

import asyncio
import threading
from decimal import Decimal

import pytest
from support.panels import respond

import lobes
from lobes.testing import Call, Failure, Reply

helper = lobes.Atom("claude/opus")


async def ask_async() -> str:
    return (await helper.ask("Dig")).output


def ask_sync() -> str:
    return helper.ask_sync("Dig").output


async def map_rows() -> int:
    return len([row async for row in helper.map(["Dig", "Dig"])])


def calls_once(claude, tool):
    claude.reply("Notes", when="Dig", usage={"input_tokens": 9000, "output_tokens": 10}, times=None)
    claude.reply(lambda request: "Done" if request.results else Call(tool), times=None)


@pytest.mark.parametrize("tool", [ask_async, ask_sync, map_rows])
async def test_a_call_inside_a_tool_is_on_the_turns_bill(claude, store, tool):
    calls_once(claude, tool)
    agent = lobes.Agent(tools=[tool], store=store)
    result = await agent.run("Go", session="s")
    assert result.cost.total == (await agent.session("s")).cost.total == claude.bill
    assert (await lobes.costs(store)).total.cost.total == claude.bill and result.usage.requests == claude.count


async def test_a_call_inside_a_check_is_on_the_bill(claude):
    claude.reply("Fine", times=None)
    result = await lobes.Atom().ask("Write", check=lambda text: helper.ask_sync(text).output == "Fine")
    assert (result.cost.total, result.usage.requests) == (claude.bill, 2)


@pytest.mark.parametrize("kind", ["agent", "job", "batch", "panel"])
async def test_nested_work_with_an_account_of_its_own_is_charged_once(claude, store, kind):
    async def delegate() -> None:
        if kind == "agent":
            await lobes.Agent(name="inner", store=store).run("Dig", session="inner")
        elif kind == "panel":
            await lobes.Panel([lobes.Reviewer("r")], store=store).process({"id": "1"})
        else:
            [_ async for _ in helper.map(["Dig"], job="j", store=store, batch=kind == "batch")]

    claude.reply(respond("approve"), when="<item>")
    calls_once(claude, delegate)
    agent = lobes.Agent(tools=[delegate], store=store)
    result = await agent.run("Go", session="s")
    assert claude.count == 3
    assert result.cost.total == (await agent.session("s")).cost.total == claude.bill
    assert (await lobes.costs(store)).total.cost.total == claude.bill


@pytest.mark.parametrize("read_only", [True, False])
async def test_a_budget_that_runs_out_inside_a_tool_stops_the_turn_until_it_is_raised(claude, store, read_only):
    calls_once(claude, ask_async)
    options = {"tools": [lobes.tool(ask_async, read_only=read_only)], "store": store, "max_tokens": 100}
    with pytest.raises(lobes.LimitError) as stopped:
        await lobes.Agent("claude/haiku", budget="0.10", **options).run("Go", session="s")
    assert (stopped.value.limit, claude.count, stopped.value.cost.total) == ("budget", 1, claude.bill)
    result = await lobes.Agent("claude/haiku", budget=5, **options).resume("s")
    assert (result.output, result.cost.total, claude.count) == ("Done", claude.bill, 3 if read_only else 2)


async def test_a_task_that_outlives_its_run_is_detached_from_it(claude, store):
    go, tasks = asyncio.Event(), []

    async def later():
        await go.wait()
        return await helper.ask("Dig")

    async def spawn() -> None:
        tasks.append(asyncio.create_task(later()))

    calls_once(claude, spawn)
    agent = lobes.Agent("claude/haiku", tools=[spawn], store=store, budget="0.10", max_tokens=100)
    result = await agent.run("Go", session="s")
    go.set()
    assert (await tasks[0]).output == "Notes"
    assert (await agent.session("s")).cost == result.cost


async def test_a_sync_tools_calls_are_cancelled_when_it_times_out(claude):
    ended = threading.Event()

    def forever() -> None:
        try:
            while True:
                helper.ask_sync("Stall")
        finally:
            ended.set()

    claude.fail("stall", when="Stall")
    calls_once(claude, forever)
    result = await lobes.Agent(tools=[lobes.tool(forever, timeout=0.5, read_only=True)]).run("Go")
    assert await asyncio.to_thread(ended.wait, 10)
    assert result.output == "Done" and result.cost.total is None and claude.count == 3


async def test_a_request_is_stored_before_it_is_sent(claude, store):
    seen = []
    claude.reply(lambda _: seen.append(lobes.costs_sync(store).total) or "Hello")
    await lobes.Agent(store=store).run("Hi", session="s")
    assert (seen[0].cost.total, seen[0].usage.requests) == (None, 1)
    assert (await lobes.costs(store)).total.cost.total == claude.bill


async def test_a_lost_request_counts_at_the_longest_output_seen_and_a_refused_one_is_free(claude, store, shop):
    claude.reply(Reply(Call("look", item="x"), usage={"output_tokens": 100}))
    claude.reply(Failure(529, retry_after=0), times=2)
    claude.reply(Failure("drop"))
    claude.reply("Done")
    # The budget holds one worst case, and a little more.
    agent = shop.agent("claude/sonnet", store=store, max_tokens=10_000, budget=Decimal("0.11"))
    result = await agent.run("Go", session="s")
    assert (result.output, result.cost.total, result.cost.known) == ("Done", None, claude.bill)


@pytest.mark.parametrize("tool", [ask_async, map_rows, helper.as_tool(name="dig", description="Digs.")])
async def test_a_request_lost_inside_a_tool_does_not_count_at_the_size_of_the_reply_that_called_it(claude, tool):
    claude.reply(Call(tool, **({} if tool in (ask_async, map_rows) else {"prompt": "Dig"})), when="Go")
    claude.reply(Failure("drop"), times=None)
    worst = lobes.Claude("claude/opus").cap() * helper.claude.model.price.output / 1_000_000
    with pytest.raises(lobes.LimitError):
        await lobes.Agent("claude/haiku", tools=[tool], max_tokens=100, budget=worst * Decimal("1.5")).run("Go")
    assert claude.count == 2


async def test_a_message_that_a_budget_refused_is_answered_once_the_budget_is_raised(claude, store):
    with pytest.raises(lobes.LimitError):
        await lobes.Agent(store=store, budget="0.0001").run("Go", session="s")
    claude.reply("Done", when="Go")
    assert (await lobes.Agent(store=store, budget=5).resume("s")).output == "Done"


async def test_a_reviewer_of_ones_own_is_billed_for_the_calls_that_it_makes(claude, store):
    class Own:
        id = "own"

        async def review(self, item):
            return lobes.Vote((await helper.ask("Judge")).output, 0.9)

    claude.reply("approve")
    decision = await lobes.Panel([Own()], store=store, strategy=lobes.Unanimous()).process({"id": "1"})
    assert decision.cost.total == decision.votes[0].cost.total == claude.bill
    assert (await lobes.costs(store, by="panel")).rows[0].cost.total == claude.bill


async def test_a_long_sessions_cost_stays_exact(claude, store):
    claude.reply("Hello", times=None)
    agent = lobes.Agent(store=store)
    for _ in range(70):
        await agent.run("Hi", session="s")
    found = await agent.session("s")
    assert (found.cost.total, found.usage.requests) == (claude.bill, 70)
