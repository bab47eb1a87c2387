"""Refused requests that another way of asking can cure."""

import re

from ..errors import APIError
from ..log import Entry
from ..wire import Attempt, Claude
from ..wire.failures import is_mismatch
from ..wire.request import can_drop_blocks

_SCHEMA = re.compile(r"too complex for compilation|grammar is too large|output_config|json_schema|structured output")
_FEATURE = re.compile(r"beta|block_binding|tool_addition|tool_removal|tool_definition|compaction|role\W+system|\.role")

NOTICES = {
    "drop_block": "the API found replayed thinking bound to another conversation: from here on it drops such thinking",
    "no_thinking": "the API refused replayed thinking, so the thinking so far is left out",
    "plain": "the endpoint refused a beta or a system message, so this conversation goes on without them",
}


def refuses_schema(error: APIError, attempt: Attempt) -> bool:
    text = str(error)
    return bool(error.status == 400 and attempt.ask.schema and _SCHEMA.search(text) and "effort" not in text)


def next_mode(error: APIError, attempt: Attempt, claude: Claude, tried: set[str]) -> Entry | None:
    """A `mode` entry that may cure the error. It goes in the log, so the conversation remembers it."""
    transcript, modes = attempt.transcript, []
    if is_mismatch(error):
        if claude.on_mismatch == "error":
            return None
        unbound = "different conversation" in str(error) and claude.on_mismatch == "recover"
        if unbound and "drop_block" not in transcript.modes and can_drop_blocks(claude, transcript):
            modes.append("drop_block")
        modes.append("no_thinking")
    elif error.status == 400 and "plain" not in transcript.modes and _FEATURE.search(str(error)):
        unasked = transcript.appends or set(attempt.request.betas) - set(claude.betas)
        modes += ["plain"] if unasked else []
    mode = next((mode for mode in modes if mode not in tried), None)
    return Entry("mode", name=mode) if mode else None
