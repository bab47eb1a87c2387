"""What the console finds, and how it shows it."""

import re
import subprocess
import sys
from decimal import Decimal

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
    say,
    showing,
    tolerate,
)
from support.browser import browser as browser
from support.browser import page as page
from support.browser import server as server
from support.serving import serving, session_path, shop, until

from lobes.core.cost import dollars
from lobes.testing import Call, Cited, Reply

pytestmark = pytest.mark.slow

REPLY = f"""\
| Order | Sum |
|---|--:|
| 7 | **$9** |

```
a | b
```

[help](https://example.com/help) [trap](#token=planted) ![chart](https://example.com/planted) {MARKUP}
"""


def test_a_reply_is_markdown_and_fetches_nothing(page, claude, server):
    claude.reply(REPLY)
    say(server, "s", "How much?")
    enter(page, server, "sessions?agent=blair&id=s")
    expect(page.locator(".said td")).to_have_text(["7", "$9"])
    expect(page.locator(".said pre")).to_have_text("a | b")
    expect(page.locator(".said a")).to_have_text(["help", "Image: chart"])
    expect(page.locator(".said p")).to_contain_text(MARKUP)
    assert page.locator("main :is(img, script)").count() == 0


def test_a_session_is_found_and_the_search_and_the_draft_survive(page, claude, server):
    claude.reply("Noted.", times=None)
    for scope, prompt in (("ana", "My desk is cracked"), ("ben", "Where is my lamp?"), ("cy", "Another desk")):
        say(server, "s", prompt, scope)
    enter(page, server, "sessions")
    page.get_by_label("Search sessions").fill("desks")
    expect(page.locator(".row b")).to_have_text(["Another desk", "My desk is cracked"])
    page.get_by_role("link", name="My desk").click()
    expect(page.locator(".said")).to_be_visible()
    page.get_by_label("Message").fill("half a thought")
    page.get_by_role("link", name="Spend").click()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.get_by_label("Message")).to_have_value("half a thought")
        expect(page.get_by_label("Search sessions")).to_have_value("desks")
        expect(page.locator(".row")).to_have_count(2)

    erase = "import lobes; lobes.Agent(name='blair', store='store.db').erase_sync('s', scope='ana')"
    subprocess.run([sys.executable, "-c", erase], cwd=server.folder, check=True)
    expect(page.get_by_text("It has been erased")).to_be_visible()
    expect(page.get_by_text("cracked")).to_have_count(0)
    tolerate(page, "404")


def test_an_automatic_decision_is_found_and_overturned(page, claude, server):
    claude.reply(Call("respond", explanation="Fine.", position="approve", confidence=0.9), times=None)
    terms = {"lines": [{"goods": 'a "big" desk', "note": "one\ntwo"}]}
    for id, customer in (("a", "Globex"), ("b", "Initech")):
        server.post("/v1/panels/deals/items", id=id, title=f"Deal {id}", customer=customer, terms=terms)
    enter(page, server, "history")
    page.get_by_label("Search items").fill("globex")
    expect(page.locator(".row b")).to_have_text(["Deal a"])
    page.locator(".row").click()
    expect(page.locator(".decide")).to_contain_text("decided “approve” by itself")
    assert page.locator(".values dd").all_text_contents() == ['a "big" desk', "one\ntwo"]
    press(page, "2", "Enter")  # Nothing settled is overturned by a key alone.
    page.get_by_role("button", name="Rule again").click()
    page.get_by_role("radio", name="reject").check()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator(".rulings li")).to_contain_text(["Dana ruled “reject”"])
    expect(page.locator(".row")).to_contain_text("By Dana")
    assert (rulings(server, "a"), rulings(server, "b")) == ([("reject", "Dana", "")], [])


def test_a_turn_keeps_its_mark_and_a_live_denial_has_its_name(page, claude, server):
    claude.fail(400, "Not today")
    say(server, "s", "Hello")
    ask_refund(claude, server, "s", order_id="7", cents=900)
    claude.reply("I am sorry to say that I cannot.", fault="pings", chunk=5, after=3)
    call = server.get(session_path("s")).json()["pending"][0]["id"]
    server.post(session_path("s") + "/approvals?wait=false", deny={call: "Not ours"}, by="Noor")
    enter(page, server, "sessions?agent=blair&id=s")
    expect(page.locator(".turn").first).to_contain_text(re.compile("This turn failed.*Not today"))
    expect(page.locator(".said")).to_contain_text("I am sorry")
    expect(page.locator(".call summary")).to_have_text("refundDenied by NoorDenied")


def test_an_idle_inbox_only_counts_and_reports_stay_fresh(page, claude, server):
    escalate(claude, server, "a")
    enter(page, server, still=True)
    showing(page, "Deal a")

    def wait_for_rounds(count):
        asked.clear()
        until(lambda: page.clock.run_for(200) or asked.count("inbox/counts") >= count)

    asked = []
    page.on("request", lambda request: asked.append(request.url.partition("/v1/")[2]))
    wait_for_rounds(2)
    wait_for_rounds(2)
    assert set(asked) == {"inbox/counts"}

    for id, (view, figure, before, after) in enumerate((("Panels", 0, "1", "2"), ("Spend", 3, "4", "6"))):
        page.get_by_role("link", name=view).click()
        expect(page.locator(".stats b").nth(figure)).to_have_text(before)
        page.get_by_text("Show as a table").first.click()
        escalate(claude, server, id)
        page.clock.run_for(POLL_MS)
        expect(page.locator(".stats b").nth(figure)).to_have_text(after)
        expect(page.locator("details[open]")).to_have_count(1)


def test_spend_ranks_by_what_is_known_rounds_as_the_command_does_and_fits_a_phone(page, claude, server):
    escalate(claude, server, "a")
    amounts = ["1234.565", "1.015", "1.005", "0.99995", "0.00125", "0.001", "0.0000145", *["0.000001"] * 7]

    def with_models(route):
        report = route.fetch().json()
        costs = [{"total": None, "known": "0.0000001"}] * 12 + [{"total": it, "known": it} for it in amounts]
        rows = [report["data"][0] | {"key": {"model": "a-long-name-" * 4}, "cost": cost} for cost in costs]
        route.fulfill(json=report | {"data": rows})

    page.route("**/costs?by=model*", with_models)
    page.set_viewport_size(PHONE)
    enter(page, server, "spend")
    table = page.locator(".figure", has_text="By model").locator(".table")
    known = [dollars(Decimal(it)) for it in amounts[:12]]
    expect(table.locator("td:last-child")).to_have_text(known + ["at least $0.00000010"] * 12)
    assert table.evaluate("it => it.scrollWidth <= it.clientWidth")


TEAM = """
import lobes
from shop import refund

clerk = lobes.Agent(name="clerk", persona="You are the clerk.", tools=[refund]).as_tool(description="Pays.")


@lobes.tool(external=True)
def ask_customer(question: str) -> str:
    '''Ask the customer.'''
"""
FILL = """
import lobes
terms = lobes.Document(text="Refunds take five days.", title="Terms", cite=True)
lobes.Agent(name="lead", store="store.db").run_sync("How long?", attach=[terms], session="cited")
lobes.Panel.load("deals.toml", store="store.db").process_sync({"id": "a", "contract": terms})
"""


def test_children_results_citations_and_documents(page, claude, tmp_path):
    (shop(tmp_path) / "team.py").write_text(TEAM)
    (tmp_path / "lead.md").write_text('---\ntools: ["team:clerk", "team:ask_customer"]\n---\nYou lead.')
    claude.reply(Cited("Five days.", quote="take five days"))
    claude.reply(Call("respond", explanation="Fine.", position="approve", confidence=0.9), times=2)
    subprocess.run([sys.executable, "-c", FILL], cwd=tmp_path, check=True)
    claude.call("clerk", prompt="Pay order 7")
    claude.call("refund", order_id="7", cents=900)
    claude.reply("I have **paid**.")
    claude.call("ask_customer", question="Anything else?")
    claude.reply("Goodbye.")
    with serving(tmp_path) as server:
        say(server, "s", "Refund it", agent="lead")
        enter(page, server, "inbox/call/lead/-/s")
        showing(page, "lead \u203a clerk wants to call refund")
        press(page, "1", "Enter")
        expect(page.locator(".receipts")).to_contain_text("Approved. It ran: refunded 900")
        page.get_by_role("link", name="Anything else?").click()
        page.get_by_role("radio", name="give result").check()
        page.get_by_label("The result").fill("No, thanks")
        press(page, "Enter")
        expect(page.locator(".receipts")).to_contain_text("No, thanks")
        page.goto(f"{server.url}/#/sessions?agent=lead&id=s")
        page.locator("summary", has_text="clerk").click()
        expect(page.locator(".child")).to_contain_text(re.compile("refundApproved by Dana.*I have paid."))

        page.goto(f"{server.url}/#/sessions?agent=lead&id=cited")
        expect(page.get_by_label("Attached")).to_have_text("Terms")
        expect(page.get_by_label("Sources")).to_contain_text(re.compile("Terms.*take five days"))
        page.goto(f"{server.url}/#/history/item/deals/a")
        page.locator("summary", has_text="Terms").click()
        expect(page.get_by_text("Refunds take five days.")).to_be_visible()
        page.close()


SLOW_TEAM = """
import pathlib, time
import lobes

def count(ctx: lobes.Context) -> str:
    '''Count the stock.'''
    while not pathlib.Path(__file__).with_name("go").exists():
        ctx.progress("3 of 10 shelves")
        time.sleep(0.2)
    return "12 desks"

clerk = lobes.Agent(name="clerk", tools=[count]).as_tool(description="Counts.")
"""


def test_a_childs_work_shows_live_and_a_made_file_can_be_saved(page, claude, tmp_path):
    (tmp_path / "team.py").write_text(SLOW_TEAM)
    tools = '["team:clerk", {type: code_execution_20250825, name: code_execution}]'
    (tmp_path / "lead.md").write_text(f"---\ntools: {tools}\n---\nYou lead.")
    claude.call("clerk", prompt="Count")
    claude.reply(["The clerk's aside.", Call("count")])
    claude.reply("Twelve.")
    claude.reply(Reply("Here it is.", files={"stock.csv": "desks,12"}))
    with serving(tmp_path) as server:
        server.post(session_path("s", "lead") + "/messages?wait=false", prompt="How many?")
        enter(page, server, "sessions?agent=lead&id=s")
        expect(page.locator(".working")).to_have_text("count: 3 of 10 shelves")
        expect(page.locator(".call summary")).to_have_text(["clerkRunning", "clerk \u203a countRunning"])
        expect(page.locator(".said")).to_have_count(0)
        (tmp_path / "go").touch()
        with page.expect_download() as saved:
            page.get_by_label("Made").get_by_role("button", name="stock.csv").click()
        assert (saved.value.suggested_filename, saved.value.path().read_text()) == ("stock.csv", "desks,12")
        page.close()


LEARN = """
import io, lobes, lobes.panel
from PIL import Image

class Voter:
    def __init__(self, id, version="1"):
        self.id, self.version, self.can_veto = id, version, False
    def review(self, item):
        return lobes.Vote("approve", 0.9, f"Version {self.version}.", citations=[lobes.events.Citation("Net 30")])

def panel(*reviewers):
    return lobes.Panel(reviewers, name="deals", store="store.db", strategy=lobes.panel.Quorum(2), ask="as_needed")

Image.new("RGB", (40, 30)).save(photo := io.BytesIO(), "PNG")
first = panel(Voter("risk"), Voter("cost"), Voter("law"))
first.process_sync({"id": "early", "photo": lobes.Document(photo.getvalue())})
first.learn_sync([({"id": "past"}, "reject")])
panel(Voter("risk", "2"), Voter("cost"), Voter("law")).learn_sync()
"""


def test_votes_that_were_not_needed_or_came_later_are_marked_and_a_picture_shows(page, server):
    subprocess.run([sys.executable, "-c", LEARN], cwd=server.folder, check=True)
    enter(page, server, "history/item/deals/early")
    expect(page.locator(".vote", has_text="not asked")).to_contain_text(["Its vote was not needed."])
    expect(page.locator(".vote .sources q")).to_have_text(["Net 30"] * 2)
    expect(page.locator(".picture")).to_have_js_property("naturalWidth", 40)
    page.locator(".row", has_text="A past ruling").click()
    expect(page.locator(".entry")).to_contain_text("a past ruling that the panel learnt from")
    expect(page.locator(".vote .prose")).to_have_text([*["Version 1."] * 3, "Version 2."])
    expect(page.locator(".entry section").last).to_contain_text(re.compile("^Votes after the ruling.*Version 2"))
    splits = {it["id"]: it["split"] for it in server.get("/v1/panels/deals/items").json()["data"]}
    assert splits == {"early": [["approve", 2]], "past": [["approve", 3]]}


AUDIT = """
import lobes, lobes.panel

class Voter:
    id = "risk"
    def review(self, item):
        return lobes.Vote("approve", 0.87, "It pays.")

class Auditing:
    def decide(self, ballot, history):
        return lobes.panel.Verdict("approve", "it leads, with a risk of 3%", risk=0.03, audit_rate=0.5, draw=0.1)

lobes.Panel([Voter()], name="deals", store="store.db", strategy=Auditing()).process_sync({"id": "a"})
"""


def test_an_auditor_sees_the_votes_only_after_ruling(page, server):
    subprocess.run([sys.executable, "-c", AUDIT], cwd=server.folder, check=True)
    enter(page, server)
    showing(page, "Item a")
    assert not re.search("approve|pays|%", " ".join(page.locator(".row, .entry").all_text_contents()))
    press(page, "2", "Enter")
    expect(page.locator(".receipts")).to_contain_text("The panel would have decided “approve”")
    page.locator(".receipts a").click()
    expect(page.locator(".entry")).to_contain_text(re.compile("risk of 3%.*It pays"))
