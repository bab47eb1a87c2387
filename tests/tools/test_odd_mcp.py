"""Servers whose listings and results bend the protocol."""

import base64
import codecs
import json
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from support.tooling import PNG, run, said

import lobes
from lobes._util.jsonio import clean
from lobes.core.blocks import text_of
from lobes.testing import Call
from lobes.tools import Toolbox
from lobes.tools.mcp_text import ENCODING

PLAIN = Path(__file__).parents[1] / "support" / "mcp_plain.py"
NUMBER = {"type": "integer"}


@pytest.fixture
def listing(tmp_path):
    def server(*tools, **options):
        (tmp_path / "tools.json").write_text(json.dumps(tools))
        return lobes.MCP(sys.executable, [PLAIN], cwd=tmp_path, **options)

    return server


def listed(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


def text(value):
    return {"type": "text", "text": value}


def blob(data, media_type):
    resource = {"uri": "not a uri", "blob": base64.b64encode(data).decode(), "mimeType": media_type}
    return {"type": "resource", "resource": resource}


async def test_odd_tools_are_mended_or_left_out_and_the_rest_work(listing, caplog):
    server = listing(
        listed("fine"),
        listed("fine", required=["twin"]),
        {"name": "bare", "description": 7, "annotations": "none", "outputSchema": {"description": "Anything"}},
        {"name": "half", "description": "Cut \ud83d", "inputSchema": {"properties": []}, "outputSchema": []},
        listed("dangling", properties={"a": {"$ref": "#/components/gone"}}),
        {"name": "scalar", "inputSchema": {"type": "string"}},
        {"name": "worded", "inputSchema": "an object"},
        listed("task") | {"execution": {"taskSupport": "required"}},
        {"description": "No name"},
        None,
        allow=["dangling"],
    )
    async with Toolbox([server]).open() as box:
        assert [tool.name for tool in box] == ["bare", "fine", "half"]
        assert [await said(tool, a=1) for tool in box] == ['{"a": 1}'] * 3
    assert [it.split("'")[1] for it in box.notices] == ["fine", "dangling", "scalar", "worded", "task", "", ""]
    assert "#/components/gone" in box.notices[1]
    assert all(notice in caplog.text for notice in box.notices)


def test_renamed_arguments_are_approved_and_sent_under_their_own_names(listing, claude):
    fields = {"$top": NUMBER, "top": NUMBER, "tags[]": {"type": "array"}, "件名": {"type": "string"}, "x" * 70: NUMBER}
    asked = []
    agent = lobes.Agent(
        tools=[listing(listed("find", properties=fields, required=["$top"]))],
        approver=lambda call: asked.append(call.args) or True,
    )
    own = dict(zip(fields, (1, 2, ["a"], "b", 3), strict=True))

    def call(request, values):
        return Call("find", **dict(zip(request["tools"][0]["input_schema"]["properties"], values, strict=False)))

    claude.reply(lambda request: call(request, ["one"]))
    claude.reply(lambda request: call(request, own.values()))
    claude.reply("Found.")
    assert agent.run_sync("Go").output == "Found."
    assert "$top: 'one' is not of type 'integer'" in claude.requests[1].prompt
    assert asked == [own]
    assert json.loads(claude.requests[2].prompt) == own


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"properties": {"a": {"type": "int", "required": True}}}, {"a": 1}, {}),
        ({"properties": {"a": "String", "b": None}, "required": None}, {"a": "x", "b": 1}, {"a": 1}),
        ({"properties": {"a": {"minimum": 0, "exclusiveMinimum": True}}}, {"a": 1}, {"a": 0}),
        ({"properties": {"a": {"items": [NUMBER], "additionalItems": False}}}, {"a": [1]}, {"a": [1, 2]}),
        ({"properties": {"a": {"type": "string", "nullable": True, "description": None}}}, {"a": None}, {"a": 1}),
        ({"properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}}, {"a": "é"}, {"a": 1}),
        ({"properties": {"a": {"type": "string", "pattern": "^[[:alpha:]]+$"}}}, {"a": "abc"}, {"a": 1}),
        ({"properties": {"a": {"type": "file", "enum": []}}, "required": ["a", "a"]}, {"a": "x"}, {}),
        ({"properties": {"a": NUMBER, "b": {"$ref": "#/properties/a"}}}, {"b": 1}, {"b": "x"}),
        (
            {"$ref": "#/definitions/A", "definitions": {"A": {"properties": {"$a": {"type": "int"}}}}},
            {"$a": 1},
            {"a": ""},
        ),
        ({"properties": {"$or": {"type": "array", "items": {"$ref": "#"}}}}, {"$or": [{"$or": []}]}, {"or": [1]}),
        ({"oneOf": [{"properties": {k: NUMBER}, "required": [k]} for k in "ab"]}, {"b": 1}, {"a": 1, "b": 1}),
        ({"allOf": [{"properties": {k: NUMBER}, "required": [k]} for k in "ab"]}, {"a": 1, "b": 1}, {"a": 1}),
    ],
)
def test_a_schema_of_any_dialect_is_sent_in_the_apis_and_still_checks(schema, good, bad):
    draft = {"$schema": "http://json-schema.org/draft-04/schema#"}
    tool = lobes.tool(lambda args: args, definition={"name": "odd", "input_schema": draft | schema})
    sent = tool.definition["input_schema"]
    Draft202012Validator.check_schema(sent)
    assert sent["type"] == "object" and not sent.keys() & {"$schema", "$ref", "anyOf", "oneOf", "allOf"}
    assert {name.strip("$") for name in good} <= sent["properties"].keys()
    assert tool.parse(good) == good
    with pytest.raises(lobes.ToolError):
        tool.parse(bad)


KEYWORDS = [
    *("type", "enum", "const", "required", "properties", "patternProperties", "additionalProperties", "items"),
    *("additionalItems", "prefixItems", "anyOf", "allOf", "not", "minimum", "exclusiveMinimum", "multipleOf"),
    *("minLength", "pattern", "format", "description", "examples", "uniqueItems", "nullable", "$id", "$ref", "a"),
]
LEAVES = st.sampled_from([None, True, False, 0, -1, 1.5, "", "string", "int", "(", "#"])
JUNK = st.recursive(
    LEAVES, lambda it: st.lists(it, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), it, max_size=4)
)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(KEYWORDS), JUNK, max_size=4), st.booleans())
def test_any_schema_is_refused_or_can_be_sent_and_checked_against(junk, nested):
    with suppress(lobes.ConfigError):
        schema = {"properties": {"a": junk}} if nested else junk
        tool = lobes.tool(lambda args: args, definition={"name": "odd", "input_schema": schema})
        Draft202012Validator.check_schema(tool.definition["input_schema"])
        try:
            assert tool.parse({"a": 1}) == {"a": 1}
        except lobes.ToolError as error:
            assert "arguments are invalid" in str(error)


async def test_no_part_of_a_result_is_lost_or_repeated(listing):
    picture = {"type": "image", "data": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    cases = [
        ({"content": [text("1 desk")], "structuredContent": {"desks": ["Ash"]}}, '1 desk\n{"desks":["Ash"]}'),
        ({"content": [text('{"n": 1}')], "structuredContent": {"n": 1}}, '{"n": 1}'),
        ({"content": [text("a"), text("b")], "structuredContent": {"result": ["a", "b"]}}, "a\nb"),
        ({"content": [], "structuredContent": {"rows": []}}, '{"rows":[]}'),
        ({"content": [picture], "structuredContent": {"content": [picture]}}, ""),
        ({"structuredContent": [1, 2]}, "[1,2]"),
        ({"content": "bare"}, "bare"),
        ({"toolResult": {"old": 1}}, '{"old":1}'),
        ({"content": [None, "a", {"text": {"b": 1}}, {"type": "map", "at": 2}]}, 'a\n{"b":1}\n{"type":"map","at":2}'),
        ({"content": [text("a") | {"annotations": {"priority": 9}}, {"type": "image"}]}, 'a\n{"type":"image"}'),
        ({"content": [blob("größe".encode("utf-16"), "text/csv")]}, "größe"),
        ({"content": [text("2"), *[blob(b"<svg/>", "image/svg+xml")] * 2]}, "2" + "\n[not a uri]\n<svg/>" * 2),
        ({"content": [], "toolResult": "old"}, "old"),
        ({"rows": [1], "isError": False}, '{"rows":[1]}'),
        ({"content": [{"type": "image", "data": "<svg a='b'/>", "mimeType": "image/svg+xml"}]}, "<svg a='b'/>"),
        ({"content": [{"type": "json", "data": "plain words"}]}, "plain words"),
        ({"content": [{"type": "resource", "resource": {"text": "", "blob": "b2s="}}]}, "ok"),
    ]
    async with Toolbox([listing(listed("echo"))]).open() as box:
        for result, expected in cases:
            assert await said(box.get("echo"), result=result) == expected
        refused = await run(box.get("echo"), error={"code": 1, "message": "No.", "data": {"retry": "later"}})
        assert text_of(refused.content) == 'No.\n{"retry":"later"}'


@settings(max_examples=200)
@given(st.text(st.sampled_from("\ud83c\udf55\\ud83cé\n"), max_size=12), st.integers(1, 13))
def test_half_an_emoji_is_mended_however_the_bytes_arrive(value, size):
    line = json.dumps([value]).encode() + b"\n"
    decoder = codecs.getincrementaldecoder(ENCODING)("replace")
    mended = "".join(decoder.decode(line[at : at + size]) for at in range(0, len(line), size))
    assert mended.endswith("\n") and json.loads(mended) == [clean(value)]


def test_only_and_deferred_choose_what_the_model_sees(listing, claude):
    tools = [listed("find"), listed("erase"), {"name": "broken", "inputSchema": 1}]
    claude.call("find", a=1)
    claude.call("erase")
    claude.reply("Done.")
    result = lobes.Agent(tools=[listing(*tools, only=["find"], allow=["find"], deferred=True)]).run_sync("Go")
    sent = [(it["name"], it.get("defer_loading")) for it in claude.requests[0]["tools"]]
    assert sent == [("find", True), ("tool_search_tool_regex", None)]
    assert [it.prompt for it in claude.requests[1:]] == ['{"a": 1}', "There is no tool named 'erase'."]
    assert not result.notices
    with pytest.raises(lobes.ConfigError, match="no tool fnid for only=; it has find, erase, broken"):
        lobes.Agent(tools=[listing(*tools, only=["fnid"])]).run_sync("Go")
