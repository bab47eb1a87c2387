"""The places in a prompt where a cache mark can go, each named by a hash of all that comes before it."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..transcript import Transcript

MAX_DOCUMENTS = 8
"""The most attachments of one message whose ends are considered."""
BYTES_PER_TOKEN = 4
LEAST_MEDIA_BYTES = 6_000
"""What an image or a PDF counts for, also if the request only refers to it."""
SETUP = ("tools", "system")


class Prefix(NamedTuple):
    kind: str
    """One of `SETUP`, "fork", "document" or "history"."""
    key: str
    size: int
    """In bytes, from the start of the prompt."""
    block: int = 0


def prefixes_of(transcript: Transcript, shared: str, own: str, hidden: int, common: int | None) -> Iterator[Prefix]:
    """In the order of the prompt. `shared` salts the keys of the setup, and `own` those of the messages.

    A schema adds `hidden` bytes to each. Other requests are known to begin with the same `common` blocks.
    """
    preamble = transcript.preamble
    if preamble.markable >= 0:
        yield Prefix("tools", key_of(shared, preamble.tools_digest), hidden + preamble.tools_size)
    if preamble.system:
        yield Prefix("system", key_of(shared, transcript.setup_digest), hidden + preamble.size)
    size, extra, attachments = hidden + preamble.size + transcript.closed_size, 0, transcript.attachments
    if attachments:
        considered = _considered(attachments, common)
        for index, (block, digest) in enumerate(zip(attachments, transcript.attachment_digests(), strict=True)):
            extra += 0 if b'"type":"text"' in block[:200] else max(0, LEAST_MEDIA_BYTES - len(block))
            size += len(block)
            if index in considered:
                yield Prefix("document", key_of(own, digest), size + extra, index)
    yield history_of(transcript, own, hidden + extra)


def history_of(transcript: Transcript, own: str, unseen: int) -> Prefix:
    """The whole prompt, which holds `unseen` bytes more than the transcript does."""
    size = max(unseen + transcript.size, transcript.counted * BYTES_PER_TOKEN)
    return Prefix("history", key_of(own, transcript.current), size)


def fork_key(history: str) -> str:
    """Names a history as the start of several others, apart from its own record as a whole prompt."""
    return f"{history}+"


def key_of(salt: str, digest: str) -> str:
    return hashlib.sha256((salt + digest).encode()).hexdigest()[:16]


def _considered(attachments: Sequence[bytes], common: int | None) -> set[int]:
    """The last, the last that is shared, and the largest of the others. Unless told, only the last is its own."""
    ends = len(attachments) - 1, (common or len(attachments) - 1) - 1
    ranked = sorted(range(len(attachments)), key=lambda at: (at in ends, len(attachments[at])))
    return set(ranked[-MAX_DOCUMENTS:])
