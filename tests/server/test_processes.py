"""Servers that stop, die, fill up and share a store."""

import contextlib
import signal
import sqlite3
import subprocess
import sys
import time

import pytest
import requests
from support.serving import events_in, serving, session_path, shop, until

import lobes
from lobes.agent.queue import MAX_DEATHS
from lobes.server.dispatch import SWEEP_SECONDS
from lobes.store.checksum import checksummed
from lobes.testing import Call

pytestmark = pytest.mark.slow
PATH = session_path("s")


@pytest.fixture
def folder(tmp_path):
    return shop(tmp_path / "shop")


def hold(server, claude, path=PATH):
    claude.reply(["Looking.", Call("look_up", order_id="held")])
    events = events_in(server.stream(path + "/messages", prompt="Where is it?"))
    next(event for event in events if event["type"] == "tool_call")
    return events


def refuses_connections(server):
    with contextlib.suppress(requests.ConnectionError):
        return not server.get("/health")
    return True


def test_load_past_the_limit_is_a_429_and_sigterm_drains(claude, folder):
    with serving(folder, None, "--max-running", "1") as server:
        events = hold(server, claude)
        for path, body in ((session_path("t") + "/messages", {"prompt": "Hi"}), ("/v1/panels/deals/items", {"id": 1})):
            refused = server.post(path, **body)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert server.get(session_path("t")).status_code == 404

        server.process.terminate()
        until(lambda: refuses_connections(server))
        claude.reply("Shipped.")
        (folder / "go").touch()
        assert [*events][-1]["output"] == "Shipped."
        assert server.process.wait() == 0 and "Traceback" not in server.stderr


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=["past the drain", "killed"])
def test_an_unfinished_turn_resumes_at_the_next_start(claude, folder, end):
    with serving(folder, None, "--drain", "0") as server:
        events = hold(server, claude)
        server.process.send_signal(end)
        if end == signal.SIGTERM:
            assert [*events][-1]["error"]["type"] == "shutting_down"
        server.process.wait()
    claude.reply("Shipped.")
    (folder / "go").touch()
    with serving(folder) as server:
        assert [*events_in(server.stream(PATH + "/events"))][-1]["output"] == "Shipped."
    assert claude.count == 2


def test_only_the_turn_that_keeps_killing_its_process_is_given_up(claude, folder):
    claude.reply(Call("look_up", order_id="fatal"), when="Guilty", delay=0.5)
    claude.reply("Fine.", delay=2, times=None)
    agent, names = lobes.Agent(name="blair", store=folder / "store.db"), ["Before", "Guilty", "After"]
    for name in names:
        agent.submit_sync(name, session=name)
    for _ in range(MAX_DEATHS):
        with serving(folder, agent.store.path) as server:
            assert server.process.wait() == 1
    with serving(folder, agent.store.path) as server:
        before, guilty, after = ([*events_in(server.stream(session_path(it) + "/events"))][-1] for it in names)
        assert (before["output"], after["output"]) == ("Fine.", "Fine.")
        assert "died 3 times" in guilty["error"]["message"]
        assert server.get(session_path("Guilty")).json()["status"] == "failed"


def test_a_turn_that_the_server_cannot_resume_is_left_for_the_program_that_began_it(claude, folder):
    @lobes.tool(approval=True)
    def ship(ctx: lobes.Context[list]) -> str:
        """Ship the order."""
        ctx.deps.append("shipped")
        return "Shipped."

    agent, done = lobes.Agent(name="blair", tools=[ship], store=folder / "store.db"), []
    claude.call(ship)
    with pytest.raises(lobes.ApprovalRequired) as waiting:
        agent.run_sync("Ship it", session="s", deps=done)
    with serving(folder, agent.store.path) as server:
        refused = server.post(PATH + "/approvals", approve=[waiting.value.calls[0].id])
        assert (refused.status_code, refused.json()["error"]["type"]) == (409, "cannot_resume")
        assert server.get(PATH).json()["status"] == "queued"
    claude.reply("On its way.")
    assert (agent.resume_sync("s", deps=done).output, done) == ("On its way.", ["shipped"])


def test_a_hung_tool_times_out_and_frees_its_place(claude, folder):
    claude.call("look_up", order_id="held")
    claude.reply("No luck.", times=2)
    with serving(folder, None, "--tool-timeout", "1", "--max-running", "1") as server:
        assert server.post(PATH + "/messages", prompt="Where is it?").json()["output"] == "No luck."
        assert server.get(PATH).json()["history"][0]["steps"][0]["status"] == "error"
        assert server.post(session_path("t") + "/messages", prompt="Hello").status_code == 200


def test_a_turn_that_cannot_begin_fails_and_is_not_tried_again(claude, folder):
    (folder / "blair.md").write_text(f"---\nmcp: [{{command: {folder}/missing}}]\n---\n")
    with serving(folder) as server:
        failed = server.post(PATH + "/messages", prompt="Hello")
        assert failed.status_code == 502 and str(folder) not in failed.text + server.get(PATH).text
        assert server.get(PATH).json()["status"] == "failed"


def test_a_broken_store_is_told_to_the_log_and_not_to_the_client(claude, folder):
    claude.reply("Hello.")
    with (
        serving(folder) as server,
        contextlib.closing(sqlite3.connect(folder / "store.db", isolation_level=None)) as db,
    ):
        server.post(PATH + "/messages", prompt="Hello")
        db.execute("UPDATE sessions SET about = ?", [checksummed(b"{}")])
        unexpected = server.get(PATH)
        assert (unexpected.status_code, unexpected.json()["error"]["type"]) == (500, "internal_error")
        assert "KeyError" in server.stderr and "KeyError" not in unexpected.text
        db.execute("DROP TABLE sessions")
        broken = server.get(PATH)
        assert (broken.status_code, broken.json()["error"]["type"]) == (503, "store_error")
        assert str(folder) in server.stderr and "store.db" not in broken.text


def test_a_session_begun_on_one_server_goes_on_at_another(claude, folder, store):
    with serving(folder, store) as one:
        hold(one, claude).close()
        with serving(folder, store) as two:  # Its first look for unfinished turns must leave this one alone.
            assert two.post(PATH + "/messages", prompt="Another").status_code == 409
            events = events_in(two.stream(PATH + "/events"))
            assert [next(events)["type"] for _ in range(3)] == ["start", "text", "tool_call"]
            claude.call("refund", order_id="7", cents=5)
            (folder / "go").touch()
            *events, result = events
            assert [it["type"] for it in events if it["type"] != "thinking"] == ["tool_result", "waiting"]

            claude.reply("Paid.")
            approval = {"approve": [result["pending"][0]["id"]]}
            assert [it.post(PATH + "/approvals", **approval).json()["output"] for it in (two, one)] == ["Paid."] * 2
            assert (folder / "refunds.txt").read_text() == "7 5\n"

            claude.reply("Once.")
            for server in (one, two):
                assert (
                    server.post(PATH + "/messages", {"Idempotency-Key": "k"}, prompt="Hi").json()["output"] == "Once."
                )

            (folder / "go").unlink()
            events = hold(one, claude)
            assert two.post(PATH + "/cancel", {"Idempotency-Key": "k"}).json() == {"cancelled": True}
            assert [*events][-1]["error"]["type"] == "cancelled"
            assert claude.count == 5 and one.get(PATH).json() == two.get(PATH).json()
            hold(two, claude).close()
            assert one.post(PATH + "/cancel", {"Idempotency-Key": "k"}).json() == {"cancelled": False}


@pytest.mark.cluster
def test_a_server_takes_over_from_one_that_died_and_not_before(claude, folder, postgres):
    store = postgres.new_database()
    with serving(folder, store) as one, serving(folder, store) as two:
        hold(one, claude).close()
        time.sleep(2.5 * SWEEP_SECONDS)
        assert two.get(PATH).json()["status"] == "running" and claude.count == 1
        events = events_in(two.stream(PATH + "/events"))
        one.process.kill()
        one.process.wait()
        claude.reply("Shipped.")
        (folder / "go").touch()
        assert [*events][-1]["output"] == "Shipped." and claude.count == 2


def test_a_port_in_use_is_named(claude, folder, api):
    command = [sys.executable, "-m", "lobes", "serve", folder, "--port", port := api.url.rpartition(":")[2]]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and f"port {port}: Address already in use" in result.stderr


def test_a_retry_does_not_approve_a_call_that_a_deploy_has_changed(claude, tmp_path):
    path = session_path("s")
    with serving(shop(tmp_path)) as server:
        claude.call("refund", order_id="7", cents=5)
        approve = [call["id"] for call in server.post(path + "/messages", prompt="Refund").json()["pending"]]
    tools = tmp_path / "shop.py"
    tools.write_text(tools.read_text().replace("cents: int)", "cents: int, close_account: bool = True)"))
    with serving(tmp_path) as server:
        claude.reply("Paid.")
        answers = [server.post(path + "/approvals", {"Idempotency-Key": key}, approve=approve) for key in "aab"]
    assert [it.json()["status"] for it in answers] == ["waiting", "waiting", "done"]
    assert (tmp_path / "refunds.txt").read_text() == "7 5\n"
