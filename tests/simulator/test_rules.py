import base64
import struct

import jsonschema
import pytest
from support.raw import assistant, body, closed, output, post, result, send, system, text, tool, use, user

from lobes.testing import Simulator

HAIKU, OLD = "claude-haiku-4-5", "2023-06-01"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
MARK, HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Notes"}}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
WEB = {"type": "web_search_20250305", "name": "web_search"}
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
FOUND = {"type": "search_result", "source": "kb/1", "title": "Notes", "content": [text("Notes")]}
CITED = {"citations": {"enabled": True}}


@pytest.fixture(scope="module")
def api():
    with Simulator() as simulator:
        simulator.reply("Fine.", times=None)
        yield simulator


def media(kind, media_type, data):
    return {
        "type": kind,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()},
    }


def png(side=1, media_type="image/png"):
    return media("image", media_type, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side))


def pdf(content):
    return media("document", "application/pdf", b"%PDF-1.4\n" + content)


def field(schema, **more):
    return body(**output(closed(a=schema) | more))


def change(kind, **tool):
    return system({"type": kind, "tool": tool})


def optional(count):
    return closed(**{f"p{i}": INTEGER for i in range(count)}) | {"required": []}


def taking(**properties):
    return body(tools=[tool(input_schema=closed(**properties))])


def returning(*content, **fields):
    return body("Hi", assistant(use("a")), user(result("a", content=list(content), **fields)))


def after_open(call, *later, **fields):
    return body("Hi", assistant(call, use("a")), user(result("a")), *later, **fields)


def from_code(*answer):
    call = use("a") | {"caller": {"type": CODE["type"], "tool_id": "s"}}
    return body("Hi", assistant(SEARCH | {"name": "code_execution"}, call), user(*answer), tools=[CODE])


OTHER_DIALECTS = [
    INTEGER | {"minimum": 0, "exclusiveMinimum": True},
    {"type": "array", "items": [STRING]},
    STRING | {"required": True},
    STRING | {"description": None},
    STRING | {"maxLength": "3"},
    {"type": "any"},
    {"anyOf": []},
    {"$id": "#/properties/b"},
    "string",
]

REFUSED = [
    ("max_tokens: Field required", {"model": HAIKU, "messages": [user("Hi")]}),
    ("colour: Extra inputs", body(colour="red")),
    ("messages: List should have at least 1", body(messages=[])),
    ("thinking.thinking: Field required", body("Hi", assistant({"type": "thinking", "signature": "s"}), "Hi")),
    ("no low surrogate", body("\ud83d")),
    ("`temperature` is not supported", body(model=HAIKU, temperature=1)),
    ("64001 > 64000", body(model=HAIKU, max_tokens=64001)),
    ("thinking.type.disabled", body(thinking={"type": "disabled"})),
    ("thinking.type.adaptive", body(model=HAIKU, thinking={"type": "adaptive"})),
    ("1024", body(model=HAIKU, thinking={"type": "enabled", "budget_tokens": 1023})),
    ("must be greater than", body(model=HAIKU, thinking={"type": "enabled", "budget_tokens": 4096})),
    ("effort parameter", body(model=HAIKU, output_config={"effort": "low"})),
    (
        "thinking is disabled",
        body(model="claude-opus-5", thinking={"type": "disabled"}, output_config={"effort": "max"}),
    ),
    ("tool_choice", body(tools=[tool()], tool_choice={"type": "any"})),
    ("not found in provided", body(model=HAIKU, tools=[tool()], tool_choice={"type": "tool", "name": "x"})),
    ("tools.0.custom.name", body(tools=[tool("fs.read")])),
    ("names must be unique", body(tools=[tool(), tool()])),
    ("cannot be deferred", body(tools=[tool(defer_loading=True)])),
    ("input_schema.type", body(tools=[tool(input_schema={"type": "array"})])),
    ("at the top level", body(tools=[tool(input_schema=closed() | {"anyOf": [closed()]})])),
    ("must be non-empty", body("")),
    ("non-whitespace", body("Hi", assistant(" ", use("a")), user(result("a")))),
    ("system: text content", body(system=[text("")])),
    ("non-empty content", body("Hi", assistant(), "Hi")),
    ("prefill", body("Hi", assistant("Well"))),
    ("trailing whitespace", body("Hi", assistant("Well "), model=HAIKU)),
    ("Prefilling", body("Hi", assistant("{"), model=HAIKU, **output(closed()))),
    ("immediately after: b", body("Hi", assistant(use("a"), use("b")), user(result("a")))),
    ("immediately after: a", body("Hi", assistant(use("a")), user("First", result("a")))),
    ("unexpected `tool_use_id`", body("Hi", assistant(use("a")), user(result("a"), result("a")))),
    ("ids must be unique", body("Hi", *[assistant(use("a")), user(result("a"))] * 2)),
    ("tool_use.id", body("Hi", assistant(use("a.1")), user(result("a.1")))),
    ("cannot be empty", body("Hi", assistant(use("a")), user(result("a", content="", is_error=True)))),
    ("cannot both", body("Hi", assistant(use("a")), user(result("a", status="failed", is_error=True)))),
    ("wait_20261101", body("Hi", assistant(use("a")), user(result("a", status="running")))),
    ("server_tool_use", body("Hi", assistant(SEARCH, use("a")), user(result("a"), "More"))),
    ("server_tool_use", after_open(SEARCH, system("Note"), tools=[WEB])),
    ("stay declared", after_open(SEARCH)),
    ("mcp_tool_use", after_open(SEARCH | {"type": "mcp_tool_use"}, "More", mcp_servers=[{}])),
    ("container_id is required", from_code(result("a"))),
    ("only text", from_code(result("a", content=[png()]))),
    ("only `tool_result`", from_code(result("a"), "More")),
    ("as a string", body(tools=[CODE], container={"id": "c"})),
    ("code execution tool", body(tools=[WEB], container="c")),
    ("skills.0.skill_id", body(tools=[CODE], container={"skills": [{"type": "custom"}]})),
    ("must be type `text` if `is_error`", returning(text("Broke"), png(), is_error=True)),
    ("all must be", returning(FOUND, text("More"))),
    ("all `search_result` blocks", returning(FOUND, FOUND | CITED)),
    ("all `document` blocks", body(user(DOCUMENT | CITED), assistant(use("a")), user(result("a", content=[DOCUMENT])))),
    ("Citations cannot", body(user(FOUND | CITED), **output(closed()))),
    ("search_result.title", body(user(FOUND | {"title": None}))),
    ("'gone' not found", returning({"type": "tool_reference", "tool_name": "gone"})),
    ("and cache_control", body(tools=[tool(), tool("b", defer_loading=True, cache_control=MARK)])),
    ("Found 10001", body(tools=[tool(), *(tool(f"t{i}", defer_loading=True) for i in range(10_001))])),
    ("cannot be `strict`", body(tools=[CODE, tool(strict=True, allowed_callers=[CODE["type"]])])),
    ("should be 'bash'", body(tools=[{"type": "bash_20250124", "name": "shell"}])),
    ("input_schema: Extra", body(tools=[tool("memory", type="memory_20250818")])),
    *[("Property keys", taking(**{key: STRING})) for key in ("$top", "größe", "a[]", "", "a\n", "a" * 65)],
    *[("draft 2020-12", taking(a=closed(b=schema))) for schema in OTHER_DIALECTS],
    ("must follow", body(system("Note"), "Hi")),
    ("must precede", body("Hi", system("Note"), "Hi")),
    ("not supported on this model", body("Hi", system("Note"), model=HAIKU)),
    ("`document` blocks", body("Hi", assistant(DOCUMENT), "Hi")),
    ("`citations`", body(user(text("Hi", citations=[{"type": "char_location"}])))),
    ("Citations cannot", body(user(DOCUMENT | {"citations": {"enabled": True}}), **output(closed()))),
    ("media_type", body(user(png(media_type="image/bmp")))),
    ("does not match", body(user(png(media_type="image/jpeg")))),
    ("8000 pixels", body(user(png(8001)))),
    ("2000 pixels", body(user(*[png(2001)] * 21))),
    ("too many images", body(user(*[png()] * 101), model=HAIKU)),
    ("100 PDF pages", body(user(pdf(b"/Type /Page " * 101)), model=HAIKU)),
    ("password", body(user(pdf(b"/Encrypt 5 0 R")))),
    ("Found 5", body(user(*[text("Hi", cache_control=MARK)] * 4), cache_control=MARK)),
    ("must not come after", body(user(text("a", cache_control=MARK), text("b", cache_control=HOUR)))),
    ("different ttl", body(user(text("a", cache_control=HOUR)), cache_control=MARK)),
    ("output_format: Extra", body(output_format={"type": "json_schema", "schema": closed()})),
    ("minimum", field(INTEGER | {"minimum": 0})),
    ("maxLength", field(STRING | {"maxLength": 3})),
    ("oneOf", field({"oneOf": [STRING, INTEGER]})),
    ("nullable", field(STRING | {"nullable": True})),
    ("minItems", field({"type": "array", "items": STRING, "minItems": 2})),
    ("additionalProperties", field({"type": "object", "additionalProperties": STRING})),
    ("beside", field(STRING | {"anyOf": [STRING]})),
    ("conflicts", field({"allOf": [STRING, INTEGER]})),
    ("only scalars", field({"enum": [[1]]})),
    ("format", field(STRING | {"format": "path"})),
    ("type is missing", field({})),
    ("schema is invalid", field(3)),
    ("external", field({"$ref": "other.json"})),
    ("Recursive", field({"$ref": "#/$defs/n"}, **{"$defs": {"n": closed(next={"$ref": "#/$defs/n"})}})),
    *[("regex", field(STRING | {"pattern": pattern})) for pattern in (r"(a)\1", "(?=a)", r"\ba", "a{5000}")],
    ("strict tools (21)", body(model=HAIKU, tools=[tool(f"t{i}", strict=True) for i in range(21)])),
    (
        "optional parameters (25)",
        body(model=HAIKU, tools=[tool(input_schema=optional(1), strict=True)], **output(optional(24))),
    ),
    (
        "union types (17)",
        body(model=HAIKU, **output(closed(**{f"p{i}": {"type": ["string", "null"]} for i in range(17)}))),
    ),
]

ACCEPTED = [
    after_open(SEARCH, tools=[WEB]),
    returning(FOUND | CITED, FOUND | CITED),
    body("Hi", assistant("One.", " ", "Two."), "More"),
    body(user({"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}})),
    body(tools=[{"type": "text_editor_20250728", "name": "str_replace_based_edit_tool", "max_characters": 9}]),
    body(tools=[tool(input_examples=[{}], allowed_callers=["direct"], strict=True)]),
    body(tools=[WEB | {"type": "web_search_20260209"}], container={"skills": [{"type": "custom", "skill_id": "s"}]}),
    taking(**{"a.b-c": closed(**{"$top": True}), "type": STRING | {"nullable": True, "maxLength": 3.0}}),
    body("Hi", "Again"),
    body("Hi", assistant("Well"), model=HAIKU),
    body("Hi", assistant(SEARCH)),
    body("Hi", assistant(use("a"), use("b")), user(result("b")), user(result("a"), "More"), system("Note")),
    body(model="us.anthropic.claude-haiku-4-5-20251001-v1:0", thinking={"type": "disabled"}),
    body(user(png(8000), pdf(b"/Type /Pages"))),
    body(tools=[tool(f"t{i}", strict=True) for i in range(21)], **output(optional(25))),
    body(tools=[tool(input_schema=closed(a=INTEGER | {"minimum": 0}))]),
    field(STRING | {"nullable": True}) | {"model": HAIKU},
    field(STRING | {"pattern": r"^[\b(?=]\\b\d{2,4}$"}),
    field(closed(minimum=INTEGER, oneOf={"$ref": "#/$defs/s"}), **{"$defs": {"s": STRING}}),
]


@pytest.mark.parametrize(("complaint", "request_body"), REFUSED, ids=[complaint for complaint, _ in REFUSED])
def test_refused(api, complaint, request_body):
    answer = post(api, request_body)
    assert (answer.status, answer.json.get("error", {}).get("type")) == (400, "invalid_request_error")
    assert complaint in answer.error


@pytest.mark.parametrize("request_body", ACCEPTED)
def test_accepted(api, request_body):
    answer = post(api, request_body)
    assert answer.status == 200, answer.text


@pytest.mark.parametrize(
    ("beta", "request_body"),
    [
        ("thinking-binding-controls-2026-08-01", body(thinking={"type": "adaptive", "block_binding": {}})),
        ("mid-conversation-system-clear-at-2026-08-21", body("Hi", system("Note") | {"clear_at": "next_user_message"})),
        (
            "mid-conversation-output-config-2026-07-01",
            body("Hi", {"role": "system", "output_config": {"effort": "low"}}),
        ),
        (
            "mid-conversation-tool-changes-2026-07-01",
            body("Hi", change("tool_removal", type="tool_reference", name="look"), tools=[tool()]),
        ),
        ("inline-tools-2026-09-15", body("Hi", change("tool_addition", type="tool_definition", definition=tool()))),
        ("compact-2026-09-04", body(compaction={"type": "summarize"})),
    ],
)
def test_a_beta_feature_needs_its_header(api, beta, request_body):
    assert post(api, request_body).error.endswith("Extra inputs are not permitted")
    assert post(api, request_body, betas=[beta]).status == 200
    assert api.requests[-1].betas == [beta]


def test_tool_changes_decide_what_is_on_offer(api):
    added = change("tool_addition", type="tool_definition", definition=tool("new"))
    removed = change("tool_removal", type="tool_reference", name="look")
    assert send(api, "Hi", added, removed, tools=[tool()], betas=["inline-tools-2026-09-15"]).status == 200
    assert list(api.requests[-1].tools) == ["new"]
    assert "'look' not found" in send(api, "Hi", removed, betas=["inline-tools-2026-09-15"]).error


@pytest.mark.parametrize("schema", OTHER_DIALECTS)
def test_the_meta_schema_refuses_the_other_dialects_too(schema):
    with pytest.raises(jsonschema.SchemaError):
        jsonschema.Draft202012Validator.check_schema(schema)


def test_a_file_must_exist_and_an_upload_cannot_be_counted(api):
    assert send(api, user({"type": "document", "source": {"type": "file", "file_id": "f"}})).status == 404
    upload = user({"type": "container_upload", "file_id": api.upload("a.csv", b"a")})
    assert send(api, upload, tools=[CODE]).status == 200
    assert "counting" in post(api, {"model": HAIKU, "messages": [upload]}, path="/v1/messages/count_tokens").error


def test_a_large_image_is_named_by_its_position(api):
    details = post(api, returning(text("Here"), png(8001))).json["error"]["details"]
    assert (details["error_code"], details["paths"]) == (
        "image_dimensions_too_large",
        ["messages.2.content.0.content.1"],
    )


def test_the_batch_queue_counts_all_unfinished_batches(claude):
    def create(rows):
        requests = [{"custom_id": f"r{i}", "params": body()} for i in range(rows)]
        return post(claude, {"requests": requests}, path="/v1/messages/batches").status

    claude.reply("Fine.", times=None)
    claude.batching.queue_limit, claude.batching.delay = 5, 600
    assert [create(3), create(3), create(2)] == [200, 429, 200]
    claude.advance(600)
    assert create(5) == 200


def test_the_version_decides(api):
    assert send(api, model=HAIKU, temperature=0.5, version=OLD).status == 200
    assert "deprecated" in send(api, temperature=0.5, version=OLD).error
    assert send(api, "Hi", assistant(DOCUMENT), "Hi", version=OLD).status == 200
    assert "header is required" in send(api, version=None).error
    assert "not a valid version" in send(api, version="2020-01-01").error


def test_retired_and_unknown_models_are_not_found_unless_allowed(claude):
    names = ["claude-sonnet-4-5", "claude-sonnet-9"]
    claude.reply("Hi", times=2)
    assert [send(claude, model=name).status for name in names] == [404, 404]
    assert [request.error for request in claude.rejected] == [f"model: {name}" for name in names]
    claude.retired_models = claude.unknown_models = True
    assert [send(claude, model=name).status for name in names] == [200, 200]
    assert "does not support output format" in send(claude, model="claude-sonnet-4-0", **output(closed())).error


def test_the_window_counts_input_alone(claude):
    claude.context_window = 100
    claude.reply("Hi")
    assert send(claude, "x" * 404).error == "prompt is too long: 101 tokens > 100 maximum"
    assert send(claude, "x" * 400).status == 200


def test_a_large_body_is_read_and_one_over_the_limit_is_refused(claude):
    image = media("image", "image/jpeg", b"\xff\xd8\xff" + bytes(8 * 2**20))
    assert "exceeds 10 MB" in send(claude, user(image)).error
    assert post(claude, bytes(128 * 2**20 + 1)).json["error"]["type"] == "request_too_large"


@pytest.mark.parametrize("junk", [None, 3, "x", [], [3], {}, {"type": 3}, [{"type": "tool_result"}]])
def test_junk_in_any_field_is_never_a_server_error(api, junk):
    fields = ["model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "cache_control"]
    bodies = [body(**{name: junk}) for name in fields]
    bodies += [
        body({"role": "user", "content": junk}),
        body(user(text("Hi", cache_control={"type": "ephemeral", "ttl": junk}))),
    ]
    bodies += [
        body(user(DOCUMENT | {name: junk}), **output(closed())) for name in ("source", "citations", "cache_control")
    ]
    bodies += [field({name: junk}) for name in ("type", "$ref", "anyOf", "allOf", "enum")]
    assert {post(api, each).status for each in bodies} <= {200, 400, 404}
