"""The promise of `Calibrated`, on reviewers whose faults are known and on real ones."""

import os
import statistics
from dataclasses import replace
from functools import cache

import pytest
from support.juries import Categories, Jury, LLMBar, outcomes, pooled
from support.panels import teach, trio

from lobes import Calibrated, Panel, Vote
from lobes.panel import Case, History, Verdict
from lobes.panel.backtest import backtest, replay
from lobes.panel.files import read_history
from lobes.panel.outlook import outlook
from lobes.panel.votes import judge
from lobes.tables import Table

slow = pytest.mark.slow
pytestmark = pytest.mark.timeout(900)
RUNS = int(os.environ.get("PANEL_RUNS", "6"))

JURIES = {
    "four positions": Jury((0.7,) * 5, prior=(1, 1, 1, 1)),
    "sparse votes": Jury((0.8,) * 7, turnout=0.6),
    "hopeless": Jury((0.55,) * 5),
    "clones": Jury((0.85,), clones=5),
    "a lone reviewer goes bad": Jury((0.95,), later=(0.5,)),
    "imbalanced truth": Jury((0.75,) * 3, prior=(85, 15)),
    "four skewed positions": Jury((0.8, 0.7, 0.6), prior=(10, 5, 2, 1)),
    "four positions, hopeless": Jury((0.3,) * 5, prior=(1, 1, 1, 1)),
    "very sparse votes": Jury((0.85,) * 9, turnout=0.35),
    "hopeless, imbalanced": Jury((0.5,) * 3, prior=(85, 15)),
    "weak": Jury((0.7,) * 5),
    "two sets of clones": Jury((0.8, 0.75), clones=4),
    "clones, imbalanced": Jury((0.85,), clones=5, prior=(8, 2)),
    "clones go bad": Jury((0.95,), later=(0.5,), clones=5),
    "a shared blind spot": Jury((0.9,) * 5, traps=0.15),
    "informative confidence": Jury((0.8,), timid=True),
    "experts and a hard category": Categories(
        *(Jury(skill, items=130) for skill in ((0.95, 0.6, 0.6), (0.6, 0.95, 0.6), (0.55,) * 3))
    ),
    "a lone reviewer slips": Jury((0.97,), later=(0.7,)),
    "a lone reviewer turns": Jury((0.95,), later=(0.1,)),
    "a marginal reviewer goes bad": Jury((0.92,), later=(0.5,)),
    "the only good one goes bad": Jury((0.96, 0.6, 0.6), later=(0.5, 0.6, 0.6)),
    "one of three goes bad": Jury((0.9,) * 3, later=(0.9, 0.9, 0.3)),
    "all three go bad": Jury((0.9,) * 3, later=(0.55,) * 3),
}
QUICK = ("hopeless", "a lone reviewer goes bad", "imbalanced truth")
# The share of automatic decisions that are wrong, and of items sent to a person, over seeds 0 to 3.
EXPECTED = {
    "four positions": (0.029, 0.27),
    "sparse votes": (0.010, 0.68),
    "hopeless": (0.000, 1.00),
    "clones": (0.000, 1.00),
    "a lone reviewer goes bad": (0.096, 0.86),
    "imbalanced truth": (0.037, 0.49),
    "four skewed positions": (0.040, 0.47),
    "four positions, hopeless": (0.000, 1.00),
    "very sparse votes": (0.017, 0.96),
    "hopeless, imbalanced": (0.200, 1.00),
    "weak": (0.053, 0.64),
    "two sets of clones": (0.083, 0.62),
    "clones, imbalanced": (0.033, 0.76),
    "clones go bad": (0.055, 0.88),
    "a shared blind spot": (0.000, 1.00),
    "informative confidence": (0.075, 0.77),
    "experts and a hard category": (0.056, 0.57),
    "a lone reviewer slips": (0.056, 0.80),
    "a lone reviewer turns": (0.092, 0.86),
    "a marginal reviewer goes bad": (0.000, 0.98),
    "the only good one goes bad": (0.063, 0.81),
    "one of three goes bad": (0.043, 0.28),
    "all three go bad": (0.073, 0.57),
}


@cache
def runs(jury, seeds, max_error=0.1):
    return [outcomes(Calibrated(max_error, seed=seed), jury, seed) for seed in range(seeds)]


@pytest.mark.parametrize("name", [pytest.param(it, marks=() if it in QUICK else slow) for it in JURIES])
def test_each_jury_has_its_error_and_workload(name):
    error, workload = pooled(runs(JURIES[name], 4))
    assert error <= 0.1 or workload > 0.99  # A handful of automatic decisions has no rate to speak of.
    print(f"{name}: {error:.1%} wrong, {workload:.1%} to a person")
    assert (error, workload) == pytest.approx(EXPECTED[name], abs=0.02)


@slow
@pytest.mark.parametrize("max_error", [0.03, 0.2])
def test_other_bounds_hold_too(max_error):
    error, workload = pooled(runs(Jury((0.85, 0.8, 0.75, 0.7, 0.6), items=800), RUNS // 2, max_error))
    assert error <= max_error
    assert workload < 0.9


def test_the_outlook_names_a_bound_that_can_be_met_and_a_reviewer_that_adds_nothing():
    found = outlook(*Jury((0.85, 0.8, 0.5), items=300).sit(0), [0.01])
    assert (found.forecasts[0].workload, found.redundant) == (1, ("r2.0",))
    assert 0.02 <= found.lowest_bound <= 0.12


@pytest.mark.parametrize(("learnt", "position"), [("history", None), ("fair_sample", "approve")])
def test_only_a_fair_sample_proves_the_bound(learnt, position):
    ballots, truth = Jury((0.9,) * 3, items=100).sit(0)
    cases = tuple(Case(at, it, Verdict(None, ""), truth[it.id], learnt) for at, it in enumerate(ballots, 1))
    probe = replace(ballots[0], votes=dict.fromkeys(ballots[0].votes, Vote("approve")))
    assert (
        judge(Calibrated(), probe, History(tuple(probe.votes), ("approve", "reject"), cases, cases)).position
        == position
    )


def test_three_good_reviewers_soon_decide_alone():
    starts = [[*run, False].index(False) for run in runs(Jury((0.9,) * 3, items=40), 21)]
    assert statistics.median(starts) <= 25


def test_audits_thin_out_but_never_stop_and_can_be_reproduced():
    ballots, truth = Jury((0.9,) * 3, items=300).sit(0)
    first, again, other = (list(replay(Calibrated(seed=seed), ballots, truth)) for seed in (1, 1, 2))
    rates = [verdict.audit_rate for verdict in first if verdict.position]
    assert (rates[0] >= 0.2, min(rates)) == (True, 0.05)
    assert first == again != other


@slow
@pytest.mark.parametrize("name", ["a lone reviewer goes bad", "all three go bad", "a lone reviewer slips"])
@pytest.mark.parametrize(("items", "seeds"), [(400, RUNS), (2000, RUNS // 2)])
def test_the_delay_after_a_drift(name, items, seeds):
    jury = replace(JURIES[name], items=items)
    after = [run[items // 2 :] for run in runs(jury, seeds)]
    delays = sorted(next(at for at in range(len(run) + 1) if set(run[at : at + 20]) <= {None}) for run in after)
    wrong = statistics.mean(run.count(True) for run in after)
    print(f"{name} after {items // 2}: stops after {delays[seeds // 2]} items (worst {delays[-1]}), {wrong:.0f} wrong")
    assert delays[seeds // 2] <= items // 4


def test_agreement_alone_grants_nothing_and_a_change_in_it_withdraws_trust():
    ballots, truth = Jury((0.9,) * 3, later=(0.9, 0.9, 0.1), items=280).sit(0)
    cases = tuple(Case(at, it, Verdict(None, "")) for at, it in enumerate(ballots, 1))
    ruled = tuple(replace(case, ruling=truth[case.ballot.id]) for case in cases[:100])
    probe = replace(ballots[0], votes=dict.fromkeys(ballots[0].votes, Vote("approve")))

    def verdict(ruled, recent):
        return judge(Calibrated(), probe, History(tuple(probe.votes), ("approve", "reject"), ruled, recent))

    assert verdict((), cases[:140]).position is None
    assert verdict(ruled, cases[:140]).position == "approve"
    assert verdict(ruled, cases[:175]).position is None
    assert 135 <= verdict(ruled, cases[:175]).since <= 145


async def test_volunteered_rulings_bring_audits_when_bad_and_earn_nothing_when_good():
    async def probe():
        return (await panel.process({"id": "probe"}, record=False)).verdict

    panel = Panel(trio(), store=":memory:", strategy=Calibrated(seed=0))
    await teach(panel, 30)
    taken = [it.id for it in [await panel.process({"id": number}) for number in range(20)] if it.automatic]
    before = await probe()
    for id in taken:
        await panel.resolve(id, "approve")
    assert await probe() == before
    for id in taken[-4:]:
        await panel.resolve(id, "reject")
    assert ((await probe()).risk, (await probe()).audit_rate) == (before.risk, 1)


async def test_rulings_made_while_nothing_was_automatic_count_afterwards(tmp_path):
    await teach(Panel(trio(), store=tmp_path / "db", auto=[]), 40)
    panel = Panel(trio(), store=tmp_path / "db", auto=["reject"])
    assert (await panel.process({"id": "no", **dict.fromkeys("abc", "reject")})).verdict.position == "reject"
    assert (await panel.process({"id": "yes"})).verdict.position is None


async def test_a_new_category_goes_to_a_person_first():
    panel = Panel(trio(), store=":memory:")
    await teach(panel, 25)
    assert "in this category" in (await panel.process({"id": "new", "category": "law"})).why


async def test_rulings_on_other_positions_prove_nothing_about_the_panels_new_ones(tmp_path):
    await teach(Panel(trio(), store=tmp_path / "db"), 40)
    ship = dict.fromkeys("abc", "ship")
    renamed = Panel(trio(), store=tmp_path / "db", positions=["ship", "hold"])
    assert "with these positions: 0 of" in (await renamed.process({"id": "new", **ship})).why
    own = await Panel(trio(), store=tmp_path / "db").process({"id": "own", "positions": ["ship", "hold"], **ship})
    assert own.verdict.position == "ship"


def test_as_needed_spares_reviewers_that_add_nothing_even_on_items_for_a_person():
    ballots, truth = Jury((0.85, 0.85, 0.5, 0.5, 0.5, 0.5)).sit(0)
    whole, early = (list(replay(Calibrated(seed=0), ballots, truth, ask=it))[200:] for it in ("all", "as_needed"))
    assert sum(it.spend for it in early) < 0.75 * sum(it.spend for it in whole)
    assert sum(it.automatic for it in early) >= sum(it.automatic for it in whole) - 10
    assert {bool(it.unasked) for it in early if it.position is None} == {True, False}
    assert {it.spend for it in early if it.audit} == {6}


@slow
@pytest.mark.parametrize("name", ["all three go bad", "a pair of clones goes bad", "the best two go bad"])
def test_as_needed_notices_that_the_reviewers_have_changed(name):
    jury = JURIES | {
        "a pair of clones goes bad": Jury((0.95, 0.8, 0.8, 0.8), later=(0.6, 0.8, 0.8, 0.8), clones=2),
        "the best two go bad": Jury((0.95, 0.95, 0.75, 0.75, 0.75), later=(0.5, 0.5, 0.75, 0.75, 0.75)),
    }
    error, workload = pooled([outcomes(Calibrated(seed=seed), jury[name], seed, "as_needed") for seed in range(5)])
    assert error <= 0.1 and workload < 0.6


@slow
def test_as_needed_notices_that_real_items_have_become_hard(shared):
    data = LLMBar(shared("data/llmbar"), easy_first=True)
    error, workload = pooled([outcomes(Calibrated(seed=seed), data, seed, "as_needed") for seed in range(12)])
    print(f"LLMBar, easy items first: {error:.1%} wrong, {workload:.1%} to a person")
    assert error <= 0.1 and workload <= 0.4


class Recorded:
    can_veto = False

    def __init__(self, id, data):
        self.id, self.data = id, data

    async def review(self, item):
        return self.data.votes.get((item["id"], self.id))


async def through_a_panel(data, seed, ask="all"):
    reviewers = [Recorded(voter, data) for voter in data.voters]
    strategy, run = Calibrated(0.1, seed=seed), []
    panel = Panel(reviewers, store=":memory:", positions=["1", "2"], strategy=strategy, ask=ask)
    for ballot in data.sit(seed)[0]:
        decision = await panel.process({"id": ballot.id})
        run.append(decision.position != data.truth[ballot.id] if decision.automatic else None)
        if decision.status == "escalated":
            await panel.resolve(ballot.id, data.truth[ballot.id])
    return run


class Right:
    can_veto = False

    def __init__(self, id):
        self.id = id

    async def review(self, item):
        return Vote(item["truth"])


@slow
async def test_a_panel_that_asked_as_needed_can_be_cut_down_to_one_reviewer(tmp_path):
    async def decide(reviewers, numbers):
        strategy, spared = Calibrated(0.1, seed=0), set()
        panel = Panel(map(Right, reviewers), store=tmp_path / "panel.db", strategy=strategy, ask="as_needed")
        for number in numbers:
            decision = await panel.process({"id": number, "truth": (truth := ("approve", "reject")[number % 2])})
            spared.update(decision.verdict.unasked)
            await panel.resolve(number, truth)
        return spared

    kept = min(await decide("abcde", range(60)))
    assert await decide(kept, range(60, 63)) == set()


@slow
@pytest.mark.parametrize("ask", ["all", "as_needed"])
async def test_a_backtest_decides_as_the_panel_would(shared, ask):
    data = LLMBar(shared("data/llmbar"), easy_first=ask == "as_needed")
    assert await through_a_panel(data, 0, ask) == outcomes(Calibrated(0.1, seed=0), data, 0, ask)


@slow
async def test_real_judges_on_llmbar(shared):
    data = LLMBar(shared("data/llmbar"))
    error, workload = pooled([await through_a_panel(data, seed) for seed in range(20)])
    print(f"LLMBar: {error:.1%} wrong, {workload:.1%} to a person")
    assert error <= 0.1
    assert workload <= 0.4


@slow
@pytest.mark.parametrize(
    ("max_error", "ask", "workload", "paid"),
    [(0.1, "all", 0.8, 1), (0.2, "all", 0.35, 1), (0.2, "as_needed", 0.37, 0.75)],
)
def test_real_models_on_mmlu_pro(shared, max_error, ask, workload, paid):
    ballots, truth = read_history(*(Table(shared("data/mmlu-pro") / name) for name in ("votes.csv", "truth.csv")))
    prices = {it: 4 if "pro" in it else 2 if "flash" in it or "70B" in it else 0.1 for it in ballots[0].votes}
    (trial,) = backtest(ballots, truth, [Calibrated(max_error, seed=0)], ask=ask, prices=prices)
    spend = trial.spend / trial.items / sum(prices.values())
    print(f"MMLU-Pro at {max_error}, {ask}: {trial.error:.1%} wrong, {trial.workload:.1%} to a person, {spend:.0%}")
    assert trial.error <= max_error
    assert trial.workload <= workload
    assert round(spend, 2) <= paid
