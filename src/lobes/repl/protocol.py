"""The messages that Claude Code is sent, and what its failures mean."""

from collections.abc import Iterable
from typing import Any

from .._util.jsonio import Json
from .._util.outline import COUNT, check, tagged
from ..core.blocks import as_plain_text, text_block, with_image_titles
from ..core.log import BLOCK, Entry
from ..errors import APIError, ConfigError, LobesError
from ..tools import Toolbox
from ..wire.failures import explain_not_found, failure, scrubbed
from .launch import Launch

_SERVER = "lobes"
_GATE_SECONDS = 2_000_000  # Python tools and approvals run while it waits, so only the call's own deadline applies.
_MAX_RESULT_CHARACTERS = 500_000  # The most that it allows. Results are already cut to less.
_MAX_REASON = 1000


def _content(value: object) -> Any:
    return str if isinstance(value, str) else [_block]


def _block(value: Any) -> Any:
    is_result = isinstance(value, dict) and value.get("type") == "tool_result"
    return {"tool_use_id": str, "content??": _content} if is_result else BLOCK


_MCP: Json = {
    "initialize": {"params": {"protocolVersion": str}},
    "tools/call": {"params": {"_meta": {"claudecode/toolUseId": str}}},
}
_REQUESTS: Json = {
    "mcp_message": {"message": lambda it: tagged("method", _MCP) if isinstance(it, dict) and "method" in it else dict},
    "hook_callback": {"tool_use_id": str, "input": {"tool_name": str, "tool_input": dict}},
}
_NEWS: Json = {
    "init": {"tools": [str]},
    "compact_boundary": {"compact_metadata": {"preserved_segment??": {"head_uuid": str}}},
}
_TOTALS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_USAGE = {f"{name}?": COUNT for name in (*_TOTALS, "cacheCreationEphemeral1hInputTokens")}
_MESSAGE = tagged(
    "type",
    {
        "stream_event": {"event": {"type": str, "delta?": {"partial_json?": str}}},
        "assistant": {"uuid?": str},
        "user": {"message": {"content": _content}},
        "control_request": {"request_id": str, "request": tagged("subtype", _REQUESTS)},
        "control_response": {"response": {"response??": dict}},
        "result": {"result??": str, "errors??": [str], "api_error_status??": COUNT, "modelUsage??": dict},
    },
)


def check_received(message: Json) -> None:
    try:
        check(message, tagged("subtype", _NEWS) if message.get("type") == "system" else _MESSAGE, "a message")
        if message["type"] == "result":
            check(list((message.get("modelUsage") or {}).values()), [_USAGE], "its modelUsage")
    except ValueError as error:
        raise APIError(f"Claude Code sent what lobes cannot read: {error}") from None


def initialize(briefs: str, schema: Json | None, toolbox: Toolbox) -> Json:
    """Briefs and schema travel here because a command line holds only 128 KB."""
    gate = {"hookCallbackIds": ["gate"], "onFailure": "block", "timeout": _GATE_SECONDS}
    given = {"appendSystemPrompt": briefs, "jsonSchema": schema, "sdkMcpServers": [_SERVER] * any(toolbox)}
    request = {"subtype": "initialize", "hooks": {"PreToolUse": [gate]}} | {k: v for k, v in given.items() if v}
    return {"type": "control_request", "request_id": "initialize", "request": request}


def prompt(content: list[Json]) -> Json:
    """`client_composed` keeps `@path` and `/command` as text."""
    return {"type": "user", "message": {"role": "user", "content": content}, "client_composed": True}


def response(request: Json, answer: Json) -> Json:
    body = {"subtype": "success", "request_id": request["request_id"], "response": answer}
    return {"type": "control_response", "response": body}


def decision(verdict: str, reason: str = "") -> Json:
    output = {"hookEventName": "PreToolUse", "permissionDecision": verdict, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": output}


def serve_tools(message: Json, toolbox: Toolbox, log: list[Entry]) -> Json:
    """The MCP server behind the caller's tools. A call has run at the gate already, so its result is in the log."""
    result: Json = {}
    params = message.get("params") or {}
    match message.get("method"):
        case "initialize":
            server = {"name": _SERVER, "version": "1"}
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
        case "tools/list":
            result = {"tools": [_listed(tool.definition) for tool in toolbox]}
        case "tools/call":
            call_id = params["_meta"]["claudecode/toolUseId"]
            entry = next((it for it in reversed(log) if it.kind == "result" and it.data["id"] == call_id), None)
            if entry is None:
                raise APIError("Claude Code asked for the result of a call that did not pass its gate")
            result = {"content": [*map(_as_mcp, with_image_titles(entry.content))], "isError": "is_error" in entry.data}
    return {"mcp_response": {"jsonrpc": "2.0", "id": message.get("id"), "result": result}}


def failure_of(result: Json, launch: Launch) -> LobesError | None:
    """A failed run may still have the subtype "success"."""
    if not result.get("is_error") and result.get("subtype") == "success":
        return None
    secrets = launch.account.credential.values()
    reason = result.get("result") or "; ".join(result.get("errors") or ()) or str(result.get("subtype"))
    if status := result.get("api_error_status"):
        error = failure(status, {}, {"message": reason}, secrets)
        if status == 404:
            explain_not_found(error, launch.claude.model)
        return error
    if "Not logged in" in reason:
        return ConfigError("Claude Code is not signed in: run `claude auth login`, or give it a setup token")
    return APIError(shortened(reason, secrets), retryable=result.get("terminal_reason") == "api_error")


def shortened(reason: str, secrets: Iterable[str]) -> str:
    return " ".join(scrubbed(reason, secrets).split())[-_MAX_REASON:]


def _listed(definition: Json) -> Json:
    return {
        "name": definition["name"],
        "description": definition.get("description", ""),
        "inputSchema": definition["input_schema"],
        "_meta": {"anthropic/maxResultSizeChars": _MAX_RESULT_CHARACTERS},
    }


def _as_mcp(block: Json) -> Json:
    if block["type"] == "text":
        return block
    source = block["source"]
    if block["type"] == "search_result" or source["type"] == "text":
        return text_block(as_plain_text([block]))
    if block["type"] == "image" and source["type"] == "base64":
        return {"type": "image", "data": source["data"], "mimeType": source["media_type"]}
    return text_block(f"{as_plain_text([block])} (Claude Code cannot take a PDF or a link to a file from a tool.)")
