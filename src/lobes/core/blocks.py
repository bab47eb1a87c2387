"""Content blocks: making them from text and file contents, and reading them back."""

import base64
import io
from collections.abc import Iterable

from .._util.files import MAX_FILE_BYTES, check_size
from .._util.jsonio import Json, clean
from ..errors import ConfigError

THINKING = frozenset({"thinking", "redacted_thinking"})

MAX_IMAGE_BYTES = 10 * 2**20 * 3 // 4  # The API takes 10 MiB of base64.
MAX_IMAGE_SIDE = 8000

ZIP = b"PK\x03\x04"
OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_SIGNATURES = (
    (0, b"\x89PNG\r\n\x1a\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF87a", "image/gif"),
    (0, b"GIF89a", "image/gif"),
    (8, b"WEBPVP8", "image/webp"),
    (0, b"%PDF-", "application/pdf"),
)


def text_block(text: str) -> Json:
    return {"type": "text", "text": clean(text)}


def text_document(text: str, name: str) -> Json:
    """`name` is for the error."""
    if not text or text.isspace():
        raise ConfigError(f"{name} is empty")
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}


def text_of(blocks: Iterable[Json] | str, separator: str = "") -> str:
    if isinstance(blocks, str):
        return blocks
    return separator.join([block["text"] for block in blocks if block["type"] == "text"])


def as_plain_text(blocks: Iterable[Json]) -> str:
    """All the text of a message or a tool's result, that of its documents too, and a mark for anything else."""
    return "\n".join([block["text"] if block["type"] == "text" else _described(block) for block in blocks])


def _described(block: Json) -> str:
    source = block["source"] if isinstance(block.get("source"), dict) else block
    names = (block.get("title"), block.get("context") or source.get("url") or source.get("source"))
    name = " ".join(dict.fromkeys(it for it in names if it and isinstance(it, str)))
    text = source.get("data") if source.get("type") == "text" else source.get("content")
    if isinstance(text, list):
        text = "".join(it["text"] for it in text if isinstance(it, dict) and isinstance(it.get("text"), str))
    kind = "document" if block["type"] == "search_result" else block["type"]
    return (f"[{kind}: {name}]" if name else f"[{kind}]") + (f"\n{text}" if text and isinstance(text, str) else "")


def with_image_titles(blocks: list[Json]) -> list[Json]:
    """The API takes no title for an image, so it goes in front as text."""
    sent: list[Json] = []
    for block in blocks:
        if block["type"] == "image" and "title" in block:
            sent.append(text_block(f"{block['title']}:"))
            block = {name: value for name, value in block.items() if name != "title"}
        sent.append(block)
    return sent


def answer_text(content: list[Json]) -> str:
    """The text of a reply. Citations split one passage into blocks; anything else between blocks starts a paragraph."""
    text, interrupted = "", False
    for block in content:
        if block["type"] == "text":
            text += "\n\n" + block["text"] if interrupted and block["text"] else block["text"]
        interrupted = bool(text) and block["type"] != "text"
    return text


def media_type(data: bytes) -> str | None:
    """Judged by content, since a file's name may be wrong and the API checks."""
    return next((kind for offset, signature, kind in _SIGNATURES if data.startswith(signature, offset)), None)


def media_block(data: bytes, name: str) -> Json:
    """An image or PDF block. `name` is for the error."""
    kind = media_type(data)
    if kind is None:
        raise ConfigError(f"{name} is not a PNG, JPEG, GIF, WebP or PDF file")
    is_image = kind.startswith("image/")
    check_size(len(data), MAX_IMAGE_BYTES if is_image else MAX_FILE_BYTES, name)
    if is_image:
        _check_sides(data, name)
    source = {"type": "base64", "media_type": kind, "data": base64.b64encode(data).decode()}
    return {"type": "image" if is_image else "document", "source": source}


def _check_sides(image: bytes, name: str) -> None:
    """The API would refuse every later request of a history that holds too large an image."""
    import imagesize

    width, height = imagesize.get(io.BytesIO(image))
    if max(width, height) > MAX_IMAGE_SIDE:
        raise ConfigError(f"{name} is {width} by {height} pixels, over the limit of {MAX_IMAGE_SIDE} a side")
