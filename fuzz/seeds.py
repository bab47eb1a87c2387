"""Sound inputs, which between them use each field that a parser reads."""

import datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from .mutate import unparsed


def lines(*values):
    return unparsed(values)


def text(words):
    return {"type": "text", "text": words}


COUNTS = {"input_tokens": 9, "output_tokens": 5}
USAGE = COUNTS | {
    "cache_read_input_tokens": 1,
    "cache_creation_input_tokens": 2,
    "cache_creation": {"ephemeral_5m_input_tokens": 1, "ephemeral_1h_input_tokens": 1},
    "server_tool_use": {"web_search_requests": 1},
}
STEPS = COUNTS | {"iterations": [COUNTS | {"type": "message", "model": "claude-sonnet-5-6"}]}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
CALL = {"type": "tool_use", "id": "t1", "name": "look", "input": {"item": "tea"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}}
SEARCH = [
    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
]
ANSWER = {
    "id": "m1",
    "model": "claude-sonnet-5-6",
    "content": [text("Yes")],
    "stop_reason": "end_turn",
    "usage": COUNTS,
}
CALLING = ANSWER | {"content": [THINKING, CALL], "stop_reason": "tool_use", "usage": USAGE}

REPLIES = [
    lines(CALLING),
    lines(ANSWER | {"content": SEARCH, "usage": STEPS, "input_transformations": [{"type": "thinking_dropped"}]}),
    lines(ANSWER | {"stop_reason": "refusal", "stop_details": {"category": "cyber"}}),
]


def events(stop_reason, *blocks):
    yield {"type": "message_start", "message": ANSWER | {"content": [], "stop_reason": None}}
    for index, (block, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}


SAYING = text(""), {"type": "text_delta", "text": "Yes"}
ASKING = CALL | {"input": {}}, {"type": "input_json_delta", "partial_json": '{"item": "tea"}'}
STREAM = lines(
    *events(
        "tool_use",
        ({"type": "fallback", "to": {"model": "claude-opus-5-5"}},),
        (THINKING, {"type": "thinking_delta", "thinking": "So"}, {"type": "signature_delta", "signature": "c2ln"}),
        (*SAYING, {"type": "citations_delta", "citation": {}}),
        ASKING,
    )
)

FAILURES = [
    lines({"error": {"type": "rate_limit_error", "message": "No", "details": {"error_code": "x"}}, "request_id": "r"}),
    lines({"error": {"type": "invalid_request_error", "message": "prompt is too long"}}),
    b"Wed, 21 Oct 2026 07:28:00 GMT\n<html>Bad gateway</html>",
]

LOG = [
    {"kind": "setup", "system": "Be brief.", "tools": [{"name": "old", "input_schema": {}}]},
    {"kind": "user", "content": [text("Hello")]},
    {"kind": "rejected"},
    {"kind": "compaction", "keep": 1, "block": {"type": "compaction", "content": "So far"}},
    {"kind": "mode", "name": "drop_block"},
    {"kind": "user", "content": [text("Tea?")], "key": "k"},
    {"kind": "call", "id": "c1", "name": "recall", "input": {}},
    {"kind": "result", "id": "c1", "content": [text("{}")], "facts": [1]},
    {"kind": "setup", "system": "Be kind.", "tools": [], "appended": [text("Be kind.")], "facts": [2]},
    {"kind": "reply", "message": CALLING | {"content": [*SEARCH, CALL], "usage": STEPS}, "prefix": "0"},
    {"kind": "waiting", "id": "t1", "name": "look", "args": {}, "digest": "0"},
    {"kind": "decision", "id": "t1", "approved": True, "by": "dana"},
    {"kind": "started", "id": "t1"},
    {"kind": "note", "content": [PDF]},
]
EPISODE = lines({"format": 1, "exid": "e", "log": LOG})
MESSAGES = lines(
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [PDF, text("Tea?")]},
    {"role": "assistant", "content": [THINKING, *SEARCH, CALL]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": [text("Some")]}]},
)

SCHEMAS = [
    lines(
        {
            "type": "object",
            "description": "A tree",
            "properties": {
                "a": {"enum": ["x", 1]},
                "b": {"type": ["string", "null"], "pattern": "^a+$", "format": "date"},
                "c": {"type": "array", "items": {"$ref": "#/$defs/c"}, "minItems": 1},
            },
            "required": ["a"],
            "$defs": {"c": {"anyOf": [{"$ref": "#"}, {"type": "number", "multipleOf": 0.5}]}},
        },
        {"a": "X", "b": None, "c": [1.5, {"a": 1}]},
    ),
    lines(
        {"oneOf": [{"prefixItems": [{"const": 1}], "type": "array"}, {"additionalProperties": {"type": "integer"}}]},
        {"value": [{"key": "a", "value": 1}]},
    ),
    lines(
        {
            "$schema": "http://json-schema.org/draft-04/schema#",
            "id": "urn:a",
            "type": "array",
            "items": [{"minimum": 0, "exclusiveMinimum": True}, {"patternProperties": {"^a": {"$ref": "#"}}}],
        },
        [1, {"a": []}],
    ),
]


class Order(BaseModel):
    status: Literal["open", "shut"]
    total: Decimal
    day: datetime.date | None
    stock: dict[str, int]
    pair: tuple[int, str]


ORDER = {"status": "Open", "total": 1.10, "day": "2026-01-02", "stock": {"tea": 1}, "pair": [1, "a"]}
ANSWERS = [
    lines(ORDER),
    lines(ORDER | {"stock": [{"key": "tea", "value": 1}], "pair": {"0": 1, "1": "a"}}),
    b"Here [1]:\n```json\n" + lines(ORDER) + b"```\n",
]

AGENT = b"""---
name: clerk
model: claude/sonnet
effort: high
system: !!str "Be brief."
memory: true
budget: 2.5
max_turns: 0x10
tools: &tools
  - shop:look
  - {type: web_search_20250305, name: web_search, max_uses: !!int 3}
mcp:
  files: {command: serve, args: ["-v"], env: {A: "${PATH}"}, cwd: here, timeout: 5}
  wiki: {url: "http://127.0.0.1:9/mcp", headers: {A: b}}
---
You run the shop.
"""

PANEL = b"""name = "p"
positions = ["yes", "no"]
auto = ["yes"]
timeout = 1.5
[[reviewers]]
id = "risk"
model = "claude/haiku"
capabilities = ["a"]
max_tokens = 100
default_confidence = 0.5
[strategy]
"""
PANELS = [PANEL + b'kind = "quorum"\nn = 1\n', PANEL + b"max_error = 0.1\nseed = 1\n", PANEL + b'kind = "weighted"\n']

CSV = [
    b'id,item,voter,position,confidence,positions\n1,a,x,yes,50%,"[""a"",""b""]"\n2,b,y,no,1,"a, b"\n',
    b'\xef\xbb\xbfTitle\r\n\r\n ID; Text;\r\n1; "a\r\nb";\r\n',
    b'id\tdue\tdue\n\tEUR\n"a" b\t1,5\t2\nc\t(2)\nTotal\t-0,5\t2\n\nPage 1 of 1\n',
]
JSON_ARRAY = lines({"rows": [{"id": 1, "text": ["a"]}, {"id": "2"}]})
SHEET = (
    b'<worksheet xmlns="x"><sheetData><row r="1"><c r="A1" t="inlineStr"><is><r><t>id</t></r></is></c></row>'
    b'<row><c><v>1.5</v></c><c r="C2" t="b"><v>1</v></c><c t="e"><v>#N/A</v></c><c><f>A1</f></c></row>'
    b'<row r="4"><c r="B4" t="str"><v>_x000D_</v></c></row></sheetData><mergeCell ref="A2:A4"/></worksheet>'
)
NUMBER_FORMATS = [b'"INV-"0000', b"[<=99]##-#;(#) #", b"#,##0.00 [$EUR-407];-0%", b"[h]:mm", b"d/m/y h:mm"]
JSON_LINES = lines(
    {"id": 1, "item": "a", "voter": "x", "position": "yes", "confidence": 0.5, "positions": ["a", "b"]},
    {"id": "2", "item": "b", "voter": "x", "position": "no", "category": "c"},
)


def control(**request):
    return {"type": "control_request", "request_id": "r", "request": request}


def mcp(method, **params):
    return control(subtype="mcp_message", message={"id": 1, "method": method, "params": params})


TOTALS = {"inputTokens": 99, "outputTokens": 99, "cacheCreationEphemeral1hInputTokens": 0}
CLAUDE_CODE = lines(
    mcp("initialize", protocolVersion="1"),
    {"type": "control_response", "response": {"response": {"hook_on_failure_supported": True}}},
    {"type": "system", "subtype": "init", "tools": ["look"]},
    *({"type": "stream_event", "event": event} for event in events("tool_use", ASKING)),
    {"type": "assistant", "uuid": "u1"},
    control(subtype="hook_callback", tool_use_id="t1", input={"tool_name": "look", "tool_input": {}}),
    mcp("tools/call", _meta={"claudecode/toolUseId": "t1"}),
    {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t1", "content": [text("a")]}]}},
    {"type": "system", "subtype": "status", "status": "compacting"},
    {"type": "system", "subtype": "compact_boundary", "compact_metadata": {"preserved_segment": {"head_uuid": "u1"}}},
    {"type": "user", "message": {"content": "So far"}},
    *({"type": "stream_event", "event": event} for event in events("end_turn", SAYING)),
    {"type": "result", "subtype": "success", "result": "Yes", "errors": ["e"], "modelUsage": {"m": TOTALS}},
)
