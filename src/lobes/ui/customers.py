"""What a customer may see. Each function names the fields that it keeps, so that a new field stays hidden."""

from .._util.jsonio import Json
from ..agent.caps import SPENT

_FAILED = "the answer could not be given: try again"
_ERRORS = {
    "approval_required": "the last message still waits for a decision or a result",
    "cancelled": "the answer was stopped",
    "overloaded": "too much is under way: try again shortly",
    "rejected": "the message was not accepted",
    "limit": "a limit has been reached",
}
_OWN_FAULTS = (
    "conflict",
    "forbidden",
    "invalid_request",
    "method_not_allowed",
    "not_found",
    "session_busy",
    "timeout",
    "too_large",
    "unauthorized",
)
"""The messages of these errors are about the customer's own request."""


def error_message(type: str, message: str) -> str:
    return message if type in _OWN_FAULTS or message == SPENT else _ERRORS.get(type, _FAILED)


def event(it: Json) -> Json | None:
    """A child's work is the inside of a tool, and so is not shown."""
    match None if it.get("source") else it["type"]:
        case "start" | "text" | "thinking" | "partial" | "item" | "progress" | "citation":
            return it
        case "reset":
            return it | {"reason": "the reply was begun again"}
        case "tool_call":
            return call(it)
        case "tool_result":
            return _only(it, "type", "id", "name", "is_error")
        case "waiting":
            return {"type": "waiting", "calls": [*map(call, it["calls"])]}
        case "result":
            return {"type": "result", **reply(it)}
        case "error":
            return it | {"error": it["error"] | {"message": error_message(**it["error"])}}
    return None


def call(it: Json) -> Json:
    """Only a call that the customer may answer has its arguments."""
    return _only(it, "type", "id", "name", "server", "external", *["args"] * bool(it.get("external")))


def reply(it: Json) -> Json:
    kept = _only(it, "status", "session", "turn", "output", "citations", "files")
    return kept | {"pending": [*map(call, it["pending"])]}


def session(it: Json) -> Json:
    kept = _only(it, "agent", "scope", "id", "status", "title", "turns", "created", "updated")
    history = {"history": [*map(_turn, it["history"])]} if "history" in it else {}
    return kept | {"pending": [*map(call, it["pending"])]} | history


def _turn(it: Json) -> Json:
    kept = _only(it, "number", "at", "prompt", "attachments", "status", "answer", "output", "citations", "files")
    return kept | {"steps": [_only(step, "type", "text", "id", "name", "status") for step in it["steps"]]}


def _only(it: Json, *names: str) -> Json:
    return {name: it[name] for name in names if name in it}
