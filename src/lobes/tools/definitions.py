"""Checks on tool definitions that are given as dicts: who runs each type, and what the API would refuse."""

import re

from .._util.jsonio import Json, decode, encode
from ..errors import ConfigError

TOOL_SEARCH: Json = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}

_CLIENT_RUN = re.compile(r"(memory|bash|text_editor|computer|wait)_\d{8}")
_SERVER_RUN = re.compile(r"(web_search|web_fetch|code_execution|advisor|tool_search_tool_\w+)_\d{8}|mcp_toolset")
_TOOLSET = re.compile(r"\w+_toolset_\d{8}")


def built_in_type(definition: Json) -> str | None:
    """The type of a tool that Anthropic has defined, or `None` for one with a schema of its own."""
    kind = definition.get("type")
    if not isinstance(kind, str | None):
        raise ConfigError(f"a tool's type is text, not {type(kind).__name__}")
    if kind and _TOOLSET.fullmatch(kind):
        raise ConfigError(f"lobes cannot serve the toolset {kind}: give its actions as functions or an MCP server")
    return None if kind == "custom" else kind


def server_tool(definition: Json) -> Json:
    """A bare dict from a list of tools, which Anthropic must be able to run."""
    kind = built_in_type(definition)
    if not kind or _CLIENT_RUN.fullmatch(kind):
        brief = encode({key: definition[key] for key in ("type", "name") if key in definition}).decode()
        what = f"Anthropic does not run {kind}" if kind else 'a dict in tools is a server tool and needs its "type"'
        raise ConfigError(
            f"{what}. To serve it yourself, write lobes.tool(function, definition={brief if kind else '{...}'}), "
            "where the function takes the arguments as one dict"
        )
    return _as_json(definition)


def client_tool(definition: object) -> Json:
    """The `definition=` of a function."""
    if not isinstance(definition, dict):
        raise ConfigError(f"definition is a dict, not {type(definition).__name__}")
    given = _as_json(definition)
    kind = built_in_type(given)
    if kind in ("object", "function") or given.keys() & {"parameters", "inputSchema", "properties"}:
        raise ConfigError('a definition with a schema has the form {"name": ..., "input_schema": {...}}')
    if kind:
        if _SERVER_RUN.fullmatch(kind):
            raise ConfigError(f"Anthropic runs {kind} itself: put the dict in tools, without a function")
        if "name" not in given:
            raise ConfigError(f'the definition of {kind} needs the "name" that Anthropic gives that tool')
    callers, examples = given.get("allowed_callers", []), given.get("input_examples", [])
    if not isinstance(callers, list):
        raise ConfigError("allowed_callers is a list")
    if not (isinstance(examples, list) and all(isinstance(example, dict) for example in examples)):
        raise ConfigError("input_examples is a list of dicts")
    if given.get("strict") and any(caller != "direct" for caller in callers):
        raise ConfigError("a strict tool cannot be called from code: drop strict or allowed_callers")
    return given


def _as_json(definition: Json) -> Json:
    try:
        copy: Json = decode(encode(definition))
    except ValueError as error:
        raise ConfigError(f"a tool's definition must be JSON: {error}") from None
    return copy
