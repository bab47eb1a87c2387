import datetime
import json
import random
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

import lobes
from lobes.bulk.stats import accuracy_interval, difference_interval, sign_test

MODELS = ["claude/haiku", "claude/sonnet"]
PROMPTS = [str(number) for number in range(20)]
EVAL = ["eval", "gold.csv", "--prompt", "{text}", "--schema", "team: billing|shipping, urgent: bool"]


class Triage(BaseModel):
    team: Literal["billing", "shipping"]
    urgent: bool


@pytest.fixture
def models(api):
    """All rows are billing. Haiku misses rows 0 to 7, and Sonnet row 19."""

    def reply(request):
        row = int(request.prompt.split()[-1])
        is_wrong = row < 8 if "haiku" in request["model"] else row == 19
        return {"team": "shipping" if is_wrong else "billing", "urgent": True}

    api.reply(reply, times=None)
    return api


@pytest.fixture
def gold(command):
    Path("gold.csv").write_text("text,label\n" + "".join(f"{row}, Billing\n" for row in PROMPTS) + "20,\n,billing\n")


@pytest.mark.parametrize("options", [{}, {"job": "e", "store": ":memory:", "batch": True}], ids=["live", "batch"])
def test_models_are_scored_against_labels_and_against_each_other(models, options):
    scores = lobes.evaluate_sync(MODELS, PROMPTS, expected=[{"team": "billing"}] * 20, output=Triage, **options)
    haiku, sonnet = scores
    assert (haiku.accuracy, scores["claude/sonnet"].accuracy, sonnet.difference) == (0.6, 0.95, None)
    assert haiku.interval == pytest.approx((0.3866, 0.7812), abs=1e-4)
    gap = haiku.difference
    assert (gap.mean, gap.wins, gap.losses, gap.p_value) == pytest.approx((-0.35, 1, 8, 20 / 512))
    assert [(it.expected, it.answered, it.count) for it in haiku.confusions] == [("billing", "shipping", 8)]
    assert [row.key for row in scores.disagreements] == [*range(8), 19]
    assert scores.cost.total == models.bill == (haiku.dollars_per_1000 + sonnet.dollars_per_1000) / 50
    assert "-35.0 points" in str(scores) and "worse" in str(scores)


async def test_a_failed_row_counts_as_wrong_and_one_that_the_reference_failed_is_reported(models):
    models.fail(400, "Nope", when="13", times=None)
    [labelled] = await lobes.evaluate(
        "claude/sonnet", PROMPTS, expected=[Triage(team="billing", urgent=True)] * 20, output=Triage
    )
    assert (labelled.accuracy, labelled.failed, labelled.by_field) == (0.9, 1, {"team": 0.9, "urgent": 0.95})
    scores = await lobes.evaluate(MODELS, PROMPTS, output=Triage)
    assert (scores.reference, scores.rows, scores.unscored) == ("claude/sonnet", 19, 1)
    assert [score.accuracy for score in scores] == [pytest.approx(10 / 19), None]
    assert "Nope" in next(row for row in scores.disagreements if row.key == 13).answers["claude/sonnet"][0].error


async def test_repeats_are_asked_afresh_and_resume(models, store):
    options = {"expected": [{"team": "billing"}] * 20, "output": Triage, "job": "e", "store": store}
    [once], [thrice] = [await lobes.evaluate(MODELS[0], PROMPTS, repeat=repeat, **options) for repeat in (1, 3)]
    assert models.count == 60
    assert (thrice.interval, thrice.dollars_per_1000) == (pytest.approx(once.interval), once.dollars_per_1000)


@pytest.mark.parametrize("options", [{}, {"job": "e", "store": ":memory:"}], ids=["unnamed", "job"])
async def test_one_budget_covers_all_candidates(api, options):
    api.reply("ok", usage={"output_tokens": 1000}, times=None)
    with pytest.raises(lobes.LimitError):
        await lobes.evaluate(MODELS[1], {"a": list("abc"), "b": list("def")}, budget="0.05", max_tokens=1000, **options)
    assert 3 < api.count < 6 and api.bill <= Decimal("0.05")


@pytest.mark.parametrize(
    ("output", "answer", "right", "wrong"),
    [
        (bool, True, [True, "Yes", "TRUE", 1], [False, "no", "maybe"]),
        (float, 1200.5, ["1200.50", "1,200.5", "1.200,50", "$1,200.50"], ["1200", "x", "nan"]),
        (int, 1200, ["1,200", 1200.0, "1 200"], ["1.200", "12"]),
        (Decimal, "12.10", [12.1, "12.1", Decimal("12.100")], ["121"]),
        (float, -0.05, ["-5%", "(0.05)", "-$0.05", "\u22120,05 EUR"], ["5%", "0.05"]),
        (Literal["3.1", "3.10"], "3.1", ["3.1"], ["3.10"]),
        (datetime.date, "2027-02-01", ["01/02/2027", "1.2.2027", "Feb 1, 2027", "1-Feb-27"], ["31/01/2027"]),
        (datetime.date, "2027-02-01", ["2/1/2027", "2/1/27 0:00", "2027/02/01"], ["1/31/2027"]),
        (str, "007", [" 007 "], ["7"]),
        (datetime.date, "2027-01-31", [datetime.datetime(2027, 1, 31), "2027-01-31 00:00:00"], ["2027-01-30"]),
        (list[str], ["a", "b"], ["B; a", {"b", "a"}, '["a", "b"]'], ["a", ["b", "a"], "a, b, c"]),
    ],
)
async def test_a_label_is_read_as_a_value_of_the_answers_type(api, output, answer, right, wrong):
    api.reply(answer, times=None)
    labels = [*right, *wrong, None, "", float("nan")]
    scores = await lobes.evaluate(MODELS[0], ["q"] * len(labels), expected=labels, output=output)
    assert not scores[0].failed and scores.unscored == 3
    assert [labels[row.key] for row in scores.disagreements] == wrong


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        (["a"], "20 prompts and 1 labels"),
        ([{"tema": "a"}] * 20, "no field 'tema'"),
        (["a"] * 20, "name one"),
        ([{"team": "Billing team"}] * 20, "no answer can match 20 of the labels of 'team', such as 'Billing team'"),
        (None, "two"),
    ],
)
async def test_a_mistake_costs_nothing(api, expected, message):
    with pytest.raises(lobes.ConfigError, match=message):
        await lobes.evaluate(MODELS[0], PROMPTS, expected=expected, output=Triage)
    assert not api.count


async def test_a_date_that_has_two_readings_is_refused(api):
    with pytest.raises(lobes.ConfigError, match="could be 2027-02-01 or 2027-01-02"):
        await lobes.evaluate(MODELS[0], ["q"], expected=["01/02/2027"], output=datetime.date)


def test_labels_that_no_answer_can_match_are_named(models, command):
    Path("gold.csv").write_text("text,label\n1,billing\n2,Biling\n")
    done = command(*EVAL, "--expect", "team=label")
    assert "no answer can match 1 of the labels of 'team', such as 'Biling'" in done.stderr


async def test_failures_that_were_free_do_not_make_a_model_look_cheap(api):
    api.reply("ok", times=None)
    api.fail(400, when="bad", times=None)
    [score] = await lobes.evaluate(MODELS[0], ["good", "bad"], expected=["ok", "ok"])
    assert score.dollars_per_1000 == api.bill * 1000


def test_the_command_gates_on_accuracy_and_writes_the_disagreements(models, command, gold):
    both = [*EVAL, "--expect", "Team=LABEL", "-m", "haiku", "-m", "sonnet", "--out", "disputed.csv"]
    done = command(*both, "--at-least", "60%")
    assert (
        done.exit_code == 0
        and "1 that have no label" in done.stdout
        and "'Billing' taken for 'shipping'" in done.stdout
    )
    assert "line 23: not asked" in done.stderr
    disputed = lobes.read_table("disputed.csv")
    assert [disputed[0][name] for name in ("text", "claude/haiku: team", "claude/sonnet: team")] == [
        "0",
        "shipping",
        "billing",
    ]
    assert (len(disputed), command(*both, "--at-least", "0.61").exit_code, models.count) == (9, 1, 40)
    assert command("map", *EVAL[1:], "-m", "haiku", "--out", "out.csv").exit_code == 0
    assert models.count == 41
    assert json.loads(command(*both, "--repeat", 2, "--dry-run", "--json").stdout)["requests"] == 40
    assert "holds the labels" in command(*both, "--prompt", "{text} {Label}").stderr


@pytest.mark.parametrize("flags", [[], pytest.param(["--batch"], marks=pytest.mark.slow)], ids=["live", "batch"])
def test_the_job_counts_the_failures_of_every_candidate_and_the_next_run_asks_them_again(models, command, gold, flags):
    broken = [True]
    models.fail(400, when=lambda request: broken and request.prompt in ("3", "4"), times=None)
    words = [*EVAL, "--expect", "team=label", "-m", "haiku", "-m", "sonnet", "--job", "e", *flags]

    def stored():
        status = json.loads(command("jobs", "status", "e", "--json").stdout)
        return status["answers"], status["failed"]

    assert (command(*words).exit_code, stored()) == (1, (36, 4))
    broken.clear()
    assert (command(*words).exit_code, stored()) == (0, (40, 0))


def test_the_command_compares_prompt_files_through_batches_that_wait_side_by_side(models, command, gold):
    models.batching.delay = 1000
    Path("new.txt").write_text("Triage {text}")
    words = [*EVAL, "--prompt-file", "new.txt", "--compare", "team", "--sample", 5, "--batch", "--no-wait", "--json"]
    assert (command(*words).exit_code, len(models.batches)) == (3, 2)
    models.advance(1000)
    found = json.loads(command(*words).stdout)
    assert (found["reference"], found["rows"], found["scores"][0]["accuracy"], models.count) == ("new.txt", 5, 1, 10)


def test_the_interval_and_the_test_are_scipys():
    stats = pytest.importorskip("scipy.stats")
    for right, count in [(0, 1), (0, 20), (1, 29), (81, 263), (20, 20), (2500, 5100)]:
        test = stats.binomtest(right, count)
        scores = [1] * right + [0] * (count - right)
        assert accuracy_interval(scores) == pytest.approx(tuple(test.proportion_ci(method="wilson")))
        assert sign_test(right, count - right) == pytest.approx(test.pvalue)
    assert sign_test(0, 0) == 1


@pytest.mark.parametrize(("rows", "repeat"), [(20, 1), (100, 1), (30, 4)])
def test_the_intervals_hold_the_truth_95_times_in_100(rows, repeat):
    """Seven rows in ten are easy, and the rest hard, for both models."""
    chance, chances, held = random.Random(1), [(0.99, 0.97)] * 7 + [(0.7, 0.4)] * 3, [0, 0]
    first, second = (sum(column) / 10 for column in zip(*chances, strict=True))
    for _ in range(500):
        drawn = chance.choices(chances, k=rows)
        scores = [[sum(chance.random() < p for _ in range(repeat)) / repeat for p in row] for row in drawn]
        low, high = accuracy_interval([row[1] for row in scores], repeat)
        held[0] += low <= second <= high
        low, high = difference_interval([row[1] - row[0] for row in scores])
        held[1] += low <= second - first <= high
    assert all(0.92 <= count / 500 <= 0.999 for count in held)
