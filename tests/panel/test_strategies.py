import itertools
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.juries import Jury

from lobes import Calibrated, ConfigError, Quorum, Unanimous, Vote, WeightedVote
from lobes.panel import Ballot, Case, History, Verdict
from lobes.panel.votes import judge

POSITIONS = ("approve", "reject", "defer")
BLANK = History((), POSITIONS)


def ballot(*votes):
    cast = {f"r{seat}.0": Vote(vote) if isinstance(vote, str) else vote for seat, vote in enumerate(votes)}
    return Ballot("item", POSITIONS, cast, POSITIONS)


@pytest.mark.parametrize(
    ("strategy", "votes", "position"),
    [
        (Unanimous(), ["reject", "reject"], "reject"),
        (Unanimous(), ["reject", "approve"], None),
        (Unanimous(), ["reject", None], None),
        (Quorum(2), ["approve", "reject", "reject"], "reject"),
        (Quorum(2), ["reject", "reject", None], "reject"),
        (Quorum(3), ["approve", "reject", "reject"], None),
        (Quorum(2), ["approve", "approve", "reject", "reject"], None),
        (Quorum(2), ["approve", "approve", "reject", None], None),
        (Quorum(1), [None], None),
        (WeightedVote(), [Vote("approve", 0.1), Vote("reject", 0.9)], "reject"),
        (WeightedVote(), [Vote("approve", 0.15), Vote("reject", 0.85)], "reject"),
        (WeightedVote(), ["reject", None], None),
        (WeightedVote(), [Vote("approve", 0)], None),
        (WeightedVote(0.5), ["approve", "reject"], None),
    ],
)
def test_counting(strategy, votes, position):
    assert judge(strategy, ballot(*votes), BLANK).position == position


def test_the_position_taken_is_the_winner_and_not_that_of_the_most_trusted():
    history = replace(BLANK, tallies={("r0.0", ""): (98, 98)})
    assert judge(WeightedVote(0.6), ballot("approve", *["reject"] * 4), history).position == "reject"


@cache
def taught():
    ballots, truth = Jury((0.95, 0.85, 0.8, 0.1), prior=(3, 2, 1), timid=True, turnout=0.95, items=200).sit(0)
    cases = tuple(Case(at, it, Verdict(None, ""), truth[it.id]) for at, it in enumerate(ballots, 1))
    return History(tuple(ballots[0].votes), POSITIONS, cases, cases, {("r0.0", ""): (9, 10), ("r3.0", ""): (0, 10)})


votes = st.builds(Vote, st.sampled_from(("approve", "approve", *POSITIONS)), st.floats(0, 1))


@pytest.mark.parametrize(
    "strategy",
    [Unanimous(), Quorum(1), Quorum(2), WeightedVote(0.3), WeightedVote(0.6), Calibrated(0.2, seed=0)],
    ids=repr,
)
@given(cast=st.lists(votes, min_size=4, max_size=4))
def test_an_abstention_never_makes_a_decision_easier(strategy, cast):
    full = judge(strategy, ballot(*cast), taught())
    for present in itertools.product((True, False), repeat=4):
        part = judge(
            strategy, ballot(*(vote if here else None for vote, here in zip(cast, present, strict=True))), taught()
        )
        if part.position is not None:
            assert (full.position, full.audit) == (part.position, part.audit)


def test_calibrated_can_do_without_a_vote_that_could_change_nothing():
    assert judge(Calibrated(0.2), ballot("approve", "approve", "approve", None), taught()).position == "approve"


@pytest.mark.parametrize(
    "make", [lambda: Quorum(0), lambda: WeightedVote(85), lambda: Calibrated(0), lambda: Calibrated(10)]
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ConfigError):
        make()
