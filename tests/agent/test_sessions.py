import asyncio
import json

import pytest
from support.agents import parked, thinking_made
from support.stores import bytes_on_disk

import lobes
from lobes.agent import agent_names
from lobes.core import models
from lobes.store import claims
from lobes.testing import Call, Reply


@pytest.fixture(autouse=True)
def quick_heart(monkeypatch):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 0.05)


async def test_a_session_belongs_to_one_agent_and_one_scope(claude, store):
    claude.reply("Hello", times=None)
    places = [("a", None), ("a", "x"), ("a", "y"), ("b", "x")]
    for name, scope in places * 2:
        await lobes.Agent(name=name, store=store).run(f"{name} {scope}", session="s", scope=scope)
    for name, scope in places:
        agent = lobes.Agent(name=name, store=store)
        assert [it.input for it in (await agent.episode("s", scope=scope)).exchanges] == [f"{name} {scope}"] * 2
        assert [(it.scope, it.turns) for it in await agent.sessions(scope=scope)] == [(scope, 2)]
    with pytest.raises(lobes.NotFoundError, match="without a scope"):
        await agent.resume("s")
    assert await agent_names(store) == ["a", "b"]


async def test_concurrent_runs_on_one_session_have_one_writer(claude, shop, store):
    claude.call("ship")
    claude.reply("Done")
    first = await shop.shipping(shop.agent(store=store).run("One", session="s"))
    other = shop.agent(store=store)
    for work in (other.run("Two", session="s"), other.resume("s"), other.submit("Two", session="s")):
        with pytest.raises(lobes.SessionBusyError):
            await work
    assert (await other.session("s")).status == "running" and await other.sessions_in_all_scopes("unfinished") == []
    shop.release.set()
    assert (await first).episode == await other.episode("s")


async def test_a_stalled_holder_that_wakes_commits_nothing(claude, shop, store, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0)
    monkeypatch.setattr(claims, "BEAT_SECONDS", 30)
    agent = shop.agent(store=store)
    claude.reply([Call("ship"), Call("pay", cents=1)])
    claude.reply("Done")
    stalled = await shop.shipping(agent.run("Go", session="s"))
    assert [session.status for session in await agent.sessions_in_all_scopes("unfinished")] == ["interrupted"]
    result = await agent.resume("s")
    shop.release.set()
    with pytest.raises(lobes.SessionBusyError):
        await stalled
    assert shop.started == [("ship", 1), ("pay", 1)] and await agent.episode("s") == result.episode
    assert (await agent.session("s")).status == "done"


@pytest.mark.parametrize("goes_on", ["resume", "run"])
async def test_a_stopped_run_leaves_no_orphan_call_and_its_repeat_waits(claude, shop, store, goes_on):
    agent = shop.agent(store=store)
    claude.reply(Call("ship"), times=2)
    task = await shop.shipping(agent.run("Ship", session="s"))
    task.cancel()
    await asyncio.wait([task])
    assert (await agent.session("s")).status == "stopped" and await agent.sessions_in_all_scopes("unfinished") == []
    assert (await agent.requeue("s")).status == "queued"
    await parked(agent.resume("s") if goes_on == "resume" else agent.run("Well?", session="s"))
    assert shop.started == [("ship", 1)] and "outcome is unknown" in claude.requests[1].prompt


async def test_cancel_ends_a_turn_for_good_and_leaves_the_session_usable(claude, shop, store):
    agent, desk = shop.agent(store=store), lobes.Agent(name="blair", store=store)
    claude.reply([Call("ship"), Call("pay", cents=1)])
    running = await shop.shipping(agent.run("Ship", session="s"))
    assert [await desk.cancel("s"), await desk.cancel("s")] == [True, False]
    with pytest.raises(lobes.SessionBusyError, match="cancelled"):
        await running
    with pytest.raises(lobes.ConfigError):
        await agent.run("Hi", session="s", check="not a function")
    with pytest.raises(lobes.NotFoundError, match="cancelled"):
        await agent.resume("s")
    assert await desk.sessions_in_all_scopes("unfinished") == []
    claude.call("refund", cents=1)
    calls = await parked(agent.run("Refund", session="s"))
    assert await desk.cancel("s") and await desk.pending("s") == []
    with pytest.raises(lobes.NotFoundError):
        await desk.decide("s", approve=calls)
    claude.reply("Hello")
    assert (await agent.run("Hi", session="s")).output == "Hello" and shop.started == [("ship", 1)]


@pytest.mark.parametrize(("ending", "session"), [("cancel", "s"), ("erase", "s"), ("erase", ...)])
async def test_a_reply_that_comes_after_the_claim_is_lost_is_still_paid_for(
    claude, store, monkeypatch, ending, session
):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 30)
    agent = lobes.Agent(store=store)
    claude.reply(lambda request: getattr(agent, f"{ending}_sync")(session, scope="t") and "Too late")
    with pytest.raises(lobes.SessionBusyError):
        await agent.run("Hi", session="s", scope="t")
    (row,) = (await lobes.costs(store, by="scope")).rows
    assert (row.cost.total, row.key["scope"]) == (claude.bill, None if session is ... else "t")


async def test_a_repeated_idempotency_key_returns_the_stored_result(claude, shop, store):
    agent = shop.agent(store=store)
    claude.call("pay", cents=1)
    claude.fail(401)
    claude.reply([1])
    claude.call("ship")
    claude.reply("Shipped")

    def send(prompt="Pay"):
        return agent.run(prompt, session="s", output=list[int], idempotency_key="k")

    with pytest.raises(lobes.APIError):
        await send()
    first = await send()
    later = await shop.shipping(agent.run("Ship", session="s"))
    again = await send()
    assert (again.output, again.cost, again.episode) == ([1], first.cost, first.episode)
    with pytest.raises(lobes.ConfigError, match="another message"):
        await send("Pay twice")
    shop.release.set()
    await later
    assert claude.count == 5 and shop.started == [("pay", 1), ("ship", 1)]


async def test_an_idempotency_key_finds_its_session_if_none_is_named(claude, store):
    claude.reply("Hello")
    first, again = [await lobes.Agent(store=store).run("Hi", idempotency_key="k") for _ in range(2)]
    assert (again.output, again.session) == ("Hello", first.session)


async def test_a_message_is_stored_by_one_agent_and_run_by_another(claude, shop, store):
    desk = lobes.Agent(name="blair", store=store)
    for _ in range(2):
        queued = await desk.submit("Pay", session="s", briefs="Be terse.", idempotency_key="k")
    assert (queued.status, queued.turns, claude.count) == ("queued", 1, 0)
    with pytest.raises(lobes.SessionBusyError):
        await desk.submit("More", session="s")
    claude.call("pay", cents=1)
    claude.reply("Done")
    assert (await shop.agent(store=store, persona="You pay.").resume("s")).output == "Done"
    assert claude.requests[0].system == "Your name is blair.\n\nYou pay.\n\nBe terse."


async def test_a_finished_turn_is_not_reopened_for_another_type(claude, store):
    agent = lobes.Agent(store=store)
    claude.reply("Hello")
    result = await agent.run("Hi", session="s")
    with pytest.raises(lobes.InvalidOutputError):
        await agent.resume("s", output=int)
    assert await agent.episode("s") == result.episode


async def test_a_session_keeps_its_model_until_another_is_named(claude, store, monkeypatch):
    claude.reply("Hello", times=None)
    newest = models.resolve("claude/sonnet").id
    with monkeypatch.context() as earlier:
        earlier.setitem(models.SLUGS, "claude/sonnet", models.find("claude-sonnet-5"))
        await lobes.Agent("claude/sonnet", store=store).run("Hi", session="s")
    for model, session in (("claude/sonnet", "s"), ("claude/sonnet", "new"), (None, "s"), ("claude-opus-5", "s")):
        await lobes.Agent(model, store=store).run("Hi", session=session)
    old = "claude-sonnet-5"
    assert [request["model"] for request in claude.requests] == [old, old, newest, old, "claude-opus-5"]


async def test_an_episode_from_an_atom_seeds_a_session_once(claude, shop, store):
    agent = shop.agent(store=store)
    claude.reply("Hello", times=3)
    first = await lobes.Atom("claude-opus-5-5", briefs="Speak French.").ask("Hi")
    result = await agent.run("Again", session="s", on=first.episode)
    assert "French" not in claude.requests[1].system and "thinking was left out" in result.notices[0]
    with pytest.raises(lobes.ConfigError, match="already has a history"):
        await agent.run("Again", session="s", on=first.episode)
    assert len((await lobes.Atom().ask("Bye", on=await agent.episode("s"))).episode.exchanges) == 3


async def test_sessions_are_paged_with_the_latest_to_change_first(claude, store):
    agent = lobes.Agent(store=store)
    claude.reply("Hello", times=None)
    for name in "abcdeb":
        await agent.run(f"Hi\n{name}", session=name, scope="t")
        await asyncio.sleep(0.002)
    await agent.submit("Hi", session="f")
    first = await agent.sessions(scope="t", limit=3)
    listed = first + await agent.sessions(scope="t", before=first[-1].cursor)
    assert [(session.id, session.title) for session in listed] == [(name, f"Hi {name}") for name in "bedca"]
    assert sum(session.cost.total for session in listed) == claude.bill
    assert (await agent.sessions_in_all_scopes())[1:] == listed
    with pytest.raises(lobes.ConfigError, match="cursor"):
        await agent.sessions(before="b")


async def test_the_view_has_each_turns_calls_and_cost_and_no_thinking(claude, shop, store):
    claude.reply(Reply(["Looking.", Call("look", item="tea")], thinking="A private thought"))
    claude.reply("In stock", times=2)
    results = [await shop.agent(store=store).run("Tea?", session="s") for _ in range(2)]
    shown = await lobes.Agent(name="blair", store=store).show("s")
    assert [turn["cost"] for turn in shown["history"]] == [result.cost.to_json() for result in results]
    said, call = shown["history"][0]["steps"]
    assert (said["text"], call["args"], call["result"]) == ("Looking.", {"item": "tea"}, "tea is in stock")
    assert shown["history"][0]["answer"] == "In stock"
    assert not any(secret in json.dumps(shown) for secret in ["private", *thinking_made(claude.requests)])


async def test_erasing_a_session_leaves_its_neighbours(claude, store):
    agent = lobes.Agent(store=store)
    claude.reply("Hello", times=None)
    for name in ("a", "ab"):
        await agent.run("Hi", session=name, scope="t")
    kept = await agent.session("ab", scope="t")
    for mistake in (agent.erase(), agent.erase(None, scope="t")):
        with pytest.raises(lobes.ConfigError):
            await mistake
    assert [await agent.erase("a", scope="t"), await agent.erase("a", scope="t")] == [1, 0]
    assert await agent.sessions(scope="t") == [kept]
    assert (await agent.run("Hi", session="a", scope="t")).usage.requests == 1


async def test_an_erased_scope_leaves_no_trace_and_a_run_in_flight_cannot_write_it_back(
    claude, shop, store, monkeypatch
):
    monkeypatch.setattr(claims, "BEAT_SECONDS", 30)
    marker = "zqxmarkerk"
    agent = shop.agent(store=store, memory=True)
    await agent.memory.add(f"Owner {marker}", scope=marker)
    await agent.memory.add("Kept", scope="other")
    claude.reply([Call("remember", fact=f"Model {marker}"), Call("ship"), Call("remember", fact=f"Later {marker}")])
    running = await shop.shipping(agent.run(f"Hi {marker} " * 900, session=marker, scope=marker))

    def everything(tx):
        return repr([tx.all(f"SELECT * FROM {table}") for table in tx.tables()]).encode()

    async def traces():
        on_disk = bytes_on_disk(agent.store.path) if "://" not in store else b""
        return (on_disk + await agent.store.read(everything)).count(marker.encode())

    assert await traces() > 900
    assert await agent.erase(scope=marker) == 1
    assert await traces() == 0
    shop.release.set()
    with pytest.raises(lobes.SessionBusyError):
        await running
    assert await traces() == 0
    assert [fact.text for fact in await agent.memory.list(scope="other")] == ["Kept"]
