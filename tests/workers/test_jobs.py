"""`lobes map --temporal`."""

import json
import signal
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from support.command import lobes
from support.serving import until
from support.temporal import Worker

from lobes.testing import RateLimit, Reply

pytestmark = pytest.mark.cluster


def echo(delay=0, **options):
    return lambda request: Reply(request.prompt.upper(), delay=delay, **options)


def answers(count):
    return [f"SECRET ROW {number}" for number in range(count)]


def two_workers(cluster):
    """Each has room for half of a job's four shards."""
    return [it.ready() for it in [cluster.worker("--max-running", "2", folder=False) for _ in range(2)]]


async def test_typed_rows_come_back_in_order_and_only_failures_are_asked_again(cluster, api):
    cluster.worker(folder=False)
    Path("s.json").write_text(json.dumps({"type": "object", "properties": {"said": {"type": "string"}}}))
    Path("note.txt").write_text("A SECRET note")
    flags = ("--schema", "s.json", "--brief", "A SECRET brief", "--attach", "note.txt", "--model", "claude/haiku")
    api.fail(400, "A SECRET fault", when="row 77")
    api.reply(lambda request: {"said": request.prompt.splitlines()[1].upper()}, times=None)

    assert cluster.map(100, *flags).exit_code() == 1
    assert "A SECRET fault" in cluster.written()[77]["error"]
    assert cluster.map(100, *flags).exit_code() == 0
    assert [row["said"] for row in cluster.written()] == answers(100)
    assert api.count == 101
    assert {(it["model"][:12], it.system[:14]) for it in api.requests} == {("claude-haiku", "A SECRET brief")}

    api._api.script.steps.clear()
    api.fail(401, "A SECRET key", times=None)
    stopped = cluster.map(200, *flags)
    assert (stopped.exit_code(), "A SECRET key" in stopped.output) == (1, True)
    assert cluster.rows("SELECT job FROM job_prompts UNION SELECT job FROM job_shards") == []
    histories = await cluster.histories()
    assert len(histories) >= 5
    assert not any(b"SECRET" in it for it in histories)


def test_the_budget_holds_across_workers_and_runs(cluster, api):
    two_workers(cluster)
    api.reply(echo(0.05, usage={"output_tokens": 100}), times=None)
    for budget in map(Decimal, ("0.1", "0.2")):
        job = cluster.map(400, "--budget", budget, "--max-tokens", "200")
        assert (job.exit_code(), "over the budget" in job.output) == (1, True), job.output
        assert budget - Decimal("0.01") < api.bill <= budget
        assert sum(bool(row["answer"]) for row in cluster.written()) == api.count


def test_the_pace_holds_across_workers(cluster, api):
    two_workers(cluster)
    api.rate_limit = RateLimit(requests=3000, burst=1)
    api.reply(echo(0.1), times=None)
    assert cluster.map(400).exit_code() == 0
    assert [row["answer"] for row in cluster.written()] == answers(400)
    assert api.statuses[429] <= 20


def test_a_job_can_be_interrupted_and_cancelled_and_outlives_a_drained_worker(cluster, api):
    first = cluster.worker(folder=False)
    api.reply(echo(0.3), times=None)
    for stop in (
        lambda job: job.process.send_signal(signal.SIGINT),
        lambda _: lobes("map", "in.csv", "--prompt=", "--out=out.csv", "--job=j", "--cancel", "--store", cluster.store),
    ):
        job, before = cluster.map(1000), api.count
        until(lambda: api.count > before + 40, 60)  # noqa: B023
        stop(job)
        assert job.exit_code() in (1, 130)
        assert cluster.rows("SELECT job FROM job_prompts UNION SELECT name FROM claims") == []

    job = cluster.map(1000).when(lambda: cluster.rows("SELECT 1 FROM job_shards"))
    api.requests.clear()
    until(lambda: len(api.requests) > 40, 60)
    first.process.send_signal(signal.SIGTERM)
    assert first.exit_code() == 0
    api._api.script.steps.clear()
    api.reply(echo(), times=None)
    cluster.worker(folder=False)
    assert job.exit_code() == 0
    assert [row["answer"] for row in cluster.written()] == answers(1000)
    assert max(Counter(it.prompt for it in api.requests).values()) == 1


def test_the_workers_finish_a_job_whose_command_was_killed(cluster, api):
    cluster.worker(folder=False)
    api.reply(echo(0.3), times=None)
    job = cluster.map(200).when(lambda: api.count)
    job.process.kill()
    job.exit_code()
    until(lambda: not cluster.rows("SELECT 1 FROM job_prompts"), 60)
    assert cluster.map(200).exit_code() == 0
    assert ([row["answer"] for row in cluster.written()], api.count) == (answers(200), 200)


def test_a_worker_with_another_endpoint_or_store_is_named(cluster, api):
    with Worker(cluster.temporal, cluster.store, env={"ANTHROPIC_BASE_URL": api.url + "/other"}) as worker:
        job = cluster.map(3)
        assert (job.exit_code(), "another ANTHROPIC_BASE_URL" in job.output) == (1, True)
        worker.process.terminate()
        assert worker.exit_code() == 0
    with Worker(cluster.temporal, "other.db"):
        job = cluster.map(3)
        assert (job.exit_code(), "a worker did not find the job" in job.output, api.count) == (2, True, 0)
