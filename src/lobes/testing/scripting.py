"""The words of a script that need more of lobes than the server may know."""

import json
import re
from contextlib import suppress
from typing import Any

from ..tools import wire_name
from .server.compose import output_tool
from .server.fit import resolve, types_of
from .server.script import Json, Request, ToolUse

SIMULATED = "This is a simulated reply: no model was called."
REVIEWERS_TOOL = "respond"
SCHEMA_IN_PROMPT = "It must match this JSON Schema:\n{"
FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "simulated@example.com",
    "hostname": "simulated.example.com",
    "uri": "https://example.com/simulated",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
FULL_DEPTH = 6
"""Below this, an example holds only what it must, so that a recursive schema ends."""


class Call(ToolUse):
    """A call of a tool, given as a name, a function or a lobes tool."""

    def __init__(self, tool: object, /, **args: Any) -> None:
        name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
        if not isinstance(name, str):
            raise TypeError(f"a tool is a name, a function or a lobes tool, not {tool!r}")
        super().__init__(wire_name(name), args)


def plausible(request: Request) -> Any:
    """A plainly simulated answer that fits the request's schema."""
    if schema := request.schema or (output_tool(request) or {}).get("input_schema"):
        return _example(schema, schema, 0)
    if schema := request.tools.get(REVIEWERS_TOOL, {}).get("input_schema"):
        return Call(REVIEWERS_TOOL, **_example(schema, schema, 0))
    if (at := request.prompt.rfind(SCHEMA_IN_PROMPT)) >= 0:
        schema, _ = json.JSONDecoder().raw_decode(request.prompt, at + len(SCHEMA_IN_PROMPT) - 1)
        return json.dumps(_example(schema, schema, 0))
    return SIMULATED


def _example(schema: Any, root: Json, depth: int) -> Any:
    schema = resolve(schema, root)
    deep = depth > FULL_DEPTH
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _example(min(options, key=lambda option: deep and "$ref" in option), root, depth + 1)
    types = types_of(schema)
    if "object" in types:
        properties = schema.get("properties", {})
        return {name: _example(properties.get(name), root, depth + 1) for name in schema.get("required", ())}
    if "array" in types:
        items = schema.get("prefixItems") or [schema.get("items")] * schema.get("minItems", int(not deep))
        return [_example(item, root, depth + 1) for item in items]
    if types & {"integer", "number"}:
        return schema.get("minimum", min(1, schema.get("maximum", 1)))
    if "boolean" in types:
        return False
    with suppress(re.error):
        if "pattern" in schema and re.search(schema["pattern"], "1"):
            return "1"  # A decimal, or a map's numeric key.
    return None if types == {"null"} else FORMATS.get(schema.get("format", ""), "simulated")
