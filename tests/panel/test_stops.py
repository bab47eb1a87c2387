"""A panel through outages, budgets and kills."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from support.panels import Says, respond

import lobes
from lobes import APIError, Claude, LimitError, Panel, Reviewer, Unanimous
from lobes.store import panels
from lobes.testing import Call, Failure

ITEM = {"id": "i1"}


def unanimous(store, *reviewers, **options):
    return Panel(reviewers, store=store, strategy=Unanimous(), **options)


def once(id="risk", kind=Reviewer, **options):
    return kind(id, Claude("claude/haiku", max_retries=0), **options)


def killed(source, store):
    return subprocess.run([sys.executable, "-c", "import os, sys, lobes\n" + source, str(store)]).returncode == 9


class Subclass(Reviewer):
    async def review(self, item):
        return await super().review(item | {"extra": 1})


class Swallows(Reviewer):
    async def review(self, item):
        try:
            return await super().review(item)
        except lobes.LobesError:
            return None


class AsksAnAtom:
    def __init__(self, id, claude):
        self.id, self.atom = id, lobes.Atom(claude)

    async def review(self, item):
        await self.atom.ask("Well?")
        return lobes.Vote("approve")


class AsksInAGroup(AsksAnAtom):
    async def review(self, item):
        async with asyncio.TaskGroup() as group:
            vote = group.create_task(super().review(item))
        return vote.result()


class AsksOrDeclines(AsksAnAtom):
    async def review(self, item):
        with suppress(lobes.LobesError):
            return await super().review(item)


@pytest.mark.parametrize(
    ("kind", "failure"),
    [
        *((Reviewer, Failure(status)) for status in (529, 429, 401, 404, 308, 405, 407)),
        (Reviewer, Failure(400, "Your credit balance is too low.")),
        *((kind, Failure(500)) for kind in (Subclass, Swallows, AsksAnAtom, AsksInAGroup, AsksOrDeclines)),
    ],
)
async def test_an_outage_stops_the_item_and_keeps_the_votes_that_came(claude, kind, failure):
    class Slow(Says):
        async def review(self, item):
            await asyncio.sleep(0.03)
            return await super().review(item)

    claude.reply(lambda request: failure)
    claude.reply("Yes." if issubclass(kind, AsksAnAtom) else respond("approve"))
    panel = unanimous(":memory:", once(kind=kind), rule := Slow("rule"))
    with pytest.raises(APIError):
        await panel.process(ITEM)
    assert await panel.decisions() == []
    decision = await panel.resume("i1")
    assert (decision.position, rule.asked, decision.cost.total) == ("approve", ["i1"], claude.bill)


@pytest.mark.parametrize("kind", [Reviewer, AsksAnAtom])
async def test_a_time_out_between_retries_is_the_outage_and_no_abstention(claude, kind):
    claude.reply(lambda request: Failure(529, retry_after=20))
    with pytest.raises(APIError):
        await unanimous(":memory:", kind("risk", Claude()), timeout=0.5).process(ITEM)


@pytest.mark.parametrize("options", [{"max_tokens": 64_000}, {"idle_timeout": 0.01}], ids=["streamed", "whole"])
async def test_a_silent_api_is_no_slow_reviewer(claude, options):
    claude.fail("stall")
    with pytest.raises(APIError, match="did not begin to answer"):
        await unanimous(":memory:", Reviewer("risk", Claude(**options)), timeout=0.5).process(ITEM)


async def test_an_item_that_is_too_long_is_no_outage_though_a_gateway_calls_it_a_500(claude):
    claude.fail(500, "prompt is too long")
    assert (await unanimous(":memory:", once()).process(ITEM)).votes[0].abstained == "failed"


@pytest.mark.parametrize("kind", [Swallows, AsksInAGroup, AsksOrDeclines])
async def test_the_end_of_a_budget_is_no_abstention_whoever_catches_it(claude, kind):
    with pytest.raises(LimitError):
        await unanimous(":memory:", once(kind=kind), budget="0.0001").process(ITEM)


async def test_a_budget_that_lacks_a_price_is_no_abstention(claude):
    with pytest.raises(lobes.ConfigError, match="price"):
        await unanimous(":memory:", AsksAnAtom("atom", Claude("local-model")), budget=1).process(ITEM)


async def test_a_reviewers_time_does_not_run_while_it_waits_for_room_in_the_budget(claude):
    claude.fail("stall")
    dear = Claude("claude/haiku", max_tokens=10_000, price=lobes.Price(input=0, output=100))
    with pytest.raises(LimitError):  # The second is still there when the first has used up the budget.
        await unanimous(":memory:", Reviewer("a", dear), Reviewer("b", dear), budget=1.5, timeout=0.2).process(ITEM)


async def test_an_mcp_server_that_does_not_start_is_no_abstention(claude):
    reviewer = Reviewer("risk", tools=[lobes.MCP(command=sys.executable, args=["-c", "pass"])])
    with pytest.raises(lobes.LobesError, match="MCP server"):
        await unanimous(":memory:", reviewer).process(ITEM)


async def test_a_kept_vote_for_a_position_that_is_gone_is_asked_for_again(claude, store):
    claude.fail(401)
    with pytest.raises(APIError):
        await unanimous(store, Says("a"), once()).process(ITEM)
    decision = await unanimous(store, Says("a", "ship"), positions=["ship", "hold"]).resume("i1")
    assert decision.position == "ship"


@pytest.mark.parametrize(("error", "asked"), [("529 overloaded_error: Busy", True), ("400 error: too long", False)])
async def test_an_item_that_format_1_escalated_for_an_outage_is_reviewed_again(store, error, asked):
    a, b, told = Says("a"), Says("b", None), []
    panel = unanimous(store, a, b, on_escalate=told.append)
    trail = (await panel.process(ITEM)).trail()
    del trail["learnt"]
    trail["votes"][1] |= {"abstained": "failed", "reasoning": error}
    await panel.store.write(lambda tx: panels.save_trail(tx, "panel", "i1", json.dumps(trail).encode()))
    b.default = "reject"
    assert (await unanimous(store, a, once("b")).estimate([ITEM])).reviews == asked
    decision = await panel.process(ITEM)
    assert (a.asked, len(b.asked), decision.votes[1].position) == (["i1"], 1 + asked, "reject" if asked else None)
    total = (await panel.report()).total
    assert (total.decided, total.waiting, len(told), len(await panel.decisions(search="i1"))) == (1, 1, 1, 1)


async def test_a_subclass_keeps_the_positions_the_model_and_the_bill(claude):
    claude.reply(respond("hold"))
    decision = await unanimous(":memory:", once(kind=Subclass), positions=["ship", "hold"]).process(ITEM)
    (vote,) = decision.votes
    assert (decision.position, vote.cost.total, "haiku" in vote.model) == ("hold", claude.bill, True)
    assert '"extra": 1' in claude.requests[0].prompt


async def test_a_budget_covers_a_whole_map_and_calls_made_by_reviewers(claude):
    claude.reply(lambda request: respond("approve") if request.tools else "Yes.", times=None)
    capped = Claude("claude/haiku", max_tokens=500)
    panel = unanimous(":memory:", Reviewer("risk", capped), AsksAnAtom("atom", capped), budget="0.002")
    items = [{"id": number} for number in range(30)]
    with pytest.raises(LimitError, match="budget"):
        [it async for it in panel.map(items)]
    assert 0 < claude.bill <= panel.budget
    panel.budget = None
    assert all([it.automatic async for it in panel.map(items)])
    assert len(claude.requests) == 60


async def test_an_agents_budget_and_bill_cover_a_panel_in_its_tool(claude):
    panel = unanimous(":memory:", once(system="You review."))

    async def review() -> str:
        return (await panel.process(ITEM)).status

    claude.call(review)
    claude.reply(respond("approve"))
    claude.reply("Done.")
    result = await lobes.Agent(tools=[review], budget=5).run("Go.")
    assert (result.cost.total, (await panel.get("i1")).position) == (claude.bill, "approve")


DIES_IN_CALLBACK = """
class Rule:
    id = "a"
    def review(self, item):
        return None

panel = lobes.Panel([Rule()], store=sys.argv[1], on_resolve=lambda decision: os._exit(9))
panel.process_sync({"id": "i1"})
panel.resolve_sync("i1", "reject")
"""


async def test_a_callback_that_a_kill_cut_off_is_delivered_by_the_next_panel_that_has_one(store):
    assert killed(DIES_IN_CALLBACK, store)
    await unanimous(store, Says("a")).process(ITEM)
    told = []
    panel = unanimous(store, Says("a"), on_resolve=lambda it: told.append((it.id, it.position)))
    await panel.process({"id": "i2"})
    assert (told, await panel.deliver()) == ([("i2", "approve"), ("i1", "reject")], 0)


async def test_a_callback_may_rule_on_its_own_item(store):
    told = []

    async def overrule(decision):
        await panel.process(decision.item)
        await panel.resolve(decision.id, "reject")

    panel = unanimous(store, Says("a", None), on_escalate=overrule, on_resolve=lambda it: told.append(it.position))
    await panel.process(ITEM)
    assert (told, await panel.deliver()) == (["reject"], 0)


async def test_a_callback_that_failed_under_format_1_waits_for_its_own_item(tmp_path):
    await unanimous(tmp_path / "db", Says("a")).process(ITEM)
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute("UPDATE panel_items SET owed = 1")
    told = []
    panel = unanimous(tmp_path / "db", Says("a"), on_resolve=told.append)
    assert await panel.deliver() == 0
    assert [await panel.process(ITEM)] == told


DIES_IN_TOOL = """
def mail() -> str:
    os._exit(9)

reviewer = lobes.Reviewer("risk", "claude/haiku", tools=[mail])
lobes.Panel([reviewer], store=sys.argv[1]).process_sync({"id": "i1"})
"""


@pytest.mark.parametrize("then", ["votes", "insists", "is changed"])
async def test_a_writing_tool_that_a_kill_cut_off_does_not_run_again(claude, tmp_path, then):
    sent = []

    def mail() -> str:
        sent.append(1)

    claude.reply(Call("mail"))
    assert await asyncio.to_thread(killed, DIES_IN_TOOL, unanimous(tmp_path / "db", once()).store.path)
    claude.reply(Call("mail") if then == "insists" else respond("approve"))
    reviewer = once(tools=[mail], system="New." if then == "is changed" else None)
    decision = await unanimous(tmp_path / "db", reviewer).process(ITEM)
    assert (sent, decision.position) == ([], None if then == "insists" else "approve")
    if then == "is changed":
        assert "mail" not in claude.requests[1].tools
    else:
        assert "unknown" in json.dumps(claude.requests[1].results)


async def test_after_an_outage_a_review_goes_on_from_its_writing_tools_result(claude):
    sent = []

    def mail() -> str:
        sent.append(1)
        return "Sent as 77."

    for reply in (Call("mail"), lambda request: Failure(529), respond("approve")):
        claude.reply(reply)
    panel = unanimous(":memory:", once(kind=Subclass, tools=[mail]))
    with pytest.raises(APIError):
        await panel.process(ITEM)
    assert ((await panel.process(ITEM)).position, sent) == ("approve", [1])
    assert "Sent as 77." in json.dumps(claude.requests[-1].results)


@pytest.mark.parametrize("stop", ["outage", "cancel"])
async def test_a_reviewers_child_agent_goes_on_from_its_own_log(claude, stop):
    sent = []

    async def mail() -> str:
        sent.append(1)
        if stop == "cancel":
            first.cancel()
            await asyncio.Event().wait()
        return "Sent as 77."

    clerk = lobes.Agent(Claude(max_retries=0), name="clerk", tools=[mail]).as_tool(description="Mails.")
    claude.call("clerk", prompt="Tell them.")
    claude.call(mail)
    if stop == "outage":
        claude.fail(529)
    claude.reply("Done.")
    claude.reply(respond("approve"))
    panel = unanimous(":memory:", once(tools=[clerk]))
    with pytest.raises((APIError, asyncio.CancelledError)):
        await (first := asyncio.create_task(panel.process(ITEM)))
    assert ((await panel.process(ITEM)).position, sent) == ("approve", [1])
    assert ("Sent as 77." if stop == "outage" else "unknown") in json.dumps(claude.requests[-2].results)


async def test_a_review_that_format_1_lost_to_an_outage_may_have_written_and_is_offered_no_writing_tool(claude):
    def mail() -> str: ...

    claude.reply("Hmm.", times=2)
    claude.reply(respond("approve"))
    panel = unanimous(":memory:", once(tools=[mail]))
    trail = (await panel.process(ITEM)).trail()
    del trail["learnt"]
    trail["votes"][0] |= {"abstained": "failed", "reasoning": "529 overloaded_error: Busy"}
    await panel.store.write(lambda tx: panels.save_trail(tx, "panel", "i1", json.dumps(trail).encode()))
    assert ((await panel.process(ITEM)).position, list(claude.requests[-1].tools)) == ("approve", ["respond"])


def poisoned(api, status=500):
    """Items with "poison" in them fail for as long as the returned list is not empty."""
    lasts = [True]
    api.reply(respond("approve"), times=None)
    api.fail(status, when=lambda request: lasts and "poison" in request.prompt, times=None)
    return lasts


def rows(count, bad):
    return [{"id": f"i{at:02}", "text": "poison" if at in bad else "fine"} for at in range(count)]


async def test_items_that_always_meet_a_server_error_do_not_hold_up_the_rest(api, store):
    lasts, panel = poisoned(api), unanimous(store, once(), Says("rule"))
    items, seen = rows(30, bad={1, 2, 9}), []
    with pytest.raises(APIError) as raised:
        async for decision in panel.map(items, concurrency=2):
            seen.append(decision.id)
    assert seen == ["i00"] and "'i01' is left undecided" in raised.value.__notes__[-1]

    failed = []
    decisions = [it async for it in panel.map(items, on_error=lambda id, error: failed.append((id, error.status)))]
    assert (len(decisions), failed) == (27, [("i01", 500), ("i02", 500), ("i09", 500)])
    first, second = await panel.undecided(limit=2)
    assert (first.item, first.voted) == (items[1], ("rule",))
    assert [it.id for it in await panel.undecided(after=second.id)] == ["i09"]
    lasts.clear()
    for left in await panel.undecided():
        assert (await panel.resume(left.id)).position == "approve"
    assert await panel.undecided() == []


async def test_on_error_may_be_async(api):
    poisoned(api)
    failed = []

    async def note(id, error):
        failed.append(id)

    decisions = [it.id async for it in unanimous(":memory:", once()).map(rows(2, bad={0}), on_error=note)]
    assert (failed, decisions) == (["i00"], ["i01"])


async def test_learning_goes_on_past_such_an_item_too_and_resume_keeps_its_ruling(api):
    lasts, panel = poisoned(api), unanimous(":memory:", once())
    with pytest.raises(APIError):
        await panel.learn([(item, "reject") for item in rows(12, bad={0, 5, 11})], concurrency=1)
    assert (await panel.trust())["risk"].ruled == 9
    lasts.clear()
    resumed = [await panel.resume(it.id) for it in await panel.undecided()]
    assert [(it.position, it.learnt) for it in resumed] == [("reject", "history")] * 3


@pytest.mark.parametrize(("status", "most"), [(500, 20), (529, 1), (401, 1)])
async def test_an_outage_still_stops_the_work(api, status, most):
    poisoned(api, status)
    panel = unanimous(":memory:", once())
    with pytest.raises(APIError):
        async for _ in panel.map(rows(99, bad=range(99)), concurrency=1, on_error=lambda id, error: None):
            pass
    assert api.count <= most and await panel.decisions() == []
