import asyncio
import datetime
import enum
import http.client
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

import aiohttp
import pytest
from pydantic import BaseModel, TypeAdapter
from support.raw import body, closed, connect, output, post, send, tool

import lobes
from lobes._util import redirect
from lobes.core.models import resolve
from lobes.core.schema import shape_of
from lobes.testing import Call, Failure, Reply, Simulator, plausible, simulated
from lobes.tools import wire_name


def said(response):
    return response.turn["content"][-1]["text"]


def test_steps_answer_in_order_and_the_default_hides_none(claude):
    claude.reply("default", times=None)
    claude.reply("risk", when="You review risk")
    claude.reply("long", when=lambda request: request["max_tokens"] > 5000)
    claude.reply("twice", times=2)
    assert claude.unused == 4
    answers = [send(claude), send(claude, system="You review risk."), send(claude), send(claude)]
    answers += [send(claude, max_tokens=6000), send(claude, system="You review risk.")]
    assert [said(each) for each in answers] == ["twice", "risk", "twice", "default", "long", "default"]
    assert claude.unused == 0


def test_when_sees_only_the_last_user_turn(claude):
    claude.reply("first", when="apple", times=None)
    claude.reply("other", times=None)
    assert said(send(claude, "apple", send(claude, "apple").turn, "pear")) == "other"


def test_a_function_computes_the_answer(claude):
    answers = {"a": "text", "b": Reply("cut", stop_reason="max_tokens"), "c": Failure(402)}
    claude.reply(lambda request: answers[request.prompt], times=None)
    assert said(send(claude, "a")) == "text"
    assert send(claude, "b").json["stop_reason"] == "max_tokens"
    assert send(claude, "c").json["error"]["type"] == "billing_error"


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int
    tags: dict[str, tuple[int, str]]


class Boxed(BaseModel):
    value: int


class Reasoned(BaseModel):
    reasoning: str
    explanation: str


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: dict[str, int]


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int


class Tree(BaseModel):
    children: list["Tree"]


VALUES = [
    (int, 3),
    (bool, False),
    (int | None, None),
    (Literal["yes", "no"], "no"),
    (Colour, Colour.RED),
    (Decimal, Decimal("1.10")),
    (datetime.date, datetime.date(2020, 2, 29)),
    (list[str], ["a", "é"]),
    (list[int], []),
    (set[int], {1}),
    (tuple[int, str], (1, "a")),
    (dict[str, int], {"a": 1}),
    (dict[str, int], {}),
    (dict[str, int], {"value": 1}),
    (dict[str, dict[str, int]], {"value": {"value": 1}}),
    (dict[int, list[Point]], {7: [Point(1, {"k": (2, "b")})]}),
    (Boxed, Boxed(value=1)),
    (Boxed | None, Boxed(value=1)),
    (Reasoned, Reasoned(reasoning="a", explanation="b")),
    (list[Cat | Dog], [Dog(kind="dog", lives=1), Cat(kind="cat", lives={"left": 9})]),
]


@pytest.mark.parametrize(("kind", "value"), VALUES)
def test_a_value_in_the_callers_shape_comes_out_right_in_each_wire_form(claude, kind, value):
    shape = shape_of(kind)
    strict = shape.strict(resolve("claude/sonnet").strict)
    claude.reply(value, times=2)
    assert strict.read(said(send(claude, **output(strict.schema)))) == value
    answer = send(claude, tools=[tool("StructuredOutput", input_schema=shape.loose.schema)]).json
    assert answer["stop_reason"] == "tool_use"
    assert shape.loose.take(answer["content"][-1]["input"]) == value


@pytest.mark.parametrize("kind", [*(kind for kind, _ in VALUES), Tree])
def test_the_placeholder_fits_the_schema(claude, kind):
    claude.reply(plausible)
    value = lobes.Atom().ask_sync("Anything", output=kind).output
    assert TypeAdapter(kind).validate_python(value, strict=True) == value


def test_an_object_without_properties_comes_back_empty(claude):
    claude.reply({"scores": {"a": 1}, "extra": 2})
    assert said(send(claude, **output(closed(scores=closed())))) == '{"scores":{}}'


@pytest.mark.parametrize(("value", "sent"), [('{"x": ', '{"x": '), ({"x": "one"}, '{"x":"one"}'), ({}, "{}")])
def test_invalid_output_can_be_scripted(claude, value, sent):
    claude.reply(value)
    assert said(send(claude, **output(closed(x={"type": "integer"})))) == sent


def test_a_tool_is_a_name_a_function_or_a_lobes_tool(claude):
    def look(path: str) -> str: ...

    dotted = lobes.tool(name="fs.read")(look)
    claude.reply(["Looking.", Call(look, path="a"), Call(dotted), Call("fs.read"), Call(dotted.wire_name, when=1)])
    thinking, note, *calls = send(claude).turn["content"]
    assert (thinking["type"], note["text"]) == ("thinking", "Looking.")
    assert [call["name"] for call in calls] == ["look", *[wire_name("fs.read")] * 3]
    assert [call["input"] for call in calls] == [{"path": "a"}, {}, {}, {"when": 1}]
    assert len({call["id"] for call in calls}) == 4


def test_a_reply_is_cut_at_max_tokens(claude):
    claude.reply("word " * 100, thinking=False)
    answer = send(claude, max_tokens=5)
    assert (answer.json["stop_reason"], answer.json["usage"]["output_tokens"]) == ("max_tokens", 5)
    assert said(answer) == "word " * 4


def test_a_failure_has_its_headers_and_code(claude):
    claude.fail(429, "No more", retry_after=7, code="enforced_spend_limit_reached", headers={"x-should-retry": "false"})
    answer = send(claude)
    assert (answer.status, answer.headers["retry-after"], answer.headers["x-should-retry"]) == (429, "7", "false")
    details = {"error_code": "enforced_spend_limit_reached"}
    assert answer.json["error"] == {"type": "rate_limit_error", "message": "No more", "details": details}
    assert answer.json["request_id"] == answer.headers["request-id"]
    assert (claude.rejected, claude.bill) == ([], 0)


@pytest.mark.parametrize(("fault", "last"), [("cut", "content_block_delta"), ("error", "error")])
def test_a_stream_breaks_after_some_deltas_and_bills_what_it_reported(claude, fault, last):
    claude.reply("abcdef", chunk=1, fault=fault, after=2)
    events = send(claude, stream=True).events
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == "ab"
    assert events[-1]["type"] == last
    assert claude.requests[0].usage == events[0]["message"]["usage"]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("fault", "error"), [("drop", http.client.IncompleteRead), ("stall", TimeoutError)])
def test_a_response_drops_or_stalls(claude, fault, error, stream):
    claude.reply("abcdef", fault=fault)
    with pytest.raises(error):
        post(claude, body(stream=stream), timeout=0.2 if fault == "stall" else 30)


def test_a_stream_of_pings_never_ends(claude):
    claude.reply("abcdef", fault="pings", after=0, thinking=False)
    connection = connect(claude, body(stream=True))
    response = connection.getresponse()
    names = [response.readline() for _ in range(21)][::3]
    connection.close()
    assert names[2:] == [b"event: content_block_start\n", *[b"event: ping\n"] * 4]


@pytest.mark.slow
async def test_500_streams_at_once_with_recording_off(claude):
    claude.record = False
    claude.reply(lambda request: request.prompt, times=None, pace=0.01, chunk=2)
    headers = {"authorization": "Bearer key", "anthropic-version": "2026-10-21"}
    async with aiohttp.ClientSession(claude.url, connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:

        async def echo(words):
            async with session.post("/v1/messages", json=body(words, stream=True)) as response:
                events = [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: ")]
            return "".join(event.get("delta", {}).get("text", "") for event in events)

        prompts = [f"row {number}" for number in range(500)]
        assert await asyncio.gather(*map(echo, prompts)) == prompts
    assert (claude.requests, claude.count, claude.statuses) == ([], 500, {200: 500})


def test_the_server_knows_only_the_model_table():
    sources = Path(lobes.testing.__file__).with_name("server").glob("*.py")
    imports = {name for path in sources for name in re.findall(r"(?:from|import) (\.\.\S*|lobes\S*)", path.read_text())}
    assert imports == {"...core.models"}


def test_credentials():
    with Simulator(api_key="right") as claude:
        claude.reply("Hi", times=None)
        tries = [{"x-api-key": None}, {"x-api-key": "wrong"}, {"x-api-key": "right"}]
        tries.append({"x-api-key": None, "authorization": "Bearer right"})
        assert [post(claude, body(), headers=headers).status for headers in tries] == [401, 401, 200, 200]


def test_simulated_redirects_and_restores(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    before = dict(os.environ)
    with simulated() as claude:
        assert redirect.current.base_url == os.environ["ANTHROPIC_BASE_URL"] == claude.url
        assert redirect.current.stores.is_dir()
        assert os.environ["NO_PROXY"] == "127.0.0.1"
    assert (redirect.current, dict(os.environ)) == (None, before)


def test_a_script_that_raises_fails_the_test():
    with pytest.raises(AssertionError, match="ZeroDivisionError"), simulated() as claude:
        claude.reply(lambda request: 1 / 0)
        send(claude)


def test_an_unscripted_request_fails_a_users_test_even_if_its_error_is_swallowed(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import sys\n"
        "from support.raw import send\n"
        "def test_cheap(): assert 'aiohttp' not in sys.modules\n"
        "def test_it(claude): assert send(claude, 'Surprise').headers['x-should-retry'] == 'false'\n"
    )
    env = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(__file__)), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "lobes"]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "2 passed, 1 error" in run.stdout
    assert "no reply is scripted for request 1, to claude-sonnet-5-6: 'Surprise'" in run.stdout
