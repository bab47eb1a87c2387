import json

import pytest
from support.panels import Says, respond, trio

import lobes
from lobes import Calibrated, ConfigError, Panel, Reviewer
from lobes.testing import Call, Failure


def past(count):
    for number in range(count):
        right, wrong = ("approve", "reject") if number % 2 else ("reject", "approve")
        yield {"id": number} | {id: wrong if number % 11 == 3 * at else right for at, id in enumerate("abc")}, right


async def test_a_fair_sample_lets_the_panel_decide_at_once_and_counts_as_no_work(store):
    told, reviewers, steps = [], trio(), []
    panel = Panel(reviewers, store=store, strategy=Calibrated(seed=1), on_escalate=told.append, on_resolve=told.append)
    learnt = await panel.learn(past(80), fair_sample=True, progress=lambda *step: steps.append(step))
    assert (learnt.new, learnt.known, steps[-1]) == (80, 0, (80, 80))
    assert [it.max_error for it in learnt.outlook.forecasts] == [0.05, 0.1, 0.2]
    assert (told, await panel.deliver(), await panel.queue(), (await panel.report()).days) == ([], 0, [], {})
    assert (await panel.trust())["a"].ruled == 80
    assert (await panel.process({"id": "new"}, record=False)).verdict.position == "approve"

    again = await panel.learn(past(80), fair_sample=True)
    assert (again.new, again.known, len(reviewers[0].asked)) == (0, 80, 81)


async def test_the_outlook_is_that_of_the_panel_that_has_learnt():
    panel = Panel(trio(), store=":memory:", strategy=Calibrated(seed=1))
    forecast = (await panel.learn(past(40), fair_sample=True)).outlook.forecasts[1]
    sent = 0
    for item, right in list(past(140))[40:]:
        if not (await panel.process(item)).automatic:
            sent += bool(await panel.resolve(item["id"], right))
    assert forecast.workload == pytest.approx(sent / 100, abs=0.1)
    assert forecast.workload < 0.2


async def test_learning_again_corrects_a_learnt_ruling_and_leaves_a_live_item_alone():
    panel = Panel(trio(), store=":memory:")
    await panel.process({"id": "live"})
    await panel.learn([({"id": 1}, "Reject")])
    assert len(await panel.decisions(search="reject")) == 1
    await panel.learn([({"id": 1}, "approve"), ({"id": "live"}, "approve")], fair_sample=True)
    decision = await panel.get(1)
    assert (decision.position, decision.learnt, (await panel.get("live")).position) == ("approve", "fair_sample", None)
    assert (await panel.trust())["a"].agreed == 1
    assert [len(await panel.decisions(search=it)) for it in ("reject", "1 approve")] == [0, 1]


async def test_only_changed_reviewers_sit_the_stored_rulings_again(store):
    old = Panel(trio(), store=store)
    await old.learn(past(10))
    await old.process({"id": "ruled"})
    await old.process({"id": "waiting"})
    await old.resolve("ruled", "approve")
    a, b, d = Says("a"), Says("b", version="2"), Says("d")
    panel = Panel([a, b, d], store=store)
    for _ in range(2):
        assert (await panel.learn()).known == 11
        assert [len(it.asked) for it in (a, b, d)] == [0, 11, 11]
        assert [it.ruled for it in (await panel.trust()).values()] == [11, 11, 11]
    ballots, _ = await panel.history()
    assert {"".join(sorted(it.votes)) for it in ballots} == {"abd"}
    assert sorted(it.reviewer for it in (await panel.get("ruled")).votes if it.later) == ["b", "d"]
    await panel.erase("ruled")
    assert [it.ruled for each in (old, panel) for it in (await each.trust()).values()] == [10] * 6


async def test_learning_offers_no_writing_tool_and_goes_on_after_an_outage(claude):
    def mail() -> str:
        raise AssertionError

    @lobes.tool(read_only=True)
    def margin() -> str:
        return "3%"

    for reply in (Call("margin"), respond("approve"), lambda request: Failure(401), respond("approve")):
        claude.reply(reply)
    panel = Panel([Reviewer("risk", tools=[mail, margin])], store=":memory:")
    rulings = [({"id": 1}, "reject"), ({"id": 2}, "reject")]
    with pytest.raises(lobes.APIError):
        await panel.learn(rulings, concurrency=1)
    assert (await panel.learn(rulings)).new == 1
    assert {tuple(it.tools) for it in claude.requests} == {("margin", "respond")}
    assert all("reject" not in json.dumps(it["messages"]) for it in claude.requests)
    assert (await lobes.costs(panel.store)).total.cost.total == claude.bill


@pytest.mark.parametrize(
    ("last", "cause"), [(({"id": 2}, "maybe"), "no position"), ({"id": 2}, "pair"), (({"id": 1}, "reject"), "twice")]
)
def test_a_bad_ruling_is_found_before_anyone_is_asked(last, cause):
    reviewer = Says("a")
    with pytest.raises(ConfigError, match=cause):
        Panel([reviewer], store=":memory:").learn_sync([({"id": 1}, "approve"), last])
    assert reviewer.asked == []


async def test_what_is_learnt_before_a_stop_is_a_fair_part_of_a_sorted_file_and_the_error_has_the_whole_bill(claude):
    claude.reply(respond("approve"), times=11)
    claude.fail(401)
    panel = Panel([Reviewer("risk")], store=":memory:")
    rulings = [({"id": at}, "approve" if at < 20 else "reject") for at in range(40)]
    with pytest.raises(lobes.APIError) as stop:
        await panel.learn(rulings, fair_sample=True, concurrency=1)
    assert {it.position for it in await panel.decisions()} == {"approve", "reject"}
    assert stop.value.cost.total == claude.bill


async def test_a_reviewer_that_failed_on_past_rulings_is_asked_again_and_its_veto_is_lifted(store):
    rule = Says("rule", "crash")
    panel = Panel([Says("a"), rule], store=store)
    assert [it.reviewer for it in (await panel.learn(past(3))).failures] == ["rule"] * 3
    await panel.process({"id": "live"})
    await panel.resolve("live", "approve")
    rule.default, rule.asked = "approve", []
    assert ((await panel.learn()).failures, sorted(rule.asked)) == ((), [0, 1, 2])
    assert {it.id: (it.vetoed, len(it.votes)) for it in await panel.decisions()} == {
        **dict.fromkeys("012", (False, 2)),
        "live": (True, 2),
    }
    assert (await panel.trust())["rule"].ruled == 3


async def test_a_learnt_item_is_vetoed_as_by_todays_reviewers(store):
    for more, vetoed in [([], False), ([Says("v", lobes.Vote("reject", escalate=True))], True), ([], False)]:
        panel = Panel([Says("a"), *more], store=store)
        await panel.learn(past(1))
        (ballot,), _ = await panel.history()
        assert ((await panel.get(0)).vetoed, not ballot.auto) == (vetoed, vetoed)


async def test_learning_fills_in_the_votes_that_were_spared():
    panel = Panel(trio(can_veto=False), store=":memory:", strategy=lobes.Unanimous(), auto=["reject"], ask="as_needed")
    decision = await panel.process({"id": 1})
    assert decision.why == "1 voted 'approve', and no further vote could let the panel decide alone"
    await panel.resolve(1, "approve")
    await panel.learn()
    (ballot,), _ = await panel.history()
    assert (sorted(ballot.votes), ballot.unasked) == (["a", "b", "c"], ())


async def test_an_unknown_price_is_not_taken_for_a_free_vote(claude):
    claude.reply(respond("approve", explanation="Yes."), times=None)
    reviewers = [Reviewer("cheap", "claude/haiku"), Reviewer("dear", "claude/opus"), Reviewer("own", "claude-next-9")]
    panel = Panel(reviewers, store=":memory:", strategy=lobes.Unanimous(), auto=[], ask="as_needed")
    assert [it.reviewer for it in (await panel.process({"id": 1})).votes if it.position] == ["cheap"]
    assert (await panel.learn([])).unpriced == ("own",)


async def test_an_estimate_refuses_what_the_call_would():
    panel = Panel(trio(), store=":memory:")
    await panel.process({"id": 1})
    for rulings, cause in [([({"id": 1, "new": 1}, "approve")], "other content"), ([{"id": 2}], "pair")]:
        with pytest.raises(ConfigError, match=cause):
            await panel.estimate_learning(rulings)


async def test_an_item_that_learning_left_is_learnt_when_it_is_sent_again(claude, store):
    def mail() -> str:
        raise AssertionError

    claude.fail(401)
    claude.reply(respond("approve"))
    told = []
    panel = Panel([Reviewer("risk", tools=[mail])], store=store, strategy=lobes.Unanimous(), on_resolve=told.append)
    with pytest.raises(lobes.APIError):
        await panel.learn([({"id": 1}, "reject")])
    decision = await panel.process((await panel.undecided())[0].item)
    assert (decision.position, decision.learnt, told) == ("reject", "history", [])
    assert list(claude.requests[-1].tools) == ["respond"]
    assert (await lobes.costs(panel.store)).total.cost.total == decision.cost.total == claude.bill


async def test_a_clash_with_a_stored_item_is_named_before_anyone_is_asked():
    panel = Panel([reviewer := Says("a")], store=":memory:")
    await panel.process({"id": 0, "a": "reject", "b": "reject", "c": "reject"})
    reviewer.asked.clear()
    with pytest.raises(ConfigError, match="other content in 'a':"):
        await panel.learn(past(40), concurrency=1)
    assert reviewer.asked == []


async def test_an_id_or_a_category_is_the_same_as_text_and_as_a_data_frames_number():
    panel = Panel([reviewer := Says("a")], store=":memory:")
    await panel.learn([({"id": 7.0, "category": 3}, "approve"), ({"id": 8, "category": float("nan")}, "reject")])
    for id in (7, "7"):
        assert (await panel.process({"id": id, "category": 3})).category == "3"
    assert ((await panel.get(8)).category, len(reviewer.asked)) == ("", 2)
    with pytest.raises(ConfigError, match="id"):
        await panel.process({"id": 7.5})


async def test_rulings_that_are_given_again_under_new_positions_are_voted_on_afresh(claude, store):
    claude.reply(lambda request: respond("hold" if "hold" in str(request.tools) else "approve"), times=None)
    old = Panel([Reviewer("risk")], store=store)
    await old.learn([({"id": id}, "approve") for id in (1, 2)])
    await old.resolve(2, "reject")
    panel = Panel([Reviewer("risk")], store=store, positions=["approve", "reject", "hold"])
    rulings = [({"id": id}, "hold") for id in (1, 2)]
    for asked in (1, 0):
        assert (await panel.estimate_learning(rulings)).reviews == asked
        learnt = await panel.learn(rulings)
        assert (learnt.new, learnt.not_taken, claude.count) == (asked, ("2",), 3)
    record = (await panel.trust())["risk"]
    assert (record.agreed, record.ruled) == (1, 2)
    assert [[it.position for it in (await panel.get(id)).rulings] for id in (1, 2)] == [["hold"], ["approve", "reject"]]


async def test_a_reviewer_that_has_vetoed_is_not_said_to_add_nothing():
    class Ceiling(Says):
        async def review(self, item):
            return lobes.Vote("approve", escalate=item["percent"] > self.limit)

    rulings = [(item | {"percent": item["id"]}, right) for item, right in past(80)]
    reviewers = [*trio(), Ceiling("ceiling", limit=77), Ceiling("idle", limit=99)]
    learnt = await Panel(reviewers, store=":memory:").learn(rulings)
    assert {"ceiling", "idle"} & set(learnt.outlook.redundant) == {"idle"}
