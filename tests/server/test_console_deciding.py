"""The console decides only what the operator meant, and reports only what happened."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from support.browser import (
    POLL_MS,
    ask_refund,
    enter,
    escalate,
    press,
    refunds,
    rulings,
    say,
    showing,
    tolerate,
)
from support.browser import browser as browser
from support.browser import page as page
from support.browser import server as server
from support.serving import TOOLS, serving, session_path, until

from lobes.testing import Call

pytestmark = pytest.mark.slow
PROSE = [
    "ok, 1 item damaged",
    "1 item damaged",
    "k 1",
    "just 2",
    "2nd item is damaged",
    "21",
    "1.",
    "no, 1 of them",
    "first line\nk1\n",
]


def three_refunds(claude, server):
    for scope, cents in (("ana", 100), ("ben", 4200), ("cy", 990_000)):
        ask_refund(claude, server, "s", scope, order_id=scope, cents=cents)
    claude.reply("That is settled.", times=None)


def of(page, scope):
    expect(page.locator(".entry header")).to_contain_text(f"Scope {scope}")


def steps(server, scope=None):
    return server.get(session_path("s"), scope=scope).json()["history"][-1]["steps"]


def test_an_approval_takes_a_note_and_typed_prose_decides_nothing(page, claude, server):
    three_refunds(claude, server)
    enter(page, server, still=True)
    for text in PROSE:
        page.get_by_role("link", name="ben").click()
        of(page, "ben")
        page.locator(".entry h2").click()
        page.clock.run_for(500)
        page.keyboard.type(text + "\n")
        assert page.locator(".receipts .notice, input:checked").count() == 0, text
        page.get_by_label("Note").fill("")

    page.get_by_role("link", name="ben").click()
    of(page, "ben")
    page.clock.run_for(500)
    press(page, "1", "n")
    page.keyboard.type("ok, 1 item damaged")
    expect(page.locator(".named")).to_have_text('Approve: refund(order_id: "ben", cents: 4200) for ben, session s')
    press(page, "Enter")
    of(page, "ana")
    press(page, "1", "n")  # Too soon after the last decision for a choice, but the note is still a note.
    page.keyboard.type("ok, 1 item damaged\n")
    expect(page.get_by_label("Note")).to_have_value("ok, 1 item damaged")
    assert until(lambda: refunds(server)) == ["ben 4200"]
    assert [steps(server, scope)[0]["status"] for scope in ("ana", "cy")] == ["waiting", "waiting"]
    decision = steps(server, "ben")[0]["decision"]
    assert (decision["by"], decision["reason"]) == ("Dana", "ok, 1 item damaged")


def test_the_address_keeps_the_entry_and_its_draft(page, claude, server):
    three_refunds(claude, server)
    enter(page, server)
    page.get_by_role("link", name="ben").click()
    of(page, "ben")
    page.get_by_label("Note").fill("half a thought")
    page.get_by_role("link", name="Read the whole session").click()
    expect(page.locator(".turn")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        of(page, "ben")
        expect(page.get_by_label("Note")).to_have_value("half a thought")

    held = []
    page.route("**/sessions/s?scope=ana", lambda route: held.append(route))
    with page.expect_request("**/sessions/s?scope=ana"):
        page.get_by_role("link", name="ana").click()
    page.get_by_role("link", name="cy").click()
    of(page, "cy")
    with page.expect_response("**/sessions/s?scope=ana"):
        held[0].continue_()
    call = steps(server, "cy")[0]["id"]
    server.request("POST", session_path("s") + "/approvals?scope=cy", json={"deny": {call: "no"}, "by": "Noor"})
    of(page, "cy")
    page.reload()
    of(page, "cy")
    expect(page.locator(".decide")).to_have_text(re.compile("^Denied by Noor. It did not run."))
    press(page, "1", "Enter")
    assert refunds(server) == []


def test_a_notifications_link_opens_its_entry_after_signing_in(page, claude, server):
    ask_refund(claude, server, "a/b? é", order_id="1", cents=1)
    ask_refund(claude, server, "s", "x/y", order_id="2", cents=2)
    escalate(claude, server, "q/1#2")
    page.goto(f"{server.url}/#/inbox/call/blair/-/{quote('a/b? é', safe='')}")
    page.get_by_label("Token").fill(server.token)
    press(page, "Enter")
    expect(page.locator(".entry header")).to_contain_text("Session a/b? é")
    page.goto(f"{server.url}/#/inbox/call/blair/x%2Fy/s")
    of(page, "x/y")
    page.goto(f"{server.url}/#/inbox/item/deals/q%2F1%232")
    showing(page, "Deal q/1#2")
    page.goto(f"{server.url}/#/inbox/item/deals/nothing")
    showing(page, "This entry is not there")
    tolerate(page, "404")


def test_an_approval_that_a_deploy_voids_is_reported_as_void(page, claude, server):
    ask_refund(claude, server, "s", order_id="7", cents=900)
    server.process.kill()
    (server.folder / "shop.py").write_text(TOOLS.replace("cents: int", "cents: int, fee: int = 50"))
    with serving(server.folder) as deployed:
        enter(page, deployed)
        showing(page, "blair wants to call refund")
        press(page, "1", "Enter")
        expect(page.locator(".receipts")).to_contain_text("The approval no longer holds")
        expect(page.locator(".row")).to_contain_text("fee: 50")
        page.goto("about:blank")
    assert refunds(server) == []


def test_of_two_who_deny_at_once_the_second_is_told(page, claude, server):
    ask_refund(claude, server, "s", order_id="7", cents=900)
    claude.reply("I cannot.")

    def noor_is_quicker(route):
        server.post(session_path("s") + "/approvals", deny={steps(server)[0]["id"]: "mine"}, by="Noor")
        route.continue_()

    page.route("**/approvals?*", noor_is_quicker)
    enter(page, server)
    showing(page, "blair wants to call refund")
    press(page, "2", "Enter")
    expect(page.locator(".decide")).to_contain_text("Already settled. Denied by Noor")
    expect(page.locator(".receipts .notice")).to_have_count(0)
    tolerate(page, "409")


def test_a_lost_answer_is_reported_from_the_record(page, claude, server):
    for id in "ab":
        escalate(claude, server, id)

    def lose_the_answer(route):
        route.fetch()
        route.fulfill(status=502, body="Bad Gateway")

    page.route("**/items/a/rulings", lose_the_answer)
    page.route("**/items/b/rulings", lambda route: route.abort())
    enter(page, server)
    showing(page, "Deal a")
    press(page, "1", "Enter")
    showing(page, "Deal b")
    expect(page.locator(".receipts")).to_have_text("Approve: Deal a (a) Ruled “approve”.")
    page.get_by_role("radio", name="reject").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".receipts")).to_have_text("Reject: Deal b (b) It is not recorded so far.")
    assert (rulings(server, "a"), rulings(server, "b")) == ([("approve", "Dana", "")], [])
    tolerate(page, "502", "net::ERR")


def test_a_hung_server_or_a_proxys_page_does_not_look_healthy(page, server):
    page.clock.install()
    enter(page, server)
    lost = page.get_by_text("The server does not answer")
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    for fault in (
        lambda route: route.fulfill(status=502, body="Bad Gateway"),
        lambda route: route.fulfill(status=200, body="<h1>Sign in to the proxy</h1>"),
        lambda route: None,
    ):
        page.route("**/v1/**", fault)
        until(lambda: page.clock.run_for(POLL_MS) or lost.is_visible())
        page.unroute_all(behavior="ignoreErrors")
        expect(lost).to_be_hidden()  # In real time: a hurried clock would time out a healthy server's answer.
    tolerate(page, "502")


def test_the_next_person_inherits_neither_a_name_nor_a_draft(page, claude, server):
    for id in "ab":
        escalate(claude, server, id)
    for id, name in zip("ab", ("Imre", "Noor"), strict=True):
        page.goto(server.link)
        showing(page, f"Deal {id}")
        expect(page.get_by_label("Note")).to_have_value("")
        press(page, "1", "Enter")
        page.get_by_label("Your name", exact=True).fill(name)
        press(page, "Enter")
        expect(page.locator(".receipts")).to_contain_text("Ruled")
        if id == "a":
            showing(page, "Deal b")
            page.get_by_label("Note").fill("Imre's thought")
        page.get_by_role("button", name="Sign out").click()
    assert rulings(server, "a") + rulings(server, "b") == [("approve", "Imre", ""), ("approve", "Noor", "")]


def test_a_read_only_person_has_nothing_to_confirm(page, claude, server):
    claude.reply(["**Wait**", Call("refund", order_id="7", cents=900)])
    say(server, "s", "Refund it")
    enter(page, server, read_only=True)
    expect(page.locator(".said strong")).to_have_text("Wait")
    press(page, "1", "Enter")
    expect(page.get_by_role("button", name=re.compile("Confirm|Edit"))).to_have_count(0)
    assert steps(server)[1]["status"] == "waiting"


def test_calls_of_one_turn_differ_and_arguments_can_be_changed(page, claude, server):
    claude.reply([Call("refund", order_id="7\r", cents=900), Call("refund", order_id="8", cents=50)])
    say(server, "s", "Refund both")
    claude.reply("Done.")
    enter(page, server)
    expect(page.locator(".row .preview")).to_have_text(['order_id: "7\\r", cents: 900', 'order_id: "8", cents: 50'])
    page.get_by_role("button", name="Edit").click()
    page.get_by_role("radio", name="approve").check()
    page.get_by_label("cents").fill("4,5")
    expect(page.locator(".named")).to_contain_text("must be a number")
    expect(page.get_by_role("button", name="Confirm")).to_be_disabled()
    page.get_by_label("cents").fill("4.5")
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".decide .notice")).to_contain_text("cents")
    page.get_by_label("cents").fill("450")
    page.reload()
    page.get_by_role("radio", name="approve").check()
    expect(page.locator(".named")).to_contain_text("cents: 450")
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".receipts")).to_contain_text("once the turn's other calls are decided")
    expect(page.locator(".entry dd").first).to_have_text("8")
    page.get_by_role("radio", name="deny").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".receipts")).to_contain_text("It ran: refunded 450")
    assert (server.folder / "refunds.txt").read_bytes() == b"7\r 450\n"
    tolerate(page, "400")


def test_a_failed_turn_waits_in_the_inbox_to_be_tried_again_or_given_up(page, claude, server):
    for session in ("old", "s"):
        claude.fail(400, "Not today")
        say(server, session, f"Hello from {session}")
    claude.reply("Hello.")
    enter(page, server, "inbox/call/blair/-/s")
    expect(page.locator("nav .badge")).to_have_text("2")
    expect(page.locator(".entry")).to_contain_text("Not today")
    press(page, "1", "Enter")
    expect(page.locator(".receipts")).to_contain_text("has been answered")
    expect(page.locator(".entry")).to_contain_text("Hello from old")
    page.get_by_role("radio", name="give up").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_text("Nothing waits")).to_be_visible()
    assert [server.get(session_path(it)).json()["status"] for it in ("s", "old")] == ["done", "cancelled"]
