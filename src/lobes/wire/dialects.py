"""Replies as gateways and other servers word them, brought to the API's own form."""

import contextlib
import os

from .._util.jsonio import Json, decode
from ..core.log import served
from ..core.models import find

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}
USABLE_STOPS = ("end_turn", "stop_sequence", "tool_use", "pause_turn")
INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def stop_reason(message: Json) -> object:
    reason = message.get("stop_reason")
    return _STOP_REASONS.get(reason, reason) if isinstance(reason, str) else reason


def normalise(message: Json) -> None:
    """Mend a message in place. Raises `ValueError` for a call whose arguments may be cut."""
    if "stop_reason" in message:
        message["stop_reason"] = stop_reason(message)
    calls: dict[str, Json] = {}
    for block in message["content"]:
        if block["type"] == "text" and block.get("text", "") is None:
            block["text"] = ""
        elif block["type"] == "tool_use":
            _mend_arguments(block, message.get("stop_reason") in USABLE_STOPS)
            if isinstance(block.get("id"), int):
                block["id"] = str(block["id"])
            # An exact repeat keeps its id and is refused later: it may be one call sent twice.
            if not block.get("id") or calls.get(block["id"], block) != block:
                block["id"] = f"call_{os.urandom(12).hex()}"
            calls[block["id"]] = block
    if calls and message.get("stop_reason") == "end_turn" and client_calls(message):
        message["stop_reason"] = "tool_use"
    usage = message.get("usage")
    if isinstance(usage, dict) and not any(map(usage.get, INPUT_COUNTS)) and _has_no_count(usage, message):
        usage.pop("input_tokens", None)
    elif isinstance(usage, dict) and usage.get("output_tokens") == 0 and _has_written(message):
        del usage["output_tokens"]


def client_calls(message: Json) -> list[Json]:
    return [block for block in served(message["content"]) if block["type"] == "tool_use"]


def _has_no_count(usage: Json, message: Json) -> bool:
    """Whether an input of 0 tokens is a gateway's way of saying that it does not know."""
    # When running code makes its next call, no model has read anything.
    if usage.get("iterations") or usage.get("server_tool_use"):
        return False
    return not usage.get("output_tokens") or not find(str(message.get("model"))).known


def _has_written(message: Json) -> bool:
    """Whether a gateway's model must have spent tokens on it."""
    has_content = any(block.get("text") or block["type"] == "tool_use" for block in message["content"])
    return has_content and not find(str(message.get("model"))).known


def _mend_arguments(call: Json, must_be_whole: bool) -> None:
    arguments = call.get("input", False)
    if arguments is None or arguments == "":
        call["input"] = {}
    elif isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = decode(arguments)
        if not isinstance(arguments, dict) and must_be_whole:
            raise ValueError("the arguments of a tool call are not a whole JSON object")
        call["input"] = arguments if isinstance(arguments, dict) else {}
