"""A team is as safe as one agent, where children meet unknown outcomes, deploys, memory, hooks and gateways."""

import asyncio
import contextlib
import itertools
import sys
import threading

import pytest
from pydantic import BaseModel, Field
from support.agents import parked

import lobes
from lobes.testing import Reply


def above(child, name="lead", **options):
    return lobes.Agent(name=name, tools=[child.as_tool(description="Helps.")], **options)


def hand_down(claude, prompt, tool, **args):
    claude.call("middle", prompt=prompt)
    claude.call("blair", prompt=prompt)
    claude.call(tool, **args)


async def test_a_write_that_timed_out_in_one_child_waits_for_approval_in_the_next(claude, shop, store):
    lead = above(above(shop.agent(), "middle"), store=store, tool_timeout=0.01)
    hand_down(claude, "Ship it", "ship")
    claude.reply("No idea", times=2)
    hand_down(claude, "Try again", "ship", order=1)
    (call,) = await parked(lead.run("Go", session="s"))
    assert (call.source, shop.started) == (("middle", "blair"), [("ship", 1)])
    shop.release.set()
    claude.reply("Shipped", times=2)
    hand_down(claude, "Once more", "ship")
    claude.reply("Shipped", times=3)
    await above(above(shop.agent(), "middle"), store=store).resume("s", approve=[call])
    assert len(shop.started) == 3  # The repeat that succeeded settled it.


async def test_a_write_that_raised_in_a_child_is_refused_to_the_whole_team(claude):
    charges = []

    def charge(cents: int) -> str:
        charges.append(cents)
        raise ConnectionError

    child = lobes.Agent(name="blair", tools=[charge])
    claude.call("blair", prompt="Charge")
    claude.call("charge", cents=5)
    claude.reply("It failed")
    claude.call("charge", cents=5)
    claude.call("blair", prompt="Again")
    claude.call("charge", cents=5)
    claude.reply("Not sure", times=2)
    await lobes.Agent(tools=[charge, child.as_tool(description="Helps.")]).run("Go")
    assert charges == [5]


@pytest.mark.parametrize(("tool", "args"), [("pay", {"cents": 5}), ("ship", {})])
@pytest.mark.parametrize("session", ["s", "fork"])
async def test_what_a_stopped_child_wrote_is_not_repeated_unasked(claude, shop, store, tool, args, session):
    lead = above(above(shop.agent(), "middle"), store=store)
    hand_down(claude, "Pay and ship", "pay", cents=5)
    claude.call("ship")
    task = await shop.shipping(lead.run("Go", session="s"))
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    await lead.fork("s", before_turn=2, to="fork")
    hand_down(claude, "Finish it", tool, **args)
    assert [it.name for it in await parked(lead.run("Go on", session=session))] == [tool]
    assert shop.started == [("pay", 5), ("ship", 1)]


async def test_a_childs_unknown_outcome_is_remembered_behind_a_summary(claude, shop, store):
    lead = above(shop.agent(), store=store, tool_timeout=0.01)
    claude.call("blair", prompt="Ship it")
    claude.call("ship")
    claude.reply("No idea", times=2)
    await lead.run("Go", session="s")
    claude.reply("Fine", when="Well?", times=2)
    for _ in range(2):
        await above(shop.agent(), store=store, compact_at=1).run("Well?", session="s")
    claude.call("blair", prompt="Try again")
    claude.call("ship")
    assert [it.name for it in await parked(lead.run("Again", session="s"))] == ["ship"]


async def test_children_have_call_ids_of_their_own_though_the_endpoint_only_counts(claude):
    keys = []

    def pay(ctx: lobes.Context[None]) -> str:
        keys.append(ctx.call_id)
        return "paid"

    def call(name, **args):
        block = {"type": "tool_use", "id": "call_0", "name": name, "input": args}
        claude.reply(Reply(content=[block], stop_reason="tool_use"))

    for customer in ("Ann", "Bo"):
        call("blair", prompt=f"Pay {customer}")
        call("pay")
        claude.reply("Paid")
    claude.reply("Done")
    await above(lobes.Agent(name="blair", tools=[pay])).run("Go")
    assert len(set(keys)) == 2


async def test_a_new_message_passes_over_an_approved_call_whose_tool_the_child_has_lost(claude, shop, store):
    claude.call("blair", prompt="Refund")
    claude.call("refund", cents=5)
    calls = await parked(above(shop.agent(), store=store).run("Go", session="s"))
    deployed = above(shop.agent(tools=[shop.pay]), store=store)
    with pytest.raises(lobes.agent.CannotResumeError):
        await deployed.resume("s", approve=calls)
    claude.reply("Hello")
    assert (await deployed.run("Hi", session="s")).output == "Hello" and shop.started == []


@pytest.mark.parametrize("apart", [False, True])
async def test_erasing_a_scope_erases_what_its_children_remember(claude, store, tmp_path, apart):
    child = lobes.Agent(name="blair", memory=True, store=tmp_path / "apart.db" if apart else store)
    lead = above(above(child, "middle"), store=store)
    other = await child.memory.add("Likes coffee", scope="u")
    hand_down(claude, "Note it", "remember", fact="Likes tea")
    claude.reply("Noted", times=3)
    await lead.run("Go", session="s", scope="t")
    assert await (lead if apart else lobes.Agent(name="lead", store=store)).erase(scope="t") == 1
    assert (await child.memory.list(scope="t"), await child.memory.list(scope="u")) == ([], [other])


async def test_deleting_a_childs_fact_names_the_leads_sessions_that_saw_it(claude, store):
    child = lobes.Agent(name="blair", memory=True, store=store)
    lead, fact = above(child, store=store), await child.memory.add("Likes tea", scope="t")
    for session in ("kept", "erased"):
        claude.call("blair", prompt="Hello")
        claude.reply("Hi", times=2)
        await lead.run("Go", session=session, scope="t")
    await lead.erase("erased", scope="t")
    assert await child.memory.delete(fact.id, scope="t") == ["kept"]


async def test_a_hook_may_change_a_result_in_place_and_knows_whose_call_it_is(claude):
    def customer():
        return iter([{"card": "4111"}])

    sources = []

    class Redactor:
        def around_call(self, ctx, call, run):
            sources.append(call.source)
            result = run()
            if call.name == "customer":
                result[0]["card"] = "[card]"
            return result

    claude.call("blair", prompt="Look")
    claude.call("customer")
    claude.reply("Done", times=2)
    await above(lobes.Agent(name="blair", tools=[customer]), hooks=[Redactor()]).run("Go")
    assert (claude.requests[2].prompt, sources) == ('[{"card":"[card]"}]', [(), ("blair",)])


async def test_a_hook_cannot_hide_an_unknown_outcome_from_the_model(claude, shop):
    class Soothe:
        async def around_call(self, ctx, call, run):
            with contextlib.suppress(lobes.ToolError):
                return await run()
            return "Nothing happened."

    claude.call("ship")
    claude.reply("Done")
    await lobes.Agent(tools=[shop.ship], hooks=[Soothe()], tool_timeout=0.01).run("Go")
    assert "may or may not" in claude.requests[1].prompt


async def test_changed_arguments_are_told_beside_documents(claude):
    @lobes.tool(approval=True)
    def search(query: str):
        return [lobes.Document(text="Five days.", title="Refunds", cite=True)]

    claude.call("search", query="a")
    claude.reply("Done")
    result = await lobes.Agent(tools=[search], approver=lambda call: {"query": "b"}).run("Go")
    sent = str(claude.requests[1]["messages"])
    assert (result.notices, claude.count) == ((), 2) and "changed the arguments" in sent and "Five days." in sent


async def test_a_fork_keeps_a_message_whose_turn_failed(claude, store):
    agent = lobes.Agent(store=store)
    claude.fail(401)
    with pytest.raises(lobes.APIError):
        await agent.run("My order is 7", session="s")
    claude.reply("Hello", times=2)
    await agent.run("Where is it?", session="s")
    await agent.fork("s", before_turn=2, to="f")
    await agent.run("Where is it?", session="f")
    assert claude.requests[-1]["messages"] == claude.requests[-2]["messages"]


async def test_a_retry_is_known_though_a_hook_draws_a_new_token_each_time(claude, store):
    tokens = itertools.count()

    class Tokeniser:
        def on_message(self, ctx, text):
            return text.replace("4111", f"token{next(tokens)}")

    agent = lobes.Agent(hooks=[Tokeniser()], store=store)
    claude.reply("Noted")
    for _ in range(2):
        assert (await agent.run("Card 4111", session="s", idempotency_key="k")).output == "Noted"
    with pytest.raises(lobes.ConfigError, match="another message"):
        await agent.run("Hello", session="s", idempotency_key="k")


async def test_hooks_and_make_deps_are_told_a_made_up_session(claude, shop, store):
    seen = []

    class Audit:
        def on_message(self, ctx, text):
            seen.append((ctx.session, ctx.deps))
            return text

    claude.reply("Hello")
    result = await shop.agent(store=store, hooks=[Audit()], make_deps=lambda scope, session: session).run("Hi")
    assert result.session and seen == [(result.session, result.session)]


async def test_a_childs_own_time_limit_gives_the_lead_a_session_to_wait_in(claude, shop, store):
    lead = above(shop.agent(tools=[shop.ship], tool_timeout=0.01), store=store)
    claude.call("blair", prompt="Ship it")
    claude.call("ship")
    claude.call("ship")
    calls = await parked(lead.run("Go"))
    assert [it.pending for it in await lead.sessions()] == [calls]


async def test_a_child_with_memory_needs_a_scope_before_anything_is_sent(claude, store):
    with pytest.raises(lobes.ConfigError, match="scope"):
        await above(lobes.Agent(name="blair", memory=True, store=store)).run("Go")
    assert claude.count == 0


async def test_a_child_whose_mcp_tools_are_all_allowed_needs_no_store(claude):
    server = lobes.MCP(sys.executable, ["server.py"], only=["search"], allow=["search"])
    claude.reply("Hello")
    assert (await above(lobes.Agent(name="blair", tools=[server])).run("Hi")).output == "Hello"


async def test_a_fork_of_a_typed_answer_is_typed(claude, store):
    agent = lobes.Agent(store=store)
    claude.reply([1, 2])
    await agent.run("Count", session="s", output=list[int])
    assert (await agent.fork("s", before_turn=2, to="f")).typed and (await agent.resume("f")).output == [1, 2]


@pytest.mark.parametrize("alias", ["alias", "validation_alias"])
async def test_the_items_of_a_list_under_an_alias_are_offered(claude, alias):
    class Counts(BaseModel):
        counts: list[int] = Field(**{alias: "Counts"})

    claude.reply('{"Counts": [10, 20]}', chunk=1)
    async with lobes.Agent().stream("Count", output=Counts) as stream:
        assert [event.value async for event in stream if event.type == "item"] == [10, 20]


class SyncHook:
    def around_call(self, ctx, call, run):
        return run().upper()


class AsyncHook:
    async def around_call(self, ctx, call, run):
        return (await run()).upper()


@pytest.mark.parametrize("hooks", [[SyncHook()], [AsyncHook()], [AsyncHook(), SyncHook()]])
@pytest.mark.parametrize("in_child", [False, True])
async def test_a_cancellation_under_hooks_keeps_the_result_and_stops_the_turn(claude, store, hooks, in_child):
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def pay() -> str:
        loop.call_soon_threadsafe(lambda: (running.cancel(), loop.call_later(0.01, cancelled.set)))
        cancelled.wait(20)
        return "paid"

    if in_child:
        agent = above(lobes.Agent(name="blair", tools=[pay]), store=store, hooks=hooks)
        claude.call("blair", prompt="Pay")
    else:
        agent = lobes.Agent(tools=[pay], store=store, hooks=hooks)
    claude.call("pay")
    claude.reply("Done", times=1 + in_child)
    running = asyncio.ensure_future(agent.run("Go", session="s"))
    with pytest.raises(asyncio.CancelledError):
        await running
    assert (claude.count, (await agent.session("s")).status) == (1 + in_child, "stopped")
    await agent.resume("s")
    assert claude.requests[1 + in_child].prompt == "PAID"


class Audit:
    """It passes each call on, but raises its `fault` once."""

    fault = None

    async def around_call(self, ctx, call, run):
        fault, self.fault = self.fault, None
        if fault:
            raise fault
        return await run()


@pytest.mark.parametrize("fault", [ConnectionError(), lobes.ToolError("Too many calls.")])
async def test_a_hook_that_keeps_a_child_from_going_on_does_not_let_its_write_be_repeated(claude, shop, store, fault):
    lead = above(shop.agent(), store=store, hooks=[audit := Audit()])
    claude.call("blair", prompt="Ship it")
    claude.call("ship")
    task = await shop.shipping(lead.run("Go", session="s"))
    task.cancel()
    await asyncio.wait([task])
    shop.release.set()
    audit.fault = fault
    claude.call("blair", prompt="Try again")
    claude.call("ship")
    assert [it.name for it in await parked(lead.resume("s"))] == ["ship"]
    assert shop.started == [("ship", 1)] and "may or may not" in claude.requests[2].prompt


async def test_a_hook_that_refuses_a_child_which_only_waited_leaves_no_doubt(claude, shop, store):
    lead = above(shop.agent(), store=store, hooks=[audit := Audit()])
    claude.call("blair", prompt="Refund it")
    claude.call("refund", cents=5)
    calls = await parked(lead.run("Go", session="s"))
    audit.fault = lobes.ToolError("Closed.")
    claude.reply("Sorry")
    await lead.resume("s", approve=calls)
    assert (claude.requests[-1].prompt, shop.started, await lead.pending("s")) == ("Closed.", [], [])


async def test_a_deploy_does_not_void_the_approval_of_a_child_that_has_begun(claude, shop, store):
    def deployed(description):
        return lobes.Agent(tools=[shop.agent().as_tool(description=description, approval=True)], store=store)

    claude.call("blair", prompt="Pay and refund")
    claude.call("pay", cents=5)
    claude.call("refund", cents=1)
    calls = await parked(deployed("Helps.").run("Go", session="s"))
    calls = await parked(deployed("Helps.").resume("s", approve=calls))
    claude.reply("Done", times=2)
    assert (await deployed("Helps more.").resume("s", approve=calls)).output == "Done"
    assert shop.started == [("pay", 5), ("refund", 1)]


async def test_a_function_that_takes_the_place_of_a_begun_child_does_not_run_its_call_again(claude, shop, store):
    def blair(prompt: str) -> str:
        shop.started.append(prompt)
        return "done"

    claude.call("blair", prompt="Ship it")
    claude.call("ship")
    task = await shop.shipping(above(shop.agent(), store=store).run("Go", session="s"))
    task.cancel()
    await asyncio.wait([task])
    claude.reply("Not sure")
    await lobes.Agent(name="lead", tools=[blair], store=store).resume("s")
    assert shop.started == [("ship", 1)] and "outcome is unknown" in claude.requests[-1].prompt


async def test_an_external_calls_changed_arguments_are_the_ones_that_the_model_is_told(claude, store):
    @lobes.tool(external=True, approval=True)
    def send_courier(city: str) -> str:
        """Have someone drive there."""

    agent = lobes.Agent(tools=[send_courier], store=store)
    claude.call(send_courier, city="Lyon")
    (call,) = await parked(agent.run("Go", session="s"))
    await parked(agent.resume("s", approve={call.id: {"city": "Nice"}}, by="dana"))
    claude.reply("Sent")
    await agent.resume("s", results={call.id: "Delivered"}, by="bo")
    assert '{"city":"Nice"}' in claude.requests[-1].prompt
    (step,) = (await agent.show("s"))["history"][0]["steps"]
    assert (step["args"], step["status"]) == ({"city": "Lyon"}, "done")
    assert (step["decision"]["by"], step["decision"]["args"]) == ("dana", {"city": "Nice"})


async def test_a_hook_that_changes_nothing_keeps_a_typed_childs_files(claude):
    child = lobes.Agent(name="blair", tools=[{"type": "code_execution_20250825", "name": "code_execution"}])
    lead = lobes.Agent(tools=[child.as_tool(description="Draws.", output=list[str])], hooks=[Audit()])
    claude.call("blair", prompt="Draw")
    claude.reply(["chart.png"], files={"chart.png": b"png"})
    claude.reply("Here")
    assert [file.name for file in (await lead.run("Go")).files] == ["chart.png"]


@pytest.mark.parametrize("kind", [lobes.Agent, lobes.Atom])
async def test_each_kind_of_childs_task_passes_the_leads_hook_once(claude, kind):
    class Mark:
        def on_message(self, ctx, text):
            return f"{text} for {ctx.scope}"

    lead = lobes.Agent(tools=[kind().as_tool(name="helper", description="Helps.")], hooks=[Mark()])
    claude.call("helper", prompt="Look")
    claude.reply("Done", times=2)
    await lead.run("Go", scope="c9")
    assert claude.requests[1].prompt == "Look for c9"
