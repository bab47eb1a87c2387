"""A real process is killed in the middle of a tool-using run, and another carries on."""

import contextlib
import json
import random
import signal
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest
from support.agents import blocks, thinking_sent
from support.crashing import steps_in

import lobes
from lobes.core.blocks import text_of
from lobes.testing import Call, Simulator

PLAN = [
    [Call("pay", n=1)],
    [Call("look", n=2), Call("look", n=3), Call("pay", n=4), Call("pay", n=5)],
    [Call("refund", n=6), Call("remember", fact="Six was refunded"), Call("refund", n=7)],
    [Call("pay", n=8)],
]
TEAM = {
    "top": [[Call("pay", n=1), Call("middle", prompt="Down"), Call("pay", n=2)]],
    "middle": [[Call("look", n=3), Call("refund", n=4)], [Call("bottom", prompt="Down")], [Call("pay", n=5)]],
    "bottom": [[Call("pay", n=6), Call("refund", n=7)], [Call("look", n=8), Call("look", n=9), Call("pay", n=10)]],
}
NEVER = 10**9


def insistent(request):
    """Asks again for each call until it has succeeded or been denied."""
    asked = {call["id"]: (call["name"], call["input"]) for call in blocks(request, "tool_use")}
    results = blocks(request, "tool_result")
    over = [asked[it["tool_use_id"]] for it in results if not it.get("is_error") or "denied" in text_of(it["content"])]
    plan = next((plan for name, plan in TEAM.items() if f"name is {name}" in request.system), PLAN)
    return next(filter(None, ([it for it in calls if (it.name, it.args) not in over] for calls in plan)), "Done")


@pytest.fixture(autouse=True)
def claude(monkeypatch):
    """A bare simulator, so that this process opens the very store that the others do."""
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "simulated-key")
        simulator.reply(insistent, times=None)
        yield simulator


@pytest.fixture
def in_a_process(claude):
    command = [sys.executable, Path(__file__).parents[1] / "support" / "crashing.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as forker:

        def run(**job):
            print(json.dumps(job), file=forker.stdin, flush=True)
            return int(forker.stdout.readline())

        yield run


def witnessed(folder, kind):
    path = folder / "witness"
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return [line[1:] for line in lines if line[0] == kind]


def stored(agent):
    with contextlib.suppress(lobes.NotFoundError):
        return agent.episode_sync("s", scope="t").log
    return ()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("points", [9, pytest.param(200, marks=pytest.mark.slow)])
def test_a_process_killed_at_any_point_loses_nothing_and_repeats_no_side_effect(
    claude, in_a_process, store, tmp_path, points
):
    agent, seeded = lobes.Agent(store=store), random.Random(points)
    agent.sessions_sync()
    assert in_a_process(store=store, folder=str(tmp_path), prompt="Go", kill_at=NEVER) == 0
    ((_, steps),) = witnessed(tmp_path, "answer")

    in_writing_calls = [{"kill_in_call": n} for n in (1, 5, 6)]
    for kill in in_writing_calls + [{"kill_at": at} for at in seeded.sample(range(1, steps), points)]:
        agent.erase_sync(scope="t")
        (tmp_path / "witness").unlink()
        claude.requests.clear()
        job = {"store": store, "folder": str(tmp_path), "prompt": "Go"}
        if in_a_process(**job, **kill) != -signal.SIGKILL:  # Threads make the number of steps vary a little.
            ((_, taken),) = witnessed(tmp_path, "answer")
            assert taken <= kill["kill_at"]
        before, sent = stored(agent), claude.count
        had_answer = bool(before) and lobes.Episode(before).to_messages()[-1]["content"] == "Done"
        job["prompt"] = seeded.choice(["Go", "Go", "Carry on"])  # The same message resumes its turn.
        assert in_a_process(**job) == 0

        log = stored(agent)
        assert log[: len(before)] == before and witnessed(tmp_path, "answer")[-1][0] == "Done"
        results = {entry.data["id"]: entry for entry in log if entry.kind == "result"}
        assert all(text_of(results[id].content) == text for id, text in witnessed(tmp_path, "result"))
        for request in claude.requests:
            assert all(results[it["tool_use_id"]].content == it["content"] for it in blocks(request, "tool_result"))
        if not (had_answer and job["prompt"] == "Go"):
            assert len(thinking_sent(claude.requests[-1])) == sum(entry.kind == "reply" for entry in log) - 1
        else:
            assert claude.count == sent
        starts = Counter(n for (n,) in witnessed(tmp_path, "start"))
        unknown = sum(bool(entry.data.get("unknown")) for entry in results.values())
        assert set(starts.values()) == {1} and len(starts) >= 6 - unknown and unknown <= 1
        assert unknown or "kill_at" in kill


@pytest.mark.timeout(900)
@pytest.mark.parametrize("points", [5, pytest.param(200, marks=pytest.mark.slow)])
def test_a_tree_of_agents_killed_at_any_point_carries_on_inside_its_child(
    claude, in_a_process, store, tmp_path, points
):
    top, job = (
        lobes.Agent(name="top", store=store),
        {"store": store, "folder": str(tmp_path), "prompt": "Go", "team": 1},
    )
    top.sessions_sync()
    assert in_a_process(**job, kill_at=NEVER) == 0
    ((_, steps),), unbroken = witnessed(tmp_path, "answer"), claude.count

    for kill in [{"kill_in_call": 10}] + [
        {"kill_at": at} for at in random.Random(points).sample(range(1, steps), points)
    ]:
        top.erase_sync(scope="t")
        (tmp_path / "witness").unlink()
        claude.requests.clear()
        in_a_process(**job, **kill)
        assert in_a_process(**job) == 0 and witnessed(tmp_path, "answer")[-1][0] == "Done"

        shown = top.show_sync("s", scope="t")
        (turn,) = shown["history"]
        calls = {it["id"]: it for it in steps_in(turn) if it["type"] == "tool_call"}
        assert all(calls[id]["result"] == text for id, text in witnessed(tmp_path, "result")), kill
        assert [it["name"] for it in calls.values() if it["child"]] == ["middle", "bottom"], kill
        starts = Counter(n for (n,) in witnessed(tmp_path, "start"))
        unknown = sum(it["status"] == "unknown" for it in calls.values())
        assert set(starts.values()) == {1} and len(starts) >= 7 - unknown and unknown <= 1, kill
        # One more is sent only for a reply that was lost in flight, or for the model to hear of an unknown outcome.
        is_lost = shown["cost"]["total"] is None
        assert len(claude.requests) <= unbroken + is_lost + unknown, kill
        assert is_lost or Decimal(shown["cost"]["total"]) == sum(it.cost for it in claude.requests), kill
