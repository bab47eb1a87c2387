"""Between a log and Claude Code's idea of a session."""

import hashlib
import socket
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

from .._util.jsonio import Json, decode, encode
from ..core.blocks import text_block
from ..core.episode import Episode
from ..core.log import Entry
from ..core.models import Model
from ..wire import Transcript

_ANY_MODEL = Model("")  # Nothing is assumed of it, so it gets only user and assistant messages.


def split(log: Sequence[Entry]) -> tuple[list[Json], list[Json]]:
    """The messages to inject, and the content to prompt with.

    Thinking is left out: it is bound to a prefix, and Claude Code words its prefix anew on each start.
    """
    transcript = Transcript(_ANY_MODEL, known_endpoint=False)
    transcript.follow([*log, Entry("mode", name="no_thinking")])
    past = [decode(message) for message in transcript.closed]
    said = [block for message in transcript.tail() for block in decode(message)["content"]]
    if results := [block for block in said if block["type"] == "tool_result"]:
        past.append({"role": "user", "content": results})
    return past, said[len(results) :] or [text_block("Carry on from here, and answer my last message.")]


def session_file(messages: list[Json], session_id: str) -> bytes:
    """In a format that the SDK calls internal: see the bound on its version, and the contract test."""
    shared = {"sessionId": session_id, "timestamp": datetime.now(UTC).isoformat()}
    ids = [None, *(str(uuid.uuid4()) for _ in messages)]
    return b"".join(
        encode({"type": message["role"], "uuid": own, "parentUuid": parent, **shared, "message": message}) + b"\n"
        for message, parent, own in zip(messages, ids, ids[1:], strict=False)
    )


def series_of(log: Sequence[Entry], session_id: str) -> tuple[Episode, ...]:
    """The conversation as it stood at the end of each context window."""
    machine = hashlib.sha256(socket.gethostname().encode(errors="replace")).hexdigest()[:12]
    ends = [index for index, entry in enumerate(log) if entry.kind == "compaction"]
    whole = Episode(tuple(log), f"anthropic/claude-agent-sdk/{machine}/{session_id}")
    return *(Episode(whole.log[:end], whole.exid) for end in ends), whole
