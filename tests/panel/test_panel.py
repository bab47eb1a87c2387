import asyncio
import json
import subprocess
import sys

import pytest
from support.panels import Says, respond, teach, trio
from support.stores import bytes_on_disk

import lobes
from lobes import Calibrated, ConfigError, Decision, NotFoundError, Panel, Quorum, Unanimous, Vote, WeightedVote
from lobes.panel import Verdict


def unanimous(store, reviewers=None, **options):
    return Panel(reviewers or trio(), store=store, strategy=Unanimous(), **options)


async def test_with_no_history_the_default_escalates_and_says_so(store):
    decision = await Panel(trio(), store=store).process({"id": "i1"})
    assert (decision.status, decision.position) == ("escalated", None)
    assert "no history" in decision.why


async def test_items_go_to_the_capable_or_else_to_all(store):
    panel = unanimous(store, [Says("a", capabilities=["cost"]), Says("b", capabilities=["law", "cost"]), Says("c")])
    for category, asked in [("cost", "ab"), ("law", "b"), ("other", "abc"), (None, "abc")]:
        decision = await panel.process({"id": str(category), "category": category})
        assert "".join(vote.reviewer for vote in decision.votes) == asked


async def test_a_category_in_another_letter_case_cannot_pass_a_veto_or_split_trust(store):
    guard = Says("guard", Vote("reject", escalate=True), capabilities=["Café"])
    panel = unanimous(store, [Says("a", capabilities=["café"]), guard, Says("c")])
    for id, category in enumerate(("café", "CAFÉ", "cafe\u0301")):
        decision = await panel.process({"id": id, "category": category})
        assert ([vote.reviewer for vote in decision.votes], decision.vetoed) == (["a", "guard"], True)
        await panel.resolve(id, "approve")
    assert (await panel.trust("Café"))["a"].ruled == 3


async def test_reviewers_run_side_by_side_each_on_its_own_copy(store):
    barrier = asyncio.Barrier(3)

    class Meddles(Says):
        async def review(self, item):
            item["tags"].append(self.id)
            await barrier.wait()
            return Vote("approve", reasoning="".join(item["tags"]))

    decision = await unanimous(store, [Meddles(id) for id in "abc"]).process({"id": "i1", "tags": []})
    assert ([vote.reasoning for vote in decision.votes], decision.item["tags"]) == (list("abc"), [])


async def test_a_rule_can_veto_and_one_that_breaks_is_not_taken_to_consent(store):
    for number, answer in enumerate([Vote("approve", reasoning="Too big", escalate=True), "crash", "maybe", 7]):
        decision = await Panel([*trio(), Says("rule", answer)], store=store, strategy=Quorum(2)).process({"id": number})
        assert (decision.status, decision.why[:5]) == ("escalated", "rule ")
        assert "hunter2" not in json.dumps(decision.to_json())
    for id, harmless in [("silent", Says("rule", None)), ("no veto", Says("rule", "crash", can_veto=False))]:
        assert (await Panel([*trio(), harmless], store=store, strategy=Quorum(2)).process({"id": id})).automatic


async def test_auto_limits_the_positions_taken_without_a_person(store):
    panel = unanimous(store, [Says("a")], auto=["reject"])
    assert (await panel.process({"id": 1, "a": "reject"})).position == "reject"
    assert (await panel.process({"id": 2, "a": "approve"})).why == "'approve' won, but only a person may take it"


async def test_an_id_is_processed_once_also_by_callers_at_the_same_time(store):
    reviewers, told = trio(), []
    panels = [unanimous(store, reviewers, on_resolve=told.append) for _ in range(4)]
    first, *others = await asyncio.gather(*(panel.process({"id": "i1", "x": 1, "y": "\0"}) for panel in panels))
    assert all(other == first for other in others)
    assert await panels[0].process({"y": "\0", "x": 1, "id": "i1"}) == first == await panels[1].get("i1")
    assert (reviewers[0].asked, told) == (["i1"], [first])
    with pytest.raises(ConfigError, match="other content"):
        await panels[0].process({"id": "i1", "x": True, "y": "\0"})
    assert Decision.from_json(json.loads(json.dumps(first.to_json()))) == first


async def test_record_false_asks_afresh_and_stores_nothing(store):
    told = []
    panel = unanimous(store, on_escalate=told.append)
    assert (await panel.process({"id": "i1", "a": "reject"}, record=False)).status == "escalated"
    assert (told, await panel.queue(), (await panel.report()).days) == ([], [], {})
    with pytest.raises(NotFoundError):
        await panel.get("i1")


CRASH = """
import asyncio, os, sys, lobes
from lobes.store import panels

class Quick:
    id = "a"
    def review(self, item):
        return lobes.Vote("approve", reasoning="before the crash")

class Fatal:
    id = "b"
    async def review(self, item):
        while b"before" not in (await panel.store.read(lambda tx: panels.find(tx, "panel", "i1"))).trail:
            await asyncio.sleep(0.01)
        os._exit(9)

panel = lobes.Panel([Quick(), Fatal()], store=sys.argv[1])
panel.process_sync({"id": "i1"})
"""


async def test_after_a_crash_only_the_missing_reviewers_are_asked(store):
    assert subprocess.run([sys.executable, "-c", CRASH, store]).returncode == 9
    a, b = Says("a"), Says("b")
    panel = unanimous(store, [a, b])
    with pytest.raises(NotFoundError, match="not yet decided"):
        await panel.resolve("i1", "approve")
    decision = await panel.process({"id": "i1"})
    assert (a.asked, b.asked, decision.votes[0].reasoning) == ([], ["i1"], "before the crash")


async def test_a_cancelled_review_is_still_billed(claude):
    called = asyncio.Event()

    async def wait() -> str:
        called.set()
        await asyncio.Event().wait()

    claude.call(wait)
    claude.reply(respond("approve"))
    panel = unanimous(":memory:", [lobes.Reviewer("risk", tools=[wait])])
    task = asyncio.create_task(panel.process({"id": "i1"}))
    await called.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await panel.process({"id": "i1"})).cost.total == claude.bill
    assert (await lobes.costs(panel.store)).total.cost.total == claude.bill


async def test_rulings_repeat_safely_overturn_and_move_trust(store):
    told = []
    panel = unanimous(store, on_resolve=lambda decision: told.append(decision.position))
    await panel.process({"id": "i1", "category": "cost"})
    assert (await panel.trust())["a"].ruled == 0

    first = await panel.resolve("i1", "Reject", by="dana", note="Too deep")
    assert await panel.resolve("i1", "reject", by="dana", note="Too deep") == first
    assert (first.position, first.automatic, first.why) == ("reject", False, "dana ruled 'reject': Too deep")
    assert (await panel.trust())["a"].categories["cost"].trust == 1 / 3
    assert (await panel.report()).total.overturned == 1

    last = await panel.resolve("i1", "approve", by="eve")
    assert [(ruling.by, ruling.position) for ruling in last.rulings] == [("dana", "reject"), ("eve", "approve")]
    assert ((await panel.trust("cost"))["a"].trust, (await panel.trust("law"))["a"].trust) == (2 / 3, 1 / 2)
    assert ((await panel.report()).total.overturned, told) == (0, ["approve", "reject", "approve"])
    with pytest.raises(ConfigError, match="no position"):
        await panel.resolve("i1", "maybe")
    with pytest.raises(NotFoundError):
        await panel.resolve("i2", "approve")


async def test_weighted_vote_learns_trust_by_category(store):
    panel = Panel([Says("a"), Says("b", "reject")], store=store, strategy=WeightedVote())
    for number in range(5):
        assert (await panel.process({"id": number, "category": "cost"})).status == "escalated"
        await panel.resolve(number, "reject")
    assert (await panel.process({"id": "x", "category": "cost"})).position == "reject"
    assert "tied" in (await panel.process({"id": "y", "category": "law"})).why


async def test_a_callback_that_fails_is_called_again_by_the_next_try(store):
    calls = []

    async def page(decision):
        calls.append(decision.id)
        if len(calls) == 1:
            raise OSError("the pager is down")

    panel, item = Panel(trio(), store=store, on_escalate=page), {"id": "i1"}
    with pytest.raises(OSError, match="pager"):
        await panel.process(item)
    assert await panel.process(item) == await panel.process(item)
    assert calls == ["i1", "i1"]


async def test_the_queue_is_paged_and_panels_keep_apart(store):
    panel, other = Panel(trio(), store=store), Panel(trio(), store=store, name="other")
    assert [it.id async for it in panel.map({"id": number} for number in range(7))] == list("0123456")
    await other.process({"id": 0, "other": "content"})
    await panel.resolve(3, "approve")
    first = await panel.queue(limit=4)
    rest = await panel.queue(after=first[-1].number)
    assert (len(first), sorted(it.id for it in first + rest)) == (4, list("012456"))
    assert ((await panel.report()).total.waiting, len(await other.queue())) == (6, 1)


async def test_the_measured_error_weighs_each_audit_by_what_it_stands_for(store):
    class Audits:
        max_error = 0.2

        def decide(self, ballot, history):
            rate, draw = {"rare": (0.1, 0), "common": (0.5, 0), "unseen": (0.5, 0.9)}[ballot.id]
            return Verdict("approve", "sure", audit_rate=rate, draw=draw)

    panel = Panel(trio(), store=store, strategy=Audits())
    rare, _, _ = [await panel.process({"id": id}) for id in ("rare", "common", "unseen")]
    assert (rare.status, rare.position, rare.audit) == ("escalated", None, True)
    for id, position in [("rare", "approve"), ("common", "reject"), ("unseen", "reject")]:
        await panel.resolve(id, position)
    report = (await panel.report()).to_json()
    counts = {"decided": 3, "automatic": 1, "waiting": 0, "overturned": 1, "audited": 2, "audited_wrong": 1}
    assert report["total"] == counts | {"automatic_share": 1 / 3, "error": 0.1}
    assert (report["max_error"], report["days"]) == (0.2, [{"day": str(rare.at.date())} | report["total"]])


async def test_what_a_panel_remembers_follows_other_writers_overturns_and_erasure(store):
    def opened(**attributes):
        return Panel(trio(**attributes), store=store, strategy=Calibrated(seed=1))

    async def verdict(panel):
        return (await panel.process({"id": "probe"}, record=False)).verdict

    warm, writer = opened(), opened()
    assert (await verdict(warm)).position is None
    await teach(writer, 30)
    assert await verdict(warm) == await verdict(opened())
    assert (await verdict(warm)).position == "approve"
    assert (await verdict(opened(version="2"))).position is None

    for number in range(12):
        await writer.resolve(f"t{number}", "reject" if number % 2 else "approve")
    assert await verdict(warm) == await verdict(opened())
    assert (await verdict(warm)).position is None

    await writer.erase(*(f"t{number}" for number in range(12)))
    assert await verdict(warm) == await verdict(opened())
    assert (await warm.trust())["a"].ruled == 18
    await writer.erase(everything=True)
    assert "no history" in (await verdict(warm)).why


async def test_rulings_from_several_writers_all_count(store):
    panels = [Panel(trio(), store=store) for _ in range(4)]
    await asyncio.gather(*(panels[number % 4].process({"id": number}) for number in range(12)))
    await asyncio.gather(*(panel.resolve(number, "approve", by="dana") for panel in panels for number in range(12)))
    record = (await panels[0].trust())["b"]
    assert (record.agreed, record.ruled, (await panels[0].report()).total.waiting) == (12, 12, 0)


async def test_erase_leaves_no_trace_and_stops_a_review_in_flight(tmp_path):
    panel = unanimous(tmp_path / "db")
    await panel.process({"id": "private-id", "category": "private-kind", "body": "private-body"})
    await panel.resolve("private-id", "reject", by="private-name")
    with pytest.raises(NotFoundError):
        await panel.erase("private-id", "typo")
    task = asyncio.create_task(panel.process({"id": "private-late", "a": "hang"}))
    while len(panel.reviewers[0]._voter.asked) < 2:
        await asyncio.sleep(0.01)
    assert await panel.erase("private-id", "private-late") == 2
    with pytest.raises(lobes.SessionBusyError):
        await task
    assert b"private" not in bytes_on_disk(tmp_path / "db")


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("text", "JSON object"),
        ({}, 'no "id"'),
        ({"id": 1.5}, "must be a string"),
        ({"id": "i", "x": object()}, "not JSON"),
        ({"id": "i", "category": ["a"]}, "category"),
        ({"id": "i", "positions": "yes"}, "list of strings"),
        ({"id": "i", "positions": ["yes"]}, "from 2"),
        ({"id": "i", "positions": ["yes", "Yes"]}, "the same"),
        ({"id": "i", "body": "x" * 2**23}, "limit"),
    ],
)
async def test_a_bad_item_is_refused(item, cause):
    with pytest.raises(ConfigError, match=cause):
        await unanimous(":memory:").process(item)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"store": None}, "needs a store"),
        ({"reviewers": []}, "from 1"),
        ({"reviewers": [Says("a"), Says("a")]}, "two reviewers"),
        ({"reviewers": ["risk"]}, "review"),
        ({"auto": ["deny"]}, "not among"),
        ({"strategy": Calibrated}, "such as"),
    ],
)
def test_a_bad_panel_is_refused(options, cause):
    with pytest.raises(ConfigError, match=cause):
        Panel(**{"reviewers": trio(), "store": ":memory:"} | options)
