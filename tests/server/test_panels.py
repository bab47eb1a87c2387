import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support.serving import serving, until

import lobes
from lobes.panel import Verdict
from lobes.testing import Call

PANEL = "/v1/panels/deals"


def votes(model, **options):
    for when, position in (("review risk", "approve"), ("review cost", "reject")):
        vote = Call("respond", explanation=f"I {position}.", position=position, confidence=0.8)
        model.reply(vote, when=when, times=None, **options)


def test_an_items_id_and_category_may_be_numbers(api, model):
    votes(model)
    decision = api.post(PANEL + "/items", id=7007, category=12).json()
    assert (decision["id"], decision["category"]) == ("7007", "12")
    assert api.post(PANEL + "/items/7007/rulings", position="approve").status_code == 200


def test_an_item_is_escalated_ruled_on_and_counted(api, model):
    votes(model)
    item = {"id": "q/4 é", "category": "ruled", "title": "<b>Discount</b>", "terms": {"days": [30, None]}}
    decision = api.post(PANEL + "/items", **item).json()
    assert (decision["status"], decision["item"]) == ("escalated", item)
    assert api.post(PANEL + "/items", **item).json() == decision and len(model.requests) == 2
    assert api.post(PANEL + "/items", **item | {"title": "Another"}).status_code == 400
    assert decision in api.get("/v1/inbox", limit=200).json()["queues"][0]["data"]

    path, before = PANEL + "/items/q%2F4%20%C3%A9", api.get(PANEL + "/report").json()["total"]["waiting"]
    assert api.post(path + "/rulings", position="maybe").status_code == 400
    ruled = [api.post(path + "/rulings", position="reject", by="dana").json() for _ in range(2)][-1]
    assert (ruled["position"], len(ruled["rulings"])) == ("reject", 1) and api.get(path).json() == ruled
    assert ruled["votes"][1]["record"]["agreed"] >= 1 and ruled["votes"][1]["reasoning"] == "I reject."
    trust = {it["id"]: it["categories"]["ruled"]["agreed"] for it in api.get(PANEL + "/trust").json()}
    assert trust == {"risk": 0, "finance": 1}
    assert api.get(PANEL + "/queue").json()["waiting"] == before - 1


@pytest.mark.parametrize("guard", ["key", "version"])
def test_a_late_retry_of_a_ruling_leaves_a_newer_one_standing(api, model, guard):
    votes(model)
    seen, path = api.post(PANEL + "/items", id=guard).json(), f"{PANEL}/items/{guard}/rulings"
    guarded = {"headers": {"Idempotency-Key": "k"}} if guard == "key" else {"if_version": seen["version"]}
    assert api.post(path, position="approve", by="dana", **guarded).json()["position"] == "approve"
    newer = api.post(path, position="reject", by="noor").json()
    assert api.post(path, position="approve", by="dana", **guarded).json() == newer
    other = api.post(path, position="approve", by="imre", **guarded)
    assert other.json()["error"]["type"] == ("invalid_request" if guard == "key" else "conflict")
    assert [it["by"] for it in api.get(f"{PANEL}/items/{guard}").json()["rulings"]] == ["dana", "noor"]


def test_of_people_who_rule_at_once_on_what_they_saw_one_is_heard(api, model):
    votes(model)
    version = api.post(PANEL + "/items", id="contested").json()["version"]

    def rule(by):
        return api.post(PANEL + "/items/contested/rulings", position="approve", by=by, if_version=version).status_code

    with ThreadPoolExecutor(6) as people:
        assert sorted(people.map(rule, "abcdef")) == [200, *[409] * 5]
    assert len(api.get(PANEL + "/items/contested").json()["rulings"]) == 1


def test_the_queue_is_paged_oldest_first(api, model):
    votes(model)
    start = api.post(PANEL + "/items", id="first").json()["number"]
    for id in range(100, 103):
        api.post(PANEL + "/items", id=id)
    one = api.get(PANEL + "/queue", limit=2, cursor=start).json()
    two = api.get(PANEL + "/queue", limit=2, cursor=one["next"]).json()
    assert ([it["id"] for it in one["data"] + two["data"]], two["next"]) == (["100", "101", "102"], None)


def test_an_item_is_decided_though_its_client_leaves(api, model):
    votes(model, delay=0.2)
    with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))) as client:
        head = f"Host: localhost\r\nAuthorization: Bearer {api.token}\r\nContent-Type: application/json"
        client.sendall(f'POST {PANEL}/items HTTP/1.1\r\n{head}\r\nContent-Length: 13\r\n\r\n{{"id":"left"}}'.encode())
        until(lambda: model.requests)
    assert until(lambda: api.get(PANEL + "/items/left")).json()["status"] == "escalated"


def test_no_item_that_is_accepted_can_break_the_inbox(api, model):
    votes(model)
    deep = {f"deep {n}": "[" * n + "]" * n for n in (50, 95, 150, 195, 250, 100_000)}
    odd = {"surrogate": '"\\ud800"', "key": '{"\\udc00": 1}', "nan": "NaN", "huge": "9" * 4000, "nul": '"\\u0000"'}
    for id, value in (deep | odd).items():
        body = f'{{"id": {json.dumps(id)}, "value": {value}}}'
        sent = api.request("POST", PANEL + "/items", {"Content-Type": "application/json"}, data=body)
        assert sent.status_code in (200, 400), id
        assert api.get("/v1/inbox", limit=200).status_code == 200, id


def test_decided_items_are_found_again_newest_first(api, model):
    votes(model)
    for id in ("found-1", "found-2"):
        api.post(PANEL + "/items", id=id, subject="Quokka Ltd", terms="x" * 50_000)
    api.post(PANEL + "/items/found-1/rulings", position="reject", by="dana")
    one = api.get(PANEL + "/items", search="quokka", limit=1).json()
    two = api.get(PANEL + "/items", search="quokka", cursor=one["next"]).json()
    assert [(it["id"], it["title"], it["by"]) for it in one["data"] + two["data"]] == [
        ("found-2", "Quokka Ltd", None),
        ("found-1", "Quokka Ltd", "dana"),
    ]
    assert api.get(PANEL + "/items", search="quokka", status="resolved").json() == two and len(str(two)) < 500


def test_an_item_that_a_fault_left_undecided_is_listed_until_it_is_sent_again(api, model):
    def listed():
        return [it["item"] for it in api.get(PANEL + "/undecided", cursor="stranded").json()["data"]]

    item, lasts = {"id": "stranded-1", "title": "Lost"}, [True]
    model.fail(401, when=lambda request: lasts, times=None)
    votes(model)
    assert not api.post(PANEL + "/items", **item).ok and item in listed()
    lasts.clear()
    assert api.post(PANEL + "/items", **item).ok and item not in listed()


class Auditing:
    def decide(self, ballot, history):
        return Verdict("approve", "approve leads, with a risk of 3%", risk=0.03, audit_rate=0.5, draw=0.1)


def test_no_route_shows_an_audits_votes_or_estimate_until_it_is_ruled(api):
    class Voter:
        id = "risk"

        def review(self, item):
            return lobes.Vote("approve", 0.87, "It pays.")

    item = {"id": "blind", "title": "Wombat"}
    lobes.Panel([Voter()], name="deals", store=api.folder / "store.db", strategy=Auditing()).process_sync(item)
    path = PANEL + "/items/blind"
    lists = [api.get(PANEL + it, limit=200).json()["data"] for it in ("/queue", "/queue/rows", "/items")]
    lists += [api.get("/v1/inbox", limit=200).json()["queues"][0]["data"]]
    seen = [it for some in lists for it in some if it["id"] == "blind"]
    seen += [api.get(path).json(), api.post(PANEL + "/items", **item).json()]
    assert len(seen) == 6 and all(it["audit"] for it in seen)
    for shown in seen:
        assert not re.search(r"approve|pays|0\.87|0\.03|3%", json.dumps(shown | {"positions": None, "at": None}))
    assert [len(api.get(PANEL + "/items", search=f"wombat {it}").json()["data"]) for it in ("", "approve")] == [1, 0]

    ruled = api.post(path + "/rulings", position="reject").json()
    assert (ruled["verdict"]["risk"], ruled["votes"][0]["reasoning"]) == (0.03, "It pays.")


def test_a_persons_ruling_carries_their_own_name(api, model):
    votes(model)
    api.post(PANEL + "/items", id="signed")
    dana = {"Authorization": f"Bearer {api.post('/v1/tokens', name='dana').json()['token']}"}
    ruled = api.post(PANEL + "/items/signed/rulings", dana, position="reject", by="noor").json()
    assert ruled["rulings"][0]["by"] == "dana"


def test_costs_are_the_simulators_bill(api, model):
    votes(model)
    before = Decimal(api.get("/v1/costs").json()["total"]["cost"]["known"])
    api.post(PANEL + "/items", id="priced")
    costs = api.get("/v1/costs", by=["panel", "day"]).json()
    assert Decimal(costs["total"]["cost"]["known"]) - before == sum(request.cost for request in model.requests)
    assert costs["data"][-1]["key"]["panel"] == "deals"
    assert api.get("/v1/costs", until="2001-01-01").json()["data"] == []


@pytest.mark.slow
def test_the_demo_has_something_for_each_view():
    with serving(demo=True) as demo:
        inbox, report = demo.get("/v1/inbox").json(), demo.get("/v1/panels/discounts/report").json()
        assert inbox["approvals"]["data"] and inbox["queues"][0]["data"]
        assert len(report["days"]) > 14 and report["total"]["automatic"] > 100 and report["total"]["audited"]
        assert len(demo.get("/v1/costs").json()["data"]) > 14
        assert Decimal(demo.get("/v1/costs").json()["total"]["cache_saved"]) > 0
        reply = demo.post("/v1/agents/support/sessions/new/messages", prompt="Where is 1077?").json()
        assert "desk lamps" in reply["output"] and "simulator" in demo.stderr
