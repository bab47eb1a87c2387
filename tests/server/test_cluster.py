"""Two servers on one PostgreSQL store: deltas between them, and both behind nginx."""

import contextlib
import copy
import json
import os
import shutil
import socket
import subprocess
import time

import pytest
import requests
from support.serving import chunks_in, events_in, front_desk, sent, serving, session_path, until

from lobes.testing import Call

pytestmark = pytest.mark.cluster

PATH, CHAT = session_path("s"), "/v1/agents/front/chat"
NGINX = """\
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path a; uwsgi_temp_path b; scgi_temp_path c;
    upstream lobes {{ {servers} }}
    server {{
        listen 127.0.0.1:{port};
        client_max_body_size 32m;
        location / {{ proxy_pass http://lobes; proxy_http_version 1.1; proxy_set_header Host $http_host; }}
    }}
}}
"""


@pytest.fixture
def pair(claude, postgres, tmp_path):
    folder, store, flags = front_desk(tmp_path / "desk"), postgres.new_database(), ("--allow-host", "lobes.test")
    with serving(folder, store, *flags) as one, serving(folder, store, *flags) as two:
        one.folder, one.store = folder, store
        yield one, two
        assert "Traceback" not in one.stderr + two.stderr


def shown(events):
    """The text that a client is left with, and in how many pieces it came."""
    pieces = []
    for event in events:
        if event["type"] == "reset":
            pieces.clear()
        elif event["type"] == "text":
            pieces.append(event["text"])
    return "".join(pieces), len(pieces)


def run_sql(store, query):
    import psycopg

    with psycopg.connect(store, autocommit=True) as db:
        return db.execute(query).fetchall()


def test_deltas_reach_a_client_of_another_server_even_large_and_alike(pair, claude):
    one, two = pair
    answer = "é" * 9000 * 12
    claude.reply(answer, chunk=9000, pace=0.1, usage={"output_tokens": 1})
    one.post(PATH + "/messages?wait=false", prompt="Talk")
    *events, result = events_in(two.stream(PATH + "/events"))
    assert shown(events) == (answer, 12) and result["output"] == answer


def test_waiting_clients_do_not_read_the_store(pair, claude):
    one, two = pair
    claude.reply(["Looking.", Call("look_up", order_id="held")])
    claude.reply("Shipped.")
    one.post(PATH + "/messages?wait=false", prompt="Where?")
    clients = [events_in(two.stream(PATH + "/events")) for _ in range(5)]
    for client in clients:
        next(it for it in client if it["type"] == "tool_call")
    time.sleep(1)
    import psycopg

    with psycopg.connect(one.store) as db:
        db.execute("LOCK TABLE lobes.entries")  # Whoever looks at the turn now is held up, and can be counted.
        time.sleep(3)
        assert db.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone() == (0,)
    (one.folder / "go").touch()
    assert [[*client][-1]["output"] for client in clients] == ["Shipped."] * 5


@pytest.mark.parametrize("fault", ["the runner is killed", "the connections are cut"])
def test_a_client_ends_with_the_whole_answer_once(pair, claude, fault):
    one, two = pair
    claude.reply("one " * 60, chunk=4, pace=0.05)
    claude.reply("Another answer.")
    one.post(PATH + "/messages?wait=false", prompt="Talk")
    events = events_in(two.stream(PATH + "/events"))
    seen = [next(it for it in events if it["type"] == "text")]
    if fault == "the runner is killed":
        one.process.kill()
        one.process.wait()
    else:
        ours = "datname = current_database() AND pid != pg_backend_pid()"
        run_sql(one.store, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")
    *seen, result = *seen, *events
    expected = "Another answer." if fault == "the runner is killed" else ("one " * 60).strip()
    assert shown(seen)[0].strip() == result["output"].strip() == expected


@contextlib.contextmanager
def behind_nginx(servers, folder):
    if not (nginx := shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")):
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    listed = " ".join(f"server {it.url.removeprefix('http://')};" for it in servers)
    (folder / "nginx.conf").write_text(NGINX.format(servers=listed, port=port))
    proxy = copy.copy(servers[0])
    proxy.url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None
        with contextlib.suppress(requests.ConnectionError):
            return proxy.get("/health").ok

    with subprocess.Popen([nginx, "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            until(is_up)
            yield proxy
        finally:
            process.kill()


def test_a_chat_goes_through_nginx_unbuffered_and_outlives_a_server(pair, claude, tmp_path):
    with behind_nginx(pair, tmp_path) as proxy:
        site = {"Host": "lobes.test", "Origin": "https://lobes.test"}
        customer, person = proxy.holding(agent="front", scope="c9"), proxy.holding(name="dana")
        assert "<html" in proxy.request("GET", "/", site).text
        assert proxy.request("GET", "/v1/me", {"Host": "other.test"}).status_code == 403
        claude.reply(["Looking.", Call("look_up", order_id="held")])
        claude.call("refund", order_id="7", cents=5)
        streams = [chunks_in(customer.stream(CHAT, site, **sent("Refund", chat="a/b")))]
        next(it for it in streams[0] if it["type"] == "tool-input-available")  # The tool has not ended.
        streams += [chunks_in(customer.stream(CHAT + "/a%2Fb/stream", site)) for _ in pair]
        for stream in streams[1:]:
            next(it for it in stream if it["type"] == "tool-input-available")
        (pair[0].folder / "go").touch()
        assert [[*stream][-1]["messageMetadata"] for stream in streams] == [{"status": "waiting"}] * 3

        pair[0].process.terminate()
        pair[0].process.wait()
        claude.reply("Refunded.")
        (waiting,) = person.get("/v1/approvals").json()["data"]
        decided = {"approve": [waiting["pending"][0]["id"]], "if_cursor": waiting["cursor"]}
        assert person.post(session_path("a/b", "front") + "/approvals?scope=c9", site, **decided).status_code == 200
        assert "Refunded." in json.dumps(customer.get(CHAT + "/a%2Fb").json())
        assert (pair[0].folder / "refunds.txt").read_text() == "7 5\n"
