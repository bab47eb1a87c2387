"""`lobes serve --temporal` and `lobes worker`, as processes."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import lobes
from support.serving import events_in, session_path, until

from lobes.testing import Call

pytestmark = pytest.mark.cluster

SESSION = session_path("s")
ITEMS = "/v1/panels/deals/items"
VOTE = Call("respond", position="approve", confidence=0.9, explanation="SECRET reasons")


def status(server, path=SESSION):
    return server.get(path).json()["status"]


async def test_a_wait_for_approval_holds_no_worker_and_temporal_sees_only_ids(cluster, api):
    cluster.worker("--max-running", "1")
    server = cluster.server()
    api.call("refund", order_id="SECRET-7", cents=80)
    waiting = server.post(SESSION + "/messages", prompt="Refund SECRET-7").json()
    assert waiting["status"] == "waiting"

    api.reply("A SECRET answer")
    events = list(events_in(server.stream(session_path("other") + "/messages", prompt="A SECRET question")))
    assert events[-1]["output"] == "A SECRET answer"

    api.fail(400, "A SECRET was quoted")
    failed = server.post(SESSION + "/approvals", approve=[waiting["pending"][0]["id"]])
    assert (failed.status_code, "A SECRET was quoted" in failed.text) == (502, True)
    api.reply("Your SECRET is paid.")
    assert server.post(SESSION + "/resume").json()["output"] == "Your SECRET is paid."
    assert (cluster.folder / "refunds.txt").read_text() == "SECRET-7 80\n"

    item = {"id": "i1", "title": "A SECRET discount"}
    api.reply(VOTE, times=None)
    decision = server.post(ITEMS, **item).json()
    assert [vote["position"] for vote in decision["votes"]] == ["approve", "approve"]
    asked = api.count
    assert (server.post(ITEMS, **item).json(), api.count) == (decision, asked)
    assert server.post(ITEMS, id="i1", title="Other content").status_code == 400

    histories = await cluster.histories()
    assert len(histories) >= 5
    assert all(b"blair" in it or b"deals" in it for it in histories)
    assert not any(b"SECRET" in it for it in histories)


def test_sigterm_lets_short_work_end_and_hands_long_work_to_another_worker(cluster, api):
    first, server = cluster.worker("--drain", "4"), cluster.server()
    api.call("look_up", order_id="held", when="Long")
    server.post(SESSION + "/messages?wait=false", prompt="Long")
    until(lambda: api.count == 1)
    api.reply("Soon done.", when="Short", delay=1.5)
    server.post(session_path("short") + "/messages?wait=false", prompt="Short")
    until(lambda: api.count == 2)
    first.process.send_signal(signal.SIGTERM)
    assert first.process.wait(30) == 0
    assert (status(server), status(server, session_path("short"))) == ("queued", "done")

    server.process.kill()  # So Temporal alone brings the turn back.
    (cluster.folder / "go").touch()
    api.reply("It has shipped.")
    cluster.worker()
    until(lambda: api.count == 3, 60)
    assert "order held has shipped" in api.requests[-1].prompt


def test_an_item_whose_worker_dies_keeps_its_votes(cluster, api):
    first, server = cluster.worker(), cluster.server()
    api.reply(VOTE, when="review risk")
    api.fail("stall", when="review cost")
    api.reply(VOTE, when="review cost")
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(server.post, ITEMS, id="i1", title="A discount")
        until(lambda: api.count == 2 and server.get("/v1/costs").json()["total"]["usage"]["requests"])
        first.process.kill()
        cluster.worker()
        assert [vote["position"] for vote in answer.result().json()["votes"]] == ["approve", "approve"]
    assert api.count == 3


def test_a_turn_that_temporal_missed_is_handed_over_when_it_is_back(cluster, api):
    server, worker = cluster.server(), cluster.worker("--drain", "1").ready()
    api.fail("stall")
    server.post(session_path("cut") + "/messages?wait=false", prompt="Hello")
    until(lambda: api.count)
    cluster.temporal.process.kill()
    worker.process.terminate()
    assert server.post(SESSION + "/messages?wait=false", prompt="Hello").status_code == 202
    assert worker.exit_code(30) == 0
    api.reply("Hello.", times=2)
    cluster.restart_temporal()
    cluster.worker()
    until(lambda: status(server) == status(server, session_path("cut")) == "done", 90)


def test_bad_settings_are_named(cluster, monkeypatch):
    def refusal(address, *flags):
        done = lobes("worker", "--temporal", address, *flags)
        return done.exit_code, done.stderr

    assert refusal("localhost") == (2, "lobes: --temporal takes a host and a port, such as localhost:7233\n")
    assert ":memory: is private" in refusal(cluster.temporal.address, "--store", ":memory:")[1]
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "missing")
    assert "missing is not found" in refusal(cluster.temporal.address)[1]
    cluster.temporal.process.kill()
    cluster.temporal.process.wait()
    assert refusal(at := cluster.temporal.address) == (
        1,
        f"lobes: cannot use Temporal at {at}: no server answers there\n",
    )
