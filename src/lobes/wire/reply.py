"""Judging a reply by its stop reason: whole, or an error."""

from typing import Literal, TypeAlias

from .._util.jsonio import Json
from ..core.log import served
from ..errors import APIError, RefusedError, TruncatedError

ReplyKind: TypeAlias = Literal["answer", "calls", "paused", "void"]
"""A paused reply is kept and continued. A void one is discarded, and the request made again."""


def judge(message: Json, max_tokens: int) -> ReplyKind:
    reason = message.get("stop_reason")
    ids = [block["id"] for block in served(message["content"]) if block["type"] == "tool_use"]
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
            details = message.get("stop_details")
            category = details.get("category") if isinstance(details, dict) else None
            why = f" ({category})" if category else ""
            raise RefusedError(f"the model declined to answer{why}: reword, or try another model", category=category)
    raise APIError(f"the reply stopped for a reason that lobes does not know ({reason!r}), so it was not used")
