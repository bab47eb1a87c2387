"""The probe, on a sound endpoint and on ones where a feature is broken."""

import json
from decimal import Decimal

import pytest
from support.clouds import CLOUD_CLIENTS
from support.command import lobes as command

import lobes
from lobes.agent.probing import probe_sync
from lobes.core.models import MODELS
from lobes.testing import Call, Failure, Reply, Simulator

CENT = Decimal("0.01")
HAIKU = "claude-haiku-5-5"
CAPITAL = {"city_name": "Paris", "letters_in_name": 5}
NO_CACHE = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0, "cache_creation": None}


def sound(request):
    if request.results:
        return f"It is {request.prompt}."
    if request.tools:
        return Call("locker_code", locker=12)
    return CAPITAL if request.schema or "city_name" in request.prompt else "76"


def thinking(**block):
    return lambda request: Reply(content=[{"type": "thinking", **block}, {"type": "text", "text": "76"}])


def puzzle(request):
    return "divisible" in request.prompt


def statuses(report):
    return {finding.feature: finding.status for finding in report.findings if finding.status != "ok"}


@pytest.fixture
def claude(claude):
    claude.reply(sound, times=None)
    return claude


def test_a_sound_endpoint_passes_in_five_requests(claude):
    report = probe_sync()
    assert (statuses(report), report.ok, report.model, claude.count) == ({}, True, HAIKU, 5)
    assert 0 < report.cost.total == claude.bill < CENT and not claude.rejected
    assert "claude-sonnet-5-6 needs a budget of $" in report.notices[0]


@pytest.mark.parametrize(
    ("when", "answer", "expected", "words"),
    [
        (lambda r: r.schema, Failure(400, "structured outputs are off"), {"typed output": "degraded"}, "in the prompt"),
        (lambda r: r.schema and "city_name" not in r.prompt, "Paris.", {"typed output": "degraded"}, "ignores"),
        (lambda r: "France" in json.dumps(r), "Paris.", {"typed output": "failed"}, "no valid answer"),
        (lambda r: r.tools, "I cannot look that up.", {"tools": "failed"}, "no tool was called"),
        (lambda r: r.tools, Failure(400, "tools are not supported"), {"tools": "failed"}, "not supported"),
        (lambda r: r.results, "I got nothing.", {"tools": "failed"}, "did not reach"),
        (puzzle, Reply("76", thinking=False), {"thinking replay": "unknown"}, "no thinking"),
        (puzzle, thinking(thinking="Hm", signature="forged"), {"thinking replay": "failed"}, "refused"),
        (puzzle, thinking(thinking="Hm", signature=""), {"thinking replay": "failed"}, "signature"),
        ("padding", Reply("76", usage=NO_CACHE), {"caching": "failed"}, "no use of the cache"),
        ("Add one", Reply("77", usage={"cache_read_input_tokens": 0}), {"caching": "failed"}, "not read"),
    ],
)
def test_a_broken_feature_is_named_and_the_others_pass(claude, when, answer, expected, words):
    claude.reply(answer, when, times=None)
    report = probe_sync()
    assert statuses(report) == expected
    assert words in next(finding.detail for finding in report.findings if finding.status != "ok")
    assert report.ok == ("degraded" in expected.values())


@pytest.mark.parametrize("model", ["claude/opus", "claude/haiku/v4.5", "claude/haiku", "some-gateway-model"])
def test_the_longest_replies_stay_under_a_cent(claude, model):
    claude.reply(lambda r: Reply("No.", usage={"output_tokens": r["max_tokens"]}), times=None)
    report = probe_sync(lobes.Claude(model, fallback="claude/opus", max_tokens=60_000))
    assert claude.bill < CENT and {request["model"] for request in claude.requests} == {report.model} == {HAIKU}


@pytest.mark.slow
@pytest.mark.parametrize("model", [model.id for model in MODELS if model.status == "active"])
def test_with_a_larger_budget_any_model_passes(claude, model):
    report = probe_sync(model, budget=1)
    assert (report.model, statuses(report), report.notices) == (model, {}, ())


@pytest.mark.parametrize("platform", CLOUD_CLIENTS)
def test_on_a_cloud_typed_output_takes_the_detour(platform):
    with Simulator(platform=platform) as cloud, CLOUD_CLIENTS[platform](cloud.url) as client:
        cloud.reply(sound, times=None)
        report = probe_sync(lobes.Claude(client=client))
    assert statuses(report) == {"typed output": "degraded"}


def test_what_the_budget_leaves_no_room_for_is_unknown(claude):
    report = probe_sync(budget="0.0001")
    assert set(statuses(report).values()) == {"unknown"} and claude.count == 0


@pytest.mark.parametrize("status", [401, 404, 529])
def test_a_fault_of_the_endpoint_is_no_finding(claude, status):
    claude.fail(status, retry_after=0, times=None)
    with pytest.raises(lobes.APIError):
        probe_sync()
    ran = command("doctor", "--probe", "--json")
    assert ran.exit_code == 1 and json.loads(ran.stdout)["probe"] is None and "problem:" in ran.stderr


def test_the_command_gives_a_line_for_each_feature_and_an_exit_code(claude):
    ran = command("doctor", "--probe")
    assert ran.exit_code == 0 and ran.stdout.count(" ok ") == 4 and f"Probed {HAIKU}, for $" in ran.stdout
    claude.reply("No.", lambda request: request.tools)
    ran = command("doctor", "--probe", "--budget", "0.2", "--json")
    report = json.loads(ran.stdout)["probe"]
    assert (ran.exit_code, report["ok"], report["model"]) == (1, False, "claude-sonnet-5-6")
    assert [finding["status"] for finding in report["findings"]] == ["ok", "failed", "ok", "ok"]
