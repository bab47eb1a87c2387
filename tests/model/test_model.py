"""Whatever a turn holds, whatever befalls it and whichever interface it comes through, the promises hold.

Each seed draws a plan (`plans.py`), which is played in real processes (`play.py`) against the simulator (`claude.py`,
`world.py`) through each interface (`interfaces.py`). To replay seeds 7 and 41, set LOBES_TEST_SEEDS="7 41".
"""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from support.temporal import Temporal, why_unavailable

import lobes

from .plans import TOOLS, draw, draw_team
from .play import stage

QUICK = (2, 6, 9, 56, 232)

# Faults that lobes once had: the file, its text, the text that puts the fault back, a seed and the broken promise.
FAULTS = {
    "show gives the last part of a paused answer": (
        "core/turns.py",
        (
            "return final_text(self.entries, self._is_typed)",
            "return final_text([final_reply(self.entries)], self._is_typed)",
        ),
        (6, "answer"),
    ),
    "show gives a rejected reply as the answer": (
        "core/turns.py",
        ('if self.status == "done" and final_reply(', "if final_reply("),
        (232, "answer"),
    ),
    "a write that raised TimeoutError runs again": (
        "loop/plans.py",
        ('flags["raised"] = True', 'del flags["unknown"]'),
        (26, "writes"),
    ),
    "what a tool spends is not counted": (
        "loop/context.py",
        ("self.ledger.parent = self.parent.ledger if self.parent else None", "self.ledger.parent = None"),
        (56, "ledger"),
    ),
    "a request that is lost to a kill is not counted": (
        "loop/ledger.py",
        ("await (self._commit if self._commit and not reservation.stored else reserve)(posting)", "return"),
        (6, "ledger"),
    ),
}


@pytest.fixture
def sqlite(tmp_path):
    numbers = itertools.count()
    return lambda: str(tmp_path / f"store{next(numbers)}.db")


def check(play, seeds, draw=draw, **choices):
    report = []
    for seed in map(int, os.environ.get("LOBES_TEST_SEEDS", "").split() or seeds):
        if faults := play(plan := draw(seed, **choices)):
            report += [f"seed {seed}: {plan}", *faults]
    if report:
        pytest.fail("\n".join(report), pytrace=False)


def test_a_few_turns(tmp_path, sqlite):
    with stage(tmp_path, sqlite) as play:
        check(play, QUICK)
        check(play, [1], draw_team)


def test_the_few_turns_hold_every_kind_of_thing():
    """So that a change to `draw` cannot quietly leave the quick run with nothing to find."""
    plans = list(map(draw, QUICK))
    assert {use.tool for plan in plans for use in plan.uses} == set(TOOLS)
    assert {use.approved for plan in plans for use in plan.uses} == {True, False}
    assert {step.kind for plan in plans for step in plan.steps} == {"calls", "pause", "draft", "end"}
    assert {plan.form for plan in plans} == {"text", "typed", "checked"}
    assert {it.kind for plan in plans for it in plan.incidents} >= {"kill", "cancel", "outage", "dropped"}
    assert any(plan.check for plan in plans) and any(plan.reuses_ids and plan.repeats_decisions for plan in plans)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_many_turns(tmp_path, sqlite):
    with stage(tmp_path, sqlite) as play:
        check(play, range(100, 135))
        check(play, range(1, 31), draw_team)


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_turns_on_postgresql(tmp_path, postgres):
    with stage(tmp_path, postgres.new_database) as play:
        check(play, [*QUICK, *range(200, 207)])
        check(play, range(31, 39), draw_team)


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_turns_on_workers(tmp_path, postgres):
    """Few, since Temporal takes ten seconds to miss a worker that was killed."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with Temporal() as temporal, stage(tmp_path, postgres.new_database, ["workers"], temporal.address) as play:
        check(play, range(300, 307), forms=["text"])
        check(play, range(40, 45), draw_team, forms=["text"])


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_it_catches_a_fault_that_is_put_back(tmp_path, sqlite, fault):
    file, (right, wrong), (seed, promise) = FAULTS[fault]
    copy = shutil.copytree(Path(lobes.__file__).parent, tmp_path / "faulty" / "lobes")
    with stage(tmp_path / "before", sqlite, ["async"], env={"PYTHONPATH": str(copy.parent)}) as play:
        assert play(draw(seed)) == []
    source = (copy / file).read_text()
    assert source.count(right) == 1, f"{file} has changed: say in FAULTS how to put this fault back now"
    (copy / file).write_text(source.replace(right, wrong))
    with stage(tmp_path / "after", sqlite, ["async"], env={"PYTHONPATH": str(copy.parent)}) as play:
        assert [it.partition(":")[0] for it in play(draw(seed))] == [promise]
