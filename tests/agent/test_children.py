"""Agents, atoms and their approvals as another agent's tools."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.agents import blocks, parked

import lobes
from lobes.testing import Call


class Notes(BaseModel):
    facts: list[str]


def above(child, name="lead", **options):
    return lobes.Agent(name=name, tools=[child.as_tool(description="Helps.")], **options)


def tree(shop, store, **options):
    return above(above(shop.agent(), "middle"), store=store, **options)


def go_down(claude, tool="refund", **args):
    claude.call("middle", prompt="Down")
    claude.call("blair", prompt="Further down")
    claude.call(tool, **args)


def come_up(claude):
    for answer in ("Bottom", "Middle", "Top"):
        claude.reply(answer)


async def events_of(stream):
    async with stream:
        return [event async for event in stream]


async def test_a_typed_child_shares_scope_and_deps_and_is_billed_once(claude, store):
    seen = []

    def search(ctx: lobes.Context[str]) -> str:
        seen.append((ctx.deps, ctx.scope, ctx.session))
        return "found"

    child = lobes.Agent("claude/haiku", name="researcher", tools=[search])
    lead = lobes.Agent(tools=[child.as_tool(description="Finds.", output=Notes)], store=store)
    claude.call("researcher", prompt="Find it")
    claude.call("search")
    claude.reply(Notes(facts=["a"]))
    claude.reply("Done")
    result = await lead.run("Go", session="s", scope="t", deps="db")
    assert seen == [("db", "t", "s")] and "Go" not in str(claude.requests[1]["messages"])
    assert claude.requests[3].prompt == '{"facts":["a"]}'
    totals = result.cost, (await lead.session("s", scope="t")).cost, (await lobes.costs(store)).total.cost
    assert [it.total for it in totals] == [claude.bill] * 3 and result.usage.requests == 4
    assert [it.id for it in await lead.sessions_in_all_scopes()] == ["s"]
    (step,) = (await lead.show("s", scope="t"))["history"][0]["steps"]
    assert (step["child"]["prompt"], step["child"]["steps"][0]["result"]) == ("Find it", "found")
    assert Decimal(step["child"]["cost"]["total"]) == sum(it.cost for it in claude.requests[1:3])


async def test_an_atom_is_a_tool_with_no_store(claude):
    tool = lobes.Atom("claude/haiku").as_tool(name="count", description="Counts.", output=int)
    claude.call("count", prompt="How many?")
    claude.reply(3)
    claude.reply("Three")
    result = await lobes.Agent(tools=[tool]).run("Go")
    assert (claude.requests[2].prompt, result.cost.total) == ("3", claude.bill)


async def test_a_grandchilds_approval_parks_the_root_and_is_decided_there(claude, shop, store):
    go_down(claude, cents=5)
    come_up(claude)
    (call,) = await parked(tree(shop, store).run("Go", session="s"))
    assert (call.source, call.name, call.args) == (("middle", "blair"), "refund", {"cents": 5})
    desk = lobes.Agent(name="lead", store=store)
    assert await desk.pending("s") == await parked(tree(shop, store).resume("s")) == [call]
    await desk.decide("s", approve={call.id: {"cents": 4}}, by="dana")
    result = await tree(shop, store).resume("s")
    assert (result.output, result.cost.total, claude.count, shop.started) == ("Top", claude.bill, 6, [("refund", 4)])
    step = (await desk.show("s"))["history"][0]["steps"][0]["child"]["steps"][0]["child"]["steps"][0]
    assert (step["args"], step["decision"]["args"], step["decision"]["by"]) == ({"cents": 5}, {"cents": 4}, "dana")


async def test_a_denial_reaches_the_child_and_the_roots_approver_is_asked(claude, shop):
    asked = []
    go_down(claude, cents=5)
    come_up(claude)
    await tree(shop, None, approver=lambda call: asked.append(call.source) or "Too much").run("Go")
    assert (asked, shop.started) == ([("middle", "blair")], []) and "Too much" in claude.requests[3].prompt


async def test_a_child_that_may_wait_needs_the_roots_store_before_anything_is_sent(claude, shop):
    with pytest.raises(lobes.ConfigError, match="store"):
        await tree(shop, None).run("Go")
    assert claude.count == 0


async def test_cancelling_the_root_stops_the_tree_and_the_session_goes_on(claude, shop, store):
    go_down(claude, cents=5)
    lead = tree(shop, store)
    (call,) = await parked(lead.run("Go", session="s"))
    assert await lead.cancel("s") and await lead.pending("s") == []
    with pytest.raises(lobes.LobesError):
        await lead.resume("s", approve=[call.id])
    claude.reply("Hello")
    assert (await lead.run("Hi", session="s")).output == "Hello" and shop.started == []


async def test_an_outage_in_a_child_stops_the_root_which_resumes_inside_it(claude, shop, store):
    go_down(claude, "pay", cents=5)
    claude.fail(401)
    come_up(claude)
    with pytest.raises(lobes.APIError):
        await tree(shop, store).run("Go", session="s")
    result = await tree(shop, store).resume("s")
    assert (result.output, result.cost.total, claude.count, shop.started) == ("Top", claude.bill, 7, [("pay", 5)])


async def test_a_childs_refusal_is_told_to_the_parents_model(claude, shop, store):
    claude.call("blair", prompt="Down")
    claude.reply("No", stop_reason="refusal")
    claude.reply("It would not")
    await above(shop.agent(), store=store).run("Go")
    assert claude.requests[2].results[0]["is_error"] and "blair gave no answer" in claude.requests[2].prompt


async def test_the_roots_budget_covers_the_tree(claude, shop, store):
    go_down(claude, "look", item="x")
    claude.reply(Call("look", item="x"), usage={"output_tokens": 1000}, times=None)
    with pytest.raises(lobes.LimitError) as stopped:
        await tree(shop, store, budget=2).run("Go", session="s")
    assert 0 < stopped.value.cost.total == claude.bill <= 2


async def test_erasing_the_root_erases_its_children(claude, shop, tmp_path):
    go_down(claude, "look", item="a-private-item")
    come_up(claude)
    lead = tree(shop, tmp_path / "tree.db")
    await lead.run("Go", session="s")

    def stored():
        return b"".join(path.read_bytes() for path in lead.store.path.parent.glob(f"{lead.store.path.name}*"))

    assert b"a-private-item" in stored()
    assert await lead.erase("s") == 1 and b"a-private-item" not in stored()


async def test_children_that_only_read_run_side_by_side(claude, store):
    both = asyncio.Barrier(2)

    @lobes.tool(read_only=True, timeout=20)
    async def meet() -> str:
        await both.wait()
        return "met"

    claude.reply([Call("reader", prompt="Read a"), Call("reader", prompt="Read b")])
    claude.reply(Call("meet"), when="Read ", times=2)
    claude.reply("Read", when="met", times=2)
    claude.reply("Done")
    result = await above(lobes.Agent(name="reader", tools=[meet]), store=store).run("Go", session="s")
    assert (result.output, result.cost.total) == ("Done", claude.bill)


async def test_events_carry_their_source(claude, shop, store):
    go_down(claude, "pay", cents=5)
    come_up(claude)
    events = await events_of(tree(shop, store).stream("Go"))
    assert [(it.source, it.name) for it in events if it.type == "tool_call"] == [
        ((), "middle"),
        (("middle",), "blair"),
        (("middle", "blair"), "pay"),
    ]
    assert {it.source: it.text for it in events if it.type == "text"}[()] == "Top"


async def test_a_fork_keeps_its_children_when_the_original_is_erased(claude, shop, store):
    go_down(claude, "pay", cents=5)
    come_up(claude)
    lead = tree(shop, store)
    await lead.run("Go", session="s")
    await lead.fork("s", before_turn=2, to="f")
    await lead.erase("s")
    assert (await lead.show("f"))["history"][0]["steps"][0]["child"]["answer"] == "Middle"


async def test_a_childs_memory_is_kept_in_the_roots_scope(claude, store):
    child = lobes.Agent(name="scribe", memory=True, store=store)
    claude.call("scribe", prompt="Note it")
    claude.call("remember", fact="Likes tea")
    claude.reply("Noted", times=2)
    await above(child, store=store).run("Go", scope="t")
    assert [it.text for it in await child.memory.list(scope="t")] == ["Likes tea"]


async def test_an_agent_called_by_hand_that_must_wait_points_to_as_tool(claude, shop, store, caplog):
    async def by_hand() -> str:
        return (await shop.agent(store=store).run("Refund")).output

    claude.call("by_hand")
    claude.call("refund", cents=5)
    claude.reply("Done")
    await lobes.Agent(tools=[by_hand], store=store).run("Go")
    assert "as_tool" in caplog.text and blocks(claude.requests[2], "tool_result")[0]["is_error"]


def test_depth_is_bounded():
    agent = lobes.Agent()
    with pytest.raises(lobes.ConfigError, match="at most 8 deep"):
        for _ in range(9):
            agent = above(agent)


async def test_a_file_names_other_files_but_not_itself(claude, tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team" / "finder.md").write_text("---\ndescription: Finds sources.\n---\nYou find.")
    (tmp_path / "lead.md").write_text("---\nagents: [team/finder.md]\n---\nYou lead.")
    claude.reply("Hello")
    await lobes.Agent.load(tmp_path / "lead.md").run("Hi")
    assert claude.requests[0].tools["finder"]["description"] == "Finds sources."
    (tmp_path / "team" / "finder.md").write_text("---\nagents: [../lead.md]\n---\nYou find.")
    with pytest.raises(lobes.ConfigError, match="lead to it"):
        lobes.Agent.load(tmp_path / "lead.md")
