"""From what a tool returned to content blocks that the API accepts."""

import os
from collections.abc import Iterable
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from .._util.jsonio import Json, encode
from ..core.blocks import media_block, text_block
from ..errors import ConfigError

MAX_RESULT_CHARS = 100_000
MAX_RESULT_FILES = 20
MAX_RESULT_FILE_BYTES = 12 * 2**20  # All files together. In base64 they fit the smallest request of any endpoint.

_BINARY = (bytes, bytearray, memoryview)


def content_of(value: Any) -> list[Json]:
    """Never empty. Raises whatever serialising `value` raises."""
    is_mixed = isinstance(value, list | tuple) and any(isinstance(item, _BINARY) for item in value)
    items = value if is_mixed else [value]
    return content_of_parts(bytes(item) if isinstance(item, _BINARY) else _text(item) for item in items)


def content_of_parts(parts: Iterable[str | bytes]) -> list[Json]:
    """Texts and files in order, within the limits. What is left out leaves a mark."""
    blocks: list[Json] = []
    chars = files = file_bytes = files_cut = 0
    for part in parts:
        if isinstance(part, str):
            kept = part[: max(MAX_RESULT_CHARS - chars, 0)]
            chars += len(part)
            if kept and not kept.isspace():
                blocks.append(text_block(kept))
        elif files < MAX_RESULT_FILES and file_bytes + len(part) <= MAX_RESULT_FILE_BYTES:
            files += 1
            file_bytes += len(part)
            blocks.append(_file_block(part))
        else:
            files_cut += 1
    if chars > MAX_RESULT_CHARS:
        blocks.append(text_block(f"[Cut: these are the first {MAX_RESULT_CHARS:,} of {chars:,} characters.]"))
    if files_cut:
        limit = f"{MAX_RESULT_FILES} files and {MAX_RESULT_FILE_BYTES // 2**20} MiB"
        blocks.append(text_block(f"[Cut: {files_cut:,} of the files, since a result holds at most {limit}.]"))
    return blocks or [text_block("(no output)")]


def _file_block(data: bytes) -> Json:
    try:
        return media_block(data, f"a file of {len(data):,} bytes")
    except ConfigError as error:
        return text_block(f"[Returned, but not shown: {error}.]")


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    try:
        return encode(value).decode()
    except (PydanticSerializationError, UnicodeEncodeError):  # Perhaps a lone surrogate inside a model.
        return encode(to_jsonable_python(value)).decode()
