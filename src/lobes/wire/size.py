"""How many tokens a request holds, before the API has counted them."""

import base64
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._util.jsonio import Json, encode
from .transcript import Transcript

_IMAGE_TOKENS = 5_000
_PDF_PAGE_TOKENS = 8_000  # A page is read as text and as an image.
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_SMALLEST_PDF_PAGE_BYTES = 2_000
_HIDDEN_PROMPT_TOKENS = 1_000  # What the API adds for tools and output formats.
_BYTES_PER_TOKEN = 3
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
    usage = transcript.counted or {}
    # With server tools the top level sums several passes over the same context.
    usage = next((step for step in reversed(usage.get("iterations") or ()) if step.get("type") == "message"), usage)
    buckets = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    text_bytes = plain_bytes = media_tokens = 0
    for entry in transcript.uncounted:
        encoded, media = encode(entry.data), list(_media(entry.data.get("content")))
        text_bytes += len(encoded)
        plain_bytes += 0 if media else len(encoded) - len(encoded.translate(None, _PLAIN))
        for block in media:
            data = block["source"].get("data", "")
            text_bytes -= len(data)
            media_tokens += _IMAGE_TOKENS if block["type"] == "image" else _pages(data) * _PDF_PAGE_TOKENS
    return sum(usage.get(bucket) or 0 for bucket in buckets), text_bytes, plain_bytes, media_tokens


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
