"""What a customer's token reaches and sees, its spending cap, and what messages and decisions can hold."""

import base64
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support.serving import FRONT, chunks_in, events_in, front_desk, sent, serving, session_path

import lobes
from lobes.testing import Call, Reply

PATH, CHAT = session_path("s", "front"), "/v1/agents/front/chat"
NOTES = base64.b64encode(b"The parcel was wet.").decode()


def staff(desk, customer, route="", path=PATH):
    return f"{path}{route}?scope={customer.scope}"


def test_a_customer_sees_no_cost_and_nothing_inside_a_tool_or_a_child(desk, customer):
    desk.model.reply([Call("look_up", order_id="HIDDEN-1"), Call("blair", prompt="HIDDEN-2")])
    desk.model.reply(["HIDDEN-3", Call("refund", order_id="HIDDEN-4", cents=5)])
    seen = [*events_in(customer.stream(PATH + "/messages", prompt="Refund me"))]
    (waits,) = seen[-1]["pending"]
    assert waits["name"] == "refund" and seen[-1]["status"] == "waiting"
    refused = [
        customer.post(PATH + "/messages", prompt="Well?"),
        customer.post(PATH + "/approvals", approve=[waits["id"]]),
        customer.post(PATH + "/results", results={waits["id"]: "paid"}),
        customer.post(PATH + "/cancel"),
    ]
    assert [it.status_code for it in refused] == [409, 403, 403, 403]
    seen += [it.json() for it in (*refused, customer.get(PATH), customer.get("/v1/agents/front/sessions"))]
    assert desk.get(staff(desk, customer)).json()["pending"][0]["source"] == ["blair"]

    desk.model.reply("HIDDEN-5")
    desk.model.reply("I cannot.")
    desk.post(staff(desk, customer, "/approvals"), deny={waits["id"]: "HIDDEN-6"}, by="HIDDEN-7")
    desk.model.fail(403, "HIDDEN-8")
    seen += [*events_in(customer.stream(PATH + "/events")), customer.post(PATH + "/messages", prompt="Why?").json()]
    seen += [*chunks_in(customer.get(CHAT + "/s/stream")), customer.get(CHAT + "/s").json(), customer.get(PATH).json()]
    assert seen[-1]["history"][0]["answer"] == "I cannot." and seen[-1]["status"] == "failed"
    assert [word for word in ("HIDDEN", '"cost"', "usage", "claude-", "has shipped") if word in json.dumps(seen)] == []
    whole = desk.get(staff(desk, customer)).text
    assert [number for number in range(1, 9) if f"HIDDEN-{number}" not in whole] == []


def test_a_customer_stays_in_their_scope(desk, customer):
    desk.model.reply("Yours.")
    assert desk.post(session_path("other", "front") + "/messages?scope=someone", prompt="Hi").status_code == 200
    assert customer.get(session_path("other", "front")).status_code == 404
    assert customer.get(session_path("other", "front"), scope="").status_code == 403
    assert customer.get("/v1/agents/front/sessions").json()["data"] == []


def test_customers_who_choose_the_same_session_and_key_do_not_meet(desk, customer):
    for caller in (customer, desk.holding(agent="front", scope="neighbour")):
        desk.model.call("locate", precise=True)
        caller.post(PATH + "/messages", prompt="Where am I?")
        assert caller.request("POST", PATH + "/cancel", {"Idempotency-Key": "1"}).json() == {"cancelled": True}
    desk.model.call("locate", precise=True)
    customer.post(PATH + "/messages", prompt="And now?")
    again = customer.request("POST", staff(desk, customer, "/cancel"), {"Idempotency-Key": "1"})
    assert again.json() == {"cancelled": False}


def test_a_customer_gives_the_result_of_an_external_call(desk, customer):
    desk.model.call("locate", precise=True)
    desk.model.call("note", text="Paris")
    desk.model.reply("Noted.")
    (call,) = customer.post(PATH + "/messages", prompt="Where am I?").json()["pending"]
    assert (call["external"], call["args"]) == (True, {"precise": True})
    assert customer.post(PATH + "/results", results={"another": 1}).status_code == 404
    for _ in range(2):
        assert customer.post(PATH + "/results", results={call["id"]: {"city": "Paris"}}).json()["output"] == "Noted."
    located, noted = desk.get(staff(desk, customer)).json()["history"][0]["steps"]
    assert (json.loads(located["result"]), noted["result"]) == (
        {"city": "Paris"},
        f"noted for customer {customer.scope}",
    )


@pytest.mark.slow
def test_a_customer_answers_a_childs_external_call_and_sees_no_more_of_the_child(claude, tmp_path):
    (front_desk(tmp_path) / "lead.md").write_text("---\nagents: [front.md]\n---\nYou lead.")
    (tmp_path / "front.md").write_text(FRONT.replace("max_tokens", "description: Serves.\nmax_tokens"))
    claude.call("front", prompt="HIDDEN-1")
    claude.reply(["HIDDEN-2", Call("note", text="HIDDEN-3"), Call("locate", precise=True)])
    claude.reply("HIDDEN-4")
    claude.reply("You are in Paris.")
    with serving(tmp_path) as server:
        customer, chat = server.holding(agent="lead", scope="c9"), "/v1/agents/lead/chat"
        seen = [*chunks_in(customer.post(chat, **sent("Where am I?")))]
        (asked,) = (it for it in seen if it.get("providerExecuted") is False)
        assert (asked["toolName"], asked["input"]) == ("locate", {"precise": True})
        part = {
            "type": "tool-locate",
            "toolCallId": asked["toolCallId"],
            "state": "output-available",
            "output": "Paris",
        }
        seen += chunks_in(customer.post(chat, id="c", messages=[{"id": "a", "role": "assistant", "parts": [part]}]))
        assert "".join(it.get("delta", "") for it in seen) == "You are in Paris."
        seen += [customer.get(chat + "/c").json(), customer.get(session_path("c", "lead")).json()]
        assert [word for word in ("HIDDEN", "note", "Writing") if word in json.dumps(seen)] == []
        assert customer.get(session_path("c", "front")).status_code == 403


LOOKING_ELSEWHERE = """
import lobes

async def deps(scope, session):
    await lobes.Agent(store=":memory:").session("HIDDEN")

class Screen:
    async def on_message(self, ctx, text):
        await deps(ctx.scope, ctx.session)

screen = Screen()
"""


@pytest.mark.slow
def test_an_error_about_another_session_from_deps_or_a_hook_ends_the_request_and_stays_hidden(claude, tmp_path):
    (tmp_path / "own.py").write_text(LOOKING_ELSEWHERE)
    (tmp_path / "made.md").write_text("---\ndeps: own:deps\n---\nYou help.")
    (tmp_path / "screened.md").write_text('---\nhooks: ["own:screen"]\n---\nYou help.')
    with serving(tmp_path) as server:
        for agent, status in (("made", 502), ("screened", 422)):
            path = session_path("s", agent) + "/messages"
            answers = [it.post(path, prompt="Hi") for it in (server.holding(agent=agent, scope="c9"), server)]
            assert [(it.status_code, "HIDDEN" in it.text) for it in answers] == [(status, False), (status, True)]
        assert [it["status"] for it in server.get("/v1/sessions").json()["data"]] == ["failed", "failed"]


def test_a_customer_sends_files_only_as_bytes(desk, customer):
    for extra in ({"attachments": [{"file_id": "file_1"}]}, {"attachments": [{"url": "https://a.test/a.pdf"}]}):
        assert customer.post(PATH + "/messages", prompt="Read", **extra).status_code == 403
    assert customer.post(PATH + "/messages", prompt="Read", schema={"type": "object"}).status_code == 403
    for wrong in ({"data": "/etc/hosts!"}, {"path": "shop.py"}, {}):
        assert customer.post(PATH + "/messages", prompt="Read", attachments=[wrong]).status_code == 400
    linked = sent("Read")
    linked["messages"][0]["parts"].append({"type": "file", "mediaType": "application/pdf", "url": "https://a.test/a"})
    assert customer.post(CHAT, **linked).status_code == 400
    desk.model.reply("Wet.")
    assert customer.post(PATH + "/messages", prompt="Read", attachments=[{"data": NOTES, "title": "a.txt"}]).ok
    assert desk.model.requests[0]["messages"][0]["content"][0]["source"]["data"] == "The parcel was wet."
    assert customer.get(PATH).json()["history"][0]["attachments"] == ["a.txt"]


def test_a_made_file_is_given_only_through_its_own_session(desk, customer):
    desk.model.reply(Reply("Done.", files={"sums.csv": "1,2"}))
    (made,) = customer.post(PATH + "/messages", prompt="Sum").json()["files"]
    assert customer.get(f"{PATH}/files/{made['id']}").content == b"1,2"
    assert customer.get(f"{PATH}/files/{desk.model.upload('theirs.csv', '3')}").status_code == 404


def test_a_back_end_gives_a_schema_edits_arguments_and_forks(desk):
    path, schema = session_path("b", "front"), {"type": "object", "properties": {"paid": {"type": "integer"}}}
    desk.model.call("refund", order_id="7", cents=900)
    desk.model.reply({"paid": 400})
    assert desk.post(path + "/messages", prompt="Refund", schema={"type": "nothing"}).status_code == 400
    (call,) = desk.post(path + "/messages", prompt="Refund", schema=schema).json()["pending"]
    assert desk.post(path + "/approvals", approve={call["id"]: {"cents": "many"}}).status_code == 400
    assert desk.post(path + "/approvals", approve={call["id"]: {"cents": 400}}).json()["output"] == {"paid": 400}
    (step,) = desk.get(path).json()["history"][0]["steps"]
    assert (step["args"]["cents"], step["decision"]["args"]["cents"], step["result"][-12:]) == (
        900,
        400,
        "refunded 400",
    )
    forked = desk.post(path + "/forks", before_turn=2, to="b2")
    assert (forked.status_code, forked.json()["id"], forked.json()["turns"]) == (201, "b2", 1)
    assert desk.post(path + "/forks", before_turn=2, to="b2").status_code == 409


def test_only_a_named_origin_may_call(customer):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, allowed in (("https://shop.test", True), ("https://shop.test.evil.test", False), ("null", False)):
        answers = [customer.request("OPTIONS", CHAT, {"Origin": origin, **asking})]
        answers += [customer.request("GET", "/v1/me", {"Origin": origin})]
        assert [(it.ok, "access-control-allow-origin" in it.headers) for it in answers] == [(allowed, allowed)] * 2
    expired = customer.request("GET", "/v1/me", {"Origin": "https://shop.test", "Authorization": "Bearer x"})
    assert (expired.status_code, expired.headers["access-control-allow-origin"]) == (401, "https://shop.test")


@pytest.mark.slow
def test_one_customer_cannot_take_all_of_a_server(desk, customer):
    desk.model.reply("Slowly.", delay=30, times=33)
    paths = [session_path(str(number), "front") for number in range(33)]
    assert [customer.post(it + "/messages?wait=false", prompt="Hi").status_code for it in paths] == [202] * 32 + [429]
    streams = [customer.stream(paths[0] + "/events") for _ in range(65)]
    assert [it.status_code for it in streams] == [200] * 64 + [429]
    assert desk.holding(agent="front", scope="another").get("/v1/me").ok
    for path in paths[:-1]:
        assert desk.post(staff(desk, customer, "/cancel", path)).json() == {"cancelled": True}


def spend_all(servers, claude, store):
    """Six sessions at a time, until each is refused. A request costs nearly its worst case."""
    cap = Decimal("0.15")
    claude.reply("Yes.", times=None, usage={"output_tokens": 1900}, delay=0.05)
    customers = [it.holding(agent="front", scope="capped", budget=float(cap)) for it in servers]

    def talk(number):
        path = session_path(f"s{number}", "front") + "/messages"
        while (answer := customers[number % len(customers)].post(path, prompt="More")).ok:
            pass
        return answer.json()["error"]["message"]

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(talk, range(6))) == {"the spending limit has been reached"}
    rows = servers[0].get("/v1/costs", by="scope").json()["data"]
    (spent,) = (Decimal(it["cost"]["total"]) for it in rows if it["key"]["scope"] == "capped")
    assert cap / 2 < spent <= cap
    assert sum(lobes.Agent(name="front", store=store).erase_sync(f"s{it}", scope="capped") for it in range(6)) > 0
    count = claude.count
    assert talk(7) == "the spending limit has been reached" and claude.count == count
    assert servers[0].post(session_path("s7", "front") + "/messages?scope=capped", prompt="From the back end").ok
    assert servers[0].holding(agent="front", scope="fresh", budget=0.15).post(PATH + "/messages", prompt="Hi").ok


def test_a_cap_holds_across_sessions_and_outlasts_erasing_them(desk):
    spend_all([desk], desk.model, desk.folder / "store.db")


@pytest.mark.cluster
def test_a_cap_holds_across_servers(desk, postgres):
    store, env = (
        postgres.new_database(),
        {"ANTHROPIC_BASE_URL": desk.model.url, "ANTHROPIC_API_KEY": desk.model.api_key},
    )
    with serving(desk.folder, store, env=env) as one, serving(desk.folder, store, env=env) as two:
        spend_all([one, two], desk.model, store)


def test_a_refused_message_leaves_no_cap_on_the_next_turn(desk):
    poor = desk.holding(agent="front", scope="refused", budget=0.001)
    desk.model.reply("Hello.")
    assert poor.post(PATH + "/messages", prompt="").status_code == 400
    assert desk.post(PATH + "/messages?scope=refused", prompt="From the back end").json()["output"] == "Hello."


def test_a_cap_stays_on_a_turn_that_a_person_approves_and_counts_a_childs_cost(desk):
    capped = desk.holding(agent="front", scope="approved", budget=0.5)
    desk.model.reply(Call("refund", order_id="7", cents=1), usage={"output_tokens": 60_000})
    (call,) = capped.post(PATH + "/messages", prompt="Refund").json()["pending"]
    stopped = desk.post(PATH + "/approvals?scope=approved", approve=[call["id"]])
    assert (stopped.status_code, stopped.json()["error"]["type"], len(desk.model.requests)) == (502, "limit", 1)
    assert capped.post(PATH + "/messages", prompt="Again").status_code == 402

    desk.model.call("blair", prompt="Help")
    desk.model.reply("Helped.", usage={"output_tokens": 600_000})
    capped = desk.holding(agent="front", scope="delegating", budget=5)
    assert [capped.post(PATH + "/messages", prompt="Go").status_code for _ in "12"] == [502, 402]


def test_a_cap_stays_on_a_turn_that_the_command_or_a_program_goes_on_with(claude, tmp_path):
    with serving(front_desk(tmp_path)) as server:
        claude.reply(Call("refund", order_id="7", cents=1), usage={"output_tokens": 60_000})
        server.holding(agent="front", scope="c9", budget=0.5).post(PATH + "/messages", prompt="Refund")
    where = ("--scope", "c9", "--store", "store.db")
    for words in (
        ("-m", "lobes", "approve", "s", "--all", *where),
        ("-m", "lobes", "run", "--resume", "-s", "s", *where),
        ("-c", "import lobes; lobes.Agent.load('front.md', store='store.db').resume_sync('s', scope='c9')"),
    ):
        stopped = subprocess.run([sys.executable, *words], cwd=tmp_path, input="", capture_output=True, text=True)
        assert "the spending limit has been reached" in stopped.stderr
    assert (claude.count, (tmp_path / "refunds.txt").read_text()) == (1, "7 1\n")


def test_a_setting_that_is_wrong_in_deps_is_not_told_to_a_customer_as_their_fault(claude, tmp_path):
    (tmp_path / "own.py").write_text(LOOKING_ELSEWHERE + "\ndef wrong(*_):\n    lobes.Claude(effort='HIDDEN')\n")
    (tmp_path / "made.md").write_text('---\ndeps: own:wrong\nhooks: ["own:screen"]\n---\nYou help.')
    with serving(tmp_path) as server:
        answer = server.holding(agent="made", scope="c9").post(session_path("s", "made") + "/messages", prompt="Hi")
        assert (answer.status_code, "HIDDEN" in answer.text, "HIDDEN" in server.stderr) == (500, False, True)
