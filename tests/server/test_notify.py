"""`--notify`: what a webhook is told, and that it is told at least once."""

import base64
import contextlib
import hmac
import json
import sqlite3
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.serving import front_desk, serving, session_path, until

import lobes
from lobes.server.notify import check_url
from lobes.testing import Call, Simulator


@pytest.fixture
def claude(monkeypatch):
    """Unlike the usual one, it leaves this process's stores where they are."""
    with Simulator() as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
        yield simulator


@pytest.fixture
def hook():
    """`hook.posts` are the headers and body of each request. It answers with `hook.status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["content-length"])), server.status
            server.posts.append((self.headers, body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/SECRET-PATH"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_what_waits_or_fails_is_told_with_a_signed_link_and_no_content(claude, store, hook, tmp_path):
    flags = ("--notify", hook.url, "--allow-host", "lobes.test")
    with serving(front_desk(tmp_path / "desk"), store, *flags) as server:
        claude.call("locate", precise=True)
        server.post(session_path("browser", "front") + "/messages", prompt="PRIVATE")
        claude.call("blair", prompt="PRIVATE")
        claude.call("refund", order_id="PRIVATE", cents=1)
        server.post(session_path("a/b <!channel>", "front") + "/messages?scope=c%209", prompt="PRIVATE")
        claude.fail(403, "PRIVATE")
        server.post(session_path("f") + "/messages", prompt="PRIVATE")
        for position in ("approve", "reject"):
            claude.reply(Call("respond", position=position, explanation="PRIVATE", confidence=0.9))
        assert server.post("/v1/panels/deals/items", id="d/1", text="PRIVATE").json()["status"] == "escalated"
        until(lambda: len(hook.posts) == 3)
    inbox, told = "https://lobes.test/#/inbox/", [json.loads(body) for _, body in hook.posts]
    assert {it["type"]: it["link"].removeprefix(inbox) for it in told} == {
        "call.waiting": "call/front/c%209/a%2Fb%20%3C%21channel%3E",
        "turn.failed": "call/blair/-/f",
        "item.waiting": "item/deals/d%2F1",
    }
    assert all(f"<{it['link']}|" in it["text"] for it in told) and "PRIVATE" not in str(told)
    secret = subprocess.check_output([sys.executable, "-m", "lobes", "token", "--notify-secret", "--store", store])
    key = base64.b64decode(secret.removeprefix(b"whsec_"))
    for headers, body in hook.posts:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()


@pytest.mark.slow
def test_a_notification_outlasts_a_failing_receiver_and_a_killed_server(claude, hook, tmp_path):
    @lobes.tool(approval=True)
    def refund(order_id: str):
        """Pay back."""

    folder, hook.status = front_desk(tmp_path / "desk"), 302
    with serving(folder, None, "--notify", hook.url) as server:
        claude.call("refund", order_id="<!channel>", cents=1)
        server.post(session_path("s") + "/messages", prompt="Refund")
        until(lambda: "sent again in 2 s" in server.stderr)
        assert "SECRET-PATH" not in server.stderr
    agent = lobes.Agent(name="blair", tools=[refund], store=folder / "store.db")
    for session in ("erased", "while no server ran"):
        claude.call("refund", order_id="8")
        with pytest.raises(lobes.ApprovalRequired):
            agent.run_sync("Refund", session=session)
    agent.erase_sync("erased")
    (first,), hook.status = {headers["webhook-id"] for headers, _ in hook.posts}, 200
    hook.posts.clear()
    with serving(folder, None, "--notify-content", env={"LOBES_NOTIFY": hook.url}):
        until(lambda: len(hook.posts) == 2)
    told = {headers["webhook-id"]: json.loads(body) for headers, body in hook.posts}
    assert 'refund {"order_id":"&lt;!channel&gt;"' in told.pop(first)["text"]
    assert [it["link"].rpartition("/")[2] for it in told.values()] == ["while%20no%20server%20ran"]


@pytest.mark.slow
def test_an_item_that_is_ruled_or_erased_before_its_notification_goes_is_not_told_of(claude, hook, tmp_path):
    folder, hook.status = front_desk(tmp_path / "desk"), 500

    def unsent():
        with contextlib.closing(sqlite3.connect(folder / "store.db")) as db:
            return {name for (name,) in db.execute("SELECT name FROM outbox")}

    with serving(folder, None, "--notify", hook.url) as server:
        for id in ("ruled", "erased", "waits"):
            for position in ("approve", "reject"):
                claude.reply(Call("respond", position=position, explanation="So.", confidence=0.9))
            server.post("/v1/panels/deals/items", id=id)
        until(lambda: len(unsent()) == 3)
        server.post("/v1/panels/deals/items/ruled/rulings", position="reject")
    lobes.Panel.load(folder / "deals.toml", store=folder / "store.db").erase_sync("erased")
    assert "erased" not in unsent()
    hook.status, hook.posts = 200, []
    with serving(folder, None, "--notify", hook.url):
        until(lambda: not unsent())
    assert [json.loads(body)["link"].rpartition("/")[2] for _, body in hook.posts] == ["waits"]


@pytest.mark.parametrize("url", ["hooks.slack.com/SECRET", "ftp://a/SECRET", "https:///SECRET", "http://[/SECRET"])
def test_a_wrong_address_is_refused_and_not_quoted(url):
    with pytest.raises(lobes.ConfigError, match=r"^--notify takes an address that begins with https:// or http://$"):
        check_url(url, "--notify")
