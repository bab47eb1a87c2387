import pytest
from support.panels import Says, respond, trio

import lobes
from lobes import Panel, Quorum, Reviewer, Vote
from lobes.panel import Verdict


def asked(decision):
    return "".join(it.reviewer for it in decision.votes if it.abstained != "not_asked")


async def test_a_quorum_stops_once_no_vote_could_change_it_and_a_veto_is_always_heard(store):
    reviewers = [*trio(can_veto=False), Says("d", can_veto=False), Says("v")]
    panel = Panel(reviewers, store=store, strategy=Quorum(3), ask="as_needed")
    items = [{}, {"a": "reject"}, {"v": Vote("approve", escalate=True)}]
    decisions = [await panel.process({"id": at, **item}) for at, item in enumerate(items[:2])]
    assert [(asked(it), it.position) for it in decisions] == [("abv", "approve"), ("abcv", "approve")]
    assert await panel.get(0) == decisions[0]
    reviewers[-1].default = items[2]["v"]
    vetoed = await panel.process({"id": 2})
    assert (asked(vetoed), vetoed.status) == ("v", "escalated")


async def test_the_cheaper_models_are_asked_first(claude):
    claude.reply(respond("approve"), times=2)
    reviewers = [Reviewer(name[0], f"claude/{name}") for name in ("opus", "sonnet", "haiku")]
    panel = Panel(reviewers, store=":memory:", strategy=Quorum(2), ask="as_needed")
    decision = await panel.process({"id": 1})
    assert (asked(decision), decision.cost.total) == ("sh", claude.bill)
    assert (await lobes.costs(panel.store)).total.cost.total == claude.bill


async def test_an_audit_asks_everyone_and_keeps_the_early_verdict_through_an_outage(store):
    class AuditsOnce:
        draws = iter([0])

        def next_to_ask(self, ballot, history, prices):
            return [] if ballot.votes else ["a"]

        def decide(self, ballot, history):
            return Verdict("approve", "a is sure", audit_rate=0.5, draw=next(self.draws))

    class Away(Says):
        async def review(self, item):
            await super().review(item)
            if len(self.asked) == 1:
                raise lobes.APIError("away", retryable=True)
            return Vote("reject")

    reviewers = [Says("a", can_veto=False), Away("b", can_veto=False)]
    panel = Panel(reviewers, store=store, strategy=AuditsOnce(), ask="as_needed")
    with pytest.raises(lobes.APIError):
        await panel.process({"id": 1})
    decision = await panel.process({"id": 1})
    assert (asked(decision), decision.audit, decision.verdict.unasked) == ("ab", True, ("b",))


async def test_a_witness_is_asked_after_the_verdict_and_does_not_change_it(store):
    class Watchful:
        def next_to_ask(self, ballot, history, prices):
            return [] if ballot.votes else ["a"]

        def decide(self, ballot, history):
            return Verdict(ballot.votes["a"].position, "a is sure", witness="c")

    panel = Panel(trio(can_veto=False), store=store, strategy=Watchful(), ask="as_needed")
    decision = await panel.process({"id": 1, "c": "reject"})
    assert (asked(decision), decision.position, decision.verdict.unasked) == ("ac", "approve", ("b", "c"))
    assert await panel.get(1) == decision
