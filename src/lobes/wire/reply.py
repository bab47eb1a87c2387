"""Judging a reply by its stop reason: whole, or an error."""

from typing import Literal, TypeAlias

from .._util.jsonio import Json
from ..core.models import find
from ..errors import APIError, RefusedError, TruncatedError
from .dialects import client_calls

ReplyKind: TypeAlias = Literal["answer", "calls", "paused", "void"]
"""A paused reply is kept and continued. A void one is discarded, and the request made again."""


def judge(message: Json, max_tokens: int) -> ReplyKind:
    reason = message.get("stop_reason")
    ids = [block["id"] for block in client_calls(message)]
    if reason in ("end_turn", "tool_use") and _fills(message, max_tokens):
        reason = "max_tokens"
    match reason:
        case "end_turn" | "stop_sequence":
            return "void" if ids else "answer"
        case "tool_use":
            return "calls" if ids and len(set(ids)) == len(ids) else "void"
        case "pause_turn" | "compaction":
            return "void" if ids else "paused"
        case "schema_enforcement_failed":
            return "void"
        case "max_tokens":
            raise TruncatedError(
                f"the reply was cut at max_tokens={max_tokens}, which thinking shares: raise it", max_tokens=max_tokens
            )
        case "model_context_window_exceeded":
            raise TruncatedError("the reply was cut by the context window: shorten the input or the history")
        case "refusal":
            raise declined(message)
        case None:
            raise APIError("the reply gives no stop reason, so it may be cut, and was not used")
    raise APIError(f"the reply stopped for a reason that lobes does not know ({reason!r}), so it was not used")


def declined(message: Json) -> RefusedError:
    details = message.get("stop_details")
    category = details.get("category") if isinstance(details, dict) else None
    why = f" ({category})" if category else ""
    return RefusedError(f"the model declined to answer{why}: reword, or try another model", category=category)


def why_void(message: Json) -> str:
    """What was wrong with a reply that was judged void."""
    reason = message["stop_reason"]
    if reason == "schema_enforcement_failed":
        return f"the API could not hold it to the schema (stop reason {reason})"
    if reason != "tool_use":
        return f"it holds a tool call that may be cut (stop reason {reason})"
    if client_calls(message):
        return "it holds the same tool call twice, under one id"
    return "it stopped for a tool call, and holds none"


def _fills(message: Json, max_tokens: int) -> bool:
    """Whether another model's reply ran to the cap, which some gateways report as an ordinary end."""
    written = (message.get("usage") or {}).get("output_tokens")
    return written == max_tokens and not find(message.get("model") or "").known
