"""Sessions and a job on three workers, while workers are killed and frozen and PostgreSQL crashes."""

import math
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.serving import session_path, until

from lobes.testing import Call, Reply

pytestmark = pytest.mark.cluster

SESSIONS, ROWS, IN_FLIGHT = 200, 5000, 96
PATIENCE = 180
AGENT = '---\nname: teller\nmodel: claude/sonnet\ntools: ["bank:pay", "shop:refund", "shop:look_up"]\n---\nYou pay.\n'
BANK = '''\
import os
import time
from pathlib import Path


def pay(order: str) -> str:
    """Pay for an order. While there is a file named after it, the call does not end."""
    with open(Path(__file__).with_name("started.txt"), "a") as started:
        print(order, os.getpid(), file=started)
    while Path(__file__).with_name(f"hold-{order}").exists():
        time.sleep(0.05)
    time.sleep(0.3)
    return f"paid {order}"
'''


def take_turn(request):
    order = request["messages"][0]["content"][0]["text"]
    steps = [Call("look_up", order_id=order), Call("pay", order=order), f"Done with {order}."]
    if order.endswith("5"):
        steps.insert(2, Call("refund", order_id=order, cents=1))
    return Reply(steps[sum(message["role"] == "assistant" for message in request["messages"])], delay=0.3)


@pytest.mark.timeout(600)
def test_everything_finishes_nothing_stored_is_lost_and_no_writing_call_starts_twice(cluster, postgres, api):
    folder, stored = cluster.folder, set()
    (folder / "teller.md").write_text(AGENT)
    (folder / "bank.py").write_text(BANK)
    (folder / "started.txt").touch()
    quota = 0

    def answer_row(request):
        """Past the quota, so slowly that the job meets every fault."""
        return Reply(request.prompt.upper(), delay=0.3 if api.count < quota else 5)

    api.reply(lambda request: take_turn(request) if request.tools else answer_row(request), times=None)
    for worker in [cluster.worker() for _ in range(3)]:
        worker.ready()
    server = cluster.server()
    job = cluster.map(ROWS, "--concurrency", IN_FLIGHT, "--budget", "1000")

    def path(order):
        return session_path(str(order), "teller")

    def started():
        return [tuple(map(int, line.split())) for line in (folder / "started.txt").read_text().split("\n")[:-1]]

    def records():
        answers = [row for row in cluster.rows("SELECT digest, tape FROM job_rows") if b"SECRET ROW" in row[1]]
        return {*cluster.rows("SELECT * FROM entries"), *answers}

    def send(order):
        assert server.post(path(order) + "/messages?wait=false", prompt=str(order)).status_code == 202

    def wave(number):
        """Sends a quarter of the sessions. Gives the worker that is in the middle of the last one's writing call."""
        nonlocal quota
        quota += 900
        *orders, held = range(number * SESSIONS // 4, (number + 1) * SESSIONS // 4)
        (folder / f"hold-{held}").touch()
        until(lambda: api.count > 300, PATIENCE)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(send, [*orders, held]))
        pid = until(lambda: dict(started()).get(held), PATIENCE)
        stored.update(records())
        assert job.process.poll() is None, job.output
        return pid, held

    def kill(pid, _):
        os.kill(pid, signal.SIGKILL)
        cluster.worker().ready()

    kill(*wave(0))

    _, held = wave(1)
    postgres.restart("immediate")
    (folder / f"hold-{held}").unlink()

    frozen, held = wave(2)
    os.kill(frozen, signal.SIGSTOP)
    until(lambda: server.get(path(held)).json()["status"] == "done", PATIENCE)
    (folder / f"hold-{held}").unlink()
    os.kill(frozen, signal.SIGCONT)

    kill(*wave(3))
    quota = math.inf

    def all_done():
        time.sleep(0.5)
        listed = server.get("/v1/sessions", limit=SESSIONS).json()["data"]
        assert [it["error"] for it in listed if it["status"] in ("failed", "cancelled")] == []
        for session in listed:
            if calls := [call["id"] for call in session["pending"]]:
                server.post(path(session["id"]) + "/approvals?wait=false", approve=calls)
        return Counter(it["status"] for it in listed) == {"done": SESSIONS}

    until(all_done, PATIENCE)
    assert job.exit_code(PATIENCE) == 0, job.output

    assert [row["answer"] for row in cluster.written()] == [f"SECRET ROW {number}" for number in range(ROWS)]
    assert stored <= records()
    asked = sum(not request.tools for request in api.requests)
    assert asked <= ROWS + 4 * IN_FLIGHT

    starts = {
        "pay": Counter(order for order, _ in started()),
        "refund": Counter(int(line.split()[0]) for line in (folder / "refunds.txt").read_text().splitlines()),
    }
    unknown = set()
    for order in range(SESSIONS):
        [turn] = server.get(path(order)).json()["history"]
        assert turn["answer"] == f"Done with {order}."
        for call in (it for it in turn["steps"] if it.get("name") in starts):
            if cut_off := call["status"] == "unknown":
                unknown.add(order)
            assert starts[call["name"]][order] in ((0, 1) if cut_off else (1,))
    assert unknown >= {49, 149, 199}
    assert max((starts["pay"] | starts["refund"]).values()) == 1
    print(f"{len(unknown)} sessions had a call cut off, and {asked - ROWS} rows were asked twice")
