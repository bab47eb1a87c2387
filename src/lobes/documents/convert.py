"""From the bytes of a file, judged by its content, to content blocks."""

import os
import re
from collections.abc import Callable
from typing import TypeAlias

from .._util.files import MAX_FILE_BYTES, check_size, guess_text, read_bytes
from .._util.jsonio import Json
from ..core.blocks import OLD_OFFICE, ZIP, media_block, media_type, text_document
from ..errors import ConfigError

Notice: TypeAlias = Callable[[str], None]

_URL = re.compile(r"(https?|s3|gs|ftp):[/\\]+(.*)", re.IGNORECASE | re.DOTALL)
_MEDIA_NAMES = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")
_OTHER_IMAGE = re.compile(rb"II[*+]\0|MM\0[*+]|BM.{13}\0\0\0|.{4}ftyp(hei[cxms]|hev[cx]|m[is]f1|avi[fs])", re.DOTALL)
_PDF_START = re.compile(rb"%PDF-\d\.\d")
_PDF_SLACK = 1024  # How far from its two ends a reader looks for a PDF's marks.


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
    check_size(len(data), MAX_FILE_BYTES, name)
    notice, kind = notice or _ignore, media_type(data)
    if kind == "application/pdf":
        return [media_block(data, name)]
    if kind or _OTHER_IMAGE.match(data):
        from .images import image_blocks

        return image_blocks(data, name, notice)
    if data.startswith((ZIP, OLD_OFFICE)):
        from .office import office_text

        return [text_document(office_text(data, name, notice), name)]
    end = data if name.lower().endswith(".pdf") else data[-_PDF_SLACK:]  # A download can leave bytes behind it too.
    if (start := _PDF_START.search(data, 0, _PDF_SLACK)) and b"%%EOF" in end:
        notice(f"{name} was sent without the {start.start()} bytes in front of the PDF")
        return [media_block(data[start.start() :], name)]
    if name.lower().endswith(_MEDIA_NAMES):  # Most often an error page that a download saved under this name.
        return [media_block(data, name)]
    return [text_document(guess_text(data, name, notice), name)]


def _ignore(text: str) -> None:
    pass
