"""Reading an MCP result as it came, so that no part is lost because another is odd."""

import base64
import contextlib
import re
from collections.abc import Iterator
from typing import Any

from .._util.files import guess_text
from .._util.jsonio import Json, decode, encode
from ..errors import ConfigError

_ENVELOPE = ("content", "structuredContent", "isError", "resultType", "_meta")
_BASE64 = re.compile(r"[\w+/=\r\n-]*", re.ASCII)


def parts_of(result: Json) -> list[str | bytes]:
    """The result's texts and files in order, then its structured content unless they already say the same."""
    if (content := result.get("content")) in (None, []):  # Older servers have `toolResult`, and some keys of their own.
        rest = {key: value for key, value in result.items() if key not in _ENVELOPE and value is not None}
        content = rest.get("toolResult", [encode(rest).decode()] if rest else [])
    blocks = content if isinstance(content, list) else [content]
    parts = [_part(block) for block in blocks if block is not None]
    structured = result.get("structuredContent")
    if structured is not None and not _is_repeated(structured, blocks, [it for it in parts if isinstance(it, str)]):
        parts.append(_as_text(structured))
    if sum(map(bool, uris := [_uri(block) for block in blocks if block is not None])) > 1:
        for at in reversed(range(len(uris))):  # Otherwise nothing says which is which.
            parts[at:at] = [f"[{uris[at]}]"] if uris[at] else []
    return parts


def _uri(block: Any) -> Any:
    resource = block.get("resource") if isinstance(block, dict) else None
    return resource.get("uri") if isinstance(resource, dict) else None


def _part(block: Any) -> str | bytes:
    item = block.get("resource", block) if isinstance(block, dict) else block
    if not isinstance(item, dict):
        return _as_text(item)
    data = item.get("blob") or item.get("data")
    if item.get("text") is not None and not (item["text"] == "" and data):
        return _as_text(item["text"])
    if isinstance(data, str):
        return _file(data, str(item.get("mimeType")))
    hidden = ("annotations", "_meta", "icons")
    return _as_text({key: value for key, value in item.items() if key not in hidden and value is not None})


def _file(encoded: str, media_type: str) -> str | bytes:
    if not _BASE64.fullmatch(digits := encoded.rpartition(";base64,")[2].strip()):
        return encoded  # An SVG, an address or plain words, which decoding would garble.
    try:
        data = base64.b64decode(digits + "==", altchars=b"-_")
    except ValueError:
        return "[Returned, but not shown: a file that is not valid base64.]"
    with contextlib.suppress(UnicodeDecodeError, ConfigError):
        if media_type.startswith("text/"):
            return guess_text(data, "the file")
        if b"\0" not in data and not data.startswith(b"%PDF") and media_type != "application/pdf":
            return data.decode("utf-8-sig")
    return data


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()


def _is_repeated(structured: Any, blocks: list[Any], texts: list[str]) -> bool:
    """Servers put a value that is no object under a single key, and give a list as one text for each item."""
    sole = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    values = list(_values(texts))
    said = [*texts, *values, *([texts, values, blocks] if texts or any(blocks) else ())]
    return any(value in said for value in (structured, *sole))


def _values(texts: list[str]) -> Iterator[Any]:
    for text in texts:
        with contextlib.suppress(ValueError):
            yield decode(text)
