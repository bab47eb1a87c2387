"""One entry or message as it is sent, whatever comes before it."""

from collections.abc import Sequence
from typing import NamedTuple

from .._util.jsonio import Json, encode
from ..core.blocks import THINKING, text_block
from ..core.log import Entry, type_of
from ..core.models import Model, find
from . import history

UPLOAD = "container_upload"


class EncodedReply(NamedTuple):
    """A reply as it is sent, and what the fold needs to know of it."""

    blocks: list[bytes]
    spoken: list[bytes]
    """Without the thinking."""
    calls: dict[str, int]
    """The position of each call for the client."""
    server_blocks: list[Json]
    """The server's calls and results, and the calls that its code made."""


def encode_reply(reply: Entry, reader: Model | None) -> EncodedReply:
    """`reader` is the model that it goes to, if that holds it to Claude's rules."""
    blocks = history.replayed(reply.content)
    if reader:
        writer = reply.data["message"].get("model")
        blocks = history.for_claude(blocks, foreign=bool(writer) and reader.known and not find(writer).known)
    encoded = [encode(block) for block in blocks]
    return EncodedReply(
        encoded,
        [data for block, data in zip(blocks, encoded, strict=True) if block["type"] not in THINKING],
        {block["id"]: at for at, block in enumerate(reply.content) if block["type"] == "tool_use"},
        [block for block in blocks if history.involves_server(block)],
    )


def with_marks(entry: Entry, marks: dict[int, str]) -> Entry:
    content = [text_block(marks[at]) if at in marks else block for at, block in enumerate(entry.content)]
    return Entry(entry.kind, **entry.data | {"content": content})


def has_uploads(message: Entry) -> bool:
    return UPLOAD in map(type_of, message.content)


def without_uploads(message: Entry) -> Entry:
    """An earlier message, for a request that has no container to put its files in."""
    if not has_uploads(message):
        return message
    mark = text_block("[A file for code execution was here.]")
    return Entry("user", content=[mark if block["type"] == UPLOAD else block for block in message.content])


def is_sendable(block: Json) -> bool:
    return block["type"] != "text" or bool(block["text"].strip())


def encode_message(role: bytes, blocks: Sequence[bytes]) -> bytes:
    return b'{"role":"%b","content":[%b]}' % (role, b",".join(blocks))
