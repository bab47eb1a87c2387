"""How many tokens a request holds, before the API has counted them."""

import base64
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._util.jsonio import Json, encode
from ..core.log import Entry
from .dialects import INPUT_COUNTS
from .history import is_server_result
from .transcript import Transcript

_IMAGE_TOKENS = 5_000
_PDF_PAGE_TOKENS = 8_000  # A page is read as text and as an image.
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_SMALLEST_PDF_PAGE_BYTES = 2_000
_HIDDEN_PROMPT_TOKENS = 1_000  # What the API adds for tools and output formats.
_BYTES_PER_TOKEN = 3
_FOUND_TOOL = re.compile(rb'"tool_name":"([^"]+)"')
_PLAIN = b" abcdefghijklmnopqrstuvwxyz"


class Size(NamedTuple):
    """The input tokens of a request."""

    likely: int
    most: int
    """An upper bound. No token is shorter than a byte, and three lower-case letters or spaces make at most two."""


def measure(transcript: Transcript, schema: Json | None = None) -> Size:
    counted, text_bytes, plain_bytes, media_tokens = _parts(transcript)
    uncounted = text_bytes + media_tokens + (len(encode(schema)) if schema else 0)
    most = counted + uncounted - plain_bytes // 3 + _HIDDEN_PROMPT_TOKENS
    return Size(counted + uncounted // _BYTES_PER_TOKEN, min(most, transcript.model.context_window or most))


def _parts(transcript: Transcript) -> tuple[int, int, int, int]:
    counted, deferred = transcript.counted, transcript.preamble.deferred
    text_bytes = plain_bytes = media_tokens = 0
    for entry in transcript.uncounted:
        encoded, media = encode(_in_prompt(entry)), list(_media(entry.data.get("content")))
        text_bytes += len(encoded)
        if deferred:
            text_bytes += sum(deferred.get(name.decode(), 0) for name in set(_FOUND_TOOL.findall(encoded)))
        plain_bytes += 0 if media else len(encoded) - len(encoded.translate(None, _PLAIN))
        for block in media:
            data = block["source"].get("data", "")
            text_bytes -= len(data)
            media_tokens += _IMAGE_TOKENS if block["type"] == "image" else _pages(data) * _PDF_PAGE_TOKENS
        # A sum over the server's passes is no measure of the context, but it is a bound, as for a fetched PDF.
        if entry.kind == "reply" and 0 < (bound := _summed(entry)) < counted + text_bytes // _BYTES_PER_TOKEN:
            counted, text_bytes, plain_bytes, media_tokens = bound, 0, 0, 0
    return counted, text_bytes, plain_bytes, media_tokens


def _in_prompt(entry: Entry) -> Any:
    if entry.kind != "setup":
        return entry.data
    tools = [tool for tool in entry.data["tools"] if not tool.get("defer_loading")]
    return entry.data if len(tools) == len(entry.data["tools"]) else entry.data | {"tools": tools, "appended": None}


def _summed(reply: Entry) -> int:
    message = reply.data["message"]
    usage = message.get("usage") or {}
    if not any(is_server_result(block) for block in message["content"]) or usage.get("input_tokens") is None:
        return 0
    return sum(usage.get(name) or 0 for name in (*INPUT_COUNTS, "output_tokens"))


def _media(content: Any) -> Iterator[Any]:
    for block in content or ():
        if block["type"] in ("image", "document") and block.get("source", {}).get("type") in ("base64", "url"):
            yield block


def _pages(encoded: str) -> int:
    try:
        pdf = base64.b64decode(encoded)
    except ValueError:  # From an imported history. The API will say what is wrong with it.
        return 1
    # A PDF may compress its list of pages, and then only its size tells.
    return len(_PDF_PAGE.findall(pdf)) or 1 + len(pdf) // _SMALLEST_PDF_PAGE_BYTES
