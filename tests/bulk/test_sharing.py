"""Samples, and answers that the command's unnamed jobs share."""

import json
from decimal import Decimal
from pathlib import Path

import pytest
from support.bulk import echo

import lobes
from lobes.testing import Reply

MAP = ["map", "in.csv", "--prompt", "{text}"]


def fill(count, name="in.csv"):
    Path(name).write_text("text\n" + "".join(f"row {number}\n" for number in range(count)))


def test_a_sample_projects_the_bill_and_the_full_run_pays_only_for_the_rest(api, command, store):
    api.reply("ok", usage={"output_tokens": 20}, times=None)
    fill(100)
    guess = json.loads(command(*MAP, "--store", store, "--dry-run", "--json").stdout)
    table = command(*MAP, "--store", store, "--sample", 10).stdout
    assert (table.count("  ok"), api.count) == (10, 10) and "90 to ask" in table and "going by 10 answers" in table
    assert {request.prompt for request in api.requests} != {f"row {number}" for number in range(10)}
    sample = json.loads(command(*MAP, "--store", store, "--sample", 20, "--json").stdout)
    assert (len(sample["sample"]), api.count) == (20, 20)
    so_far, full = api.bill, command(*MAP, "--store", store, "--out", "out.csv")
    assert "reusing 20 answers of the job 'sample of " in full.stderr and api.count == 100
    assert Decimal(sample["estimate"]["likely"]) == pytest.approx(api.bill - so_far, rel=Decimal("0.05"))
    assert Decimal(guess["likely"]) > 5 * api.bill
    assert lobes.costs_sync(store).total.cost.total == api.bill


def test_a_sample_never_replaces_a_full_output(api, command):
    echo(api), fill(5)
    counts = []
    for flags in (["--sample", 2], [], ["--sample", 2]):
        assert command(*MAP, "--out", "out.jsonl", *flags).exit_code == 0
        counts.append(len(Path("out.jsonl").read_text().splitlines()))
    assert (counts, api.count) == ([2, 5, 5], 5)


@pytest.mark.parametrize("flags", [[], pytest.param(["--batch"], marks=pytest.mark.slow)])
def test_only_unnamed_jobs_share_and_an_erase_removes_every_copy(api, command, store, flags):
    echo(api), fill(2)

    def asked(out, *more):
        before = api.count
        assert command(*MAP, "--store", store, "--out", out, *flags, *more).exit_code == 0
        return api.count - before

    assert [asked("n.csv", "--job", "n"), asked("a.csv"), asked("b.xlsx"), asked("m.csv", "--job", "m")] == [2, 2, 0, 2]
    assert command("jobs", "erase", "b.xlsx", "--store", store).exit_code == 0
    listed = json.loads(command("jobs", "list", "--store", store, "--json").stdout)
    assert {Path(job["job"]).name: job["answers"] for job in listed} == {"a.csv": 0, "m": 2, "n": 2}
    assert asked("c.csv") == 2


def test_a_failure_is_not_shared(api, command):
    fill(1)
    api.reply(Reply("cut", stop_reason="max_tokens"))
    assert command(*MAP, "--out", "a.csv").exit_code == 1
    api.reply("whole")
    assert command(*MAP, "--out", "b.csv").exit_code == command(*MAP, "--out", "a.csv").exit_code == 0
    assert api.count == 2


def test_rows_in_another_jobs_batch_are_not_sent_again(api, command):
    echo(api), fill(3)
    api.batching.delay = 1000
    assert command(*MAP, "--out", "a.csv", "--batch", "--no-wait").exit_code == 3
    refused = command(*MAP, "--out", "b.csv", "--batch", "--no-wait")
    assert (refused.exit_code, len(api.batches)) == (2, 1) and "a.csv" in refused.stderr


@pytest.mark.parametrize("batch", [False, True])
def test_equal_rows_share_the_cost_of_their_answer(api, store, batch, monkeypatch):
    monkeypatch.setattr("lobes.bulk.seen.MAX_IN_MEMORY", 2)
    echo(api)
    for _ in range(2):
        rows = list(lobes.Atom().map_sync(list("abcabcaa"), job="j", store=store, batch=batch))
        assert sum(row.result.cost for row in rows).total == api.bill
        assert sum(row.result.usage for row in rows).requests == api.count == 3


@pytest.mark.parametrize("erase", [["jobs", "erase", "in.csv"], [*MAP, "--sample", 2, "--erase"]])
def test_a_sample_is_erased_by_its_own_command_or_by_its_input(api, command, erase):
    echo(api), fill(3)
    command(*MAP, "--sample", 2)
    assert command(*erase).exit_code == 0
    assert json.loads(command("jobs", "list", "--json").stdout) == []
