import asyncio
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel
from support.agents import blocks, parked

import lobes
from lobes.testing import Call


class Verdict(BaseModel):
    in_stock: bool


async def test_tools_and_a_typed_answer_in_one_run_that_stores_nothing(claude, shop, store):
    agent = lobes.Agent(tools=[shop.look], store=store)
    claude.call("look", item="tea")
    claude.reply(Verdict(in_stock=True))
    result = await agent.run("Is there tea?", output=Verdict)
    assert (result.output, result.session, result.model) == (Verdict(in_stock=True), None, "claude-opus-5-5")
    assert claude.requests[1].prompt == "tea is in stock"
    assert result.cost.total == claude.bill
    assert await agent.sessions() == []


def test_the_sync_twins(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("refund", cents=5)
    claude.reply("Done")
    with pytest.raises(lobes.ApprovalRequired):
        agent.run_sync("Refund", session="s")
    with agent.resume_stream_sync("s", approve=agent.pending_sync("s")) as stream:
        assert [event.type for event in stream] == ["tool_call", "tool_result", "thinking", "text"]
        assert stream.result().output == "Done"


async def test_context_reaches_a_tool_and_deps_go_nowhere(claude, store):
    seen = []

    def peek(ctx: lobes.Context[str]) -> str:
        seen.append(ctx)
        return "ok"

    claude.call(peek)
    claude.reply("Done")
    result = await lobes.Agent(tools=[peek], store=store).run("Go", session="s", scope="t", deps="hunter2")
    assert seen == [lobes.Context("hunter2", "t", "s", claude.requests[1].results[0]["tool_use_id"])]
    assert "hunter2" not in result.episode.dumps() + str(claude.requests)


async def test_calls_run_in_order_and_read_only_neighbours_side_by_side(claude):
    order, both = [], asyncio.Barrier(2)

    @lobes.tool(read_only=True, timeout=10)
    async def read(n: int) -> int:
        await both.wait()
        order.append("read")
        return n

    async def write(n: int) -> int:
        order.append("write")
        return n

    claude.reply([Call(tool, n=n) for n, tool in enumerate([write, read, read, write, read, read])])
    claude.reply("Done")
    await lobes.Agent(tools=[read, write]).run("Go")
    assert order == ["write", "read", "read"] * 2
    assert claude.requests[1].prompt.split() == list("012345")


async def test_failures_go_back_to_the_model_and_secrets_do_not(claude, shop):
    def refuse() -> str:
        raise lobes.ToolError("Out of stock.")

    def crash() -> str:
        raise KeyError("hunter2")

    claude.reply([Call("pay", cents="many"), Call("nothing"), Call(refuse), Call(crash)])
    claude.reply("Sorry")
    await lobes.Agent(tools=[shop.pay, refuse, crash]).run("Go")
    request = claude.requests[1]
    assert [result["is_error"] for result in request.results] == [True] * 4
    assert all(word in request.prompt for word in ("cents", "no tool named", "Out of stock.", "KeyError"))
    assert "hunter2" not in request.prompt and not shop.started


async def test_names_that_clean_to_the_same_stay_apart(claude, store):
    tools = [lobes.tool(lambda name=name: name, name=name) for name in ("foo/bar", "foo_bar", "foo.bar")]
    claude.reply([Call(tool) for tool in tools])
    claude.reply("Done")
    agent = lobes.Agent(tools=tools, store=store)
    async with agent.stream("Go", session="s") as stream:
        results = [(event.name, event.text) async for event in stream if event.type == "tool_result"]
    assert results == [(tool.name, tool.name) for tool in tools]
    assert [step["name"] for step in (await agent.show("s"))["history"][0]["steps"]] == [tool.name for tool in tools]


async def test_a_lone_surrogate_or_a_nul_does_not_block_a_session(claude, store):
    def odd() -> str:
        return "a\ud800\0b"

    agent = lobes.Agent(tools=[odd], store=store)
    claude.call(odd)
    claude.reply("Done", times=2)
    await agent.run("x\udfff\0", session="s")
    await agent.run("Again", session="s")
    assert blocks(claude.requests[2], "tool_result")[0]["content"][0]["text"] == "a\ufffd\0b"


async def test_empty_content_after_a_call_is_an_answer_and_the_history_stays_sendable(claude, shop, store):
    agent = shop.agent(store=store)
    claude.reply(content=[{"type": "text", "text": ""}, {"type": "tool_use", "name": "pay", "input": {"cents": 1}}])
    claude.reply(content=[])
    claude.reply("Here")
    silent = await agent.run("Pay, and say nothing", session="s")
    assert silent.output == "" and "without a word" in silent.notices[0]
    assert (await agent.run("Hello?", session="s")).output == "Here"


async def test_a_truncated_call_never_runs_and_the_turn_can_be_resumed(claude, shop, store):
    agent = shop.agent(store=store)
    claude.reply(Call("pay", cents=1), stop_reason="max_tokens")
    with pytest.raises(lobes.TruncatedError, match="350") as cut:
        await agent.run("Pay", session="s", max_tokens=350)
    assert not shop.started and cut.value.session == "s" and cut.value.cost.total == claude.bill
    assert "max_tokens=350" in (await agent.session("s")).error
    claude.reply("Fine")
    assert (await agent.resume("s")).cost.total == claude.bill
    assert claude.requests[1]["max_tokens"] == 350


async def test_a_refused_message_is_not_sent_again_with_the_next(claude, store):
    agent = lobes.Agent(store=store)
    claude.reply("", stop_reason="refusal")
    claude.reply("Hello")
    with pytest.raises(lobes.RefusedError):
        await agent.run("Something bad", session="s")
    await agent.run("Hi", session="s")
    assert claude.requests[1].prompt == "Hi"


async def test_a_server_tool_passes_through_and_a_pause_goes_on_after_a_failure(claude, shop, store):
    search = {"type": "web_search_20250305", "name": "web_search"}
    use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    claude.reply(content=[use], stop_reason="pause_turn")
    claude.fail(401)
    claude.reply(content=[found, {"type": "text", "text": "Nothing"}])
    with pytest.raises(lobes.APIError):
        await lobes.Agent(tools=[search], store=store).run("Search", session="s")
    assert (await lobes.Agent(tools=[search, shop.pay], store=store).resume("s")).output == "Nothing"
    assert claude.requests[2]["messages"][-1] == {"role": "assistant", "content": [use]}


async def test_a_real_mcp_server_needs_approval_unless_allowed(claude, store):
    script = Path(__file__).parents[1] / "support" / "mcp_server.py"
    agent = lobes.Agent(tools=[lobes.MCP(sys.executable, [script], allow=["add"])], store=store)
    claude.reply([Call("add", a=2, b=3), Call("fs.picture")])
    claude.reply("Done")
    calls = await parked(agent.run("Go", session="s"))
    assert [call.name for call in calls] == ["fs.picture"]
    await agent.resume("s", approve=calls)
    added, picture = claude.requests[1].results
    assert added["content"][0]["text"] == "5" and picture["content"][1]["type"] == "image"


async def test_connected_servers_serve_only_inside_their_block_and_their_loop():
    async with lobes.Agent(tools=[lobes.MCP(command="never-started")]).connected() as agent:
        with pytest.raises(lobes.ConfigError, match="connected_sync"):
            agent.run_sync("Hi")
    with pytest.raises(lobes.ConfigError, match="has ended"):
        await agent.run("Hi")


async def test_max_turns_leaves_the_session_resumable(claude, shop, store):
    agent = shop.agent(store=store, max_turns=2)
    for cents in range(3):
        claude.call("pay", cents=cents)
    claude.reply("Done")
    with pytest.raises(lobes.LimitError) as reached:
        await agent.run("Pay", session="s")
    assert reached.value.limit == "max_turns"
    assert (await agent.resume("s")).usage.requests == 4
    assert shop.started == [("pay", 0), ("pay", 1), ("pay", 2)]


async def test_a_repeated_identical_failure_leaves_the_session_resumable(claude, shop, store):
    agent = shop.agent(store=store)
    claude.reply(Call("pay", cents="many"), times=3)
    claude.reply("I give up")
    with pytest.raises(lobes.LimitError) as reached:
        await agent.run("Pay", session="s")
    assert reached.value.limit == "repeated_failure"
    assert (await agent.resume("s")).output == "I give up"


async def test_resuming_does_not_reset_the_budget_and_a_new_message_does(claude, shop, store):
    agent = shop.agent(store=store, budget="0.25", max_tokens=5000)
    claude.reply(Call("pay", cents=1), usage={"output_tokens": 4000}, times=2)
    for attempt in (agent.run("Pay", session="s"), agent.resume("s")):
        with pytest.raises(lobes.LimitError) as reached:
            await attempt
        assert reached.value.limit == "budget" and reached.value.cost.total == claude.bill < Decimal("0.25")
        assert claude.count == 2
    claude.reply("Done", times=2)
    assert (await shop.agent(store=store, budget=5).resume("s")).cost.total == claude.bill
    assert (await agent.run("Next", session="s")).cost.total == claude.requests[-1].cost


async def test_rate_limits_past_the_retries_lose_no_work(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("pay", cents=1)
    claude.fail(429, retry_after=0, times=4)
    claude.reply("Done")
    with pytest.raises(lobes.APIError):
        await agent.run("Pay", session="s")
    assert (await agent.resume("s")).output == "Done" and shop.started == [("pay", 1)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"memory": True}, "memory needs a store"),
        ({"memory": "yes"}, "True or False"),
        ({"max_turns": 0}, "max_turns"),
        ({"budget": -1}, "dollars"),
        ({"model": "some-new-model", "budget": 1}, "price"),
        ({"tools": "refund"}, "must be a list"),
        ({"name": ""}, "name is empty"),
        ({"approver": True}, "approver"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(lobes.ConfigError, match=cause):
        lobes.Agent(**options)


async def test_what_must_outlive_a_call_needs_a_store(claude, shop):
    for work in (
        lobes.Agent().run("Hi", session="s"),
        lobes.Agent().run("Hi", idempotency_key="k"),
        shop.agent().run("Hi"),
    ):
        with pytest.raises(lobes.ConfigError, match="needs a store"):
            await work
    assert not claude.requests
