"""The console in a real Chromium, against a real server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import (
    MARKUP,
    PHONE,
    POLL_MS,
    ask_refund,
    enter,
    escalate,
    press,
    rulings,
    showing,
    tolerate,
)
from support.browser import browser as browser
from support.browser import page as page
from support.browser import server as server
from support.serving import TOKEN, serving, session_path, until

from lobes.testing import Call

pytestmark = pytest.mark.slow


def test_signing_in_keeps_the_token_out_of_the_address(page, server):
    page.goto(server.url)
    page.get_by_label("Token").fill("not-the-token")
    press(page, "Enter")
    expect(page.get_by_text("does not accept that token")).to_be_visible()

    page.get_by_label("Token").fill(server.token)
    press(page, "Enter")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    assert page.evaluate("sessionStorage.length") == 0

    page.goto(server.link)
    expect(page).to_have_url(f"{server.url}/#/inbox")
    page.reload()
    for view, text in {
        "Sessions": "No sessions yet",
        "Panels": "decided nothing yet",
        "Spend": "Nothing spent",
    }.items():
        page.get_by_role("link", name=view).click()
        expect(page.get_by_text(text)).to_be_visible()
    assert server.token not in page.evaluate("JSON.stringify(localStorage) + document.cookie")

    server.process.kill()
    server.process.wait()
    page.get_by_role("link", name="Panels").click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    tolerate(page, "401", "net::ERR")


def test_ruling_on_an_item_by_keyboard_records_the_name_and_the_note(page, claude, server):
    escalate(claude, server, "a")
    escalate(claude, server, "b")
    page.goto(server.link)
    showing(page, "Deal a")
    expect(page.locator(".vote")).to_contain_text([re.compile(r"risk.*approve.*It pays.*90%"), "Too dear."])
    press(page, "j")
    showing(page, "Deal b")
    press(page, "2", "n")
    page.keyboard.type("just 1 k over")
    press(page, "Enter")
    page.get_by_label("Your name", exact=True).fill("Imre")
    press(page, "Enter")
    showing(page, "Deal a")
    assert (rulings(server, "a"), rulings(server, "b")) == ([], [("reject", "Imre", "just 1 k over")])
    expect(page.locator("nav .badge")).to_have_text("1")

    page.get_by_role("link", name="Panels").click()
    expect(page.get_by_role("img", name="Trust in each reviewer")).to_contain_text("financematched 1 of 167%")


def test_a_held_key_or_a_second_press_or_click_never_reaches_the_next_entry(page, claude, server):
    for id in "abcd":
        escalate(claude, server, id)
    enter(page, server, still=True)
    showing(page, "Deal a")
    page.keyboard.down("1")
    page.keyboard.down("Enter")
    showing(page, "Deal b")
    page.clock.run_for(1000)
    page.keyboard.down("1")  # Still down, so these are repeats.
    page.keyboard.down("Enter")
    page.keyboard.up("1")
    page.keyboard.up("Enter")
    press(page, "Enter", "Control+1")
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)

    press(page, "2", "Enter", "Enter")
    showing(page, "Deal c")
    press(page, "2", "Enter")
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)

    page.get_by_role("radio", name="approve").check()
    page.get_by_role("button", name="Confirm").dblclick()
    showing(page, "Deal d")
    expect(page.get_by_role("button", name="Confirm")).to_be_disabled()
    assert [[it[0] for it in rulings(server, id)] for id in "abcd"] == [["approve"], ["reject"], ["approve"], []]


def test_a_refresh_keeps_the_open_entry_and_a_colleagues_ruling_stands(page, claude, server):
    for id in "abc":
        escalate(claude, server, id)
    enter(page, server, still=True)
    showing(page, "Deal a")
    press(page, "1")
    ask_refund(claude, server, "s", order_id="7", cents=900)
    server.post("/v1/panels/deals/items/a/rulings", position="reject", by="Noor")
    page.clock.run_for(POLL_MS)
    expect(page.locator(".row b")).to_have_text(["refund", "Deal b", "Deal c"])
    expect(page.locator(".decide")).to_contain_text("Already settled. Noor ruled “reject”")
    press(page, "1", "Enter")
    showing(page, "Deal a")

    page.get_by_role("link", name="Deal b").click()
    showing(page, "Deal b")
    server.post("/v1/panels/deals/items/b/rulings", position="reject", by="Noor")
    press(page, "1", "Enter")  # Before any refresh.
    expect(page.locator(".decide")).to_contain_text("Already settled")

    def noor_is_quicker(route):
        server.post("/v1/panels/deals/items/c/rulings", position="reject", by="Noor")
        route.continue_()

    page.route("**/items/c/rulings", noor_is_quicker)
    page.get_by_role("link", name="Deal c").click()
    showing(page, "Deal c")
    page.clock.run_for(500)
    press(page, "1", "Enter")
    expect(page.locator(".decide")).to_contain_text("Already settled. Noor")
    assert "409" in page.errors.pop()
    assert rulings(server, "a") == rulings(server, "b") == rulings(server, "c") == [("reject", "Noor", "")]
    assert server.get(session_path("s")).json()["status"] == "waiting"


def test_on_a_phone_keys_do_not_reach_an_entry_behind_the_list(page, claude, server):
    escalate(claude, server, "a", text="unbroken" * 200)
    page.set_viewport_size(PHONE)
    enter(page, server)
    expect(page.locator(".row")).to_be_visible()
    press(page, "1", "Enter")
    assert page.locator("input:checked").count() == 0
    page.locator(".row").click()
    assert page.locator(".entry").evaluate("it => it.scrollWidth") <= PHONE["width"]
    page.go_back()
    page.locator(".row").click()
    page.get_by_role("button", name="Back to Inbox").click()
    page.locator(".row").click()
    page.get_by_role("radio", name="reject").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert rulings(server, "a") == [("reject", "Dana", "")]


def test_approving_a_call_runs_it_and_denying_one_tells_the_model_why(page, claude, server, tmp_path):
    ask_refund(claude, server, "s/1 é?", order_id="7", cents=900)
    ask_refund(claude, server, "s2", order_id="8", cents=50)
    claude.reply("That is settled.", times=None)
    enter(page, server)
    expect(page.locator(".entry dd").first).to_have_text("8")
    press(page, "2", "ArrowDown", "PageDown", "n")  # Scrolling changes nothing.
    page.keyboard.type("Not our order")
    press(page, "Enter")
    expect(page.locator(".entry dd").first).to_have_text("7")
    until(lambda: "Not our order" in claude.requests[-1].prompt)

    page.get_by_role("link", name="Read the whole session").click()
    page.get_by_role("link", name="Review").click()
    showing(page, "blair wants to call refund")
    press(page, "1", "Enter")
    expect(page.locator(".receipts")).to_contain_text(re.compile('order_id: "7".*It ran: refunded 900'))
    page.get_by_role("link", name="Sessions").click()
    page.locator(".row", has_text="s/1 é?").click()  # Not by its name, which a receipt's link holds too.
    expect(page.locator(".said")).to_have_text("That is settled.")
    expect(page.locator(".call")).to_contain_text("Approved by Dana")
    assert (tmp_path / "refunds.txt").read_text() == "7 900\n"


def test_arguments_are_whole_with_invisible_characters_and_long_integers_exact(page, claude, server):
    long = "x" * 20_000 + "\n\nthe end"
    ask_refund(claude, server, "s", order_id=f"7\u202e1\u200b\u00a0\U000e0041\r{long}", cents=2**53 + 1)
    enter(page, server)
    values = page.locator(".entry dd pre")
    expect(values).to_have_count(2)
    assert values.all_text_contents() == [f"7U+202E1U+200B U+00A0 U+E0041 U+000D{long}", "9007199254740993"]
    assert values.first.evaluate("it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight")


def test_markup_from_items_models_and_tools_stays_inert(page, claude, server):
    escalate(claude, server, MARKUP, MARKUP, title=MARKUP, category=MARKUP, **{MARKUP: {"deep": [MARKUP]}})
    claude.call("look_up", order_id=MARKUP)
    claude.reply(MARKUP)
    server.post(session_path(MARKUP) + "/messages", prompt=MARKUP)
    planted = page.locator("main :is(img, script), main b:text-is('bold')")
    enter(page, server)
    showing(page, MARKUP)
    expect(page.locator(".vote .prose").first).to_have_text(MARKUP)
    assert (planted.count(), page.title()) == (0, "Inbox · lobes")

    page.get_by_role("link", name="Sessions").click()
    page.locator(".row").click()
    expect(page.locator(".said")).to_have_text(MARKUP)
    expect(page.locator(".call > pre")).to_have_text(f"order {MARKUP} has shipped")
    assert (planted.count(), page.title()) == (0, "Sessions · lobes")


def test_a_reply_streams_survives_a_reload_and_can_be_stopped(page, claude, server, tmp_path):
    claude.reply(["Let me look.", Call("look_up", order_id="held")], thinking="a private thought")
    claude.reply("It has shipped, and it will arrive on Monday.", fault="pings", chunk=5, after=3)
    claude.reply("You are welcome.")
    enter(page, server)
    page.get_by_role("link", name="Sessions").click()
    page.get_by_label("Message").fill("Where is it?")
    press(page, "Enter")
    expect(page.locator(".call summary")).to_have_text("look_upRunning")
    (tmp_path / "go").touch()
    for _ in ("live", "attached again"):
        expect(page.locator(".said")).to_have_text(["Let me look.", "It has shipped,"])
        expect(page.locator(".call summary")).to_have_text("look_upDone")
        expect(page.get_by_role("button", name="Send")).to_be_disabled()
        assert "private thought" not in page.content()
        page.reload()

    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".bar .badge")).to_have_text("Cancelled")
    expect(page.locator(".said")).to_have_text(["Let me look."])  # Half a reply is no answer.
    page.get_by_label("Message").fill("Thanks")
    press(page, "Enter", "Enter")
    expect(page.locator(".said")).to_have_text(["Let me look.", "You are welcome."])
    expect(page.locator(".turn > .facts").nth(1)).to_contain_text(re.compile(r"^\$0\.0*[1-9]"))
    expect(page.locator(".asked")).to_have_text(["Where is it?", "Thanks"])


def test_a_failed_turn_resumes_and_an_unknown_cost_is_never_shown_as_zero(page, claude, server):
    claude.unknown_models = True
    claude.fail(400, "Not today")
    claude.reply("Hello.")
    server.post(session_path("s", "novel") + "/messages", prompt="Hi")
    enter(page, server)
    page.get_by_role("link", name="Sessions").click()
    page.locator(".row").click()
    expect(page.locator(".below")).to_contain_text("Not today")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".said")).to_have_text("Hello.")
    expect(page.locator(".turn > .facts")).to_contain_text("cost unknown")
    page.get_by_role("link", name="Spend").click()
    expect(page.locator(".stats b").first).to_have_text("cost unknown")
    expect(page.locator("rect.unknown")).to_have_count(1)
    assert "$0" not in "".join(page.locator(".stats, table").all_text_contents())


def test_j_turns_the_page_and_a_reload_keeps_the_place(page, claude, server):
    for number in range(52):
        escalate(claude, server, str(number))
    enter(page, server)
    expect(page.locator(".row")).to_have_count(50)
    expect(page.locator("nav .badge")).to_have_text("52")
    page.get_by_role("link", name="Deal 49").click()
    for title in ("Deal 49", "Deal 50"):
        showing(page, title)
        press(page, "j")
    showing(page, "Deal 51")
    top = page.locator(".scroll:has(.rows)").evaluate("it => new Promise(r => setTimeout(() => r(it.scrollTop), 50))")
    page.reload()
    expect(page.locator(".row b")).to_have_text([f"Deal {number}" for number in range(52)])
    expect(page.get_by_role("button", name="Show more")).to_have_count(0)
    assert page.locator(".scroll:has(.rows)").evaluate("it => it.scrollTop") == top > 0


def test_a_late_answer_does_not_undo_a_link_that_was_just_followed(page, server):
    enter(page, server)
    page.get_by_role("link", name="Spend").evaluate("""async link => {
        const { go } = await import(new URL("lib/page.js", document.querySelector("script[type=module]").src));
        link.click();
        go("#/inbox", { replace: true });
    }""")
    expect(page.get_by_role("heading", name="Spend", level=1)).to_be_visible()


def test_the_demo_fills_every_chart_with_the_servers_figures(page):
    with serving(demo=True) as server:
        report = server.get("/v1/panels/discounts/report").json()
        assert report["days"][-1]["error_to_date"] == report["total"]["error"]
        enter(page, server)
        page.get_by_role("link", name="Panels").click()
        expect(page.locator(".stats b").first).to_have_text(str(report["total"]["decided"]))
        share, error = page.get_by_role("img", name="Automatic"), page.get_by_role("img", name="Measured error")
        expect(share.locator("rect.main")).to_have_count(sum(day["automatic"] > 0 for day in report["days"]))
        expect(error.locator("circle")).to_have_count(sum(day["error_to_date"] is not None for day in report["days"]))
        expect(error.locator("line.limit")).to_have_count(1)
        page.get_by_role("link", name="Spend").click()
        expect(page.locator("rect.main")).to_have_count(len(server.get("/v1/costs").json()["data"]))
        page.goto("about:blank")


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for xdg-open")
def test_on_a_terminal_the_demo_opens_a_browser_without_the_token_on_its_command_line(browser, tmp_path):
    (opener := tmp_path / "xdg-open").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/opened\n')
    opener.chmod(0o755)
    env = os.environ | {"PATH": str(tmp_path), "DISPLAY": ":none", "LOBES_TOKEN": TOKEN}
    (opened := tmp_path / "opened").touch()
    screen, terminal = os.openpty()
    with subprocess.Popen([sys.executable, "-m", "lobes", "demo", "--serve"], env=env, stderr=terminal) as demo:
        try:
            file = Path(until(opened.read_text, 60).strip())
            assert TOKEN not in str(file) and file.parent.stat().st_mode & 0o077 == 0
            with browser.new_page() as page:
                page.goto(file.as_uri(), wait_until="commit")
                expect(page.locator(".row").first).to_be_visible()
        finally:
            demo.terminate()
    os.close(screen), os.close(terminal)
    assert not file.exists()
