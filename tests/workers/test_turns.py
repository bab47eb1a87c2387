"""`lobes serve --temporal` and `lobes worker`, as processes."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.command import lobes
from support.serving import events_in, session_path, until

from lobes.agent.queue import MAX_DEATHS
from lobes.store.pool import PATIENCE_SECONDS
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

    api.fail(403, "A SECRET was quoted")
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
        until(lambda: api.count == 2 and server.get("/v1/costs").json()["total"]["usage"]["output_tokens"])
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


def test_a_worker_on_another_store_swallows_nothing(cluster, api, tmp_path):
    stray, server = cluster.worker(store=tmp_path / "other.db").ready(), cluster.server()
    with ThreadPoolExecutor() as threads:
        item = threads.submit(server.post, ITEMS, id="i1", title="A discount")
        for refused in (server.post(SESSION + "/messages", prompt="Hello"), item.result()):
            assert (refused.status_code, "same --store" in refused.text) == (503, True)
    assert "is declined in" in stray.output
    assert (status(server), api.count) == ("queued", 0)

    stray.process.terminate()
    stray.exit_code()
    api.reply("Hello.")
    cluster.worker().ready()
    assert server.post(SESSION + "/resume").json()["output"] == "Hello."


def test_a_worker_with_older_code_leaves_an_approved_call_to_a_newer_one(cluster, api):
    first, server = cluster.worker(), cluster.server()
    api.call("refund", order_id="7", cents=80)
    [call] = server.post(SESSION + "/messages", prompt="Refund 7").json()["pending"]
    first.process.terminate()
    first.exit_code()
    newer = (file := cluster.folder / "blair.md").read_text()
    file.write_text(newer.replace('"shop:refund", ', ""))
    older = cluster.worker().ready()
    refused = server.post(SESSION + "/approvals", approve=[call["id"]])
    assert (refused.status_code, refused.json()["error"]["type"]) == (409, "cannot_resume")

    file.write_text(newer)
    api.reply("Paid.")
    cluster.worker()
    until(lambda: status(server) == "done", 90)
    assert ((cluster.folder / "refunds.txt").read_text(), older.process.poll()) == ("7 80\n", None)


def test_a_turn_outlasts_an_outage_that_is_longer_than_the_stores_patience(cluster, postgres, api):
    cluster.worker()
    server = cluster.server()
    api.call("look_up", order_id="held")
    api.reply("It has shipped.")
    server.post(SESSION + "/messages?wait=false", prompt="Where is it?")
    until(lambda: server.get(SESSION).json()["history"][0]["steps"])
    postgres.stop()
    (cluster.folder / "go").touch()
    time.sleep(PATIENCE_SECONDS + 3)
    postgres.start()
    assert [*events_in(server.stream(SESSION + "/events"))][-1].get("output") == "It has shipped."


def test_only_the_turn_that_keeps_killing_workers_is_given_up(cluster, api):
    api.reply(Call("look_up", order_id="fatal"), when="Guilty", delay=0.5)
    api.reply("Fine.", delay=2, times=None)
    server, names = cluster.server(), ["Before", "Guilty", "After"]
    for name in names:
        server.post(session_path(name) + "/messages?wait=false", prompt=name)
    for _ in range(MAX_DEATHS):
        assert cluster.worker().exit_code() == 1
    cluster.worker()
    before, guilty, after = ([*events_in(server.stream(session_path(it) + "/events"))][-1] for it in names)
    assert (before["output"], after["output"]) == ("Fine.", "Fine.")
    assert "died 3 times" in guilty["error"]["message"]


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


def test_a_workers_deltas_reach_a_customer_whose_cap_it_keeps(cluster, api):
    cluster.worker()
    customer = cluster.server().holding(agent="blair", scope="c9", budget=5)
    api.reply("word " * 20, chunk=5, pace=0.05, usage={"output_tokens": 1})
    events = list(events_in(customer.stream(SESSION + "/messages", prompt="Talk")))
    deltas = [event["text"] for event in events if event["type"] == "text"]
    assert (len(deltas), "".join(deltas).strip()) == (20, events[-1]["output"].strip())

    api.reply(Call("look_up", order_id="7"), usage={"output_tokens": 600_000})
    stopped = customer.post(SESSION + "/messages", prompt="Look").json()
    assert (stopped["error"]["message"], api.count) == ("the spending limit has been reached", 2)
