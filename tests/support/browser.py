"""The console in a real Chromium, against a real server: the fixtures, and what an operator does."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from lobes.testing import Call

from .serving import AGENT, PANEL, serving, session_path, shop

QUIET = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
PHONE = {"width": 390, "height": 780}
MARKUP = '<img src="/planted" onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
POLL_MS = 4000

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu", "--disable-sync"])


@pytest.fixture
def page(browser):
    """Fails the test if the page logs an error, or if its requests go to more than one origin."""
    page, requests = browser.new_page(), []
    page.errors = []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert page.errors == [], page.errors
    assert len({url.split("/")[2] for url in requests}) == 1
    assert not [url for url in requests if url.endswith("/planted") or "token" in url]


@pytest.fixture
def server(page, claude, tmp_path):
    shop(tmp_path)
    (tmp_path / "deals.toml").write_text('[strategy]\nkind = "unanimous"\n' + PANEL)
    (tmp_path / "novel.md").write_text(AGENT.replace("blair", "novel").replace("claude/sonnet", "claude-unlisted"))
    with serving(tmp_path) as server:
        server.folder = tmp_path
        yield server
        page.close()  # Or it would log the requests that the server no longer answers.


def escalate(claude, server, id, reason="It pays.", **fields):
    claude.reply(Call("respond", explanation=reason, position="approve", confidence=0.9), when="You review risk")
    claude.reply(Call("respond", explanation="Too dear.", position="reject", confidence=0.6), when="You review cost")
    decision = server.post("/v1/panels/deals/items", **{"id": id, "title": f"Deal {id}"} | fields).json()
    assert decision["status"] == "escalated"


def rulings(server, id):
    found = server.get(f"/v1/panels/deals/items/{id}").json()["rulings"]
    return [(it["position"], it["by"], it["note"]) for it in found]


def ask_refund(claude, server, session, scope=None, **args):
    claude.call("refund", **args)
    assert say(server, session, "Refund it", scope)["status"] == "waiting"


def say(server, session, prompt, scope=None, agent="blair"):
    path = session_path(session, agent) + "/messages"
    return server.request("POST", path, params={"scope": scope}, json={"prompt": prompt}).json()


def enter(page, server, address="inbox", still=False, **person):
    """With Dana's token. With `still`, the page's time passes only when the test says."""
    token = server.post("/v1/tokens", **{"name": "Dana"} | person).json()["token"]
    page.add_init_script(f"if (location.host) sessionStorage.setItem('lobes.token', {json.dumps(json.dumps(token))})")
    if still:
        page.clock.install(time=0)
        page.clock.pause_at(60)
    page.goto(f"{server.url}/#/{address}")


def tolerate(page, *kinds):
    """Close the page, and let errors of these kinds pass. The browser logs each refused request in its own time."""
    page.close()
    page.errors[:] = [error for error in page.errors if not any(kind in error for kind in kinds)]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def showing(page, title):
    expect(page.locator(".entry h2")).to_have_text(title)


def refunds(server):
    paid = server.folder / "refunds.txt"
    return paid.read_text().splitlines() if paid.exists() else []
