"""The API's rules on the tools that a request declares."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from .script import Json, Request, invalid

MAX_DEFERRED = 10_000
PROPERTY_KEY = re.compile("^[a-zA-Z0-9_.-]{1,64}$")
NAMES = {
    "memory_20250818": "memory",
    "bash_20250124": "bash",
    "text_editor_20250728": "str_replace_based_edit_tool",
    "tool_search_tool_regex_20251119": "tool_search_tool_regex",
    "tool_search_tool_bm25_20251119": "tool_search_tool_bm25",
}
WEB_TOOL = re.compile(r"web_(?:search|fetch)_(\d{8})")
WEB_RUNS_CODE_FROM = "20260209"

Type: TypeAlias = Literal["object", "array", "string", "integer", "number", "boolean", "null"]
KEYWORDS: dict[str, Any] = {
    "type": Type | Annotated[list[Type], Field(min_length=1)],
    "required": list[str],
    "enum examples": list[Any],
    "title description pattern format $ref $schema $comment": str,
    "$id": Annotated[str, Field(pattern="^[^#]*#?$")],
    "uniqueItems deprecated readOnly writeOnly": bool,
    "minimum maximum exclusiveMinimum exclusiveMaximum": float,
    "multipleOf": Annotated[float, Field(gt=0)],
    "minLength maxLength minItems maxItems minProperties maxProperties": Annotated[float, Field(ge=0, multiple_of=1)],
    "items additionalProperties propertyNames contains not if then else": "Keywords | bool",
    "properties patternProperties dependentSchemas $defs definitions": "dict[str, Keywords | bool]",
    "anyOf oneOf allOf prefixItems": "Annotated[list[Keywords | bool], Field(min_length=1)]",
}
"""What draft 2020-12 takes for each keyword. Its own meta-schema would cost a millisecond for each tool."""
Keywords = with_config(ConfigDict(strict=True))(
    TypedDict("Keywords", {name: kind for names, kind in KEYWORDS.items() for name in names.split()}, total=False)  # type: ignore[operator]
)
DIALECT = TypeAdapter[Any](Keywords)


def check_tools(request: Request) -> None:
    if not (request.keys() & {"tools", "tool_choice"} or request.tool_changes):
        return
    tools = request.get("tools", ())
    names = Counter(tool["name"] for tool in tools if "name" in tool)
    if max(names.values(), default=1) > 1:
        raise invalid("tools: Tool names must be unique.")
    deferred = sum(bool(tool.get("defer_loading")) for tool in tools)
    if tools and deferred == len(tools):
        raise invalid("At least one tool must have defer_loading=false. All tools cannot be deferred.")
    if deferred > MAX_DEFERRED:
        raise invalid(f"tools: A maximum of {MAX_DEFERRED} tools may be deferred. Found {deferred}.")
    added = []
    for change in request.tool_changes:
        tool = change["tool"]
        if tool["type"] == "tool_definition":
            added.append(tool["definition"])
            names[tool["definition"].get("name")] = 1
        elif tool["type"] == "tool_reference" and tool.get("name") not in names:
            raise invalid(f"{change['type']}: Tool reference '{tool.get('name')}' not found in available tools")
    for i, tool in enumerate([*tools, *added]):
        _check_tool(tool, f"tools.{i}.{tool.get('type') or 'custom'}")
    choice = request.get("tool_choice", {})
    if choice.get("type") == "tool" and choice.get("name") not in names:
        raise invalid(f"Tool '{choice.get('name')}' not found in provided tools")


def _check_tool(tool: Json, path: str) -> None:
    if tool.get("defer_loading") and tool.get("cache_control"):
        raise invalid(f"{path}: a tool cannot have both defer_loading=true and cache_control set.")
    if tool.get("strict") and _is_called_from_code(tool):
        raise invalid(f"{path}: a tool that code may call cannot be `strict`.")
    if (kind := tool.get("type") or "custom") == "custom":
        _check_input_schema(tool["input_schema"], f"{path}.input_schema")
    elif kind in NAMES:
        if tool.get("name") != NAMES[kind]:
            raise invalid(f"{path}.name: Input should be '{NAMES[kind]}'")
        if extra := tool.keys() & {"input_schema", "description"}:
            raise invalid(f"{path}.{min(extra)}: Extra inputs are not permitted")


def _check_input_schema(schema: Json, path: str) -> None:
    if schema.get("type") != "object":
        raise invalid(f"{path}.type: Input should be 'object'")
    if schema.keys() & {"anyOf", "oneOf", "allOf"}:
        raise invalid(f"{path}: input_schema does not support oneOf, allOf, or anyOf at the top level")
    try:
        DIALECT.validator.validate_python(schema)
    except ValidationError:
        raise invalid(f"{path}: JSON schema is invalid. It must match JSON Schema draft 2020-12") from None
    if not all(map(PROPERTY_KEY.fullmatch, schema.get("properties", ()))):
        raise invalid(f"{path}.properties: Property keys should match pattern '{PROPERTY_KEY.pattern}'")


def _is_called_from_code(tool: Json) -> bool:
    return "code_execution" in str(tool.get("allowed_callers"))


def all_tools(request: Request) -> list[Json]:
    """Those in `tools`, and those defined in mid-conversation."""
    added = (change["tool"]["definition"] for change in request.tool_changes if "definition" in change["tool"])
    return [*request.get("tools", ()), *added]


def runs_code(request: Request) -> bool:
    for tool in all_tools(request):
        kind = tool.get("type") or ""
        web = WEB_TOOL.fullmatch(kind)
        if kind.startswith("code_execution") or (web and web[1] >= WEB_RUNS_CODE_FROM) or _is_called_from_code(tool):
            return True
    return False
