"""From what a tool returned to content blocks that the API accepts."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._util.jsonio import Json
from .._util.threads import in_thread
from ..core.blocks import text_block
from ..documents import Document, file_blocks
from ..documents.convert import Notice
from ..errors import ConfigError
from .values import File, as_text, read_out

MAX_RESULT_CHARS = 100_000
MAX_RESULT_FILES = 20
MAX_RESULT_FILE_BYTES = 12 * 2**20  # All files together. In base64 they fit the smallest request of any endpoint.

_FILES = (bytes, bytearray, memoryview, Document)
_PARAGRAPH = re.compile(r"\S.*?(?:\n\s*\n|\Z)", re.DOTALL)


def content_of(value: Any) -> list[Json]:
    """Never empty. Raises `TypeError` for a value of which nothing at all can be shown."""
    return content_of_parts(_parts(value))


async def read_result(value: Any, notice: Notice) -> list[Json]:
    """`content_of`, with files read and converted in a thread. `notice` is told what was converted."""
    parts = _parts(value)
    if all(isinstance(part, str) for part in parts):
        return content_of_parts(parts)
    return await in_thread(content_of_parts, parts, notice)


def _parts(value: Any) -> list[str | File]:
    value = read_out(value)
    is_mixed = isinstance(value, list | tuple) and any(isinstance(item, _FILES) for item in value)
    parts: list[str | File] = []
    for item in value if is_mixed else [value]:
        if isinstance(item, _FILES):
            parts.append(item if isinstance(item, Document) else bytes(item))
        else:
            inside: list[File] = []
            parts += [as_text(item, inside), *inside]
    if not isinstance(value, str) and parts == [f'"<{type(value).__name__}>"']:
        raise TypeError(f"{type(value).__name__} is not data, and has no text of its own")
    return parts


def content_of_parts(parts: Iterable[str | File], notice: Notice | None = None) -> list[Json]:
    """Texts and files in order, within the limits. What is left out leaves a mark."""
    blocks: list[Json] = []
    chars = files = file_bytes = files_cut = 0

    def read() -> Iterator[Json]:
        nonlocal files_cut
        for part in parts:
            if isinstance(part, str) or files_cut < MAX_RESULT_FILES:
                yield from _blocks(part, notice)
            else:
                files_cut += 1  # Converting a flood of files, only to leave them out, could take minutes.

    for block in read():
        holder, field = (block, "text") if block["type"] == "text" else (block["source"], "data")
        if holder["type"] == "text":
            text = holder[field]
            holder[field] = kept = text[: max(MAX_RESULT_CHARS - chars, 0)]
            chars += len(text)
            if kept and not kept.isspace():
                blocks.append(text_block(kept) if holder is block else block)
            continue
        size = len(holder.get(field, "").rstrip("=")) * 3 // 4
        if files < MAX_RESULT_FILES and file_bytes + size <= MAX_RESULT_FILE_BYTES:
            files, file_bytes = files + 1, file_bytes + size
            blocks.append(block)
        else:
            files_cut += 1
    marks = []
    if chars > MAX_RESULT_CHARS:
        marks.append(text_block(f"[Cut: these are the first {MAX_RESULT_CHARS:,} of {chars:,} characters.]"))
    if files_cut:
        limit = f"{MAX_RESULT_FILES} files and {MAX_RESULT_FILE_BYTES // 2**20} MiB"
        marks.append(text_block(f"[Cut: {files_cut:,} of the files, since a result holds at most {limit}.]"))
    if blocks and all(block["type"] == "document" and block["source"]["type"] == "text" for block in blocks):
        blocks = [_search_result(block) for block in blocks]
        blocks[-1]["content"] += marks  # Beside a search result, the API takes no other kind of block.
        return blocks
    return blocks + marks or [text_block("(no output)")]


def with_remark(content: list[Json], remark: str) -> list[Json]:
    """A result with a sentence of ours before it. Beside a search result, the API takes no other kind of block."""
    if content and content[0]["type"] == "search_result":
        return [content[0] | {"content": [text_block(remark), *content[0]["content"]]}, *content[1:]]
    return [text_block(remark), *content]


def _blocks(part: str | File, notice: Notice | None) -> list[Json]:
    if isinstance(part, str):
        return [{"type": "text", "text": part}]
    try:
        if isinstance(part, bytes):
            notices: list[str] = []
            blocks = file_blocks(part, f"a file of {len(part):,} bytes", notices.append)
            if blocks[0]["source"]["type"] != "text":
                return blocks
            return [text_block(blocks[0]["source"]["data"]), *(text_block(f"[Note: {it}.]") for it in notices)]
        if part.container:
            raise ConfigError("only a message can give a file to code execution")
        return part.blocks(notice)
    except ConfigError as error:
        return [text_block(f"[Returned, but not shown: {error}.]")]


def _search_result(document: Json) -> Json:
    """The model cites whole blocks of a search result, so each paragraph is one."""
    title = document.get("title", "untitled")
    content = [text_block(text) for text in _PARAGRAPH.findall(document["source"]["data"])]
    result = {"type": "search_result", "source": document.get("context", title), "title": title, "content": content}
    return result | ({"citations": document["citations"]} if "citations" in document else {})
