"""Saying where a system prompt differs from the last one, without keeping or quoting either."""

import zlib
from collections.abc import Iterator
from itertools import islice

PIECE_CHARS = 200
MAX_PIECES = 2000
TIMES_TO_REPORT = 3
ADVICE = "move what changes, such as the time, into the message"


def checksums(system: str) -> bytes:
    """One byte for each piece: enough to see a change, and too little to tell the text."""
    return bytes(zlib.crc32(text.encode(errors="replace")) & 255 for *_, text in islice(_pieces(system), MAX_PIECES))


def notice(kind: str, place: str | None) -> str:
    where = ("the tools" if kind == "tools" else "the system prompt") + (f" ({place})" if place else "")
    return (
        f"the start of the prompt keeps changing, in {where}, so no call can read it from another's prompt cache: "
        + ADVICE
    )


def first_change(system: str, before: bytes) -> str | None:
    """The place, in words, where this prompt first differs from the one that had these checksums."""
    for (line, column, text), new, old in zip(_pieces(system), checksums(system), before, strict=False):
        if new != old:
            is_whole_line = not column and len(text) < PIECE_CHARS
            return f"line {line}" + ("" if is_whole_line else f", characters {column + 1} to {column + len(text)}")
    return None


def _pieces(system: str) -> Iterator[tuple[int, int, str]]:
    for number, line in enumerate(system.split("\n"), 1):
        for column in range(0, len(line), PIECE_CHARS):
            yield number, column, line[column : column + PIECE_CHARS]
