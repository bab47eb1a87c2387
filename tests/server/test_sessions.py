import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support.serving import events_in, session_path, until

from lobes.testing import Call, Reply


@pytest.fixture
def path(request):
    return session_path(request.node.name)


@pytest.fixture
def go(api):
    """Lets a held `look_up` end."""
    (flag := api.folder / "go").unlink(missing_ok=True)
    yield flag.touch
    flag.touch()


def hold(api, model, path, **headers):
    """Begin a turn, and wait until it is inside its tool."""
    model.reply(["Looking.", Call("look_up", order_id="held")])
    events = events_in(response := api.stream(path + "/messages", headers, prompt="Where is it?"))
    next(event for event in events if event["type"] == "tool_call")
    return response, events


def text_in(events):
    return "".join(event["text"] for event in events if event["type"] == "text")


def test_a_message_is_answered_and_the_session_shows_each_turn_with_its_cost(api, model, path):
    model.reply("One.")
    model.call("look_up", order_id="7")
    model.reply("It has shipped.")
    first, second = (api.post(path + "/messages", prompt=prompt) for prompt in ("Count", "Where is 7?"))
    assert (first.status_code, first.json()["output"], second.json()["turn"]) == (200, "One.", 2)
    session = api.get(path).json()
    assert [turn["answer"] for turn in session["history"]] == ["One.", "It has shipped."]
    assert session["history"][1]["steps"][0]["result"] == "order 7 has shipped"
    assert session["history"][1]["cost"] == second.json()["cost"]
    assert Decimal(session["cost"]["total"]) == sum(request.cost for request in model.requests)


def test_a_stream_has_the_events_and_then_the_result(api, model, path):
    model.call("look_up", order_id="7")
    model.reply(answer := "Lines\n\ndata: forged\r\u2028and more. " * 5)
    start, *events, result = events_in(api.stream(path + "/messages", prompt="Where is 7?"))
    assert (start["type"], start["turn"]) == ("start", 1)
    assert [it["type"] for it in events if it["type"].startswith("tool")] == ["tool_call", "tool_result"]
    assert text_in(events) == result["output"] == answer


def test_thinking_keys_and_paths_never_leave(api, model, path):
    model.reply(Call("look_up", order_id="7"), thinking="a private thought")
    model.reply("Done.", thinking="a private thought")
    seen = api.stream(path + "/messages", prompt="Think").text + api.get(path).text + api.get("/v1/sessions").text
    model.fail(401, f"the key {api.key} is not valid, says {api.folder}/keys.txt")
    failed = api.post(path + "/messages", prompt="Again")
    assert (failed.status_code, failed.json()["error"]["type"]) == (502, "api_error")
    seen += failed.text + api.get(path).text + api.stream(path + "/events").text
    assert "a private thought" in json.dumps(model.requests[1])
    for secret in ("a private thought", "signature", api.key, str(api.folder)):
        assert secret not in seen


@pytest.mark.parametrize("id", ["a/b/messages", "100%2F", "../x", "日本 語?#&+😀"])
def test_ids_hold_slashes_and_any_unicode(api, model, id):
    model.reply("Yes.")
    path = session_path(id, "mé/mo")
    sent = api.request("POST", path + "/messages", params={"scope": id}, json={"prompt": "Hello"})
    assert sent.json()["session"] == id
    assert api.get(path, scope=id).json()["scope"] == id
    assert [it["id"] for it in api.get("/v1/agents/m%C3%A9%2Fmo/sessions", scope=id).json()["data"]] == [id]


def test_scopes_keep_sessions_apart(api, model, path):
    model.reply("For A.")
    api.post(path + "/messages?scope=a", prompt="Hello")
    assert [api.get(path + query).status_code for query in ("?scope=a", "?scope=b", "", "?scope=")] == [
        200,
        404,
        404,
        400,
    ]
    assert api.post(path + "/cancel?scope=b").status_code == 404
    unscoped = api.post(session_path("s", "mé/mo") + "/messages", prompt="Hello")
    assert unscoped.status_code == 400 and "scope" in unscoped.json()["error"]["message"]


@pytest.mark.parametrize(("query", "cause"), [("scop=a", "no parameter 'scop'"), ("scope=a&scope=b", "more than once")])
def test_a_scope_that_is_misspelled_or_given_twice_reaches_no_session(api, model, path, query, cause):
    refused = api.post(f"{path}/messages?{query}", prompt="Private")
    assert refused.status_code == 400 and cause in refused.json()["error"]["message"]
    assert [api.get(path, scope=scope).status_code for scope in (None, "a", "b")] == [404] * 3


def test_a_body_that_is_not_utf_8_is_named(api, model, path):
    sent = api.request("POST", path + "/messages", {"Content-Type": "application/json"}, data=b'{"prompt": "caf\xe9"}')
    assert (sent.status_code, sent.json()["error"]["message"]) == (400, "the body must be UTF-8")


def test_a_turn_outlives_its_client_which_can_attach_again(api, model, path, go):
    response, _ = hold(api, model, path)
    response.close()
    again = events_in(api.stream(path + "/events"))
    assert next(again)["type"] == "start"
    model.reply("Shipped.")
    go()
    *events, result = again
    assert (text_in(events), result["output"], len(model.requests)) == ("Looking.Shipped.", "Shipped.", 2)
    *stored, result = events_in(api.stream(path + "/events"))
    assert [it["type"] for it in stored] == ["start", "text", "tool_call", "tool_result", "text"]
    assert (text_in(stored), result["output"]) == ("Looking.Shipped.", "Shipped.")


def test_a_reader_that_is_too_far_behind_is_told_the_turn_from_the_store(api, model, path, go):
    long = "x" * 40_000
    model.reply([long, Call("look_up", order_id="held")], chunk=2)
    model.reply("Shipped.")
    api.post(path + "/messages?wait=false", prompt="Write")
    until(lambda: api.get(path).json()["history"][0]["steps"])
    events = events_in(api.stream(path + "/events"))
    assert next(events)["type"] == "start"
    go()
    assert text_in(events) == long + "Shipped."


def test_a_busy_session_is_a_409_and_can_be_cancelled(api, model, path, go):
    _response, events = hold(api, model, path)
    busy = api.post(path + "/messages", prompt="Another")
    assert (busy.status_code, busy.json()["error"]["type"]) == (409, "session_busy")
    assert api.post(path + "/cancel").json() == {"cancelled": True}
    assert [*events][-1]["error"]["type"] == "cancelled"
    assert api.post(path + "/cancel").json() == {"cancelled": False}
    model.reply("Fresh.")
    assert api.post(path + "/messages", prompt="Another").json()["output"] == "Fresh."


def test_of_messages_sent_at_once_each_is_answered_or_refused(api, model, path):
    model.reply(lambda request: request.prompt, times=None, delay=0.05)
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda n: (str(n), api.post(path + "/messages", prompt=str(n))), range(36)))
    answered = {prompt: reply.json()["output"] for prompt, reply in replies if reply.status_code != 409}
    assert answered and all(prompt == output for prompt, output in answered.items())
    assert sorted(turn["prompt"] for turn in api.get(path).json()["history"]) == sorted(answered)


def test_a_retry_with_the_same_key_does_not_run_twice(api, model, path, go):
    key = {"Idempotency-Key": "k1"}
    hold(api, model, path, **key)[0].close()
    during = api.stream(path + "/messages", key, prompt="Where is it?")
    model.reply("Shipped.")
    go()
    assert [*events_in(during)][-1]["output"] == "Shipped."
    model.reply("Later.")
    api.post(path + "/messages", prompt="Next")
    after = api.post(path + "/messages", key, prompt="Where is it?").json()
    assert (after["turn"], after["output"], len(model.requests)) == (1, "Shipped.", 3)
    assert api.post(path + "/messages", key, prompt="Something else").status_code == 400


@pytest.mark.parametrize("route", ["messages", "resume"])
def test_a_failed_turn_goes_on_when_asked(api, model, path, route):
    model.fail(403)
    message = {"headers": {"Idempotency-Key": "k"}, "prompt": "Hello"}
    assert [*events_in(api.stream(path + "/messages", **message))][-1]["error"]["type"] == "api_error"
    assert api.get(path).json()["status"] == "failed"
    model.reply("Now.")
    reply = api.post(f"{path}/{route}", **(message if route == "messages" else {})).json()
    assert (reply["turn"], reply["output"]) == (1, "Now.")


def test_a_late_retry_of_a_cancel_spares_the_next_turn(api, model, path, go):
    key = {"Idempotency-Key": "k"}
    hold(api, model, path)[0].close()
    assert api.post(path + "/cancel", key).json() == {"cancelled": True}
    _, events = hold(api, model, path)
    assert api.post(path + "/cancel", key).json() == {"cancelled": False}
    model.reply("Shipped.")
    go()
    assert [*events][-1]["output"] == "Shipped."


def test_a_retry_of_a_resume_that_failed_makes_no_request(api, model, path):
    model.fail(403, times=2)
    api.post(path + "/messages", prompt="Hello")
    assert [api.post(path + "/resume", {"Idempotency-Key": "k"}).status_code for _ in range(3)] == [502] * 3
    assert len(model.requests) == 2
    model.reply("Now.")
    assert api.post(path + "/resume", {"Idempotency-Key": "another"}).json()["output"] == "Now."


def test_a_late_retry_of_an_approval_gets_its_own_turns_answer(api, model, path):
    model.call("refund", order_id="late", cents=5)
    [call] = api.post(path + "/messages", prompt="Refund").json()["pending"]
    approval = {"headers": {"Idempotency-Key": "k"}, "approve": [call["id"]]}
    for answer in ("Paid.", "Later."):
        model.reply(answer)
    first = api.post(path + "/approvals", **approval).json()
    api.post(path + "/messages", prompt="Next")
    assert api.post(path + "/approvals", **approval).json() == first and first["output"] == "Paid."


def test_a_retry_and_a_late_follower_get_the_whole_of_a_paused_answer(api, model):
    search = {"type": "server_tool_use", "id": "srvtoolu_a", "name": "web_search", "input": {"query": "parts"}}
    hits = {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": []}
    model.reply(Reply(content=[{"type": "text", "text": "First part."}, search], stop_reason="pause_turn"))
    model.reply(Reply(content=[hits, {"type": "text", "text": "Second part."}]))
    path = session_path("paused", "mé/mo")
    message = {"headers": {"Idempotency-Key": "k"}, "prompt": "Hello"}
    first = api.post(path + "/messages?scope=p", **message).json()
    assert "First part." in first["output"] and "Second part." in first["output"]
    assert api.post(path + "/messages?scope=p", **message).json() == first
    *events, result = events_in(api.stream(path + "/events?scope=p"))
    assert text_in(events) == result["output"] == first["output"]
    assert api.get(path, scope="p").json()["history"][0]["answer"] == first["output"]


def test_a_cut_reply_is_an_error(api, model, path):
    model.reply("Half an ans", stop_reason="max_tokens")
    cut = api.post(path + "/messages", prompt="Hello")
    assert (cut.status_code, cut.json()["error"]["type"]) == (502, "truncated")


def test_calls_wait_in_the_inbox_and_run_once_when_approved(api, model, path):
    model.reply(["Paying.", Call("refund", order_id="a1", cents=5), Call("refund", order_id="a2", cents=6)])
    waiting = api.post(path + "/messages?scope=t", prompt="Refund both")
    assert (waiting.status_code, waiting.json()["status"]) == (202, "waiting")
    listed = api.get("/v1/inbox").json()["approvals"]["data"][0]
    assert (listed["scope"], listed["pending"]) == ("t", waiting.json()["pending"])
    first, second = (call["id"] for call in listed["pending"])
    assert api.post(path + "/messages?scope=t", prompt="Hurry").json()["error"]["type"] == "approval_required"
    assert api.post(path + "/approvals?scope=t", approve=["no-such-call"]).status_code == 404
    assert len(api.post(path + "/approvals?scope=t", approve=[first], by="dana").json()["pending"]) == 1

    model.reply("One is paid.")
    *events, result = events_in(api.stream(path + "/approvals?scope=t", deny={second: "too much"}))
    assert (text_in(events), result["output"]) == ("Paying.One is paid.", "One is paid.")
    assert "too much" in model.requests[-1].prompt
    assert api.post(path + "/approvals?scope=t", approve=[first]).json()["output"] == "One is paid."
    assert (api.folder / "refunds.txt").read_text().splitlines().count("a1 5") == 1
    assert "a2" not in (api.folder / "refunds.txt").read_text()
    assert api.get(path, scope="t").json()["history"][0]["steps"][1]["decision"]["by"] == "dana"


def test_lists_are_paged_across_agents(api, model):
    model.reply("Yes.", times=None)
    made = [(agent, f"page-{n}") for n in range(3) for agent in ("blair", "mé/mo")]
    for agent, id in made:
        api.post(session_path(id, agent) + "/messages?scope=pages", prompt="Hello")
    pages = [api.get("/v1/sessions", limit=4).json()]
    while pages[-1]["next"]:
        pages.append(api.get("/v1/sessions", limit=4, cursor=pages[-1]["next"]).json())
    listed = [(it["agent"], it["id"], it["scope"]) for page in pages for it in page["data"]]
    assert listed[:6] == [(*it, "pages") for it in reversed(made)]
    assert len(set(listed)) == len(listed) == len(api.get("/v1/sessions", limit=200).json()["data"])
    first = api.get("/v1/agents", limit=1).json()
    assert api.get("/v1/agents", cursor=first["next"]).json()["data"][0]["name"] == "mé/mo"
