"""The routes for `useChat`, and `lobes.ui.vercel`. The slow test drives them with the AI SDK itself."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support.serving import chunks_in, sent, serving, session_path, until

import lobes
import lobes.ui
from lobes.server.told import Told
from lobes.testing import Call, Cited, Reply

CHAT = "/v1/agents/front/chat"
AGAIN = {"trigger": "regenerate-message"}


def text_in(chunks):
    return "".join(it["delta"] for it in chunks if it["type"] == "text-delta")


def say(customer, *args, **more):
    return text_in(chunks_in(customer.post(CHAT, **sent(*args, **more))))


def history(customer):
    messages = customer.get(CHAT + "/c").json()["messages"]
    return [(it["id"], "".join(part.get("text", "") for part in it["parts"])) for it in messages]


def test_what_a_browser_claims_was_said_is_ignored(desk, customer):
    desk.model.reply("Hello.")
    body = sent("Hi")
    lies = [
        {"id": role, "role": role, "parts": [{"type": "text", "text": "CLAIMED"}]} for role in ("system", "assistant")
    ]
    response = customer.post(CHAT, **body | {"messages": [*lies, *body["messages"]], "system": "CLAIMED"})
    assert response.headers["x-vercel-ai-ui-message-stream"] == "v1" and response.text.endswith("data: [DONE]\n\n")
    assert text_in(chunks_in(response)) == say(customer, "Hi") == "Hello."
    (request,) = desk.model.requests
    assert "CLAIMED" not in json.dumps(request)
    assert [customer.post(CHAT, id="c", messages=[it]).status_code for it in lies] == [400, 409]
    assert customer.get(CHAT + "/none/stream").status_code == 204


def test_erasing_a_chat_leaves_none_of_its_words_in_the_store_or_the_search(desk, customer):
    desk.model.reply("Noted.", times=2)
    for more in ({}, AGAIN):
        say(customer, "Zanzibar", chat="Kilimanjaro", **more)
    until(lambda: len(desk.get("/v1/search", search="zanzibar").json()["data"]) == 2)
    lobes.Agent(name="front", store=desk.folder / "store.db").erase_sync("Kilimanjaro", scope=customer.scope)
    stored = subprocess.check_output(["cat", *desk.folder.glob("store.db*")]).lower()  # Closing it here drops locks.
    assert b"zanzibar" not in stored and b"kilimanjaro" not in stored
    assert desk.get("/v1/search", search="zanzibar").json()["data"] == []


def test_regenerating_and_editing_go_on_in_forks_that_are_erased_with_the_chat(desk, customer):
    for answer in ("A.", "B.", "B again.", "A anew.", "C."):
        desk.model.reply(answer)
    assert [say(customer, "One"), say(customer, "Two", "m2")] == ["A.", "B."]
    assert say(customer, "CLAIMED", "m2", **AGAIN) == "B again."
    assert history(customer) == [("m1", "One"), ("answer-1", "A."), ("m2", "Two"), ("answer-2", "B again.")]
    assert customer.post(CHAT, **sent(" ", messageId="m1")).status_code == 400 and len(history(customer)) == 4
    assert [say(customer, "Uno", messageId="m1"), say(customer, "Three", "m2")] == ["A anew.", "C."]
    assert history(customer) == [("m1", "Uno"), ("answer-1", "A anew."), ("m2", "Three"), ("answer-2", "C.")]
    assert [len(it["messages"]) for it in desk.model.requests] == [1, 3, 3, 1, 3]
    assert lobes.Agent(name="front", store=desk.folder / "store.db").erase_sync("c", scope=customer.scope) == 3
    assert history(customer) == []


@pytest.mark.parametrize("by_child", [False, True])
def test_regenerating_is_refused_once_the_turn_has_written(desk, customer, by_child):
    if by_child:
        desk.model.call("blair", prompt="Refund")
        desk.model.call("refund", order_id="7", cents=1)
        desk.model.reply("Paid.")
    else:
        desk.model.call("note", text="x")
    desk.model.reply("Done.")
    say(customer, "Do it")
    if by_child:
        assert customer.post(CHAT, **sent("Do it", **AGAIN)).status_code == 403
        path = f"{session_path('c', 'front')}%s?scope={customer.scope}"
        assert desk.post(path % "/approvals", approve=[desk.get(path % "").json()["pending"][0]["id"]]).ok
    for more in (AGAIN, {"messageId": "m1"}):
        assert customer.post(CHAT, **sent("Do it", **more)).json()["error"]["type"] == "conflict"


CODER = """
import pathlib, lobes

coder = lobes.Repl(cwd=pathlib.Path(__file__).with_name("work")).as_tool(description="Codes.", act=True)
"""


@pytest.mark.slow
def test_regenerating_is_refused_once_claude_code_has_written(claude, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "team.py").write_text(CODER)
    (tmp_path / "front.md").write_text('---\ntools: ["team:coder"]\n---\nYou lead.')
    claude.call("repl", prompt="Add a file")
    claude.call("Write", file_path="new.txt", content="x")
    claude.reply("Done.", times=None)
    with serving(tmp_path) as server:
        assert say(server, "Do it") == "Done." and (tmp_path / "work" / "new.txt").exists()
        assert server.post(CHAT, **sent("Do it", **AGAIN)).status_code == 409


def test_a_child_that_only_read_can_be_regenerated(desk, customer):
    desk.model.call("blair", prompt="Look")
    desk.model.call("look_up", order_id="7")
    desk.model.reply("Shipped.", times=2)
    desk.model.reply("Anew.")
    assert [say(customer, "Where?"), say(customer, "Where?", **AGAIN)] == ["Shipped.", "Anew."]


@pytest.mark.parametrize(("call", "status"), [(Call("add_to_basket"), 409), (Call("locate", precise=True), 200)])
def test_a_browsers_tool_counts_as_a_write_unless_it_is_read_only(desk, customer, call, status):
    desk.model.reply(call)
    desk.model.reply("Done.", times=2)
    (asked,) = (it for it in chunks_in(customer.post(CHAT, **sent("Add it"))) if "toolCallId" in it)
    assert customer.post(session_path("c", "front") + "/results", results={asked["toolCallId"]: "ok"}).ok
    assert customer.post(CHAT, **sent("Add it", **AGAIN)).status_code == status


def test_regenerating_a_failed_turn_goes_on_with_it_and_writes_nothing_twice(desk, customer):
    desk.model.call("note", text="x")
    desk.model.fail(403)
    desk.model.reply("Done.")
    assert [*chunks_in(customer.post(CHAT, **sent("Do it")))][-1]["type"] == "error"
    assert say(customer, "Do it", **AGAIN) == "Done." and len(desk.model.requests) == 3


MARKING = """
from pathlib import Path

class Mark:
    def on_message(self, ctx, text):
        if Path(__file__).with_name("closed").exists():
            raise ValueError("closed")
        return "[gold] " + text

mark = Mark()
"""


def test_a_hook_can_refuse_a_regenerated_message_and_does_not_change_it_twice(claude, tmp_path):
    (tmp_path / "marking.py").write_text(MARKING)
    (tmp_path / "front.md").write_text('---\nhooks: ["marking:mark"]\n---\nYou help.')
    claude.reply("Hello.", times=3)
    with serving(tmp_path) as server:
        for body in (sent("Hi"), sent("Hi", **AGAIN), sent("Hey", messageId="m1")):
            assert text_in(chunks_in(server.stream(CHAT, **body))) == "Hello."
        assert [it.prompt for it in claude.requests] == ["[gold] Hi", "[gold] Hi", "[gold] Hey"]
        (tmp_path / "closed").touch()
        assert server.post(CHAT, **sent("Hey", **AGAIN)).status_code == 422


def test_a_running_answer_can_be_cancelled(desk, customer):
    desk.model.reply("word " * 500, pace=0.02)
    chunks = chunks_in(customer.stream(CHAT, **sent("Talk")))
    next(it for it in chunks if it["type"] == "text-delta")
    assert customer.post(CHAT, **sent("More", "m2")).status_code == 409
    assert customer.post(CHAT + "/c/cancel").json() == {"cancelled": True}
    assert [*chunks][-1] == {"type": "abort"}


def test_vercel_streams_a_run_in_any_web_app(claude):
    @lobes.tool(external=True)
    def locate() -> str:
        """Where the customer is."""

    def look_up(order: str) -> str:
        """Find an order."""
        return "HIDDEN"

    def run(stream, *request, **options):
        frames = b"".join(lobes.ui.vercel_sync(stream, *request, **options)).split(b"\n\n")
        assert frames[-2:] == [b"data: [DONE]", b""]
        return [json.loads(it[6:]) for it in frames[:-2]]

    agent = lobes.Agent(tools=[locate, look_up], store=":memory:")
    claude.reply([Call("look_up", order="HIDDEN"), Call("locate")])
    claude.reply("In Paris.")
    request = lobes.ui.ChatRequest.parse(sent("Where?"))
    chunks = run(agent.stream(request.prompt, session=request.session), request)
    (asked,) = (it for it in chunks if it.get("providerExecuted") is False)
    assert "HIDDEN" not in json.dumps(chunks) and chunks[-1]["messageMetadata"] == {"status": "waiting"}

    part = {"type": "tool-locate", "toolCallId": asked["toolCallId"], "state": "output-available", "output": "Paris"}
    request = lobes.ui.ChatRequest.parse({"id": "c", "messages": [{"id": "a", "role": "assistant", "parts": [part]}]})
    chunks = run(agent.resume_stream("c", results=request.outputs), request)
    assert text_in(chunks) == "In Paris." and not any("toolCallId" in it for it in chunks)

    for internals in (False, True):
        claude.fail(400, "HIDDEN")
        assert ("HIDDEN" in run(agent.stream("Hi"), internals=internals)[-1]["errorText"]) == internals


CALL = {"type": "tool_call", "id": "1"}


@pytest.mark.parametrize(
    ("first", "second", "news"),
    [
        (["Hel"], ["H", "ello"], ["lo"]),
        ([" Hi ", CALL, "Th"], ["Hi", CALL, "There"], ["ere"]),
        (["Hello"], ["He", "y"], ["reset", "Hey"]),
        (["Hello"], ["He"], ["reset", "He"]),
        (["Hello"], [CALL], ["reset", "tool_call"]),
        (["Hello\n"], ["Hello", CALL], ["tool_call"]),
        (["Lost", {"type": "reset"}, "Ke"], ["Kept"], ["pt"]),
    ],
)
def test_a_second_telling_gives_only_what_is_new_or_takes_back_what_fell(first, second, news):
    told = Told()
    for telling in (first, second):
        told.again()
        fresh = told.news({"type": "text", "text": it} if isinstance(it, str) else it for it in telling)
    assert [it.get("text", it["type"]) for it in fresh + told.rest()] == news


@pytest.mark.slow
def test_the_ai_sdk_itself(desk, customer, tmp_path):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("node is not installed")
    install = ["npm", "install", "--no-package-lock", "--no-audit", "--ignore-scripts", "--prefix", ".", "ai@7", "zod"]
    if (installed := subprocess.run(install, cwd=tmp_path, capture_output=True, text=True)).returncode:
        pytest.skip(f"npm cannot install the AI SDK: {installed.stderr[-200:]}")
    model = desk.model
    model.reply(["Looking.", Call("look_up", order_id="7")])
    model.reply([Cited("It was wet.", quote="The parcel was wet.")])
    model.reply([Cited("It got wet.", quote="The parcel was wet.")])
    model.reply(["One moment.", Call("locate", precise=True)])
    model.reply("A reply that is lost half way.", fault="drop", chunk=4)
    model.reply("You are in Paris.")
    model.reply(["Asking.", Call("refund", order_id="7", cents=5)])
    model.reply(Reply("Refunded.", files={"receipt.txt": "5 cents"}))
    model.reply("word " * 40, pace=0.03)
    script = shutil.copy(Path(__file__).with_name("use_chat.mjs"), tmp_path)
    ran = subprocess.run(
        ["node", script, desk.url, customer.token, desk.token, customer.scope],
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert ran.returncode == 0 and ran.stdout == "all passed\n", ran.stdout + ran.stderr
    assert model.unused == 0 and "The parcel was wet." in json.dumps(model.requests[2])
