import asyncio

import pytest
from support.agents import parked

import lobes
from lobes.testing import Call


async def test_a_call_parks_and_runs_once_however_often_it_is_approved(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply("Done")
    (call,) = await parked(shop.agent(store=store).run("Refund", session="s", scope="t"))
    assert (call.name, call.args, shop.started) == ("refund", {"cents": 5}, [])
    later = shop.agent(store=store)
    assert await later.pending("s", scope="t") == (await later.session("s", scope="t")).pending == [call]
    first = await later.resume("s", scope="t", approve=[call.id], by="dana")
    again = await later.resume("s", scope="t", approve=[call.id], by="lee")
    assert (first.episode, first.cost, claude.count) == (again.episode, again.cost, 2)
    assert shop.started == [("refund", 5)]
    (step,) = (await later.show("s", scope="t"))["history"][0]["steps"]
    assert (step["status"], step["decision"]["by"]) == ("done", "dana")


async def test_a_partial_approval_leaves_the_rest_waiting_and_a_denial_tells_why(claude, shop, store):
    agent = shop.agent(store=store)
    claude.reply([Call("pay", cents=1), Call("refund", cents=2), Call("refund", cents=3), Call("pay", cents=4)])
    claude.reply("Done")
    two, three = await parked(agent.run("Go", session="s"))
    assert await parked(agent.resume("s", approve=two.id)) == [three]
    assert shop.started == [("pay", 1), ("refund", 2)]
    await agent.resume("s", deny={three.id: "Too much"})
    assert shop.started[2:] == [("pay", 4)] and "denied this call: Too much" in claude.requests[1].prompt


async def test_a_new_message_to_a_parked_session_stores_nothing(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("refund", cents=5)
    calls = await parked(agent.run("Refund", session="s"))
    before = await agent.show("s"), await agent.episode("s")
    assert await parked(agent.run("Hello?", session="s")) == await parked(agent.submit("Hello?", session="s")) == calls
    assert (await agent.show("s"), await agent.episode("s")) == before


async def test_a_decision_needs_no_tools_and_its_call_runs_before_a_new_message(claude, shop, store):
    claude.reply([Call("refund", cents=5), Call("pay", cents=6)])
    claude.reply("Done")
    calls = await parked(shop.agent(store=store).run("Refund", session="s"))
    desk = lobes.Agent(name="blair", store=store)
    assert [session.id for session in await desk.sessions_in_all_scopes("waiting")] == ["s"]
    assert (await desk.decide("s", approve=calls)).status == "queued"
    assert [session.id for session in await desk.sessions_in_all_scopes("unfinished")] == ["s"]
    with pytest.raises(lobes.SessionBusyError, match="resumed first"):
        await desk.submit("Thanks", session="s")
    await shop.agent(store=store).run("Thanks", session="s")
    assert shop.started == [("refund", 5)]
    assert claude.requests[1].prompt.splitlines() == [
        "refunded",
        "The call was not run: the turn was interrupted.",
        "Thanks",
    ]


async def test_an_approval_is_void_once_the_definition_has_changed(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply("Done")
    calls = await parked(shop.agent(store=store).run("Refund", session="s"))
    changed = shop.agent(store=store, tools=[lobes.tool(shop.refund, description="In dollars now.", approval=False)])
    assert await parked(changed.resume("s", approve=calls)) == calls and not shop.started
    await changed.resume("s", approve=calls)
    assert shop.started == [("refund", 5)]


async def test_code_without_an_approved_tool_leaves_the_call_for_code_that_has_it(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply("Done")
    calls = await parked(shop.agent(store=store).run("Refund", session="s"))
    older = shop.agent(store=store, tools=[shop.look])
    before = await older.episode("s")
    with pytest.raises(lobes.ConfigError, match="calls the tool refund"):
        await older.resume("s", approve=calls)
    assert await older.episode("s") == before
    await older.decide("s", approve=calls)
    with pytest.raises(lobes.ConfigError, match="calls the tool refund"):
        await older.resume("s")
    assert (await shop.agent(store=store).resume("s")).output == "Done" and len(shop.started) == 1


async def test_a_new_message_goes_past_an_approved_call_of_a_removed_tool(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply("I cannot")
    calls = await parked(shop.agent(store=store).run("Refund", session="s"))
    later = shop.agent(store=store, tools=[shop.look])
    await later.decide("s", approve=calls)
    assert (await later.run("Well?", session="s")).output == "I cannot"
    assert not shop.started and "was not run" in claude.requests[1].prompt


async def test_wrong_decisions_change_nothing(claude, shop, store):
    agent = shop.agent(store=store)
    claude.reply([Call("refund", cents=1), Call("refund", cents=2)])
    one, two = await parked(agent.run("Refund", session="s"))
    await agent.decide("s", deny=[two])
    for decision, error in (
        ({"approve": [one, "toolu_other"]}, lobes.NotFoundError),
        ({"approve": [one], "scope": "other"}, lobes.NotFoundError),
        ({"approve": [one, two]}, lobes.ConfigError),
        ({"approve": [one], "deny": [one]}, lobes.ConfigError),
        ({"approve": True}, lobes.ConfigError),
        ({"approve": {one.id: False}}, lobes.ConfigError),
    ):
        for method in (agent.decide, agent.resume):
            with pytest.raises(error):
                await method("s", **decision)
    assert await agent.pending("s") == [one] and not shop.started


async def test_simultaneous_approvals_run_the_call_once(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply("Done")
    calls = await parked(shop.agent(store=store).run("Refund", session="s"))
    racing = [shop.agent(store=store).resume("s", approve=calls) for _ in range(5)]
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} - {lobes.SessionBusyError} == {lobes.Result}
    assert shop.started == [("refund", 5)]


async def test_with_no_session_named_one_is_made_up_and_reported(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("refund", cents=5)
    claude.reply("Done")
    with pytest.raises(lobes.ApprovalRequired) as waiting:
        await agent.run("Refund")
    result = await agent.resume(waiting.value.session, approve=waiting.value.calls)
    assert (result.output, result.session) == ("Done", waiting.value.session)


async def test_the_session_is_free_when_a_stream_says_that_it_waits(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("refund", cents=5)
    async with agent.stream("Refund", session="s") as stream:
        async for event in stream:
            if event.type == "waiting":
                assert (await agent.decide("s", approve=event.calls)).status == "queued"
                break


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_inline_approver_needs_no_store(claude, shop, is_async):
    def decide(call):
        cents = call.args.pop("cents")  # What runs is not changed by this.
        return cents < 10 or "Over the limit"

    async def decide_later(call):
        return decide(call)

    claude.reply([Call("refund", cents=5), Call("refund", cents=50)])
    claude.reply("Done")
    await shop.agent(approver=decide_later if is_async else decide).run("Refund")
    assert shop.started == [("refund", 5)] and "Over the limit" in claude.requests[1].prompt


async def test_an_approver_that_fails_leaves_the_call_waiting_for_the_next(claude, shop, store):
    claude.call("refund", cents=5)
    claude.reply("Done")
    with pytest.raises(ZeroDivisionError):
        await shop.agent(store=store, approver=lambda call: 1 / 0).run("Refund", session="s")
    await parked(shop.agent(store=store, approver=lambda call: None).run("Well?", session="s"))
    assert (await shop.agent(store=store).session("s")).status == "waiting"
    await shop.agent(store=store, approver=lambda call: True).run("Well?", session="s")
    assert shop.started == [("refund", 5)]


async def test_repeating_a_call_that_timed_out_waits_for_approval(claude, shop, store):
    agent = shop.agent(store=store, tools=[lobes.tool(shop.ship, timeout=0.01)])
    claude.call("ship")
    claude.call("ship", order=2)
    claude.call("ship", order=1)
    claude.reply("Done")
    calls = await parked(agent.run("Ship", session="s"))
    assert shop.started == [("ship", 1), ("ship", 2)] and "may or may not" in claude.requests[1].prompt
    shop.release.set()
    await agent.resume("s", approve=calls)
    assert shop.started[2:] == [("ship", 1)]
