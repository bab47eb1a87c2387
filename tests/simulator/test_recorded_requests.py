"""The simulator's verdicts against the real API's, on recorded requests.

The recorders strip the beta header, so betas go unchecked. Of the 8 recorded errors, the four 429s
say nothing about their requests, and one 400 rests on a signature that only the real API can read.
"""

import json

import pytest
from support.raw import post

from lobes.testing import Simulator

# Retired so long ago that the model table does not list them.
UNLISTED = {"claude-3-opus-latest", "claude-opus-4-1-20250805"}


@pytest.fixture(scope="module")
def exchanges(shared):
    files = [shared(f"data/recorded/{name}.jsonl") for name in ("exchanges", "server-tools")]
    recorded = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    return [each for each in recorded if each.get("request")]


@pytest.fixture
def replay():
    with Simulator(foreign_signatures=True, retired_models=True, check_betas=False) as claude:
        claude.reply("Fine.", times=None)

        def replay(request):
            claude.unknown_models = request["model"] in UNLISTED
            return post(claude, request, version="2023-06-01")

        yield replay


def test_it_accepts_all_that_the_api_accepted(exchanges, replay):
    answers = {each["id"]: replay(each["request"]) for each in exchanges if each["status"] == 200}
    assert len(answers) == 361
    assert {id: answer.error for id, answer in answers.items() if answer.status != 200} == {}


def test_it_refuses_in_the_apis_own_words(exchanges, replay):
    refused = [each for each in exchanges if each["status"] in (400, 404) and "signature" not in each["response"]]
    assert len(refused) == 3
    for each in refused:
        answer, real = replay(each["request"]), json.loads(each["response"])["error"]
        assert (answer.status, answer.json["error"]["type"]) == (each["status"], real["type"])
        assert sorted(answer.error.replace(",", "").rstrip(".").split()) == sorted(
            real["message"].replace(",", "").rstrip(".").split()
        )


def test_the_recorded_stale_thinking_is_refused_once_it_bears_our_signature(exchanges, replay):
    [stale] = [each for each in exchanges if each["status"] == 400 and "signature" in each["response"]]
    [first] = [each for each in exchanges if each["id"] == stale["id"].replace("#1", "#0")]
    request = json.loads(json.dumps(stale["request"]))
    request["messages"][1]["content"][0] = replay(first["request"]).turn["content"][0]
    answer = replay(request)
    assert answer.status == 400
    assert json.loads(stale["response"])["error"]["message"].startswith(answer.error)
