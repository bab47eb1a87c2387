"""Asking reviewers only as they are needed."""

import pytest
from support.juries import Jury

from lobes import Quorum, Unanimous, WeightedVote
from lobes.panel import Ballot, History, Verdict
from lobes.panel.asking import next_to_ask
from lobes.panel.backtest import replay

MIXED = Jury((0.9, 0.8, 0.8, 0.7, 0.6), prior=(3, 2, 1), turnout=0.95, timid=True, items=60)


@pytest.mark.parametrize("rule", [Unanimous(), Quorum(2), Quorum(4), WeightedVote(0.3), WeightedVote(0.7)], ids=repr)
def test_a_fixed_rule_stops_early_with_the_outcome_of_asking_all(rule):
    ballots, truth = MIXED.sit(0)
    whole = [next(replay(rule, [it], truth)) for it in ballots]
    early = [next(replay(rule, [it], truth, ask="as_needed")) for it in ballots]
    assert [it.position for it in early] == [it.position for it in whole]
    assert [it.spend for it in early] == [5 - len(it.unasked) for it in early]
    assert sum(it.spend for it in early) < sum(it.spend for it in whole)


def test_the_first_wave_is_the_cheapest_that_could_settle_the_item():
    blank, prices = Ballot("i", ("yes", "no"), {}, ("yes", "no")), {"a": 5, "b": 1, "c": 2}
    assert next_to_ask(Quorum(2), blank, History(tuple(prices), blank.positions), "abc", prices) == ["b", "c"]


def test_a_strategy_that_knows_nothing_of_waves_asks_everyone():
    class Timid:
        def decide(self, ballot, history):
            return Verdict(None, "never")

    assert {it.spend for it in replay(Timid(), *MIXED.sit(0), ask="as_needed")} == {5}
