"""From the bytes of a file, judged by its content, to content blocks."""

import os
import re
from collections.abc import Callable
from typing import TypeAlias

from .._util.files import guess_text, read_bytes
from .._util.jsonio import Json
from ..core.blocks import media_block, media_type, text_document
from ..errors import ConfigError

Notice: TypeAlias = Callable[[str], None]

_URL = re.compile(r"(https?|s3|gs|ftp):[/\\]+(.*)", re.IGNORECASE | re.DOTALL)
_MEDIA_NAMES = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")


def read_source(source: bytes | str | os.PathLike[str]) -> tuple[bytes, str]:
    """The contents, and the path if there is one."""
    if isinstance(source, bytes):
        return source, ""
    path = os.fspath(source)
    if (url := _URL.match(path)) and not os.path.exists(path):
        address = f"{url[1]}://{url[2]}"  # A Path has lost one of the slashes.
        advice = f"write lobes.Document(url={address!r})" if url[1].lower().startswith("http") else "download it first"
        raise ConfigError(f"{address} is a URL and not a file: {advice}")
    return read_bytes(path), path


def file_blocks(data: bytes, name: str, notice: Notice | None = None) -> list[Json]:
    """One document, or an image for each page. `name` is for errors and notices."""
    if media_type(data) or name.lower().endswith(_MEDIA_NAMES):
        return [media_block(data, name)]
    return [text_document(guess_text(data, name, notice), name)]
